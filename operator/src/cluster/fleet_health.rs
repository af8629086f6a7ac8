//! An assessment of all nodes at one time: which config each belongs to, which are protected, and
//! which are out of service. The brakes, the statuses and the metrics all use it.

use super::by_name::ByName;
use super::cache::Cluster;
use super::facts::cached_facts;
use super::peers::{FailingPeers, why_unprovable};
use sbd_api::agent_pods::AgentPod;
use sbd_api::conditions::{self, STORM};
use sbd_api::lease::{DeviceState, Finding};
use sbd_api::peers::NodePeers;
use sbd_api::protection::{self, Cause, UnprotectedReason};
use sbd_api::{AgentReason, SBDConfig, shorten};
use sbd_protocol::device::MAX_SLOTS;
use sbd_protocol::node::LEASE_INTERVAL;
use sbd_protocol::observer::required_silence;
use sbd_protocol::remediation::{ControlPlane, Fleet, MIN_KUBELET_WAIT, Storm};
use sbd_protocol::{State, Time};
use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// An agent that has sent no heartbeat to the API for this long is given no role, and what it last said of
/// the device is ignored.
const HEARTBEAT_OVERDUE: Duration = LEASE_INTERVAL.saturating_add(Duration::from_secs(5));

#[derive(Default)]
pub struct FleetHealth {
    pub assessed_at: Time,
    /// The nodes of each config, by the config's name.
    pub groups: BTreeMap<String, Group>,
    /// The nodes that are unhealthy or are being remediated. They count against the budget, which is
    /// `brakes.maxUnhealthy`.
    pub out: BTreeSet<String>,
    /// The nodes that are on their way down, or on their way back into service.
    pub being_remediated: BTreeSet<String>,
    /// The nodes that have a control-plane label or run an etcd member.
    pub control_plane: BTreeSet<String>,
    /// The control-plane nodes that etcd could do without. `None` if there is no EtcdMembership.
    spare_for_etcd: Option<BTreeSet<String>>,
}

/// The nodes of one config.
#[derive(Default)]
pub struct Group {
    pub members: ByName<Member>,
    /// Those of the members that are [out](FleetHealth::out).
    pub out: BTreeSet<String>,
    /// The observers that send heartbeats and can prove deaths. One whose node has dropped the device may be
    /// unable to read it, and then proves only the deaths of such nodes.
    pub working_observers: Vec<String>,
    /// Whether the last promise of any member names peers.
    pub has_peers: bool,
    pub failing_peers: FailingPeers,
    /// The members that are not Ready, or have an unhealthy condition.
    pub unhealthy: Vec<String>,
    /// The unhealthy members now during a mass failure, and at its worst point afterwards. It is empty if this
    /// replica has seen none.
    pub storm_nodes: Vec<String>,
    /// The most members that were unhealthy at once in the last mass failure.
    worst_storm: Vec<String>,
    /// Why the API server refuses to create the agents' pods, if it does.
    pub pod_refusal: Option<String>,
    /// Whether there is a mass failure, or when the last one ended.
    pub storm: Storm,
    /// The time from a node's death to its release, for the slowest node.
    pub failover: Duration,
}

/// One node of a config.
#[derive(Default)]
pub struct Member {
    /// What the agent says of the config's device, and since when. `None` if the agent's heartbeat is
    /// overdue, or if it is on another device.
    pub device: Option<(DeviceState, Time)>,
    /// Whether its agent's last heartbeat on the Lease is recent.
    pub is_heard: bool,
    /// Whether this replica saw that heartbeat arrive. Otherwise the agent only has the benefit of the doubt,
    /// because the replica has just started, or has just got the API back.
    pub is_surely_heard: bool,
    pub is_armed: bool,
    /// `None` if the node is protected.
    pub unprotected: Option<UnprotectedReason>,
    /// Why the node's power could not be cut, although its config has `powerFencing`.
    pub power_problem: Option<UnprotectedReason>,
}

