//! What agents add to their [`Report`](crate::lease::Report) for the incident records: which nodes are silent,
//! and how a node's last boot ended. No fencing decision reads any of it.

use jiff::Timestamp;
use sbd_protocol::BootId;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The nodes that an observer hears on neither witness. Only an observer that has watched for long enough to
/// tell writes these fields, so for any other agent the record is missing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Silences {
    /// The silent nodes by name. A node whose agent was stopped is one of them.
    #[serde(rename = "silentNodes")]
    pub nodes: BTreeMap<String, Silence>,
    /// How many more nodes are silent. Those that fell silent first are left out.
    #[serde(default, rename = "omittedSilentNodes")]
    pub omitted: usize,
}

impl Silences {
    /// The room that the entries may take in a report, which must also hold the observer's findings.
    const MAX_BYTES: usize = 3 * 1024;
    /// The length of an entry without the node's name.
    const ENTRY_BYTES: usize = 83;

    /// Keeps as many of the newest silences as fit in a report.
    pub fn newest(mut all: Vec<(String, Silence)>) -> Self {
        // Names break ties, so that the result does not depend on the order of `all`.
        all.sort_by(|(a_name, a), (b_name, b)| {
            (b.last_heard_unix_ms, a_name).cmp(&(a.last_heard_unix_ms, b_name))
        });
        let (count, mut bytes) = (all.len(), 0);
        let fitting = all.into_iter().take_while(|(name, _)| {
            bytes += name.len() + Self::ENTRY_BYTES;
            bytes <= Self::MAX_BYTES
        });
        let nodes: BTreeMap<_, _> = fitting.collect();
        Self { omitted: count - nodes.len(), nodes }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Silence {
    pub boot: BootId,
    /// When the boot sent its last heartbeat, on the observer's wall clock.
    pub last_heard_unix_ms: i64,
}

impl Silence {
    pub fn new(boot: BootId, last_heard: Timestamp) -> Self {
        Self { boot, last_heard_unix_ms: last_heard.as_millisecond() }
    }

    pub fn last_heard(&self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.last_heard_unix_ms).ok()
    }
}

/// The field of a report that holds a [`LastBoot`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct LastBootReport {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_boot: Option<LastBoot>,
}

/// What the agent found out about its node's previous boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct LastBoot {
    pub boot: BootId,
    /// The last that is known of that boot's agent.
    pub state: BootState,
    /// When the note on the node's disk was made, on the node's wall clock. It is `None` if there was no note
    /// that is up to date, and `state` is then only what reached the Lease.
    pub noted_unix_ms: Option<i64>,
    /// Another boot came in between, and never reached the Lease. The watchdog's driver then tells of that one.
    pub has_boot_between: bool,
    /// When that boot last renewed the Lease, on the node's wall clock.
    pub renewed_unix_ms: Option<i64>,
    /// When the first agent of the current boot found this out, on the node's wall clock.
    pub found_unix_ms: i64,
}

/// What an agent is doing, as far as that explains the end of its boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum BootState {
    /// The agent runs, armed or not, and nothing is about to end the boot.
    Running,
    /// The node reaches no witness, and its watchdog is about to reset it.
    NoWitness,
    /// The node is obeying an order to reset.
    Obeying,
    ShuttingDown,
    /// The agent was stopped, so it cannot tell what happened afterwards.
    Stopped,
    /// A later release wrote a state that this one does not know.
    #[default]
    #[serde(other)]
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::{Annotation, Report};
    use sbd_protocol::record;

    fn silence(second: i64) -> Silence {
        Silence::new(BootId::max(), Timestamp::from_second(1_800_000_000 + second).unwrap())
    }

    #[test]
    fn silences_keep_their_bytes_and_are_missing_from_a_plain_report() {
        let silences = Silences::newest(vec![("n2".into(), silence(0))]);
        let text = r#"{"version":1,"silentNodes":{"n2":{"boot":"ffffffff-ffff-ffff-ffff-ffffffffffff","lastHeardUnixMs":1800000000000}},"omittedSilentNodes":0}"#;
        assert_eq!((&*silences.encode(), record::decode(text)), (text, Ok(silences)));
        assert!(record::decode::<Silences>(&Report::default().encode()).is_err());
    }

    #[test]
    fn of_a_thousand_silences_the_newest_are_kept_and_the_rest_are_counted() {
        for width in [4, 253] {
            let name = |number: i64| format!("{number:0width$}");
            let kept = Silences::newest((0..1000).map(|number| (name(number), silence(number))).collect());
            assert!(kept.nodes.contains_key(&name(999)) && kept.nodes.len() + kept.omitted == 1000);
            assert!(serde_json::to_string(&kept.nodes).unwrap().len() <= Silences::MAX_BYTES + 2);
        }
    }

    #[test]
    fn a_last_boot_keeps_its_bytes() {
        let (boot, state) = (BootId::max(), BootState::NoWitness);
        let last = LastBoot {
            boot,
            state,
            noted_unix_ms: Some(3),
            has_boot_between: false,
            renewed_unix_ms: Some(1),
            found_unix_ms: 2,
        };
        let report = LastBootReport { last_boot: Some(last) };
        let text = r#"{"version":1,"lastBoot":{"boot":"ffffffff-ffff-ffff-ffff-ffffffffffff","state":"NoWitness","notedUnixMs":3,"hasBootBetween":false,"renewedUnixMs":1,"foundUnixMs":2}}"#;
        assert_eq!((&*report.encode(), record::decode(text)), (text, Ok(report)));
    }
}
