//! Chooses which agents are observers, and which agent formats a blank SBD device.

use crate::cluster::{Cluster, Group};
use sbd_api::lease::DeviceState;
use sbd_protocol::Time;
use sbd_protocol::node::LEASE_INTERVAL;
use std::time::Duration;

/// The most observers that each config gets.
const MAX_OBSERVERS: usize = 3;

/// When the storage fails or returns for all nodes, they notice within about this long of each other.
const REPORT_SPREAD: Duration = Duration::from_secs(2);

/// What an agent says of the device, since when it has said so, and when it last did.
struct DeviceReport<'a> {
    node: &'a String,
    state: DeviceState,
    since: Time,
    heard_at: Time,
}

/// The report of each agent that sends heartbeats and is on the config's device.
fn reports<'a>(cluster: &Cluster, group: &'a Group) -> Vec<DeviceReport<'a>> {
    let reports = group.members.iter().filter_map(|(node, member)| {
        let (state, since) = member.device?;
        Some(DeviceReport { node, state, since, heard_at: cluster.leases.get(node)?.heartbeat.since() })
    });
    reports.collect()
}

/// Chooses the observers, spread over zones. An observer is replaced only by a better one, because its
/// successor's timers start from zero.
pub fn observers<'a>(cluster: &Cluster, group: &'a Group) -> Vec<&'a String> {
    let reports = reports(cluster, group);
    // If another node had the device at a time when this one did not, the fault is in this node.
    let has_failed_alone = |failed: &DeviceReport| {
        reports.iter().filter(|other| other.state == DeviceState::Ok).any(|other| {
            other.heard_at > failed.since + REPORT_SPREAD && failed.heard_at > other.since + REPORT_SPREAD
        })
    };
    let may_stay = |node| reports.iter().any(|report| report.node == node && !has_failed_alone(report));
    let mut candidates = Vec::new();
    for (name, member) in &group.members {
        let is_down = member.unprotected.as_ref().is_some_and(|reason| reason.is_down());
        let has_device = matches!(member.device, Some((DeviceState::Ok | DeviceState::Unused, _)));
        let is_observer = cluster.is_observer(name);
        let is_fit = !is_down && (has_device || is_observer && may_stay(name));
        let zone = cluster.nodes.get(name).and_then(|node| node.labels.get("topology.kubernetes.io/zone"));
        if is_fit || is_observer {
            candidates.push((name, zone, is_fit, is_observer));
        }
    }
    let (mut chosen, mut zones) = (Vec::new(), Vec::new());
    while chosen.len() < MAX_OBSERVERS {
        // The best candidate is fit, then in the least used zone, and then already an observer. The zone
        // comes before being an observer, or the first three agents would stay for ever.
        let best = candidates.iter().enumerate().min_by_key(|(_, (_, zone, is_fit, is_observer))| {
            (!is_fit, zones.iter().filter(|used| *used == zone).count(), !is_observer)
        });
        let Some((index, _)) = best else { break };
        let (name, zone, ..) = candidates.remove(index);
        chosen.push(name);
        zones.push(zone);
    }
    chosen
}

/// Chooses the agent that formats a blank device. No agent may do so while another node still has a working
/// device, because the blank one is then the wrong storage.
///
/// A node that has lost the API cannot report that its device is gone, and it resets unless the device is
/// formatted again. So its last report of a working device is ignored once it is overdue, or once at least
/// as many armed nodes report a blank device as report a working one.
pub fn formatter<'a>(cluster: &Cluster, config: &str, group: &'a Group, now: Time) -> Option<&'a String> {
    let reports = reports(cluster, group);
    let blank = || reports.iter().filter(|report| report.state == DeviceState::Blank);
    let first_blank_at = blank().map(|report| report.since).min()?;
    // An agent writes its Lease at least every two thirds of the timeout, and every `LEASE_INTERVAL`.
    let interval = cluster.effective(config).map(|effective| effective.settings.timeout / 3 * 2);
    let max_age = interval.unwrap_or(LEASE_INTERVAL).min(LEASE_INTERVAL) + REPORT_SPREAD;
    let recent = reports.iter().filter(|report| now < report.heard_at + max_age);
    let working: Vec<_> = recent.filter(|report| report.state == DeviceState::Ok).collect();
    let is_still_in_use = working.iter().any(|report| report.heard_at > first_blank_at + REPORT_SPREAD)
        || working.len() > blank().filter(|report| cluster.has_armed_promise(report.node)).count();
    let is_formatter = |node| cluster.assignment(node).is_some_and(|assignment| assignment.format.is_some());
    // An agent that already has the role keeps it.
    blank().map(|report| report.node).min_by_key(|&node| !is_formatter(node)).filter(|_| !is_still_in_use)
}
