//! Chooses which agents are observers, and which agent formats a blank SBD device.

use crate::cluster::{Cluster, Group};
use sbd_api::lease::DeviceState;
use sbd_api::peers::NodePeers;
use sbd_protocol::node::LEASE_INTERVAL;
use sbd_protocol::{MAX_PEERS, Time};
use std::time::Duration;

/// How many observers a config gets.
const OBSERVERS: usize = 3;

/// A config with `peerWitness` and this many nodes gets [`MAX_PEERS`] observers, so that a death can be proven
/// while two of its peers are dead too.
const LARGE_CONFIG: usize = 10;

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

/// How well a node would do as an observer, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fitness {
    Fit,
    /// It could prove any death, but does not work as a peer.
    NoPeer,
    /// It has dropped a device that it cannot reach, so it could prove only the deaths of such nodes.
    NoDevice,
    Unfit,
}

/// Whether a node is not known to fail as a peer. Once the nodes have peers, one that is to become a peer must
/// have some itself, which shows that its port is open.
fn works_as_peer(cluster: &Cluster, group: &Group, node: &str, now: Time) -> bool {
    let has_shown_it =
        |peers: &NodePeers| peers.address().is_some() && peers.relies_on_peers() == group.has_peers;
    !group.failing_peers.has_failed(node, now)
        && (cluster.is_observer(node) || cluster.peers_of(node).is_some_and(has_shown_it))
}

/// Chooses the observers, spread over zones. An observer is replaced only by a better one, because its
/// successor's timers start from zero.
pub fn observers<'a>(cluster: &Cluster, config: &str, group: &'a Group, now: Time) -> Vec<&'a String> {
    let wants_peers = cluster.has_peer_witness(config);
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
        let has_device = matches!(member.device, Some((DeviceState::Ok | DeviceState::Unused, _)));
        let is_observer = cluster.is_observer(name);
        let has_dropped_device = || cluster.peers_of(name).is_some_and(|peers| peers.witnesses.drops_device);
        let fitness = if member.is_down() {
            Fitness::Unfit
        } else if has_device || is_observer && may_stay(name) {
            if !wants_peers || works_as_peer(cluster, group, name, now) {
                Fitness::Fit
            } else {
                Fitness::NoPeer
            }
        } else if member.device.is_some() && has_dropped_device() {
            Fitness::NoDevice
        } else {
            Fitness::Unfit
        };
        let zone = cluster.nodes.get(name).and_then(|node| node.labels.get("topology.kubernetes.io/zone"));
        if fitness != Fitness::Unfit || is_observer {
            candidates.push((name, zone, fitness, is_observer));
        }
    }
    let (mut chosen, mut zones) = (Vec::new(), Vec::new());
    let wanted = if wants_peers && group.members.len() >= LARGE_CONFIG { MAX_PEERS } else { OBSERVERS };
    while chosen.len() < wanted {
        // The best candidate is the fittest, then in the least used zone, and then already an observer. The zone
        // comes before being an observer, or the first three agents would stay for ever.
        let best = candidates.iter().enumerate().min_by_key(|(_, (_, zone, fitness, is_observer))| {
            (*fitness, zones.iter().filter(|used| *used == zone).count(), !is_observer)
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
