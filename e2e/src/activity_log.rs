//! Reads the activity log, in which each test pod records that it is running. The log shows whether a pod
//! ever ran twice at the same time, without relying on anything that the product reports.
//!
//! The log is the directory `/ledger` on every node. Each line is `POD NODE UNIX-TIME [UID]`. Lines without a
//! UID count as one run for each pod name and node.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::Node;

/// A run is one instance of a pod on one node. A pod that is recreated under the same name starts a new run.
#[derive(Clone, Debug, PartialEq)]
pub struct PodRun {
    pub pod: String,
    pub node: Node,
    /// The Unix time of the first line that this run wrote.
    pub first_write: f64,
    /// The Unix time of its latest line.
    pub last_write: f64,
}

/// The contents of the activity log at the time that it was read.
#[derive(Debug)]
pub struct ActivityLog {
    /// Sorted by the time of their first line.
    runs: Vec<PodRun>,
}

impl ActivityLog {
    /// Reads every file in `dir`, and skips a last line that a pod is still writing.
    pub(crate) fn read(dir: &Path) -> Result<Self> {
        let mut text = String::new();
        for entry in fs::read_dir(dir)? {
            let file = fs::read_to_string(entry?.path())?;
            text.extend(file.split_inclusive('\n').filter(|line| line.ends_with('\n')));
        }
        Self::parse(&text)
    }

    fn parse(text: &str) -> Result<Self> {
        let mut runs = BTreeMap::new();
        for line in text.lines() {
            let words: Vec<_> = line.split([' ', ',']).filter(|word| !word.is_empty()).collect();
            let [pod, node, time, ref uid @ ..] = words[..] else {
                bail!("a line of the activity log is not `POD NODE UNIX-TIME [UID]`: {line:?}")
            };
            let time: f64 = time
                .parse()
                .with_context(|| format!("a line of the activity log has an invalid time: {line:?}"))?;
            let new =
                PodRun { pod: pod.to_owned(), node: node.parse()?, first_write: time, last_write: time };
            let run = runs.entry((pod, node, uid.first().copied())).or_insert(new);
            (run.first_write, run.last_write) = (run.first_write.min(time), run.last_write.max(time));
        }
        let mut runs: Vec<_> = runs.into_values().collect();
        runs.sort_by(|left, right| left.first_write.total_cmp(&right.first_write));
        Ok(Self { runs })
    }

    /// Returns the runs of the pod with this name, oldest first.
    pub fn runs(&self, pod: &str) -> Vec<PodRun> {
        self.runs.iter().filter(|run| run.pod == pod).cloned().collect()
    }

    /// Fails if a run of a pod wrote a line after its replacement had started.
    pub fn ensure_no_overlap(&self) -> Result<()> {
        let mut latest_runs = BTreeMap::new();
        for run in &self.runs {
            if let Some(earlier) = latest_runs.insert(&run.pod, run) {
                ensure!(
                    earlier.last_write < run.first_write,
                    "{} ran in two places: on {} until {:.3}, and on {} from {:.3}",
                    run.pod,
                    earlier.node,
                    earlier.last_write,
                    run.node,
                    run.first_write
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(text: &str) -> Result<()> {
        ActivityLog::parse(text)?.ensure_no_overlap()
    }

    #[test]
    fn a_pod_may_move_away_and_back() {
        check("db-0 n1 1 a\ndb-0 n1 2 a\ndb-1 n3 2 x\ndb-0 n2 3 b\ndb-0 n1 4 c\ndb-1 n3 5 x\n").unwrap();
    }

    #[test]
    fn one_late_line_from_the_old_copy_is_an_overlap() {
        assert!(check("db-0 n1 1 a\ndb-0 n2 3 b\ndb-0 n1 3.1 a\n").is_err());
        assert!(check("db-0, n1, 1\ndb-0, n2, 3\ndb-0, n1, 4\n").is_err());
    }

    #[test]
    fn two_copies_on_one_node_overlap_too() {
        assert!(check("db-0 n1 1 a\ndb-0 n1 2 b\ndb-0 n1 3 a\n").is_err());
    }

    #[test]
    fn a_line_that_cannot_be_read_is_not_skipped() {
        assert!(check("db-0 n1\n").is_err());
    }
}
