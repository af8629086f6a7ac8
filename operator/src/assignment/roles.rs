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

/// Whether a node is not known to fail as a peer. Once there are peers, a node that is to become one must get
/// their answers, which shows that its port is open.
fn works_as_peer(cluster: &Cluster, group: &Group, node: &str, now: Time) -> bool {
    let has_shown_it = |peers: &NodePeers| {
        let misses_none = peers.report.as_ref().is_some_and(|report| report.unanswered.is_empty());
        peers.address().is_some() && (peers.relies_on_peers() || misses_none && !group.has_peers)
    };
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
            // After an outage of the API every node counts as heard for a while, even one that is cut off.
            let is_doubtful = wants_peers && !is_observer && !member.is_surely_heard;
            candidates.push((name, zone, (fitness, is_doubtful), is_observer));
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::FleetHealth;
    use crate::cluster::fixture::at;
    use sbd_protocol::State;

    const NODES: [&str; 5] = ["a", "b", "c", "d", "e"];

    /// Assesses the cluster at `second`, assigns the observers, and returns their names.
    fn choose(cluster: &mut Cluster, health: &mut FleetHealth, second: u64) -> String {
        *health = FleetHealth::assess(cluster, health, at(0), at(second));
        let mut chosen = observers(cluster, "default", &health.groups["default"], at(second));
        for (node, view) in cluster.leases.iter_mut() {
            view.lease.assignment.as_mut().unwrap().observer = chosen.contains(&node);
        }
        chosen.sort();
        chosen.into_iter().cloned().collect()
    }

    fn choose_after_heartbeats(cluster: &mut Cluster, health: &mut FleetHealth, second: u64) -> String {
        NODES.iter().for_each(|node| cluster.armed_heartbeat(node, at(second)));
        choose(cluster, health, second)
    }

    #[test]
    fn an_observer_that_most_nodes_cannot_reach_is_replaced_and_its_zone_does_not_bring_it_back() {
        let (mut cluster, mut health) = (Cluster::with_peers(&NODES), FleetHealth::default());
        cluster.nodes.get_mut("a").unwrap().labels.insert("topology.kubernetes.io/zone".into(), "own".into());
        NODES[1..].iter().for_each(|node| cluster.peer_report(node).unanswered = vec!["a".into()]);
        assert_eq!(choose_after_heartbeats(&mut cluster, &mut health, 1), "abc");
        assert_eq!(choose_after_heartbeats(&mut cluster, &mut health, 120), "abc");
        assert_eq!(choose_after_heartbeats(&mut cluster, &mut health, 121), "bcd");
        NODES.iter().for_each(|node| cluster.peer_report(node).unanswered.clear());
        assert_eq!(choose_after_heartbeats(&mut cluster, &mut health, 3000), "bcd");
        assert_eq!(choose_after_heartbeats(&mut cluster, &mut health, 3601), "abc");
    }

    #[test]
    fn a_port_that_is_blocked_for_all_replaces_no_observer() {
        let (mut cluster, mut health) = (Cluster::with_peers(&NODES), FleetHealth::default());
        for node in NODES {
            cluster.peer_report(node).unanswered = ["a", "b", "c"].map(Into::into).into();
            cluster.leases.get_mut(node).unwrap().peers.witnesses.peers.clear();
        }
        for second in [1, 200, 400, 4000] {
            assert_eq!(choose_after_heartbeats(&mut cluster, &mut health, second), "abc");
        }
    }

    #[test]
    fn in_a_storage_outage_only_a_silent_observer_is_replaced_by_a_node_that_has_dropped_the_device() {
        let (mut cluster, mut health) = (Cluster::with_peers(&NODES), FleetHealth::default());
        cluster.leases.values_mut().for_each(|view| view.peers.witnesses.drops_device = true);
        NODES.iter().for_each(|node| cluster.heartbeat(node, State::Armed, DeviceState::Failing, at(5)));
        assert_eq!(choose(&mut cluster, &mut health, 20), "abc");
        NODES[1..]
            .iter()
            .for_each(|node| cluster.heartbeat(node, State::Armed, DeviceState::Failing, at(60)));
        assert_eq!(choose(&mut cluster, &mut health, 60), "bcd");
    }
}
