//! `sbdctl explain`: shows a node's state now and the next step, then what is under way, and last what is over.

mod present;

use crate::cluster::Cluster;
use crate::incidents::{self, RecordOutput};
use crate::output::{self, Output};
use crate::status::{NodeStatus, NoteKind};
use crate::timeline::Timeline;
use crate::watch::{self, Snapshot};
use crate::{leader, parse};
use anyhow::{Result, ensure};
use jiff::Timestamp;
use present::Present;
use sbd_api::remediation::Phase;
use sbd_api::{SBDIncident, StorageBasedRemediation as Remediation};
use serde::Serialize;

#[derive(clap::Args)]
pub struct Options {
    /// The node to explain. Its Node may have been deleted
    #[arg(value_parser = parse::node)]
    node: String,

    /// Show all of the node's incidents and remediations, not only the latest
    #[arg(long)]
    all: bool,

    /// Then print a line for each change, such as each step of a failover, until Ctrl-C
    #[arg(short, long)]
    watch: bool,
}

/// The JSON output.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation<'a> {
    node: &'a str,
    standing: String,
    next_step: String,
    /// `None` if the Node was deleted.
    status: Option<&'a NodeStatus>,
    /// The remediations. The field had its name before there were incident records.
    incidents: Vec<Entry<Timeline>>,
    records: Vec<Entry<RecordOutput<'a>>>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Entry<T> {
    /// Whether this is about the node as it is now.
    current: bool,
    #[serde(flatten)]
    item: T,
}

pub async fn run(cluster: &Cluster, output: &Output, Options { node, all, watch }: Options) -> Result<bool> {
    let snapshot = Snapshot::read(cluster, Some(&node)).await?;
    let Snapshot { fleet, nodes, remediations, records } = &snapshot;
    let mut members = fleet.members.iter().zip(nodes).map(|(member, status)| Present { member, status });
    let present = members.find(|present| present.member.name == node);
    ensure!(
        present.is_some() || !remediations.is_empty() || !records.list.is_empty(),
        "there is no Node named {node}, and no record of one: `kubectl get nodes` lists them"
    );
    let history = History::select(&snapshot, present.as_ref(), all);
    let current: Vec<_> =
        history.remediations.iter().filter(|entry| entry.current).map(|entry| entry.item).collect();
    let record =
        history.records.iter().find(|entry| entry.current).and_then(|entry| entry.item.status.as_ref());
    let mut next_step =
        present.as_ref().map_or("nothing needs to be done".into(), |node| node.next_step(&current, record));
    // Every step of a failover needs the operator.
    if (!current.is_empty() || present.as_ref().is_some_and(Present::may_be_down))
        && let Some(problem) = leader::find_problem(cluster).await
    {
        next_step = format!("repair the operator, because {problem}. After that: {next_step}");
    }
    let result = Explanation {
        node: &node,
        standing: present.as_ref().map_or("no longer in the cluster".into(), Present::standing),
        next_step,
        status: present.as_ref().map(|present| present.status),
        incidents: history.remediations.iter().map(|entry| entry.map(Timeline::of)).collect(),
        records: history.records.iter().map(|entry| entry.map(RecordOutput::of)).collect(),
        warnings: records.missing.iter().cloned().collect(),
    };
    output.print(&result, &output::join_lines(format_text(&result, &history)))?;
    result.warnings.iter().for_each(|warning| output::warn(warning));
    if watch {
        watch::follow(cluster, output, snapshot, Some(&node), watch::Shown::Explanation).await
    } else {
        Ok(true)
    }
}

impl<T: Copy> Entry<T> {
    fn map<U>(&self, convert: impl Fn(T) -> U) -> Entry<U> {
        Entry { current: self.current, item: convert(self.item) }
    }
}

/// The remediations and records to show, oldest first.
struct History<'a> {
    remediations: Vec<Entry<&'a Remediation>>,
    records: Vec<Entry<&'a SBDIncident>>,
    hidden: usize,
}

