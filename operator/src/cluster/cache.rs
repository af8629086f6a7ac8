//! The objects that the operator caches from the API, and look-ups in them. Any of it may be stale.

use super::attachments::Attachments;
use super::by_name::ByName;
use super::etcd_health::EtcdHealth;
use super::key_secret::KeySecret;
use super::peers::OperatorPod;
use super::power_record::PowerRecord;
use super::remediations::Remediations;
use super::vanishing::Vanishing;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, PersistentVolumeClaim, PodTemplate};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Resource, ResourceExt};
use sbd_api::agent_pods::{self, AgentPod};
use sbd_api::config::{EffectiveConfig, SBDConfigSpec};
use sbd_api::lease::{Assignment, DeviceState, Drained, LastBoot, NodeLease, Report, Silences};
use sbd_api::node::NodeView;
use sbd_api::peers::NodePeers;
use sbd_api::{EtcdMembership, SBDConfig, StorageBasedRemediation as Remediation, names};
use sbd_protocol::remediation::{Brakes, KubeletLease};
use sbd_protocol::{Promise, Seen, State, Time};
use sbd_service::ObjectKey;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The cache that all controllers share. Never hold a borrow of it across an `await`.
pub type Cache = std::cell::RefCell<Cluster>;

/// Everything that is cached. A map with `String` keys goes by the object's name, unless its comment says
/// otherwise. A node's Lease has the name of the node.
#[derive(Default)]
pub struct Cluster {
    /// The operator's own namespace.
    pub namespace: String,
    /// Every watch has finished its first list.
    pub is_synced: bool,
    pub nodes: ByName<NodeView>,
    /// When each deleted Node that still has a Lease was found to be gone.
    pub node_deleted_at: BTreeMap<String, Time>,
    /// The last [`renewal`] time of each kubelet's Lease.
    pub renewals: ByName<u64>,
    /// How often each kubelet renews its Lease.
    pub kubelet_leases: ByName<KubeletLease>,
    /// The Leases on which the agents make their promises.
    pub leases: ByName<LeaseView>,
    /// The value is `None` for a config that cannot be decoded.
    pub configs: BTreeMap<ObjectKey, Option<ConfigView>>,
    /// The remediations whose action is Fence.
    pub remediations: Remediations,
    /// The remediations whose action is Degrade or Report.
    pub degrade_requests: BTreeMap<ObjectKey, Remediation>,
    /// For each namespace that a config names: its PodTemplates, or why they cannot be read.
    pub templates: BTreeMap<String, Result<BTreeMap<String, PodTemplate>, String>>,
    pub memberships: BTreeMap<ObjectKey, EtcdMembership>,
    /// For each EtcdMembership in the operator's namespace: what was last seen of its etcd.
    pub etcd: BTreeMap<String, EtcdHealth>,
    pub claims: BTreeMap<String, PersistentVolumeClaim>,
    pub classes: BTreeMap<String, StorageClass>,
    pub attachments: Attachments,
    pub daemon_sets: BTreeMap<String, DaemonSet>,
    pub agent_pods: BTreeMap<String, AgentPod>,
    /// The node and the image of each of the operator's own pods that has not ended.
    pub operator_pods: BTreeMap<String, OperatorPod>,
    pub key_secret: KeySecret,
    /// The Events which say that a DaemonSet could not create a pod.
    pub pod_refusals: BTreeMap<String, Event>,
    /// The first workloads of each node whose [remediation depends on them](super::depends_on_workloads), once
    /// they have been listed. Only the leader knows them.
    pub workloads: BTreeMap<String, Vec<String>>,
    /// The nodes that the observers' Role names. `None` if that Role does not exist.
    pub observer_role: Option<BTreeSet<String>>,
    pub vanishing: std::cell::RefCell<Vanishing>,
    /// The nodes whose Node or Leases have changed since the incidents controller last took this set.
    pub changed_nodes: std::cell::RefCell<BTreeSet<String>>,
}

