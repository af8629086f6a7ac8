//! The little of a Node that is kept.

use super::{Cluster, ConfigView, Wiring};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, ObjectReference, Taint};
use sbd_api::names::{self, kube_fencing};
use sbd_protocol::BootId;
use sbd_protocol::remediation::{NodeFacts, Progress};
use std::collections::BTreeMap;
use std::time::Duration;
use uuid::Uuid;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeView {
    pub name: String,
    pub uid: Uuid,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub boot: Option<BootId>,
    /// Each type's status.
    pub conditions: BTreeMap<String, String>,
    pub is_cordoned: bool,
    pub taints: Vec<Taint>,
    pub volumes: Vec<String>,
    pub maintenance_until: Option<Timestamp>,
    pub is_our_cordon: bool,
    pub fenced: Option<BootId>,
    /// `None` until the node is released.
    pub is_our_taint: Option<bool>,
    pub addresses: Vec<String>,
    /// The key of the config's `armedLabel`, while we have set that.
    pub armed_label: Option<String>,
    /// kube-fencing's annotations.
    pub fencing: BTreeMap<String, String>,
    /// Its `fencing/enabled` is ours.
    pub is_switched_on: bool,
}

impl From<Node> for NodeView {
    fn from(node: Node) -> Self {
        let (meta, spec, status) =
            (node.metadata, node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let annotation = |key| meta.annotations.as_ref()?.get(key);
        Self {
            maintenance_until: meta.annotations.as_ref().and_then(names::maintenance_until),
            armed_label: annotation(names::ARMED_LABEL).cloned(),
            is_switched_on: annotation(names::SWITCHED_ON).is_some(),
            fencing: (meta.annotations.iter().flatten())
                .filter(|(key, _)| key.starts_with(kube_fencing::PREFIX))
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            addresses: status.addresses.into_iter().flatten().map(|it| it.address).collect(),
            is_our_cordon: annotation(names::CORDONED).is_some(),
            fenced: annotation(names::FENCED_BOOT).and_then(|it| it.parse().ok()),
            is_our_taint: annotation(names::TAINTED).map(|it| it == "true"),
            name: meta.name.unwrap_or_default(),
            uid: meta.uid.and_then(|it| it.parse().ok()).unwrap_or_default(),
            resource_version: meta.resource_version.unwrap_or_default(),
            labels: meta.labels.unwrap_or_default(),
            boot: status.node_info.and_then(|it| it.boot_id.parse().ok()),
            conditions: status.conditions.into_iter().flatten().map(|it| (it.type_, it.status)).collect(),
            is_cordoned: spec.unschedulable == Some(true),
            taints: spec.taints.unwrap_or_default(),
            volumes: status.volumes_attached.into_iter().flatten().map(|it| it.name).collect(),
        }
    }
}

impl NodeView {
    pub fn has_condition(&self, kind: &str, status: &str) -> bool {
        self.conditions.get(kind).is_some_and(|it| it == status)
    }

    pub fn is_control_plane(&self) -> bool {
        [
            "node-role.kubernetes.io/control-plane",
            "node-role.kubernetes.io/master",
            "node-role.kubernetes.io/etcd",
        ]
        .iter()
        .any(|role| self.labels.contains_key(*role))
    }

    pub fn zone(&self) -> Option<&String> {
        self.labels.get("topology.kubernetes.io/zone")
    }

    /// A person gave the expiry as a date, so this alone goes by the wall clock.
    pub fn is_in_maintenance(&self) -> bool {
        self.maintenance_until.is_some_and(|until| Timestamp::now() < until)
    }

    pub fn is_out_of_service(taint: &Taint) -> bool {
        taint.key == names::OUT_OF_SERVICE && taint.effect == "NoExecute"
    }

    /// Whether a remediation is about this Node's current boot.
    pub fn is_target(&self, record: Progress) -> bool {
        record.target.is_some_and(|it| (it.node, Some(it.boot)) == (self.uid, self.boot))
    }

    pub fn is_excluded(&self) -> bool {
        self.labels.get(names::EXCLUDE).is_some_and(|it| it == "true")
    }

    /// Each unhealthy condition that it has: its type, and how long that is tolerated.
    pub fn symptoms<'a>(&self, config: Option<&'a ConfigView>, wiring: &Wiring) -> Vec<(&'a str, Duration)> {
        let configured =
            config.and_then(|view| view.effective.as_ref().ok()).map(|effective| &effective.symptoms);
        (configured
            .into_iter()
            .flatten()
            .map(|symptom| (&*symptom.kind, &*symptom.status, symptom.tolerated)))
        .filter(|&(kind, status, _)| wiring.wait.is_none() || (kind, status) != ("Ready", "Unknown"))
        .chain(wiring.wait.map(|wait| ("Ready", "Unknown", wait)))
        .filter(|(kind, status, _)| self.has_condition(kind, status))
        .map(|(kind, _, tolerated)| (kind, tolerated))
        .collect()
    }

    pub fn facts(&self, cluster: &Cluster) -> NodeFacts {
        let config = cluster.view_of(self);
        let wiring = Wiring::of(cluster, config, self);
        let spec = config.map(|view| &view.config.spec);
        NodeFacts {
            uid: self.uid,
            boot: self.boot,
            is_ready: self.has_condition("Ready", "True"),
            symptoms: self.symptoms(config, &wiring).into_iter().map(|(_, tolerated)| tolerated).collect(),
            is_excluded: self.is_excluded(),
            is_resting: self.is_in_maintenance()
                || spec.is_none_or(|it| it.maintenance || it.is_detect_only()),
            is_cordoned: self.is_cordoned,
            is_our_cordon: self.is_our_cordon,
            fenced: self.fenced,
            is_tainted: self.is_our_taint.is_some() && self.taints.iter().any(Self::is_out_of_service),
            has_volumes: !self.volumes.is_empty(),
            switch: wiring.switch,
            aftermath: wiring.aftermath,
        }
    }

    /// The kubelet gives a Node's name as its UID in Events, and `kubectl describe` finds either.
    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Node".into()),
            name: Some(self.name.clone()),
            uid: Some(self.uid.to_string()),
            ..ObjectReference::default()
        }
    }
}

/// A kubelet's `renewTime` in microseconds. It is never compared with our own clock.
pub fn renewal(lease: &Lease) -> Option<u64> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0.as_microsecond().cast_unsigned())
}

/// A Lease's `leaseDurationSeconds`, or zero if it has none.
pub fn lease_duration(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
    Duration::from_secs(seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(0))
}