impl Member {
    /// Whether the node is dead, or is obeying an order to reset.
    pub fn is_down(&self) -> bool {
        self.unprotected.as_ref().is_some_and(UnprotectedReason::is_down)
    }
}

impl FleetHealth {
    /// Assesses every node. `last` is the previous assessment, which remembers the mass failures.
    /// `api_since` is the time since which the API has answered this replica without a break.
    pub fn assess(cluster: &Cluster, last: &Self, api_since: Time, now: Time) -> Self {
        let mut health = Self { assessed_at: now, ..Self::default() };
        for name in cluster.valid_configs().filter_map(|view| view.config.metadata.name.clone()) {
            health.groups.insert(name, Group::default());
        }
        for (name, node) in &cluster.nodes {
            let facts = cached_facts(cluster, name, &cluster.served(name));
            if facts.is_out() {
                health.out.insert(name.clone());
            }
            if facts.is_being_remediated() {
                health.being_remediated.insert(name.clone());
            }
            if node.is_control_plane() || cluster.etcd.values().any(|etcd| etcd.has_member_on(name)) {
                health.control_plane.insert(name.clone());
            }
            if let Some(config) = cluster.config_name_of(node) {
                let group = health.groups.entry(config.into()).or_default();
                group.out.extend(facts.is_out().then(|| name.clone()));
                group
                    .unhealthy
                    .extend(facts.node.is_some_and(|node| !node.is_healthy()).then(|| name.clone()));
                group.add(cluster, cluster.config(config).map(|view| &view.config), name, api_since, now);
            }
        }
        health.spare_for_etcd = spare_for_etcd(cluster, &health.control_plane, now);
        for (name, group) in &mut health.groups {
            group.assess_storm_and_protection(cluster, name, last.groups.get(name), now);
        }
        health
    }

    pub fn group_of(&self, node: &str) -> Option<&Group> {
        self.groups.values().find(|group| group.members.contains_key(node))
    }

    pub fn member(&self, node: &str) -> Option<&Member> {
        self.group_of(node)?.members.get(node)
    }

    /// The rest of the cluster as the brakes of `node` see it, with `also_out` counted as out.
    pub fn fleet_for_brakes(&self, node: &str, also_out: &BTreeSet<String>) -> Fleet {
        let Some(group) = self.group_of(node) else { return Fleet::default() };
        let is_further = |other: &&String| {
            *other != node && group.members.contains_key(*other) && !group.out.contains(*other)
        };
        let is_control_plane = self.control_plane.contains(node);
        Fleet {
            others: group.members.len() - 1,
            others_out: group.out.len() - usize::from(group.out.contains(node))
                + also_out.iter().filter(is_further).count(),
            storm: group.storm,
            control_plane: is_control_plane.then(|| self.control_plane_without(node, also_out)),
        }
    }

    /// The control-plane nodes other than `node` that its brake counts as out.
    pub fn control_plane_out(&self, node: &str) -> impl Iterator<Item = &String> {
        self.out_for_control_plane().intersection(&self.control_plane).filter(move |other| *other != node)
    }

    fn out_for_control_plane(&self) -> &BTreeSet<String> {
        if self.spare_for_etcd.is_some() { &self.being_remediated } else { &self.out }
    }

    /// The other control-plane nodes, and whether the cluster can do without `node`. With an
    /// EtcdMembership, etcd's own health decides that, and a Node that is only NotReady does not count as
    /// out. Without one, the Nodes are counted.
    fn control_plane_without(&self, node: &str, also_out: &BTreeSet<String>) -> ControlPlane {
        let others_out = self
            .out_for_control_plane()
            .union(also_out)
            .filter(|other| *other != node && self.control_plane.contains(*other));
        let counted = ControlPlane::by_count(self.control_plane.len() - 1, others_out.count());
        let serves_the_api = |other: &String| other != node && !self.out.contains(other);
        let by_etcd =
            |spare: &BTreeSet<String>| spare.contains(node) && self.control_plane.iter().any(serves_the_api);
        ControlPlane { is_spare: self.spare_for_etcd.as_ref().map_or(counted.is_spare, by_etcd), ..counted }
    }
}