/// An SBDConfig, with the result of validating it.
pub struct ConfigView {
    pub config: SBDConfig,
    /// The validated spec, or why it is invalid.
    pub effective: Result<EffectiveConfig, String>,
}

impl ConfigView {
    pub fn new(config: SBDConfig) -> Self {
        Self { effective: config.spec.effective().map_err(|invalid| invalid.to_string()), config }
    }
}

/// A node's Lease, and when this replica saw parts of it change.
#[derive(Default)]
pub struct LeaseView {
    pub lease: NodeLease,
    /// The SBDConfig that the Lease's label names. It stays set while the node leaves that config.
    pub config_label: Option<String>,
    /// The result of the last test of the node's fence agent.
    pub power_record: Option<PowerRecord>,
    /// Whether the agent that wrote the report can take a running watchdog over from another.
    pub can_hand_over: bool,
    /// Whether the agent announces that it is resetting its node.
    pub is_resetting: bool,
    /// The record that tells the agent that its node is drained.
    pub drained: Option<Drained>,
    /// The nodes that this one, as an observer, no longer hears.
    pub silences: Option<Silences>,
    /// What the agent knows about its node's previous boot.
    pub last_boot: Option<LastBoot>,
    pub peers: NodePeers,
    /// This replica has seen the promise change, so the time of `heartbeat` is not just that of its own start.
    pub has_seen_heartbeat: bool,
    /// The last promise. It changes with each heartbeat.
    pub heartbeat: Seen<Option<Promise>>,
    /// What the agent says of the SBD device.
    pub device: Seen<Option<DeviceState>>,
}

impl LeaseView {
    /// Stores a new version of the Lease, and notes the time if its promise or its device state changed.
    pub fn update(&mut self, lease: NodeLease, config_label: Option<String>, now: Time) {
        self.has_seen_heartbeat = self.has_seen_heartbeat
            || self.heartbeat.value().is_some() && self.lease.promise != lease.promise;
        self.heartbeat.see(lease.promise.as_ref().map(|last| last.promise.clone()), now);
        self.device.see(lease.report.as_ref().map(|report| report.device), now);
        (self.lease, self.config_label) = (lease, config_label);
    }
}