impl<'a> History<'a> {
    /// Unless `all` are wanted, it selects what is current, and what belongs to the latest boot that has any.
    fn select(snapshot: &'a Snapshot, present: Option<&Present>, all: bool) -> Self {
        let latest_boot = snapshot.remediations.iter().rev().find_map(|remediation| remediation.boot());
        let remediations = snapshot
            .remediations
            .iter()
            .map(|item| Entry { current: present.is_some_and(|present| present.is_current(item)), item });
        let remediations: Vec<_> =
            remediations.filter(|entry| all || entry.current || entry.item.boot() == latest_boot).collect();
        let list = &snapshot.records.list;
        let records = list.iter().enumerate().filter_map(|(index, item)| {
            let is_latest = index + 1 == list.len();
            let current = is_latest && !item.is_resolved() && present.is_some();
            (all || is_latest).then_some(Entry { current, item })
        });
        let records: Vec<_> = records.collect();
        let hidden = snapshot.remediations.len() + list.len() - remediations.len() - records.len();
        Self { remediations, records, hidden }
    }

    /// The lines for what is `current`, or for what is over.
    fn lines(&self, current: bool) -> Vec<String> {
        let records = self.records.iter().filter(|entry| entry.current == current);
        let remediations = self.remediations.iter().filter(|entry| entry.current == current);
        let blocks = (records.map(|entry| incidents::describe(entry.item)))
            .chain(remediations.map(|entry| remediation_lines(&Timeline::of(entry.item), current)));
        blocks.flat_map(|block| [String::new()].into_iter().chain(block)).collect()
    }

    /// The time of the last step of anything that is over.
    fn past_ended_at(&self) -> Option<Timestamp> {
        let records = self.records.iter().filter(|entry| !entry.current).filter_map(|entry| {
            let resolved_at = entry.item.status.as_ref().and_then(|status| status.resolved_at.as_ref());
            resolved_at.map(|time| time.0).or(entry.item.began_at())
        });
        let remediations = self.remediations.iter().filter(|entry| !entry.current);
        records
            .chain(remediations.filter_map(|entry| Some(Timeline::of(entry.item).steps.last()?.time.0)))
            .max()
    }
}

fn format_text(result: &Explanation, history: &History) -> Vec<String> {
    let node = result.node;
    let mut lines = vec![format!("{node} is {}", result.standing)];
    let is_in_standing = |kind| matches!(kind, NoteKind::Silent | NoteKind::OnlyPeers);
    let notes =
        result.status.iter().flat_map(|status| &status.notes).filter(|note| !is_in_standing(note.kind));
    lines.extend(notes.map(|note| format!("Also: {}", note.message)));
    lines.push(format!("Next: {}", result.next_step));
    let witnesses = result.status.and_then(|status| status.witnesses.describe());
    lines.extend(witnesses.map(|witnesses| format!("Witnesses: {witnesses}")));
    lines.extend(history.lines(true));
    let past = history.lines(false);
    if !past.is_empty() {
        let age =
            history.past_ended_at().and_then(|time| Timestamp::now().duration_since(time).try_into().ok());
        let when = age.map(|age| format!(", until {} ago", output::format_age(age))).unwrap_or_default();
        lines.extend([String::new(), format!("In the past{when}. This is not the state of {node} now:")]);
        lines.extend(past.into_iter().map(|line| if line.is_empty() { line } else { format!("  {line}") }));
    }
    if history.hidden > 0 {
        lines.push(format!("Older remediations and records: {}. To see them, pass --all.", history.hidden));
    } else if history.remediations.is_empty() {
        lines.push("It has no remediations.".into());
    }
    lines
}

fn remediation_lines(timeline: &Timeline, is_current: bool) -> Vec<String> {
    let Timeline { namespace, name, phase, message, .. } = timeline;
    let boot = timeline.boot_id.map(|boot| format!(", for boot {boot}")).unwrap_or_default();
    let mut lines = vec![format!("Remediation {namespace}/{name}{boot}")];
    lines.extend(
        timeline.steps.iter().map(|step| format!("  {}", timeline.format_line(step.time.0, &step.event))),
    );
    let evidence = timeline.evidence.as_ref().map_or("none", |evidence| evidence.kind.as_str());
    lines.push(format!("Evidence: {evidence}"));
    lines.push(match phase {
        // The message of a success speaks of the node in the present tense.
        Phase::Succeeded if !is_current => "It succeeded.".into(),
        Phase::Failed if !is_current => format!("It failed: {message}"),
        Phase::Succeeded | Phase::Failed => format!("{}: {message}", phase.as_str()),
        Phase::Pending | Phase::Held | Phase::Fencing | Phase::Releasing => {
            format!("Waiting ({}): {message}", phase.as_str())
        }
    });
    let remaining = timeline.remaining.iter().filter(|_| is_current);
    lines.extend(remaining.map(|entry| format!("Still on the node: {entry}")));
    lines
}
