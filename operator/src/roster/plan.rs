//! The writes that bring Leases and Nodes in line with the configs. No I/O.

use super::{OBSERVER_ROLE, duties};
use crate::cluster::{Census, Cluster, Group, LeaseView};
use sbd_api::lease::{Assignment, DeviceState, Finding};
use sbd_api::names;
use sbd_protocol::device::SLOTS;
use sbd_protocol::observer::Missing;
use sbd_protocol::{State, Time};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How long a Lease that is no longer needed stays quiet before it goes. Its agent may be exiting.
const QUIET: Duration = Duration::from_secs(5);

/// How long a node lacks the device before its Node says so. In a general outage, nodes find out
/// at different times.
const LOST_FOR: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub enum Write {
    CreateLease(Assignment),
    Assign { version: String, assignment: Assignment },
    DeleteLease { version: String },
    Label { config: Option<String>, is_armed: bool },
    StorageUnhealthy(Option<String>),
    License(BTreeSet<String>),
}

/// Each write, with the name of its object.
pub fn plan(cluster: &Cluster, census: &Census) -> Vec<(String, Write)> {
    let mut wanted = BTreeMap::new();
    let mut slots = Slots::new(cluster);
    for (config, group) in &census.groups {
        let (observers, formatter) = (duties::observers(cluster, group), duties::formatter(cluster, group));
        for name in group.members.keys() {
            let Some(slot) = slots.of(name) else { continue };
            let assignment = Assignment {
                config: Some(config.clone()),
                slot,
                maintenance: cluster.nodes.get(name).is_some_and(|node| node.is_in_maintenance()),
                observer: observers.contains(&name),
                format: cluster.config(config).and_then(|it| it.device()).filter(|_| formatter == Some(name)),
            };
            wanted.insert(name, assignment);
        }
    }
    let observers: BTreeSet<_> =
        wanted.iter().filter(|(_, it)| it.observer).map(|(name, _)| (*name).clone()).collect();
    let mut writes = Vec::new();
    if cluster.licensed.as_ref().is_some_and(|licensed| *licensed != observers) {
        writes.push((OBSERVER_ROLE.into(), Write::License(observers)));
    }
    let dismissed = cluster.leases.iter().filter(|(name, _)| !wanted.contains_key(name));
    writes.extend(
        dismissed.filter_map(|(name, view)| Some((name.clone(), dismiss(cluster, census, name, view)?))),
    );
    writes.extend(
        wanted
            .into_iter()
            .filter_map(|(name, it)| Some((name.clone(), assign(cluster.leases.get(name), it)?))),
    );
    writes.extend(mark_nodes(cluster, census));
    writes
}

/// Slots are unique across all configs, since two may share a claim.
struct Slots<'a> {
    held: BTreeMap<&'a str, u16>,
    free: Box<dyn Iterator<Item = u16>>,
}

impl<'a> Slots<'a> {
    /// If two Leases name one slot, an armed node keeps it.
    fn new(cluster: &'a Cluster) -> Self {
        let mut claims: Vec<_> = cluster
            .leases
            .iter()
            .filter_map(|(name, view)| {
                let is_armed = view.lease.promise.as_ref().is_some_and(|it| it.promise.state == State::Armed);
                Some((!is_armed, name.as_str(), view.lease.assignment.as_ref()?.slot))
            })
            .collect();
        claims.sort_unstable();
        let mut taken = BTreeSet::new();
        let held = claims
            .into_iter()
            .filter(|&(.., slot)| taken.insert(slot))
            .map(|(_, name, slot)| (name, slot))
            .collect();
        Self { held, free: Box::new((0..SLOTS).filter(move |slot| !taken.contains(slot))) }
    }

    fn of(&mut self, node: &str) -> Option<u16> {
        self.held.get(node).copied().or_else(|| self.free.next())
    }
}

