//! Plans the writes that bring the nodes' Leases and the Nodes in line with the configs. It does no I/O.

use super::write::Write;
use super::{node_metadata, roles};
use crate::cluster::{Cluster, FleetHealth, LeaseView};
use indexmap::IndexMap;
use sbd_api::lease::{Assignment, Finding};
use sbd_api::protection::device_of;
use sbd_protocol::State;
use sbd_protocol::device::MAX_SLOTS;
use sbd_protocol::observer::NoProofReason;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

/// The RBAC Role that lists the observers. A ValidatingAdmissionPolicy lets only those agents write
/// evidence.
pub const OBSERVER_ROLE: &str = "sbd-observers";

/// How long an unneeded Lease must get no heartbeat before it is deleted. Its agent may still be exiting.
const QUIET_PERIOD: Duration = Duration::from_secs(5);

/// Returns each write, with the name of its object.
pub fn plan(cluster: &Cluster, health: &FleetHealth) -> Vec<(String, Write)> {
    let (wanted, mut writes) = (wanted_assignments(cluster, health), Vec::new());
    let observers = wanted.iter().filter(|(_, assignment)| assignment.observer);
    let observers: BTreeSet<_> = observers.map(|(name, _)| (*name).clone()).collect();
    if cluster.observer_role.as_ref().is_some_and(|authorized| *authorized != observers) {
        writes.push((OBSERVER_ROLE.into(), Write::AuthorizeObservers(observers)));
    }
    for (name, view) in cluster.leases.iter().filter(|(name, _)| !wanted.contains_key(name)) {
        writes.extend(unassign(cluster, health, name, view).map(|write| (name.clone(), write)));
    }
    for (name, assignment) in wanted {
        writes.extend(assign(cluster.leases.get(name), assignment).map(|write| (name.clone(), write)));
    }
    writes.extend(node_metadata::plan(cluster, health));
    writes
}

/// The assignment (config, slot and roles) that each selected node should have. A node gets none if all
/// slots are taken.
fn wanted_assignments<'a>(cluster: &Cluster, health: &'a FleetHealth) -> IndexMap<&'a String, Assignment> {
    // Slots are unique across all configs, because two configs may share a claim. If two Leases name
    // the same slot, an armed node keeps it.
    let (mut holders, mut taken) = (Vec::from_iter(cluster.leases.keys()), HashSet::new());
    holders.sort_by_cached_key(|name| !cluster.has_armed_promise(name));
    let slots = holders.into_iter().filter_map(|name| Some((name, cluster.assignment(name)?.slot)));
    // `insert` is false for a slot that an earlier holder has taken.
    let kept_slots: HashMap<_, _> = slots.filter(|&(_, slot)| taken.insert(slot)).collect();
    let mut free_slots = (0..MAX_SLOTS).filter(|slot| !taken.contains(slot));

    let mut wanted = IndexMap::with_capacity(cluster.nodes.len());
    for (config_name, group) in &health.groups {
        let config = cluster.config(config_name).map(|view| &view.config);
        let observers = roles::observers(cluster, config_name, group, health.assessed_at);
        let formatter = roles::formatter(cluster, config_name, group, health.assessed_at);
        for name in group.members.keys() {
            let Some(slot) = kept_slots.get(name).copied().or_else(|| free_slots.next()) else { continue };
            let assignment = Assignment {
                config: Some(config_name.clone()),
                slot,
                maintenance: cluster.nodes.get(name).is_some_and(|node| node.is_in_maintenance()),
                observer: config.is_none_or(|config| config.spec.has_watchdog()) && observers.contains(&name),
                format: config.filter(|_| formatter == Some(name)).and_then(device_of),
            };
            wanted.insert(name, assignment);
        }
    }
    wanted
}

/// The write that gives a Lease this assignment. `None` if the Lease has it already.
fn assign(view: Option<&LeaseView>, assignment: Assignment) -> Option<Write> {
    let Some(view) = view else { return Some(Write::CreateLease(assignment)) };
    let is_labelled = assignment.config.is_none() || view.config_label == assignment.config;
    let is_done = is_labelled && view.lease.assignment.as_ref() == Some(&assignment);
    (!is_done).then(|| Write::UpdateLease(assignment, view.lease.resource_version.clone()))
}

/// The next write for the Lease of a node that no config selects. The first write tells the agent to leave.
/// The second deletes the Lease, which frees the slot, once nothing can depend on it.
fn unassign(cluster: &Cluster, health: &FleetHealth, name: &str, view: &LeaseView) -> Option<Write> {
    // A Lease without an assignment belongs to another program.
    let slot = view.lease.assignment.as_ref()?.slot;
    if let Some(leave) = assign(Some(view), Assignment { slot, ..Assignment::default() }) {
        return Some(leave);
    }
    let kept_for = match view.config_label.as_ref().and_then(|config| cluster.effective(config)) {
        Some(effective) if !cluster.nodes.contains_key(name) => effective.stale_node_timeout,
        // The Node still exists, or the config is missing or invalid.
        _ => QUIET_PERIOD,
    };
    let deleted_at = cluster.node_deleted_at.get(name).copied().unwrap_or_default();
    let is_due = health.assessed_at >= view.heartbeat.since().max(deleted_at) + kept_for;
    let is_free = is_due && !may_be_armed(cluster, health, name, view);
    is_free.then(|| Write::DeleteLease(view.lease.resource_version.clone()))
}

/// Whether the boot that made the Lease's last promise may still be running with its watchdog armed.
fn may_be_armed(cluster: &Cluster, health: &FleetHealth, name: &str, view: &LeaseView) -> bool {
    let Some(promise) = cluster.promise(name) else { return false };
    let has_ended = cluster.nodes.get(name).is_some_and(|node| {
        node.fenced == Some(promise.boot) || node.boot.is_some_and(|boot| boot != promise.boot)
    });
    let group = view.config_label.as_ref().and_then(|config| health.groups.get(config));
    // Whether an observer reports this about the node's slot.
    let is_seen = |finding| group.is_some_and(|group| group.has_finding(cluster, promise.seat.slot, finding));
    let is_disarmed = promise.state == State::Unarmed || is_seen(Finding::Unprovable(NoProofReason::Unarmed));
    !is_disarmed && !has_ended && !is_seen(Finding::Dead(promise.boot))
}

#[cfg(test)]
mod tests;