/// Those of `nodes` without which every etcd is known to keep its quorum. `None` if no etcd is configured.
fn spare_for_etcd(cluster: &Cluster, nodes: &BTreeSet<String>, now: Time) -> Option<BTreeSet<String>> {
    let ours = cluster.memberships.keys().filter(|key| key.namespace == cluster.namespace);
    let all: Vec<_> = ours.map(|key| cluster.etcd.get(&key.name)).collect();
    let is_spare = |node: &&String| all.iter().all(|etcd| etcd.is_some_and(|etcd| etcd.can_spare(node, now)));
    (!all.is_empty()).then(|| nodes.iter().filter(is_spare).cloned().collect())
}

impl Group {
    /// Whether a working observer reports this finding, such as "dead", about the node in this slot.
    pub fn has_finding(&self, cluster: &Cluster, slot: u16, finding: Finding) -> bool {
        let mut all =
            self.working_observers.iter().filter_map(|name| cluster.report(name)?.findings.as_ref());
        all.any(|findings| findings.get(&slot) == Some(&finding))
    }

    /// Adds a node, with what its agent says of the device, and raises `failover` to that node's time.
    fn add(&mut self, cluster: &Cluster, config: Option<&SBDConfig>, node: &str, api_since: Time, now: Time) {
        self.failover = self.failover.max(cluster.kubelet_wait(node));
        let member = self.members.get_or_default(node);
        let Some(view) = cluster.leases.get(node) else { return };
        let Some((promise, report)) = cluster.promise(node).zip(cluster.report(node)) else { return };
        // The long bound of a shutdown says nothing about how soon a node that fails is released.
        if promise.state == State::Armed && !report.has_reason(AgentReason::ShuttingDown) {
            self.failover = self.failover.max(required_silence(promise.bound));
        }
        // The time for which this replica could not reach the API is not held against the agent.
        let is_recent = now < view.heartbeat.since().max(api_since) + HEARTBEAT_OVERDUE;
        member.is_heard = is_recent;
        member.is_surely_heard = view.has_seen_heartbeat && now < view.heartbeat.since() + HEARTBEAT_OVERDUE;
        self.has_peers |= view.peers.relies_on_peers();
        if is_recent && config.and_then(protection::device_of) == Some(promise.seat.device) {
            member.device = Some((report.device, view.device.since()));
            if protection::is_working_observer(config, &view.lease) {
                self.working_observers.push(node.into());
            }
        }
    }

