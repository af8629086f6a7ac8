//! Computes the part of an SBDConfig's status that is about peers: which agents the nodes are offered, and what
//! keeps a node from using them.

use crate::cluster::{Cluster, Group, list_names};
use crate::reasons::Reason;
use sbd_api::SBDConfig;
use sbd_api::conditions::ConditionUpdate;
use sbd_api::config::{MAX_LISTED_NODES, PeerStatus, SBDConfigStatus as Status, Unprotected};
use sbd_api::peers::{NodePeers, PeerProblem};
use sbd_api::protection::UnprotectedReason;
use sbd_protocol::{MAX_PEERS, Peer, Promise};

/// Sets `peers`, `nodesWithPeers` and `peerProblems`, and returns the PeersReady condition. It is `None` once
/// `peerWitness` is off and no node relies on peers.
pub fn update(
    status: &mut Status,
    cluster: &Cluster,
    config: &SBDConfig,
    group: &Group,
) -> Option<ConditionUpdate> {
    let users = if group.has_peers { nodes_with_peers(cluster, group) } else { Vec::new() };
    status.nodes_with_peers = (config.spec.peer_witness || !users.is_empty()).then_some(users.len());
    let before = std::mem::take(&mut status.peers);
    status.peer_problems.clear();
    if !config.spec.peer_witness {
        let message =
            || format!("peerWitness is off, but peers are still a witness of {}", list_names(&users));
        return (!users.is_empty()).then(|| Reason::LeavingPeers.condition(false, message()));
    }
    let obstacle = obstacle(cluster, group, !before.is_empty());
    if obstacle.is_none() {
        status.peers = offer(cluster, group, &before);
    }
    // The nodes are judged by the peers that they are about to be offered.
    let offered = Status { peers: status.peers.clone(), ..Status::default() };
    let problems = problems(cluster, &SBDConfig { status: Some(offered), ..config.clone() }, group);
    let entry = |(node, why): &(&String, UnprotectedReason)| Unprotected {
        node: (*node).clone(),
        reason: why.code.clone(),
        message: why.message.clone(),
    };
    status.peer_problems = problems.iter().take(MAX_LISTED_NODES).map(entry).collect();
    Some(obstacle.unwrap_or_else(|| peers_ready(status, config, &problems)))
}

fn nodes_with_peers<'a>(cluster: &Cluster, group: &'a Group) -> Vec<&'a String> {
    let users = group.members.iter().filter(|(node, member)| {
        member.is_armed && cluster.peers_of(node).is_some_and(NodePeers::relies_on_peers)
    });
    users.map(|(node, _)| node).collect()
}

/// Why no peers may be offered. The first release cannot read a promise that names peers, so it would leave such a
/// node unprotected.
///
/// A replica that has just started, or has just got the API back, takes every agent for a live one. That may delay
/// an offer. To withdraw one, it must have seen the old agent's heartbeat arrive, on a node that is Ready.
fn obstacle(cluster: &Cluster, group: &Group, is_offered: bool) -> Option<ConditionUpdate> {
    let is_ready = |node: &str| cluster.nodes.get(node).is_some_and(|node| node.is_ready());
    let old = group.members.iter().filter(|(node, member)| {
        cluster.peers_if_heard(node, member).is_some_and(|(_, peers)| peers.report.is_none())
            && (!is_offered || member.is_surely_heard && is_ready(node))
    });
    let old: Vec<_> = old.map(|(node, _)| node).collect();
    if !old.is_empty() {
        let message = format!(
            "no node gets peers while an agent of a release without them runs on {}: finish the upgrade, and check spec.image",
            list_names(&old)
        );
        Some(ConditionUpdate::new(false, PeerProblem::OldAgent.as_str(), message))
    } else if !is_offered && cluster.is_operator_rolling_out() {
        let message = "no node gets peers until all of the operator's pods have the same image";
        Some(Reason::OperatorRollingOut.condition(false, message))
    } else {
        None
    }
}

/// The observers that have an address and are not down. One that is silent stays while any node hears from it,
/// since it may have lost only the API. So does one whose agent is being replaced. That does no harm, because each
/// node leaves out the peers that do not answer it.
fn offer(cluster: &Cluster, group: &Group, before: &[PeerStatus]) -> Vec<PeerStatus> {
    let observers = group.members.iter().filter(|(node, _)| cluster.is_observer(node));
    let peers = observers.filter_map(|(node, member)| {
        let (promise, peers) = cluster.peers_unless_down(node, member)?;
        let mut before = before.iter().filter_map(PeerStatus::parse);
        let known = before.find(|peer| peer.node == *node && peer.boot == promise.boot);
        let may_be_up = member.is_heard || known.is_some() && !answers_nobody(cluster, group, node);
        let address = peers.address().or(known.map(|peer| peer.address)).filter(|_| may_be_up)?;
        Some(Peer { node: node.clone(), boot: promise.boot, address }.into())
    });
    peers.take(MAX_PEERS).collect()
}

/// Whether some nodes are heard, and all of them report that this peer does not answer.
fn answers_nobody(cluster: &Cluster, group: &Group, peer: &str) -> bool {
    let heard = group.members.iter().filter_map(|(node, member)| cluster.peers_if_heard(node, member));
    heard.map(|(_, peers)| peers.lacks_answer_from(peer)).reduce(|all, this| all && this).unwrap_or(false)
}

