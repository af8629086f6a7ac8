//! Reads the SBDConfigs, the Nodes and the agents' Leases once, and answers questions about each node.

use crate::cluster::Cluster;
use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use sbd_api::config::SBDConfigStatus;
use sbd_api::lease::{AgentInfo, Annotation, NodeLease, Report, Silences};
use sbd_api::node::NodeView;
use sbd_api::peers::{NodePeers, PeerReport};
use sbd_api::protection::{self, Cause, UnprotectedReason};
use sbd_api::{AgentReason, SBDConfig, conditions, names};
use sbd_protocol::node::LEASE_INTERVAL;
use sbd_protocol::remediation::PowerControl;
use sbd_protocol::{BootId, Promise, State, WitnessSet};
use std::collections::BTreeMap;
use std::time::Duration;

/// A Lease that is older than this has missed a heartbeat. The margin allows for clocks that differ.
const HEARTBEAT_OVERDUE: Duration = LEASE_INTERVAL.saturating_add(Duration::from_secs(10));

/// How far this machine's clock may be ahead of the cluster's. If every Lease is older, nothing renews them.
const CLOCK_AHEAD_SECONDS: std::ops::Range<i64> = 3..60;

/// The configs and nodes of the cluster, at the time when they were read.
pub struct Fleet {
    pub configs: Vec<SBDConfig>,
    /// Every Node, including those that no config selects.
    pub members: Vec<Member>,
    /// The newest renewal of any Lease in the operator's namespace, including the leader's.
    last_renewal: Option<Timestamp>,
}

/// A Node, with the Lease of its agent.
pub struct Member {
    pub name: String,
    pub node: NodeView,
    pub lease: NodeLease,
    /// The time since the last heartbeat. It compares this machine's clock with the node's.
    pub lease_age: Option<Duration>,
    /// The time of the last heartbeat, by the node's clock.
    pub renewed_at: Option<Timestamp>,
    /// What the agent reports beside its [`Report`].
    pub agent: AgentInfo,
    /// The nodes that this agent finds silent, if it is an observer.
    pub silences: Silences,
    /// What the Lease says about peers. An earlier boot may have written it.
    pub peers: NodePeers,
}

impl Fleet {
    pub async fn read(cluster: &Cluster) -> Result<Self> {
        let configs = cluster.list(cluster.our_api()).await?;
        let (node_api, lease_api) = (cluster.global_api::<Node>(), cluster.our_api::<Lease>());
        let (nodes, leases) = tokio::try_join!(cluster.list(node_api), cluster.list(lease_api))?;
        let leases: BTreeMap<_, _> = leases.iter().map(|lease| (lease.name_any(), lease)).collect();
        let member = |node: Node| Member::new(leases.get(&node.name_any()).copied(), node);
        let last_renewal = leases.values().filter_map(|lease| renewed_at(lease)).max();
        Ok(Self { configs, members: nodes.into_iter().map(member).collect(), last_renewal })
    }

    /// The time now, for judging whether a node is silent. The leader renews its Lease every few seconds, so
    /// if no Lease was renewed for a little longer, this machine's clock is taken to be ahead.
    pub fn cluster_time(&self) -> Timestamp {
        let now = Timestamp::now();
        let is_ahead = |last: &Timestamp| CLOCK_AHEAD_SECONDS.contains(&now.duration_since(*last).as_secs());
        self.last_renewal.filter(is_ahead).unwrap_or(now)
    }

    pub fn config(&self, name: &str) -> Option<&SBDConfig> {
        self.configs.iter().find(|config| config.metadata.name.as_deref() == Some(name))
    }

    /// The status of the node's config.
    pub fn status_of(&self, member: &Member) -> Option<&SBDConfigStatus> {
        self.config_of(member)?.status.as_ref()
    }

    pub fn config_of(&self, member: &Member) -> Option<&SBDConfig> {
        self.config(member.config_name()?)
    }

    /// The nodes that belong to a config.
    pub fn selected(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.config_name().is_some())
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }

    /// The observers of this node's config that have sent a heartbeat lately. The node may be one of them.
    pub fn live_observers_of<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a Member> {
        let observers =
            self.members.iter().filter(|other| other.is_observer() && other.has_recent_heartbeat());
        observers.filter(|observer| observer.config_name() == member.config_name())
    }

    /// Returns whether the node is armed, and why it is not protected (`None` if it is).
    ///
    /// The operator's list in the config's status comes first. A node that is not listed there is assessed
    /// by the operator's own rules, because the list may be full, missing or out of date.
    pub fn protection(&self, member: &Member) -> (bool, Option<UnprotectedReason>) {
        let (config, status) = (self.config_of(member), self.status_of(member));
        let lists_every_problem =
            status.is_some_and(|status| status.ready_nodes + status.unprotected.len() >= status.total_nodes);
        let is_working = |observer: &&Member| protection::is_working_observer(config, &observer.lease);
        let observers: Vec<_> = self.live_observers_of(member).filter(is_working).collect();
        let leases: Vec<_> = observers.iter().map(|observer| &observer.lease).collect();
        let observers: Vec<_> = observers.iter().map(|observer| (&*observer.name, &observer.peers)).collect();
        // Only the operator knows whether a node's power can be cut. If its list is complete, a node that is
        // missing from the list has no such problem.
        let unknown = Cause::Unknown
            .because("its SBDConfig has no status yet, or lists too many other nodes: fix those first");
        let power = if lists_every_problem { Ok(PowerControl::Automatic) } else { Err(unknown) };
        let (is_armed, assessed) = protection::assess_with_witnesses(
            &member.node,
            config,
            Some(&member.lease),
            &member.peers.witnesses,
            &leases,
            power,
        );
        let assessed = assessed.or_else(|| member.peers.why_unprovable(&member.name, &observers));
        if member.config_name().is_none() {
            return (is_armed, Some(Cause::NotSelected.because("no SBDConfig selects it")));
        }
        let listed =
            status.iter().flat_map(|status| &status.unprotected).find(|entry| entry.node == member.name);
        let reason = match listed {
            Some(listed) => Some(UnprotectedReason::new(&listed.reason, &listed.message)),
            // The operator knows better which observers are alive, because it does not compare wall clocks.
            None if lists_every_problem && is_armed => None,
            None => assessed,
        };
        (is_armed, reason)
    }

    /// The message for a namespace without an SBDConfig.
    pub fn no_config_message(cluster: &Cluster) -> String {
        format!("there is no SBDConfig in {}: create one, or name the namespace with -n", cluster.namespace)
    }
}

