//! What the cache says about peers: who may be one, who fails as one, and whose death they leave unproven.

use super::cache::Cluster;
use super::fleet_health::{Group, Member};
use k8s_openapi::api::core::v1::Pod;
use sbd_api::node::NodeView;
use sbd_api::peers::{NodePeers, Unproven};
use sbd_api::protection::{Cause, UnprotectedReason};
use sbd_api::{AgentReason, protection};
use sbd_protocol::{BootId, Promise, Time};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Selects the operator's own pods.
pub const OPERATOR_SELECTOR: &str = "app.kubernetes.io/name=sbd-operator";

/// How long an observer must fail as a peer before another takes its place. A kubelet can take 90 s to give a
/// running agent its first key.
const REPLACE_AFTER: Duration = Duration::from_secs(120);

/// How long after its failure began a replaced observer may be chosen again. Nobody tries a node that is not a
/// peer, so nothing shows that it would still fail.
const RETRY_AFTER: Duration = Duration::from_secs(3600);

pub struct OperatorPod {
    node: String,
    image: String,
}

impl OperatorPod {
    /// Returns `None` for a pod that has ended, is on no node yet, or runs something else, such as a hook.
    pub fn of(pod: Pod) -> Option<Self> {
        let phase = pod.status.and_then(|status| status.phase);
        let spec = pod.spec.filter(|_| !matches!(phase.as_deref(), Some("Succeeded" | "Failed")))?;
        let container = spec.containers.into_iter().find(|container| container.name == "operator")?;
        Some(Self { node: spec.node_name?, image: container.image? })
    }
}

impl Cluster {
    pub fn peers_of(&self, node: &str) -> Option<&NodePeers> {
        self.leases.get(node).map(|view| &view.peers)
    }

    pub fn has_peer_witness(&self, config: &str) -> bool {
        self.config(config).is_some_and(|view| view.config.spec.peer_witness)
    }

    /// Whether the operator's pods on Ready nodes have more than one image. A standby replica writes nothing, so
    /// this is the only sign that one of the first release could come to lead.
    pub fn is_operator_rolling_out(&self) -> bool {
        let is_up = |pod: &&OperatorPod| self.nodes.get(&pod.node).is_some_and(|node| node.is_ready());
        BTreeSet::from_iter(self.operator_pods.values().filter(is_up).map(|pod| &pod.image)).len() > 1
    }

    /// The promise of a member's current boot and its state of peers, unless the node is dead or resetting.
    pub fn peers_unless_down(&self, node: &str, member: &Member) -> Option<(&Promise, &NodePeers)> {
        let view = self.leases.get(node).filter(|_| !member.is_down())?;
        Some((protection::current_promise(self.nodes.get(node)?, &view.lease)?, &view.peers))
    }

    /// The same, but only if the node's agent runs and sends heartbeats to the API.
    pub fn peers_if_heard(&self, node: &str, member: &Member) -> Option<(&Promise, &NodePeers)> {
        let is_running = self.report(node).is_some_and(|report| !report.has_reason(AgentReason::Stopped));
        self.peers_unless_down(node, member).filter(|_| member.is_heard && is_running)
    }
}

/// Since when each observer has failed as a peer. One that was replaced for that stays listed for a while.
#[derive(Clone, Default)]
pub struct FailingPeers(BTreeMap<String, Time>);

impl FailingPeers {
    pub fn has_failed(&self, node: &str, now: Time) -> bool {
        self.0.get(node).is_some_and(|&since| now >= since + REPLACE_AFTER)
    }

    /// An observer fails as a peer if it cannot listen, or if most of the other nodes get no answer from it.
    pub(super) fn update(mut self, cluster: &Cluster, group: &Group, now: Time) -> Self {
        self.0.retain(|node, &mut since| {
            cluster.is_observer(node) || (since + REPLACE_AFTER..since + RETRY_AFTER).contains(&now)
        });
        let heard = |(node, member)| Some((node, cluster.peers_if_heard(String::as_str(node), member)?.1));
        let heard: Vec<(&String, _)> = group.members.iter().filter_map(heard).collect();
        for (observer, own) in heard.iter().filter(|(node, _)| cluster.is_observer(node)) {
            let unanswered = heard.iter().filter(|(_, peers)| peers.lacks_answer_from(observer)).count();
            if own.address().is_none() || 2 * unanswered >= heard.len() {
                self.0.entry((*observer).clone()).or_insert(now);
            } else {
                self.0.remove(*observer);
            }
        }
        self
    }
}

impl Group {
    /// Why its peers keep this boot from being proven dead, if a working observer says that they do.
    pub fn unproven<'a>(&self, cluster: &'a Cluster, node: &str, boot: BootId) -> Option<&'a Unproven> {
        unproven(self.working_observers.iter().filter_map(|name| cluster.peers_of(name)), node, boot)
    }
}

/// Returns `PeersUnreachable` if the observers cannot ask enough of the node's peers, or have tried and failed.
pub(super) fn why_unprovable(
    node: &NodeView,
    peers: &NodePeers,
    observers: &[(&str, &NodePeers)],
) -> Option<UnprotectedReason> {
    let boot = node.boot.filter(|_| peers.relies_on_peers())?;
    match unproven(observers.iter().map(|(_, observer)| *observer), &node.name, boot) {
        Some(unproven) if !unproven.is_heard() => Some(Cause::PeersUnreachable.because(format!(
            "it is silent, and the observers get no answer from its peers on {}",
            unproven.unanswered.join(", ")
        ))),
        Some(_) | None => peers.why_unprovable(&node.name, observers),
    }
}

/// What the observer that gets the most answers says about this boot.
fn unproven<'a>(
    observers: impl Iterator<Item = &'a NodePeers>,
    node: &str,
    boot: BootId,
) -> Option<&'a Unproven> {
    let findings = observers.filter_map(|observer| observer.report.as_ref()?.unproven.get(node));
    findings.filter(|unproven| unproven.boot == boot).min_by_key(|unproven| unproven.unanswered.len())
}