    /// Works out what needs all members to be known: a mass failure (a storm), and who is protected.
    fn assess_storm_and_protection(&mut self, cluster: &Cluster, name: &str, last: Option<&Self>, now: Time) {
        let config_view = cluster.config(name);
        let config = config_view.map(|view| &view.config);
        // A replica that has just started cannot know when a storm ended, so it waits the full cooldown.
        let status = config.and_then(|config| config.status.as_ref());
        let was_stormy = status.is_some_and(|status| conditions::is_true(&status.conditions, STORM));
        self.storm = last.map_or(if was_stormy { Storm::Active } else { Storm::Never }, |last| last.storm);
        let was_active = self.storm == Storm::Active;
        self.storm.observe(self.unhealthy.len(), cluster.brakes(name).budget.of(self.members.len()), now);
        let is_active = self.storm == Storm::Active;
        let worst = last.map(|last| last.worst_storm.clone()).unwrap_or_default();
        let is_worse = is_active && (!was_active || self.unhealthy.len() > worst.len());
        self.worst_storm = if is_worse { self.unhealthy.clone() } else { worst };
        self.storm_nodes = if is_active { &self.unhealthy } else { &self.worst_storm }.clone();
        self.pod_refusal = cluster.pod_refusal(name);
        // The failover takes at least as long as the config's timeout needs, even while no node is armed.
        let ideal = cluster.effective(name).map(|effective| required_silence(effective.ideal_bound()));
        self.failover = self.failover.max(ideal.unwrap_or_default()).max(MIN_KUBELET_WAIT);
        let observers: Vec<_> = self.working_observers.iter().flat_map(|name| cluster.lease(name)).collect();
        let with_peers = |name| Some((name, cluster.peers_of(name)?));
        let observers_peers: Vec<_> =
            self.working_observers.iter().map(String::as_str).filter_map(with_peers).collect();
        let no_peers = NodePeers::default();
        let pods = LazyCell::new(|| pods_by_node(cluster));
        for (name, member) in self.members.iter_mut() {
            let Some(node) = cluster.nodes.get(name) else { continue };
            let power = cluster.power_config_under(config_view, node);
            member.power_problem = power.problem();
            let power = member.power_problem.clone().map_or(Ok(power.control), Err);
            let view = cluster.leases.get(name);
            let (lease, peers) = (view.map(|view| &view.lease), view.map_or(&no_peers, |view| &view.peers));
            let (is_armed, reason) =
                protection::assess_with_witnesses(node, config, lease, &peers.witnesses, &observers, power);
            let reason = reason.or_else(|| why_unprovable(node, peers, &observers_peers));
            let is_agent_missing = reason.as_ref().is_some_and(|reason| reason.is(Cause::NoAgent));
            member.is_armed = is_armed;
            member.unprotected = if is_agent_missing {
                why_no_agent(cluster, name, pods.get(&**name), self.pod_refusal.as_ref()).or(reason)
            } else {
                reason
            };
        }
        if cluster.has_peer_witness(name) {
            let known = last.map(|last| last.failing_peers.clone()).unwrap_or_default();
            self.failing_peers = known.update(cluster, self, now);
        }
    }
}

fn pods_by_node(cluster: &Cluster) -> BTreeMap<&str, Vec<&AgentPod>> {
    let mut pods: BTreeMap<_, Vec<_>> = BTreeMap::new();
    cluster.agent_pods.values().for_each(|pod| pods.entry(&*pod.node).or_default().push(pod));
    pods
}

/// Why the node has no running agent, if the cache shows the cause. `pods` are its agent's pods, if it has any.
fn why_no_agent(
    cluster: &Cluster,
    node: &str,
    pods: Option<&Vec<&AgentPod>>,
    refusal: Option<&String>,
) -> Option<UnprotectedReason> {
    if cluster.leases.len() >= MAX_SLOTS.into() && !cluster.leases.contains_key(node) {
        return Some(Cause::NoSlot.because(format!(
            "all {MAX_SLOTS} slots are taken: select fewer nodes, or lower staleNodeTimeout so that deleted Nodes give theirs up sooner"
        )));
    }
    let Some(pods) = pods else { return refusal.map(|refusal| Cause::NoAgent.because(refusal)) };
    let (pod, why) = pods.iter().find_map(|pod| Some((&pod.name, pod.waits_for.as_ref()?)))?;
    let describe = format!("kubectl describe pod {pod} -n {}", cluster.namespace);
    Some(Cause::NoAgent.because(format!("its agent is not running ({why}): see `{describe}`")))
}

/// Lists the first few names for a message, and counts the rest.
pub fn list_names(names: &[impl AsRef<str>]) -> String {
    list_names_with(names, |name| name.as_ref().into())
}

/// The same, with `describe` called only for the names that are shown.
pub fn list_names_with<T>(names: &[T], describe: impl Fn(&T) -> String) -> String {
    const MAX_NAMES: usize = 5;
    const MAX_CHARS: usize = 90;
    let first: Vec<_> =
        names.iter().take(MAX_NAMES).map(|name| shorten(&describe(name), MAX_CHARS)).collect();
    match names.len() - first.len() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