impl Member {
    fn new(lease: Option<&Lease>, node: Node) -> Self {
        let renewed_at = lease.and_then(renewed_at);
        let agent = lease.and_then(AgentInfo::read).unwrap_or_default();
        let silences = lease.and_then(Silences::read).unwrap_or_default();
        let peers = lease.map(NodePeers::read).unwrap_or_default();
        // A heartbeat that seems to be in the future gets an age of zero.
        let lease_age =
            renewed_at.map(|time| Timestamp::now().duration_since(time).try_into().unwrap_or_default());
        let lease = lease.map(NodeLease::from).unwrap_or_default();
        Self {
            name: node.name_any(),
            node: node.into(),
            lease,
            lease_age,
            renewed_at,
            agent,
            silences,
            peers,
        }
    }

    pub async fn read(cluster: &Cluster, name: &str) -> Result<Self> {
        let node = cluster.node(name).await?;
        Ok(Self::new(cluster.get(cluster.our_api(), name).await?.as_ref(), node))
    }

    /// The name of the node's config.
    pub fn config_name(&self) -> Option<&str> {
        self.node.labels.get(names::CONFIG).map(String::as_str)
    }

    pub async fn read_config(&self, cluster: &Cluster) -> Result<Option<SBDConfig>> {
        let Some(name) = self.config_name() else { return Ok(None) };
        cluster.get(cluster.our_api(), name).await
    }

    pub fn boot(&self) -> Option<BootId> {
        self.node.boot
    }

    /// The last heartbeat (a promise to reset) of the current boot. What an earlier boot left on the Lease
    /// does not count.
    pub fn promise(&self) -> Option<&Promise> {
        protection::current_promise(&self.node, &self.lease)
    }

    /// The status that the agent reports on its Lease, if it is from the current boot.
    pub fn report(&self) -> Option<&Report> {
        self.promise().and(self.lease.report.as_ref())
    }

    /// The witnesses that the node relies on beside its Lease, if it is armed.
    pub fn witnesses(&self) -> Option<&WitnessSet> {
        self.can_be_fenced().then_some(&self.peers.witnesses)
    }

    /// What the agent of the current boot reports about peers. An agent of the first release reports nothing.
    pub fn peer_report(&self) -> Option<&PeerReport> {
        self.report().and(self.peers.report.as_ref())
    }

    /// Whether an agent runs in the current boot, and reaches the API.
    pub fn has_live_agent(&self) -> bool {
        let is_running = self.report().is_some_and(|report| !report.has_reason(AgentReason::Stopped));
        is_running && self.has_recent_heartbeat() && !self.is_fenced()
    }

    /// The name of the node's watchdog driver, if its agent reports a watchdog.
    pub fn watchdog_name(&self) -> Option<String> {
        let identity = &self.report()?.watchdog.as_ref()?.identity;
        Some(if identity.is_empty() { "unnamed" } else { identity }.into())
    }

    /// The node's slot on the SBD device, if the operator has assigned one.
    pub fn slot(&self) -> Option<u16> {
        Some(self.lease.assignment.as_ref()?.slot)
    }

    pub fn is_observer(&self) -> bool {
        self.lease.assignment.as_ref().is_some_and(|assignment| assignment.observer)
    }

    /// Whether the agent's last heartbeat to the API is recent.
    pub fn has_recent_heartbeat(&self) -> bool {
        self.lease_age.is_some_and(|age| age < HEARTBEAT_OVERDUE)
    }

    pub fn is_fenced(&self) -> bool {
        self.node.is_fenced()
    }

    /// Whether the node's watchdog could fence it: the node is armed or already resetting, and not yet fenced.
    pub fn can_be_fenced(&self) -> bool {
        !self.is_fenced() && self.promise().is_some_and(|promise| promise.state != State::Unarmed)
    }
}

fn renewed_at(lease: &Lease) -> Option<Timestamp> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)
}

/// Whether a config is Ready, and the message of that condition.
pub fn readiness(config: &SBDConfig) -> (bool, &str) {
    let ready =
        config.status.as_ref().and_then(|status| conditions::find(&status.conditions, conditions::READY));
    let known = ready.map(|ready| (ready.status == "True", &*ready.message));
    known.unwrap_or((false, "the operator has not written its status yet"))
}