impl Cluster {
    pub fn new(namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    pub fn note_change(&mut self, node: &str) {
        self.changed_nodes.get_mut().insert(node.into());
    }

    pub fn lease(&self, node: &str) -> Option<&NodeLease> {
        self.leases.get(node).map(|view| &view.lease)
    }

    /// The last promise on the node's Lease. An earlier boot may have made it.
    pub fn promise(&self, node: &str) -> Option<&Promise> {
        Some(&self.lease(node)?.promise.as_ref()?.promise)
    }

    /// Whether the node's last promise, from any boot, is `Armed`.
    pub fn has_armed_promise(&self, node: &str) -> bool {
        self.promise(node).is_some_and(|promise| promise.state == State::Armed)
    }

    /// The agent's own status, which it writes on the node's Lease with each heartbeat.
    pub fn report(&self, node: &str) -> Option<&Report> {
        self.lease(node)?.report.as_ref()
    }

    /// The config, slot and roles that the operator has written on the node's Lease.
    pub fn assignment(&self, node: &str) -> Option<&Assignment> {
        self.lease(node)?.assignment.as_ref()
    }

    pub fn is_observer(&self, node: &str) -> bool {
        self.assignment(node).is_some_and(|assignment| assignment.observer)
    }

    /// How long the node's kubelet must go without renewing its Lease to count as stopped.
    pub fn kubelet_wait(&self, node: &str) -> Duration {
        self.kubelet_leases.get(node).copied().unwrap_or_default().wait()
    }

    /// This is called several times for each node. There are few configs, so a search is faster than making a key.
    fn config_entry(&self, name: &str) -> Option<&Option<ConfigView>> {
        let found = self.configs.iter().find(|(key, _)| key.name == name && key.namespace == self.namespace);
        found.map(|(_, entry)| entry)
    }

    /// The config of this name in the operator's namespace. It may be invalid.
    pub fn config(&self, name: &str) -> Option<&ConfigView> {
        self.config_entry(name)?.as_ref()
    }

    /// The validated spec of the config of this name. `None` if the config is missing or invalid.
    pub fn effective(&self, name: &str) -> Option<&EffectiveConfig> {
        self.config(name)?.effective.as_ref().ok()
    }

    /// The config's brakes, or the default ones if it is missing or invalid.
    pub fn brakes(&self, config_name: &str) -> Brakes {
        self.effective(config_name).map(|effective| effective.brakes).unwrap_or_default()
    }

    /// The configs that the operator acts on: those that are valid and in its namespace.
    pub fn valid_configs(&self) -> impl Iterator<Item = &ConfigView> {
        let ours = self.configs.iter().filter(|(key, _)| key.namespace == self.namespace);
        ours.filter_map(|(_, view)| view.as_ref()).filter(|view| view.effective.is_ok())
    }

    /// The config that the node belongs to, which is the oldest one that selects it. A config that has
    /// become invalid keeps the nodes that it had.
    pub fn config_name_of<'a>(&'a self, node: &'a NodeView) -> Option<&'a str> {
        let is_invalid = |name: &&String| self.config_entry(name).is_some() && self.effective(name).is_none();
        let selecting = self.valid_configs().filter(|view| view.config.spec.selects(&node.labels));
        let oldest = selecting.min_by_key(|view| view.config.creation_timestamp());
        let are_all_valid =
            self.configs.values().all(|entry| entry.as_ref().is_some_and(|view| view.effective.is_ok()));
        let kept = if are_all_valid { None } else { node.labels.get(names::CONFIG).filter(is_invalid) };
        kept.or_else(|| oldest?.config.metadata.name.as_ref()).map(String::as_str)
    }

    pub fn config_of(&self, node: &NodeView) -> Option<&ConfigView> {
        self.config(self.config_name_of(node)?)
    }

    pub fn effective_of(&self, node: &NodeView) -> Option<&EffectiveConfig> {
        self.effective(self.config_name_of(node)?)
    }

    /// How long the node's shutdown may take. A config whose nodes disarm when they shut down gets the default.
    pub fn shutdown_timeout(&self, node: &NodeView) -> Duration {
        let of = |spec: &SBDConfigSpec| spec.shutdown_timeout().ok().flatten();
        let configured = self.config_of(node).and_then(|view| of(&view.config.spec));
        configured.or_else(|| of(&SBDConfigSpec::default())).unwrap_or_default()
    }

    /// Why the API server refuses to create the pods of this config's agents, if it does.
    pub fn pod_refusal(&self, config: &str) -> Option<String> {
        let is_ours =
            |found: &&DaemonSet| found.labels().get(names::CONFIG).is_some_and(|name| name == config);
        let daemon_set = self.daemon_sets.values().find(is_ours)?;
        agent_pods::explain_refusal(daemon_set, self.pod_refusals.values(), self.agent_pods.values())
    }

    pub fn is_in_our_namespace(&self, object: &impl Resource) -> bool {
        object.meta().namespace.as_ref() == Some(&self.namespace)
    }
}

/// Whether the object was deleted, and only a finalizer still keeps it.
pub fn is_deleting(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}

/// A Lease's `renewTime` in microseconds. It comes from the kubelet's clock, so it is never compared with
/// the operator's own.
pub fn renewal(lease: &Lease) -> Option<u64> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0.as_microsecond().cast_unsigned())
}

/// A Lease's `leaseDurationSeconds`, or zero if it has none.
pub fn lease_duration(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
    Duration::from_secs(seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(0))
}