/// The problem of each live node that has one. Causes come before their effects: a peer that has no key, for
/// example, also leaves the other nodes without its answers.
fn problems<'a>(
    cluster: &Cluster,
    config: &SBDConfig,
    group: &'a Group,
) -> Vec<(&'a String, UnprotectedReason)> {
    let problems = group.members.iter().filter_map(|(node, member)| {
        let (promise, peers) = cluster.peers_if_heard(node, member)?;
        Some((node, other_key(cluster, promise, peers).or_else(|| peers.problem(config, promise))?))
    });
    let mut problems: Vec<_> = problems.collect();
    problems.sort_by_cached_key(|(_, why)| PeerProblem::parse(&why.code));
    problems
}

/// Reports an agent that shares no key with the Secret, as after the keys were lost.
fn other_key(cluster: &Cluster, promise: &Promise, peers: &NodePeers) -> Option<UnprotectedReason> {
    let (own, current) =
        (peers.report.as_ref()?.key_generation?, cluster.key_secret.newest.as_ref()?.generation);
    let node = &promise.node;
    (own.abs_diff(current) > 1).then(|| {
        PeerProblem::NoKey.because(format!(
            "{node} has generation {own} of the keys, and not {current}: its kubelet should update them within 90s"
        ))
    })
}

fn peers_ready(
    status: &Status,
    config: &SBDConfig,
    problems: &[(&String, UnprotectedReason)],
) -> ConditionUpdate {
    let users = status.nodes_with_peers.unwrap_or(0);
    let peers = list_names(&Vec::from_iter(status.peers.iter().map(|peer| &peer.node)));
    if let Some(((_, first), others)) = problems.split_first() {
        let others: Vec<_> = others.iter().map(|(node, _)| node).collect();
        let more = match others.is_empty() {
            true => String::new(),
            false => format!(". See status.peerProblems for {}", list_names(&others)),
        };
        ConditionUpdate::new(false, &first.code, format!("{}{more}", first.message))
    } else if status.peers.len() < 2 {
        let message = format!("two observers must listen for peers, and {} do so far", status.peers.len());
        Reason::TooFewPeers.condition(false, message)
    } else if users == 0 && !config.spec.is_detect_only() && !config.spec.maintenance {
        let message = format!("no node is armed yet, so none relies on the peers {peers}");
        ConditionUpdate::new(false, PeerProblem::Connecting.as_str(), message)
    } else {
        Reason::PeersInUse
            .condition(true, format!("{users} of {} nodes rely on the peers {peers}", status.total_nodes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::FleetHealth;
    use crate::cluster::fixture::at;
    use sbd_protocol::Time;

    /// Updates the status at `second`, and returns the nodes that it offers.
    fn offered(status: &mut Status, cluster: &Cluster, api_since: Time, second: u64) -> String {
        let health = FleetHealth::assess(cluster, &FleetHealth::default(), api_since, at(second));
        update(status, cluster, &cluster.config("default").unwrap().config, &health.groups["default"]);
        status.peers.iter().map(|peer| &*peer.node).collect()
    }

    #[test]
    fn the_peers_stay_while_no_heartbeat_reaches_the_api() {
        let (cluster, mut status) = (Cluster::with_peers(&["a", "b", "c"]), Status::default());
        assert_eq!(offered(&mut status, &cluster, at(0), 1), "abc");
        // The operator has lost the API, has just got it back, or is the only one that reaches it.
        for api_since in [Time::NEVER, at(599), at(0)] {
            assert_eq!(offered(&mut status, &cluster, api_since, 600), "abc");
        }
    }

    #[test]
    fn a_silent_peer_stays_until_it_answers_nobody() {
        let (mut cluster, mut status) = (Cluster::with_peers(&["a", "b", "c"]), Status::default());
        offered(&mut status, &cluster, at(0), 1);
        ["a", "b"].iter().for_each(|node| cluster.armed_heartbeat(node, at(100)));
        cluster.peer_report("a").unanswered = vec!["c".into()];
        assert_eq!(offered(&mut status, &cluster, at(0), 100), "abc");
        cluster.peer_report("b").unanswered = vec!["c".into()];
        assert_eq!(offered(&mut status, &cluster, at(0), 100), "ab");
        // Nobody tries a peer that is not offered, and that must not bring it back.
        ["a", "b"].iter().for_each(|node| cluster.peer_report(node).unanswered.clear());
        assert_eq!(offered(&mut status, &cluster, at(0), 100), "ab");
    }

    #[test]
    fn the_last_report_of_an_old_agent_withdraws_no_peers_and_delays_them_only_while_it_is_recent() {
        let (mut cluster, mut status) = (Cluster::with_peers(&["a", "b", "c", "d"]), Status::default());
        offered(&mut status, &cluster, at(0), 1);
        cluster.leases.get_mut("d").unwrap().peers = NodePeers::default();
        ["a", "b", "c"].iter().for_each(|node| cluster.armed_heartbeat(node, at(100)));
        assert_eq!(offered(&mut status, &cluster, at(99), 100), "abc");
        assert_eq!(offered(&mut Status::default(), &cluster, at(99), 100), "");
        assert_eq!(offered(&mut Status::default(), &cluster, at(0), 100), "abc");
    }
}
