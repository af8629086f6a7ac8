//! Decides what an observer writes to remediations (rule R2). It records a proof, or the time at which it
//! wrote a poison pill, in those that lack it. It opens, that is creates, one for a dead node that has none.

use super::events::{Action, RemediationKey, RemediationView};
use super::failure_detector::Proof;
use super::short_pass;
use super::timer::{IDLE, RETRY, Timer};
use super::watched_node::{WatchedNode, WatchedNodes};
use crate::promise::BootId;
use crate::time::Time;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

/// The least time between two passes over all nodes, so that a burst of events costs only one.
const MIN_INTERVAL: Duration = Duration::from_millis(10);

/// The longest time until the next pass, if this one has left work out.
const BACKLOG_INTERVAL: Duration = Duration::from_millis(100);

/// How often to ask again whether a remediation can be opened for a dead node.
const OPEN_INTERVAL: Duration = Duration::from_secs(5);

/// What an observer knows that a remediation's status does not yet say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NewEvidence {
    /// The proof, and when it was made.
    pub proof: Option<(Proof, Time)>,
    pub pill_written_at: Option<Time>,
}

impl NewEvidence {
    /// Returns `None` if the observer has nothing to add to this remediation.
    pub(super) fn of(nodes: &WatchedNodes, remediation: &RemediationView) -> Option<Self> {
        let node = nodes.get(&remediation.node)?;
        let proof =
            node.monitor.proof().filter(|proof| remediation.lacks_proof && proof.boot() == remediation.boot);
        let pill = node.pill.filter(|(boot, _)| remediation.lacks_pill_time && *boot == remediation.boot);
        let new =
            Self { proof: proof.cloned().zip(node.proven_at), pill_written_at: pill.map(|(_, time)| time) };
        (new != Self::default()).then_some(new)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct EvidenceWriter {
    pub timer: Timer,
    pub remediations: BTreeMap<RemediationKey, RemediationView>,
    /// The watch has brought every remediation. Until then a dead node may have one that we have not seen.
    pub is_listed: bool,
}

impl EvidenceWriter {
    /// Returns an action for each remediation that lacks evidence, and each dead node that lacks a remediation.
    /// For the latter it reads the Node first, to check that the dead boot still needs one.
    pub fn run(&mut self, nodes: &WatchedNodes, may_open: bool, now: Time) -> Vec<Action> {
        let mut actions = Vec::new();
        for (key, remediation) in &self.remediations {
            if NewEvidence::of(nodes, remediation).is_some() {
                actions.push(Action::RecordEvidence(remediation.node.clone(), key.clone()));
            }
        }
        let has_remediation: BTreeSet<_> =
            self.remediations.values().map(|view| (&view.node, view.boot)).collect();
        for (name, node) in nodes {
            if may_open
                && self.is_listed
                && let Some(proof) = node.monitor.proof()
                && !node.lease.is_in_maintenance
                && now >= node.open_not_before
                && !has_remediation.contains(&(name, proof.boot()))
            {
                actions.push(Action::ReadNode(name.clone()));
            }
        }
        let is_idle = actions.is_empty() && nodes.values().all(|node| node.monitor.proof().is_none());
        let pause = if is_idle { IDLE } else { RETRY };
        let wake_at = now + if short_pass::limit(&mut actions, now) { BACKLOG_INTERVAL } else { pause };
        // The next pass waits until each of these actions has been answered.
        self.timer = Timer { wake_at, not_before: now + MIN_INTERVAL, requests_in_flight: actions.len() };
        actions
    }
}

/// Takes the read of a dead node's Node, and returns the boot to open a remediation for, if any.
///
/// `unfenced_boot` is the Node's current boot, unless that is already marked as fenced. If it is not the dead
/// boot, the Node is not read again until the node sends a new heartbeat. A Node that has the label that excludes
/// it from remediation is read again, since the label may be removed.
pub(super) fn boot_to_open(
    node: &mut WatchedNode,
    unfenced_boot: Option<BootId>,
    is_excluded: bool,
    now: Time,
) -> Option<BootId> {
    let is_needed = unfenced_boot == Some(node.monitor.proof()?.boot());
    node.open_not_before = if is_needed { now + OPEN_INTERVAL } else { Time::NEVER };
    unfenced_boot.filter(|_| is_needed && !is_excluded)
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::string::{String, ToString};

    #[test]
    fn a_pass_is_short_and_writes_that_never_succeed_block_no_others() {
        let (mut writer, mut nodes) = (EvidenceWriter::default(), WatchedNodes::new());
        for node in (0..100).map(|number| number.to_string()) {
            let boot = BootId::max();
            nodes.entry(node.clone()).or_default().pill = Some((boot, Time(0)));
            let view = RemediationView { node: node.clone(), boot, lacks_proof: true, lacks_pill_time: true };
            writer.remediations.insert((String::new(), node), view);
        }
        let mut tried = BTreeSet::new();
        for pass in 0..100 {
            let now = Time::default() + RETRY * pass;
            let actions = writer.run(&nodes, true, now);
            assert_eq!(
                (actions.len(), writer.timer.wake_at),
                (short_pass::MAX_REQUESTS, now + BACKLOG_INTERVAL)
            );
            for action in actions {
                let Action::RecordEvidence(node, _) = action else { panic!("{action:?}") };
                tried.insert(node);
            }
        }
        assert_eq!(tried.len(), 100);
    }
}
