//! The little of a Node that is kept.

use super::ConfigView;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, ObjectReference, Taint};
use sbd_api::names;
use sbd_protocol::BootId;
use sbd_protocol::remedy::NodeFacts;
use std::collections::BTreeMap;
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
}

impl From<Node> for NodeView {
    fn from(node: Node) -> Self {
        let (meta, spec, status) =
            (node.metadata, node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let annotation = |key| meta.annotations.as_ref()?.get(key);
        Self {
            // An expiry that cannot be read must not end a hold that someone relies on.
            maintenance_until: annotation(names::MAINTENANCE)
                .filter(|it| *it != "false")
                .map(|it| it.parse().unwrap_or(Timestamp::MAX)),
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

    pub fn facts(&self, config: Option<&ConfigView>) -> NodeFacts {
        let symptoms =
            config.and_then(|it| it.effective.as_ref().ok()).into_iter().flat_map(|it| &it.symptoms);
        let spec = config.map(|view| &view.config.spec);
        NodeFacts {
            uid: self.uid,
            boot: self.boot,
            is_ready: self.has_condition("Ready", "True"),
            symptoms: symptoms
                .filter(|it| self.has_condition(&it.kind, &it.status))
                .map(|it| it.tolerated)
                .collect(),
            is_excluded: self.labels.get(names::EXCLUDE).is_some_and(|it| it == "true"),
            is_resting: self.is_in_maintenance()
                || spec.is_none_or(|it| it.maintenance || it.is_detect_only()),
            is_cordoned: self.is_cordoned,
            is_our_cordon: self.is_our_cordon,
            fenced: self.fenced,
            is_tainted: self.is_our_taint.is_some() && self.taints.iter().any(Self::is_out_of_service),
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

/// A kubelet's `renewTime`, which is only ever compared for equality.
pub fn renewal(lease: &Lease) -> Option<u64> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0.as_microsecond().cast_unsigned())
}
