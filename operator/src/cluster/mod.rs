//! A mirror of what the operator needs from the API. Any part of it may be stale.

mod census;
#[cfg(test)]
pub mod fixture;
mod follow;
mod node;
mod power_check;
mod protection;
mod wiring;

pub use census::{Census, Group};
pub use follow::follow;
pub use node::{NodeView, lease_duration, renewal};
pub use power_check::{Digests, PowerRecord};
pub use protection::Gap;
pub use wiring::{Means, Wiring};

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PodTemplate};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use sbd_api::config::EffectiveConfig;
use sbd_api::lease::{DeviceState, NodeLease};
use sbd_api::{EtcdMembership, SBDConfig, StorageBasedRemediation, names};
use sbd_protocol::remediation::KubeletLease;
use sbd_protocol::{DeviceId, Promise, Seat, Seen, Time};
use sbd_service::Key;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Default)]
pub struct Cluster {
    pub namespace: String,
    pub nodes: BTreeMap<String, NodeView>,
    /// When each missing Node that still has a Lease was found missing.
    pub departures: BTreeMap<String, Time>,
    /// Of the kubelets' Leases.
    pub renewals: BTreeMap<String, u64>,
    /// How often each kubelet renews its Lease.
    pub kubelet_leases: BTreeMap<String, KubeletLease>,
    pub leases: BTreeMap<String, LeaseView>,
    /// `None` for one that cannot be decoded.
    pub configs: BTreeMap<Key, Option<ConfigView>>,
    /// Those whose action is Fence.
    pub remediations: BTreeMap<Key, StorageBasedRemediation>,
    /// The others.
    pub notices: BTreeMap<Key, StorageBasedRemediation>,
    /// By namespace, for those that a config names: its PodTemplates, or why they cannot be read.
    pub templates: BTreeMap<String, Result<BTreeMap<String, PodTemplate>, String>>,
    pub memberships: BTreeMap<Key, EtcdMembership>,
    /// By membership in our namespace: what was last seen of its etcd.
    pub etcd: BTreeMap<String, crate::etcd::Health>,
    pub claims: BTreeMap<String, PersistentVolumeClaim>,
    pub classes: BTreeMap<String, StorageClass>,
    pub daemon_sets: BTreeMap<String, DaemonSet>,
    /// The node of each agent pod that is not running, and why it is not.
    pub stuck_agents: BTreeMap<String, (String, String)>,
    /// The nodes that the observers' Role names. `None` without that Role.
    pub licensed: Option<BTreeSet<String>>,
}

pub struct ConfigView {
    pub config: SBDConfig,
    pub effective: Result<EffectiveConfig, String>,
}

impl ConfigView {
    pub fn new(config: SBDConfig) -> Self {
        Self { effective: config.spec.effective().map_err(|invalid| invalid.to_string()), config }
    }

    pub fn device(&self) -> Option<DeviceId> {
        if !self.config.spec.has_storage() {
            return Some(Seat::NO_DEVICE);
        }
        self.config.status.as_ref()?.device_uuid.as_ref()?.parse().ok()
    }
}

#[derive(Default)]
pub struct LeaseView {
    pub lease: NodeLease,
    /// Its config label.
    pub label: Option<String>,
    pub power_record: Option<PowerRecord>,
    pub heard: Seen<Option<Promise>>,
    pub device: Seen<Option<DeviceState>>,
}

impl LeaseView {
    pub fn see(&mut self, lease: NodeLease, label: Option<String>, now: Time) {
        self.heard.see(lease.promise.as_ref().map(|it| it.promise.clone()), now);
        self.device.see(lease.report.as_ref().map(|it| it.device), now);
        (self.lease, self.label) = (lease, label);
    }
}

impl Cluster {
    pub fn new(namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    pub fn lease(&self, node: &str) -> Option<&NodeLease> {
        self.leases.get(node).map(|view| &view.lease)
    }

    /// How long the node's kubelet must go without renewing its Lease to count as stopped.
    pub fn kubelet_wait(&self, node: &str) -> Duration {
        self.kubelet_leases.get(node).copied().unwrap_or_default().wait()
    }

    fn entry(&self, config: &str) -> Option<&Option<ConfigView>> {
        self.configs.get(&Key { namespace: self.namespace.clone(), name: config.into() })
    }

    pub fn config(&self, name: &str) -> Option<&ConfigView> {
        self.entry(name)?.as_ref()
    }

    pub fn valid_config(&self, name: &str) -> Option<&ConfigView> {
        self.config(name).filter(|view| view.effective.is_ok())
    }

    pub fn effective(&self, config: &str) -> Option<&EffectiveConfig> {
        self.config(config)?.effective.as_ref().ok()
    }

    /// The configs that are honoured.
    pub fn valid_configs(&self) -> impl Iterator<Item = &ConfigView> {
        let ours = self.configs.iter().filter(|(key, _)| key.namespace == self.namespace);
        ours.filter_map(|(_, view)| view.as_ref()).filter(|view| view.effective.is_ok())
    }

    /// The oldest config that selects the node. One that has become invalid keeps the nodes it had.
    pub fn config_of<'a>(&'a self, node: &'a NodeView) -> Option<&'a str> {
        let is_invalid = |name: &&String| self.entry(name).is_some() && self.effective(name).is_none();
        let selecting =
            self.valid_configs().map(|view| &view.config).filter(|it| it.spec.selects(&node.labels));
        let oldest = selecting.min_by_key(|config| config.creation_timestamp());
        node.labels
            .get(names::CONFIG)
            .filter(is_invalid)
            .or_else(|| oldest?.metadata.name.as_ref())
            .map(String::as_str)
    }

    pub fn view_of(&self, node: &NodeView) -> Option<&ConfigView> {
        self.config(self.config_of(node)?)
    }

    pub fn remediations_of<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a StorageBasedRemediation> {
        self.remediations.values().filter(move |remediation| remediation.node_name() == node)
    }
}
