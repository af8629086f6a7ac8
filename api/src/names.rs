//! Labels, annotations and other names that people and other programs rely on.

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

/// Annotation that a person puts on a Node: `true`, or the RFC 3339 time at which it expires.
pub const MAINTENANCE: &str = ours!("maintenance");
/// Annotation on a Node: the boot whose workloads are released.
pub const FENCED_BOOT: &str = ours!("fenced-boot");
/// Annotation on a Node whose cordon is ours.
pub const CORDONED: &str = ours!("cordoned");
/// Annotation on a released Node: `true` if the taint is ours, `false` if it was there already.
pub const TAINTED: &str = ours!("tainted");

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
