//! The spec of a remediation, and how to find the node and the boot that it is for. The doc comments on its
//! fields become the CRD's descriptions.

use super::RemediationStatus;
use crate::names;
use kube::{CustomResource, ResourceExt};
use sbd_protocol::{BootId, device};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which node to fence, and how. Every field is optional, and so is the spec itself.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "storage-based-remediation.medik8s.io",
    version = "v1alpha1",
    kind = "StorageBasedRemediation",
    namespaced,
    status = "RemediationStatus",
    derive = "PartialEq",
    category = "sbd",
    shortname = "sbdremediation",
    shortname = "sbdremediations",
    shortname = "sbr",
    doc = "Fences one boot of one node: resets the node, proves that it is down, and releases its workloads.",
    printcolumn(name = "Node", type_ = "string", json_path = ".status.nodeName"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Evidence", type_ = "string", json_path = ".status.evidence.kind"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".spec.reason", priority = 1),
    printcolumn(name = "Boot", type_ = "string", json_path = ".status.bootID", priority = 1),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(default, rename_all = "camelCase")]
pub struct RemediationSpec {
    /// The node to fence. The default is the annotation remediation.medik8s.io/node-name, or else the name of this resource. It cannot be changed.
    #[schemars(length(max = 253), pattern(crate::validation::DNS_SUBDOMAIN_OR_EMPTY))]
    pub node_name: Option<String>,

    /// If set, the node is fenced only if its status.nodeInfo.bootID has this value. It cannot be changed.
    #[serde(rename = "bootID")]
    #[schemars(length(max = 36), pattern(crate::validation::UUID))]
    pub boot_id: Option<String>,

    /// What to do. Fence ends the node's current boot. Degrade cordons and marks the Node, and Report only emits an Event: neither of those two isolates the node. It cannot be changed.
    pub action: Action,

    /// Why the remediation was requested. It is only for information.
    pub reason: Reason,

    /// How long to wait after a proof of death was due, before reporting failure. A timeout never counts as a proof.
    #[schemars(range(min = 1, max = 86_400))]
    pub timeout_seconds: i32,

    /// If true, the workloads are released if the node is proven dead, but the node is never reset to get that proof. It cannot be changed.
    pub passive: bool,

    /// Declares that the machine is powered off, for when its death cannot be proven. Set it to the value of status.bootID. If the machine is still running, its workloads will run twice. The declaration is rejected if the kubelet still renews its Lease.
    #[schemars(length(max = 36), pattern(crate::validation::UUID))]
    pub confirm_powered_off: Option<String>,
}

impl Default for RemediationSpec {
    fn default() -> Self {
        Self {
            node_name: None,
            boot_id: None,
            action: Action::Fence,
            reason: Reason::NodeUnresponsive,
            timeout_seconds: 60,
            passive: false,
            confirm_powered_off: None,
        }
    }
}

crate::string_enum! {
    #[derive(Serialize, Deserialize, JsonSchema)]
    pub enum Action {
        Fence = "Fence",
        Degrade = "Degrade",
        Report = "Report",
    }
}

crate::string_enum! {
    #[derive(Serialize, Deserialize, JsonSchema)]
    pub enum Reason {
        HeartbeatTimeout = "HeartbeatTimeout",
        NodeUnresponsive = "NodeUnresponsive",
        ManualFencing = "ManualFencing",
    }
}

impl StorageBasedRemediation {
    /// Builds the remediation that an observer or the operator creates by itself. Its name depends only on
    /// the node and the boot, so the two cannot both create one for the same boot.
    ///
    /// `is_proven` says that the node is already proven dead. The remediation then never orders a reset.
    pub fn automatic(node: &str, boot: BootId, is_proven: bool) -> Self {
        let (reason, trigger) = if is_proven {
            (Reason::HeartbeatTimeout, names::TRIGGER_PROOF)
        } else {
            (Reason::NodeUnresponsive, names::TRIGGER_UNHEALTHY)
        };
        let spec = RemediationSpec {
            node_name: Some(node.into()),
            boot_id: Some(boot.to_string()),
            reason,
            passive: is_proven,
            ..RemediationSpec::default()
        };
        // The name ends with the first eight hexadecimal digits of the boot ID.
        let mut remediation =
            Self::new(&format!("{}-{:08x}", device::short_name(node), boot.as_fields().0), spec);
        remediation.labels_mut().insert(names::TRIGGER.into(), trigger.into());
        remediation
    }

    /// Returns the node to remediate. Once the status records it, changes to the annotation have no effect.
    pub fn node_name(&self) -> &str {
        let recorded = self.status.as_ref().and_then(|status| status.node_name.as_ref());
        let annotated = self.annotations().get(names::NODE_NAME);
        let candidates = [recorded, self.spec.node_name.as_ref(), annotated, self.metadata.name.as_ref()];
        candidates.into_iter().flatten().find(|name| !name.is_empty()).map_or("", String::as_str)
    }

    pub fn is_fence(&self) -> bool {
        self.spec.action == Action::Fence
    }

    /// Returns the boot to remediate, if the status or the spec names one yet.
    pub fn boot(&self) -> Option<BootId> {
        let recorded = self.status.as_ref().and_then(|status| status.boot_id.as_ref());
        recorded.or(self.spec.boot_id.as_ref())?.parse().ok()
    }
}
