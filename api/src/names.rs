//! The labels, annotations and other names that users and other programs depend on.

#[allow(deprecated)]
pub use crate::deprecated::ERRAND;
use jiff::Timestamp;
use std::collections::BTreeMap;

/// Puts this project's API group in front of the name of a label or an annotation.
macro_rules! ours {
    ($name:literal) => {
        concat!("storage-based-remediation.medik8s.io/", $name)
    };
}
pub(crate) use ours;

/// The operator's namespace, unless the user chooses another.
pub const DEFAULT_NAMESPACE: &str = "sbd-system";

/// Label on Nodes, Leases and agent pods. It names the SBDConfig that they belong to.
pub const CONFIG: &str = ours!("config");
/// Label on a Node. It is `true` while the node's watchdog is armed.
pub const ARMED: &str = ours!("armed");
/// Label on the remediations that our own programs create. Its value says why one was created.
pub const TRIGGER: &str = ours!("trigger");
/// An observer proved the node dead.
pub const TRIGGER_PROOF: &str = "proof";
/// The operator saw the node stay unhealthy for too long.
pub const TRIGGER_UNHEALTHY: &str = "unhealthy";
/// Pacemaker asked for the remediation through `fence_sbd_k8s`.
pub const TRIGGER_PACEMAKER: &str = "pacemaker";
/// Label on a Node. A Degrade remediation sets it to `true`, and an administrator removes it.
pub const DEGRADED: &str = ours!("degraded");
/// Label on power Jobs. It says what the Job does: `off`, `on`, `hook` or `check`.
pub const POWER_ACTION: &str = ours!("errand");
/// Label on power Jobs. It holds the UID of the remediation that the Job belongs to.
pub const REMEDIATION: &str = ours!("remediation");
/// Key in the `nodeSelector` of an SBDConfig that has `nodeSelectorExpressions`. No Node has this label, so a
/// release that does not know the expressions selects no node.
pub const NEEDS_EXPRESSIONS: &str = ours!("needs-expressions");

/// Annotation by which an administrator puts a Node in maintenance. Its value is `true`, or the RFC 3339
/// time at which maintenance ends.
pub const MAINTENANCE: &str = ours!("maintenance");
/// Annotation on a Node. It holds the ID of the boot whose workloads are released.
pub const FENCED_BOOT: &str = ours!("fenced-boot");
/// Annotation on a Node that the operator cordoned, and so may uncordon.
pub const CORDONED: &str = ours!("cordoned");
/// Annotation on a released Node. It is `true` if the operator added the out-of-service taint, and `false`
/// if the taint was there already.
pub const TAINTED: &str = ours!("tainted");
/// Annotation on a Node. It holds the key of the config's `armedLabel` while the Node has that label from
/// us.
pub const ARMED_LABEL: &str = ours!("armed-label");
/// Annotation on a Node whose `fencing/enabled` annotation was set by the operator.
pub const SWITCHED_ON: &str = ours!("switched-on");
/// Annotation on a remediation. It holds the only boot that the remediation may still act on, or `none`.
/// Unlike the status, it survives a backup, so a restored remediation does not reset a later boot.
pub const ACCEPTED_BOOT: &str = ours!("accepted-boot");
/// Annotation on a remediation. It says in free text why the remediation was requested.
pub const REASON: &str = ours!("reason");
/// Annotation on a remediation. It names the user who created it. An admission policy refuses any other
/// name, and any later change.
pub const REQUESTED_BY: &str = ours!("requested-by");
/// Annotation on the Secret with the peers' keys. With any value, it asks the operator to replace the key. The
/// operator removes it when it begins.
pub const ROTATE_KEY: &str = ours!("rotate-key");

/// Condition on a Node that cannot reach the SBD device while other nodes can.
pub const STORAGE_UNHEALTHY: &str = "SBRStorageUnhealthy";
/// The taint that makes Kubernetes evict a node's pods and detach its volumes.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// The namespace of the Leases that kubelets renew.
pub const KUBELET_LEASES: &str = "kube-node-lease";

/// Label that excludes a Node from remediation. Its value must be exactly `true`.
pub const EXCLUDE: &str = "remediation.medik8s.io/exclude-from-remediation";
/// Annotation by which Node Health Check names the node of a remediation.
pub const NODE_NAME: &str = "remediation.medik8s.io/node-name";
/// Annotation by which Node Health Check gives up on a remediation.
pub const NHC_TIMED_OUT: &str = "remediation.medik8s.io/nhc-timed-out";

/// The annotations by which Deckhouse puts a Node in maintenance. Their values do not matter.
pub const DECKHOUSE_MAINTENANCE: [&str; 3] = [
    "node-manager.deckhouse.io/fencing-disable",
    "update.node.deckhouse.io/approved",
    "update.node.deckhouse.io/disruption-approved",
];

/// The annotations of kube-fencing, which `powerFencing.kubeFencing` supports.
pub mod kube_fencing {
    pub const PREFIX: &str = "fencing/";
    pub const ENABLED: &str = "fencing/enabled";
    pub const TEMPLATE: &str = "fencing/template";
    pub const ID: &str = "fencing/id";
    pub const NODE: &str = "fencing/node";
    pub const TIMEOUT: &str = "fencing/timeout";
    pub const MODE: &str = "fencing/mode";
    pub const AFTER_HOOK: &str = "fencing/after-hook";
    pub const STATE: &str = "fencing/state";
}

/// Returns when maintenance ends for a Node with these annotations, or `None` if they ask for none.
///
/// The value `true` gives `Timestamp::MAX`, which means no end. So does a time that cannot be parsed, so
/// that a typo cannot end maintenance that someone relies on.
pub fn maintenance_until(annotations: &BTreeMap<String, String>) -> Option<Timestamp> {
    if DECKHOUSE_MAINTENANCE.iter().any(|key| annotations.contains_key(*key)) {
        return Some(Timestamp::MAX);
    }
    let value = annotations.get(MAINTENANCE)?;
    if value == "false" { None } else { Some(value.parse().unwrap_or(Timestamp::MAX)) }
}

/// Whether `text` could be the name of a Kubernetes object. Check this before `text` goes into a URL.
pub fn is_name(text: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(&byte);
    text.len() <= 253 && text.bytes().all(is_legal) && !text.is_empty() && !text.starts_with(['.', '-'])
}
