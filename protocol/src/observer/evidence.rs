//! Decides which remediations to record a proof or a pill in, and opens a remediation for a dead node
//! that has none (rule R2).

use super::events::{Action, RemediationKey, RemediationView};
use super::failure_detector::Proof;
use super::timer::{RETRY, Timer};
use super::watched_node::WatchedNodes;
use crate::time::Time;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

/// The least time between two passes over all nodes, so that a burst of events costs only one.
const MIN_INTERVAL: Duration = Duration::from_millis(10);

/// What an observer knows, and a remediation's status does not yet say.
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
    pub fn run(&mut self, nodes: &WatchedNodes, is_automatic: bool, now: Time) -> Vec<Action> {
        let mut actions = Vec::new();
        for (key, remediation) in &self.remediations {
            if NewEvidence::of(nodes, remediation).is_some() {
                actions.push(Action::RecordEvidence(remediation.node.clone(), key.clone()));
            }
        }
        let has_remediation: BTreeSet<_> =
            self.remediations.values().map(|view| (&view.node, view.boot)).collect();
        for (name, node) in nodes.iter().filter(|_| is_automatic && self.is_listed) {
            if let Some(proof) = node.monitor.proof()
                && !node.lease.is_in_maintenance
                && now >= node.open_not_before
                && !has_remediation.contains(&(name, proof.boot()))
            {
                actions.push(Action::ReadNode(name.clone()));
            }
        }
        (self.timer.wake_at, self.timer.requests_in_flight) = (now + RETRY, actions.len());
        self.timer.not_before = now + MIN_INTERVAL;
        actions
    }
}
