//! `StorageBasedRemediation`: one request to fence one boot of one node.

mod status;
mod template;

pub use status::{Evidence, EvidenceKind, FollowUpJob, Outcome, Phase, PowerStatus, RemediationStatus};
pub use template::{StorageBasedRemediationTemplate, Template, TemplateSpec};

use crate::names;
use kube::{CustomResource, ResourceExt};
use sbd_protocol::{BootId, device};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What to fence. It may be empty, or absent.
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
    doc = "Ends one boot of one node, proves that it has ended, and releases its workloads.",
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
    /// The node to fence. If unset: the annotation remediation.medik8s.io/node-name, else this resource's name. It cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(crate::crd::DNS_SUBDOMAIN_OR_EMPTY))]
    pub node_name: Option<String>,

    /// Fence only if the Node's status.nodeInfo.bootID is this. It cannot change.
    #[serde(rename = "bootID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 36), pattern(crate::crd::UUID))]
    pub boot_id: Option<String>,

    /// Fence ends the boot. Degrade cordons and marks the Node, and Report only emits an Event: neither isolates anything. It cannot change.
    pub action: Action,

    /// Why, for the record.
    pub reason: Reason,

    /// How long past the time that a proof was due before failure is reported. A timeout is never a proof.
    #[schemars(range(min = 1, max = 86_400))]
    pub timeout_seconds: i32,

    /// Release the node if it is proven dead, but never reset it to get that proof. It cannot change.
    pub passive: bool,

    /// Your word that the machine is off, for when no proof can be had: the boot id from status.bootID. If the machine still runs, its workloads will run twice. A kubelet that still renews its Lease vetoes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 36), pattern(crate::crd::UUID))]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Action {
    Fence,
    Degrade,
    Report,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Reason {
    HeartbeatTimeout,
    NodeUnresponsive,
    ManualFencing,
}

impl StorageBasedRemediation {
    /// One that we open ourselves. Both triggers give a boot the same name, so there is only one.
    pub fn automatic(node: &str, boot: BootId, is_proven: bool) -> Self {
        let (reason, trigger) = match is_proven {
            true => (Reason::HeartbeatTimeout, names::TRIGGER_PROOF),
            false => (Reason::NodeUnresponsive, names::TRIGGER_UNHEALTHY),
        };
        let spec = RemediationSpec {
            node_name: Some(node.into()),
            boot_id: Some(boot.to_string()),
            reason,
            passive: is_proven,
            ..RemediationSpec::default()
        };
        let mut remediation =
            Self::new(&format!("{}-{:08x}", device::short_name(node), boot.as_fields().0), spec);
        remediation.labels_mut().insert(names::TRIGGER.into(), trigger.into());
        remediation
    }

    /// The target. Once the status names it, edits to the annotation no longer count.
    pub fn node_name(&self) -> &str {
        let pinned = self.status.as_ref().and_then(|status| status.node_name.as_ref());
        let named = [
            pinned,
            self.spec.node_name.as_ref(),
            self.annotations().get(names::NODE_NAME),
            self.metadata.name.as_ref(),
        ];
        named.into_iter().flatten().find(|name| !name.is_empty()).map_or("", String::as_str)
    }

    pub fn is_fence(&self) -> bool {
        self.spec.action == Action::Fence
    }

    /// The boot that it is about, as far as that is known yet.
    pub fn boot(&self) -> Option<BootId> {
        let pinned = self.status.as_ref().and_then(|status| status.boot_id.as_ref());
        pinned.or(self.spec.boot_id.as_ref())?.parse().ok()
    }
}
