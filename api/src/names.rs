//! Labels, annotations and other names that people and other programs rely on.

use jiff::Timestamp;
use std::collections::BTreeMap;

macro_rules! ours {
    ($name:literal) => {
        concat!("storage-based-remediation.medik8s.io/", $name)
    };
}
pub(crate) use ours;

pub const DEFAULT_NAMESPACE: &str = "sbd-system";

/// Label on Nodes, Leases and agent pods: the SBDConfig that they belong to.
pub const CONFIG: &str = ours!("config");
/// Label on a Node, `true` while its watchdog is armed.
pub const ARMED: &str = ours!("armed");
/// Label on the remediations that we open ourselves.
pub const TRIGGER: &str = ours!("trigger");
pub const TRIGGER_PROOF: &str = "proof";
pub const TRIGGER_UNHEALTHY: &str = "unhealthy";
pub const TRIGGER_PACEMAKER: &str = "pacemaker";
/// Label on a Node, `true` from a Degrade remediation until an administrator removes it.
pub const DEGRADED: &str = ours!("degraded");
/// Label on our Jobs: `off`, `on`, `hook` or `check`.
pub const POWER_ACTION: &str = ours!("errand");
/// Label on our Jobs: the UID of the remediation that they serve.
pub const REMEDIATION: &str = ours!("remediation");

/// Annotation that a person puts on a Node: `true`, or the RFC 3339 time at which it expires.
pub const MAINTENANCE: &str = ours!("maintenance");
/// Annotation on a Node: the boot whose workloads are released.
pub const FENCED_BOOT: &str = ours!("fenced-boot");
/// Annotation on a Node whose cordon is ours.
pub const CORDONED: &str = ours!("cordoned");
/// Annotation on a released Node: `true` if the taint is ours, `false` if it was there already.
pub const TAINTED: &str = ours!("tainted");
/// Annotation on a Node: the key of the config's `armedLabel`, while the Node has that label from us.
pub const ARMED_LABEL: &str = ours!("armed-label");
/// Annotation on a Node whose `fencing/enabled` is ours.
pub const SWITCHED_ON: &str = ours!("switched-on");
/// Annotation on a remediation: the only boot that it may still act on, or `none`. Unlike the status,
/// it survives a backup, so a remediation that is restored does not reset a later boot.
pub const ACCEPTED_BOOT: &str = ours!("accepted-boot");

/// Condition on a Node that has lost the device while others have it.
pub const STORAGE_UNHEALTHY: &str = "SBRStorageUnhealthy";
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
pub const KUBELET_LEASES: &str = "kube-node-lease";

/// Label that excludes a Node when it is exactly `true`.
pub const EXCLUDE: &str = "remediation.medik8s.io/exclude-from-remediation";
/// Annotation by which Node Health Check names a remediation's target.
pub const NODE_NAME: &str = "remediation.medik8s.io/node-name";
/// Annotation by which Node Health Check gives up on a remediation.
pub const NHC_TIMED_OUT: &str = "remediation.medik8s.io/nhc-timed-out";

/// Deckhouse's annotations on a Node. Each means maintenance, whatever its value.
pub const DECKHOUSE_MAINTENANCE: [&str; 3] = [
    "node-manager.deckhouse.io/fencing-disable",
    "update.node.deckhouse.io/approved",
    "update.node.deckhouse.io/disruption-approved",
];

/// kube-fencing's annotations.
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

/// Until when a Node with these annotations is in maintenance. An expiry that cannot be read must
/// not end a hold that someone relies on.
pub fn maintenance_until(annotations: &BTreeMap<String, String>) -> Option<Timestamp> {
    if DECKHOUSE_MAINTENANCE.iter().any(|key| annotations.contains_key(*key)) {
        return Some(Timestamp::MAX);
    }
    annotations.get(MAINTENANCE).filter(|it| *it != "false").map(|it| it.parse().unwrap_or(Timestamp::MAX))
}

/// Whether an object could have this name. Only a name may go into a URL.
pub fn is_name(text: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(&byte);
    text.len() <= 253 && text.bytes().all(is_legal) && text.starts_with(|it: char| it.is_ascii_alphanumeric())
}
