//! The writes that bring Leases and Nodes in line with the configs. No I/O.

use super::{OBSERVER_ROLE, duties, marks};
use crate::cluster::{Census, Cluster, LeaseView};
use sbd_api::lease::{Assignment, Finding};
use sbd_protocol::State;
use sbd_protocol::device::SLOTS;
use sbd_protocol::observer::NoProofReason;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How long a Lease that is no longer needed stays quiet before it goes. Its agent may be exiting.
const QUIET: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub enum Write {
    CreateLease(Assignment),
    Assign {
        version: String,
        assignment: Assignment,
    },
    DeleteLease {
        version: String,
    },
    /// A merge patch of the Node's metadata.
    Mark(Value),
    StorageUnhealthy(Option<String>),
    License(BTreeSet<String>),
}

/// Each write, with the name of its object.
pub fn plan(cluster: &Cluster, census: &Census) -> Vec<(String, Write)> {
    let mut wanted = BTreeMap::new();
    let mut slots = Slots::new(cluster);
    for (config, group) in &census.groups {
        let (observers, formatter) =
            (duties::observers(cluster, group), duties::formatter(cluster, config, group, census.taken));
        let needs_observers = cluster.config(config).is_none_or(|it| it.config.spec.has_watchdog());
        for name in group.members.keys() {
            let Some(slot) = slots.of(name) else { continue };
            let assignment = Assignment {
                config: Some(config.clone()),
                slot,
                maintenance: cluster.nodes.get(name).is_some_and(|node| node.is_in_maintenance()),
                observer: needs_observers && observers.contains(&name),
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
    writes.extend(marks::plan(cluster, census));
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
        .any(|it| [Finding::Dead(promise.boot), Finding::Unprovable(NoProofReason::Unarmed)].contains(it));
    promise.state != State::Unarmed && !is_settled && !cluster.nodes.get(name).is_some_and(is_over)
}

#[cfg(test)]
mod tests;