fn assign(view: Option<&LeaseView>, assignment: Assignment) -> Option<Write> {
    let Some(view) = view else { return Some(Write::CreateLease(assignment)) };
    let is_labelled = assignment.config.is_none() || view.label == assignment.config;
    let is_done = is_labelled && view.lease.assignment.as_ref() == Some(&assignment);
    (!is_done).then(|| Write::Assign { version: view.lease.resource_version.clone(), assignment })
}

/// Tells the agent to leave, and frees its slot only when nothing can still depend on it.
fn dismiss(cluster: &Cluster, census: &Census, name: &str, view: &LeaseView) -> Option<Write> {
    // A Lease without an assignment is someone else's.
    let slot = view.lease.assignment.as_ref()?.slot;
    assign(Some(view), Assignment { slot, ..Assignment::default() }).or_else(|| {
        let kept_for = match view.label.as_ref().and_then(|config| cluster.effective(config)) {
            Some(effective) if !cluster.nodes.contains_key(name) => effective.stale_node_timeout,
            _ => QUIET,
        };
        let since = view.heard.since().max(cluster.departures.get(name).copied().unwrap_or_default());
        let is_free = census.taken >= since + kept_for && !may_be_armed(cluster, census, name, view);
        is_free.then(|| Write::DeleteLease { version: view.lease.resource_version.clone() })
    })
}

fn may_be_armed(cluster: &Cluster, census: &Census, name: &str, view: &LeaseView) -> bool {
    let Some(promise) = view.heard.value().and_then(Option::as_ref) else { return false };
    let is_over = |node: &crate::cluster::NodeView| {
        node.fenced == Some(promise.boot) || node.boot.is_some_and(|it| it != promise.boot)
    };
    let observers =
        view.label.as_ref().and_then(|config| census.groups.get(config)).map(|it| &it.working_observers);
    let is_settled = (observers.into_iter().flatten())
        .filter_map(|observer| {
            cluster.lease(observer)?.report.as_ref()?.findings.as_ref()?.get(&promise.seat.slot)
        })
        .any(|it| [Finding::Dead(promise.boot), Finding::Unprovable(Missing::Unarmed)].contains(it));
    promise.state != State::Unarmed && !is_settled && !cluster.nodes.get(name).is_some_and(is_over)
}

fn mark_nodes(cluster: &Cluster, census: &Census) -> Vec<(String, Write)> {
    let has_device =
        |group: &Group| group.members.values().any(|it| matches!(it.device, Some((DeviceState::Ok, _))));
    let with_device: BTreeSet<_> =
        census.groups.iter().filter(|(_, it)| has_device(it)).map(|(name, _)| &**name).collect();
    let mut writes = Vec::new();
    for (name, node) in &cluster.nodes {
        let config = cluster.config_of(node);
        let member = config.and_then(|config| census.groups.get(config)?.members.get(name));
        let is_armed = member.is_some_and(|it| it.is_armed);
        if (node.labels.get(names::CONFIG).map(String::as_str), node.labels.contains_key(names::ARMED))
            != (config, is_armed)
        {
            writes.push((name.clone(), Write::Label { config: config.map(Into::into), is_armed }));
        }
        let is_lost = config.is_some_and(|config| with_device.contains(config))
            && member.is_some_and(|it| has_lost(it.device, census.taken));
        if is_lost != node.has_condition(names::STORAGE_UNHEALTHY, "True") {
            let problem = cluster.lease(name).and_then(|it| it.report.as_ref()?.device_problem.clone());
            writes
                .push((name.clone(), Write::StorageUnhealthy(is_lost.then(|| problem.unwrap_or_default()))));
        }
    }
    writes
}

fn has_lost(device: Option<(DeviceState, Time)>, now: Time) -> bool {
    device.is_some_and(|(state, since)| {
        !matches!(state, DeviceState::Ok | DeviceState::Unknown) && now >= since + LOST_FOR
    })
}

#[cfg(test)]
mod tests;
