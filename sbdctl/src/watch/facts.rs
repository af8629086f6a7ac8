//! Turns a snapshot into facts that can be compared with those of the snapshot before.

use super::{Change, Snapshot};
use crate::incidents;
use crate::remediations::qualified_name;
use crate::status::{NodeStatus, NoteKind};
use crate::timeline::Timeline;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use sbd_api::protection::Cause;
use sbd_api::remediation::Phase;
use sbd_api::{SBDIncident, StorageBasedRemediation as Remediation};
use std::collections::BTreeSet;

/// The key of the fact that a Node exists.
const NODE: &str = "node";

/// The facts of one snapshot, in the order in which they are printed if their times are equal.
#[derive(Default)]
pub struct Facts(Vec<Fact>);

#[derive(Default)]
struct Fact {
    node: String,
    /// Says which fact this is. It holds no age, so that the passing of time is not a change.
    key: String,
    /// When the fact began, if the cluster records that.
    time: Option<Timestamp>,
    /// What to print when the fact begins, and when it ends.
    on_begin: Option<String>,
    on_end: Option<String>,
    /// The fact is about a remediation that has not finished.
    is_in_progress: bool,
}

impl Facts {
    pub fn of(snapshot: &Snapshot, only: Option<&str>) -> Self {
        let mut facts = Self::default();
        snapshot.remediations.iter().for_each(|remediation| facts.add_remediation(remediation));
        let nodes = snapshot.nodes.iter().filter(|node| only.is_none_or(|only| only == node.name));
        nodes.for_each(|node| facts.add_node(node));
        snapshot.records.list.iter().for_each(|record| facts.add_record(record));
        facts
    }

    /// The lines for the facts that have ended or begun. A fact without a time of its own gets `now`.
    pub fn changes_since(&self, before: &Self, now: Timestamp) -> Vec<Change> {
        let deleted: BTreeSet<_> =
            before.without(self).filter(|fact| fact.key == NODE).map(|fact| &fact.node).collect();
        // A Node that was deleted has not become Ready or been uncordoned.
        let ended = before.without(self).filter(|fact| fact.key == NODE || !deleted.contains(&fact.node));
        let ended = ended.filter_map(|fact| fact.change(now, &fact.on_end));
        let begun =
            self.without(before).filter_map(|fact| fact.change(fact.time.unwrap_or(now), &fact.on_begin));
        let mut changes: Vec<_> = ended.chain(begun).collect();
        changes.sort_by_key(|change| change.time.0);
        changes
    }

    /// The lines for all that has happened so far in the remediations that have not finished.
    pub fn in_progress(&self) -> Vec<Change> {
        let (facts, now) = (self.0.iter().filter(|fact| fact.is_in_progress), Timestamp::now());
        facts.filter_map(|fact| fact.change(fact.time.unwrap_or(now), &fact.on_begin)).collect()
    }

    fn without<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Fact> {
        let keys: BTreeSet<_> = other.0.iter().map(|fact| (&fact.node, &fact.key)).collect();
        self.0.iter().filter(move |fact| !keys.contains(&(&fact.node, &fact.key)))
    }

    fn add_node(&mut self, node: &NodeStatus) {
        let mut add = |key: String, on_begin, on_end: Option<&str>| {
            let (node, on_end) = (node.name.clone(), on_end.map(Into::into));
            self.0.push(Fact { node, key, on_begin, on_end, ..Fact::default() });
        };
        add(NODE.into(), None, Some("its Node was deleted"));
        let state = format!("{}: {}", node.reason, node.message.as_deref().unwrap_or("it is protected"));
        add(format!("state {state}"), Some(state), None);
        if let Some(problem) = &node.device_problem {
            add(format!("device {problem}"), Some(problem.clone()), None);
        }
        if let Some(state) = node.device.filter(|_| node.device_problem.is_none()) {
            add(
                format!("device {}", state.as_str()),
                Some(format!("its SBD device is {}", state.as_str())),
                None,
            );
        }
        if let Some(witnesses) = node.witnesses.describe() {
            add(format!("witnesses {witnesses}"), Some(format!("it relies on {witnesses}")), None);
        }
        // A silence that ends in a proof has not ended.
        if node.is(Cause::Dead) {
            add(NoteKind::Silent.as_str().into(), None, describe_end(NoteKind::Silent));
        }
        for note in &node.notes {
            add(note.kind.as_str().into(), Some(note.message.clone()), describe_end(note.kind));
        }
    }

    fn add_remediation(&mut self, remediation: &Remediation) {
        let (timeline, uid) = (Timeline::of(remediation), remediation.uid().unwrap_or_default());
        let is_in_progress = !matches!(timeline.phase, Phase::Succeeded | Phase::Failed);
        let (node, name) = (remediation.node_name(), qualified_name(remediation));
        let on_end = is_in_progress.then(|| format!("the remediation {name} was deleted before it finished"));
        self.0.push(Fact { node: node.into(), key: uid.clone(), on_end, ..Fact::default() });
        // Until the operator has written a status, the steps are not final.
        if remediation.status.as_ref().is_none_or(|status| status.phase.is_none()) {
            return;
        }
        let steps = timeline.steps.iter().map(|step| (Some(step.time.0), step.event.clone()));
        let current = (None, format!("{}: {}", timeline.phase.as_str(), timeline.message));
        for (time, event) in steps.chain([current]) {
            let (node, key) = (node.into(), format!("{uid} {event}"));
            self.0.push(Fact { node, key, time, on_begin: Some(event), on_end: None, is_in_progress });
        }
    }

    fn add_record(&mut self, record: &SBDIncident) {
        let Some(status) = &record.status else { return };
        let cause = (None, format!("incident {}: {}", record.name_any(), incidents::describe_cause(status)));
        let workloads = status.workloads.iter().map(|workload| {
            (workload.running_at.as_ref().map(|time| time.0), incidents::describe_workload(record, workload))
        });
        for (time, event) in std::iter::once(cause).chain(workloads) {
            let (node, key) = (record.spec.node_name.clone(), format!("{} {event}", record.name_any()));
            self.0.push(Fact { node, key, time, on_begin: Some(event), ..Fact::default() });
        }
    }
}

impl Fact {
    fn change(&self, time: Timestamp, event: &Option<String>) -> Option<Change> {
        Some(Change { time: MicroTime(time), node: self.node.clone(), event: event.clone()? })
    }
}

fn describe_end(kind: NoteKind) -> Option<&'static str> {
    match kind {
        NoteKind::Silent => Some("no longer silent"),
        NoteKind::NotReady => Some("its Node is Ready"),
        NoteKind::Cordoned => Some("uncordoned"),
        NoteKind::Capped => Some("no longer capped"),
        NoteKind::Degraded => Some("no longer degraded"),
        NoteKind::OnlyPeers => Some("no longer known to be running through its peers alone"),
        // These also end when the node dies or disarms, so their end is not always a repair.
        NoteKind::Unproven | NoteKind::NoPeers | NoteKind::PeerProblem => None,
    }
}
