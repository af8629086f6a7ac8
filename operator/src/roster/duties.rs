//! Who observes, and who formats the device.

use crate::cluster::{Cluster, Gap, Group};
use sbd_api::lease::{Assignment, DeviceState};
use sbd_protocol::node::LEASE_INTERVAL;
use sbd_protocol::{State, Time};
use std::time::Duration;

const OBSERVERS: usize = 3;

/// When the storage fails or returns for all nodes, they notice within about this long of each other.
const REPORT_SPREAD: Duration = Duration::from_secs(2);

/// What an agent says of the device, since when it has said so, and when it last did.
struct DeviceReport<'a> {
    node: &'a String,
    state: DeviceState,
    since: Time,
    heard_at: Time,
}

fn reports<'a>(cluster: &Cluster, group: &'a Group) -> Vec<DeviceReport<'a>> {
    let reports = group.members.iter().filter_map(|(node, member)| {
        let (state, since) = member.device?;
        Some(DeviceReport { node, state, since, heard_at: cluster.leases.get(node)?.heard.since() })
    });
    reports.collect()
}

fn has_duty(cluster: &Cluster, node: &str, duty: impl Fn(&Assignment) -> bool) -> bool {
    cluster.lease(node).and_then(|lease| lease.assignment.as_ref()).is_some_and(duty)
}

/// An observer is replaced only by a better one, since its successor's timers start from nothing.
pub fn observers<'a>(cluster: &Cluster, group: &'a Group) -> Vec<&'a String> {
    let reports = reports(cluster, group);
    let is_observer = |node: &str| has_duty(cluster, node, |assignment| assignment.observer);
    // Another node has had the device at a time when this one had not, so the fault is its own.
    let has_failed_alone = |failed: &DeviceReport| {
        reports.iter().filter(|other| other.state == DeviceState::Ok).any(|other| {
            other.heard_at > failed.since + REPORT_SPREAD && failed.heard_at > other.since + REPORT_SPREAD
        })
    };
    let may_stay =
        |node: &String| reports.iter().any(|report| report.node == node && !has_failed_alone(report));
    let mut candidates: Vec<_> = (group.members.iter())
        .map(|(name, member)| {
            let is_dead =
                member.gap.as_ref().is_some_and(|gap| [Gap::DEAD, Gap::RESETTING].contains(&&*gap.reason));
            let has_device = matches!(member.device, Some((DeviceState::Ok | DeviceState::Unused, _)));
            let is_fit = !is_dead && (has_device || is_observer(name) && may_stay(name));
            let zone = cluster.nodes.get(name).and_then(|node| node.zone());
            (name, zone, is_fit, is_observer(name))
        })
        .filter(|&(.., is_fit, is_observer)| is_fit || is_observer)
        .collect();
    let (mut chosen, mut zones) = (Vec::new(), Vec::new());
    while chosen.len() < OBSERVERS {
        // A new zone comes before seniority, or the first three agents to start would stay for good.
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

/// Nobody formats while another node still has the device: the blank one is then the wrong storage.
///
/// A node that has lost the API cannot say that the device is gone, and resets unless it is made
/// again. So its last report is ignored once it is overdue, or once as many armed nodes contradict it.
pub fn formatter<'a>(cluster: &Cluster, config: &str, group: &'a Group, now: Time) -> Option<&'a String> {
    let reports = reports(cluster, group);
    let blank = || reports.iter().filter(|report| report.state == DeviceState::Blank);
    let first_blank_at = blank().map(|report| report.since).min()?;
    let interval = cluster.effective(config).map(|effective| effective.settings.timeout / 3 * 2);
    let lapse = interval.unwrap_or(LEASE_INTERVAL).min(LEASE_INTERVAL) + REPORT_SPREAD;
    let working =
        || reports.iter().filter(|report| report.state == DeviceState::Ok && now < report.heard_at + lapse);
    let is_armed = |report: &&DeviceReport| {
        let lease = cluster.lease(report.node).and_then(|lease| lease.promise.as_ref());
        lease.is_some_and(|lease| lease.promise.state == State::Armed)
    };
    let is_still_in_use = working().any(|report| report.heard_at > first_blank_at + REPORT_SPREAD)
        || working().count() > blank().filter(is_armed).count();
    let chosen =
        blank().min_by_key(|report| !has_duty(cluster, report.node, |duties| duties.format.is_some()));
    chosen.map(|report| report.node).filter(|_| !is_still_in_use)
}
