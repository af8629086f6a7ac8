//! `SBDConfig`: which nodes are protected, by what means, and how fast.

mod effective;
mod mark;
mod policy;
mod power;
mod status;

pub use effective::{EffectiveConfig, InvalidConfig, Power, Storage, UnhealthyRule};
pub use mark::Mark;
pub use policy::{AutomaticRemediation, Brakes, UnhealthyCondition};
pub use power::{KubeFencing, Machine, PowerFencing};
pub use status::{Detection, SBDConfigStatus, Timings, Unprotected};

use crate::GoDuration;
use crate::crd::rule;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Which nodes are protected, by what means, and how fast.
#[derive(CustomResource, JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "storage-based-remediation.medik8s.io",
    version = "v1alpha1",
    kind = "SBDConfig",
    namespaced,
    status = "SBDConfigStatus",
    derive = "PartialEq",
    category = "sbd",
    doc = "Runs a fencing agent on each selected node. It is honoured only in the operator's namespace.",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Protected", type_ = "string", json_path = ".status.protected"),
    printcolumn(name = "Failover", type_ = "string", json_path = ".status.failoverTime"),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message"
    ),
    printcolumn(name = "Claim", type_ = "string", json_path = ".status.claimName", priority = 1),
    printcolumn(name = "Observers", type_ = "string", json_path = ".status.observers", priority = 1),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(extend("x-kubernetes-validations" = [
    rule(
        "has(self.sharedStorageClass) || has(self.sharedStoragePVC) || self.diskless || has(self.powerFencing)",
        "name the shared storage: set sharedStorageClass to a ReadWriteMany class, or sharedStoragePVC to a claim. Without any, set diskless or powerFencing"
    ),
    rule(
        "!(self.diskless && (has(self.sharedStorageClass) || has(self.sharedStoragePVC)))",
        "diskless uses no storage: remove it, or sharedStorageClass and sharedStoragePVC"
    ),
    rule(
        "!(has(self.sharedStorageClass) && has(self.sharedStoragePVC))",
        "set only one of sharedStorageClass and sharedStoragePVC"
    ),
]))]
#[serde(default, rename_all = "camelCase")]
pub struct SBDConfigSpec {
    /// A storage class that offers ReadWriteMany volumes. The operator makes a claim of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(crate::crd::DNS_SUBDOMAIN))]
    pub shared_storage_class: Option<String>,

    /// An existing ReadWriteMany claim in this namespace, in place of sharedStorageClass.
    #[serde(rename = "sharedStoragePVC", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(crate::crd::DNS_SUBDOMAIN))]
    pub shared_storage_pvc: Option<String>,

    /// Filesystem keeps the SBD device in a file named sbd-device. Block uses the whole volume.
    pub shared_storage_volume_mode: VolumeMode,

    /// Use the watchdog without shared storage. The API is then the only witness, so an outage of it that lasts sbdTimeoutSeconds resets every node.
    pub diskless: bool,

    /// Cut a node's power when its watchdog can give no proof. Without storage or diskless, this is the only method, and no watchdog is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power_fencing: Option<PowerFencing>,

    /// The watchdog device on each node.
    #[schemars(length(max = 255))]
    #[schemars(extend("x-kubernetes-validations" = [
        rule(
            "self.startsWith('/dev/') && !self.contains('..')",
            "must be an absolute path under /dev, such as /dev/watchdog"
        ),
    ]))]
    pub sbd_watchdog_path: String,

    /// Accept softdog as the watchdog. It does not fire if the kernel hangs, so a node that was called dead may run on.
    pub allow_softdog: bool,

    /// How long a node lives when it reaches neither the storage nor the API. Failover takes a few seconds longer. If unset: 30, or 60 when diskless.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 5, max = 600))]
    pub sbd_timeout_seconds: Option<i32>,

    /// A cap on the everyday watchdog timeout, which is otherwise a quarter of sbdTimeoutSeconds. A killed agent has that long to return.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watchdog_timeout: Option<GoDuration>,

    /// Pings per watchdog timeout.
    #[schemars(range(min = 3, max = 20))]
    pub pet_interval_multiple: i32,

    /// How often a node writes its slot. Kept between 100ms and a sixth of sbdTimeoutSeconds.
    pub sbd_update_interval: GoDuration,

    /// How often an observer reads the slots. Kept between 100ms and a sixth of sbdTimeoutSeconds.
    pub peer_check_interval: GoDuration,

    /// How long a write to the device may take before the node turns to the API. Kept between 100ms and a sixth of sbdTimeoutSeconds.
    pub iotimeout: GoDuration,

    /// How long the slot of a deleted Node is kept.
    pub stale_node_timeout: GoDuration,

    /// How a node obeys an order. panic and systemctl-reboot both reset it at once; none leaves that to the watchdog.
    pub reboot_method: RebootMethod,

    /// Enabled arms nothing and fences nothing. The status shows what would have been fenced, and the worst stalls.
    pub detect_only_mode: DetectOnlyMode,

    /// Disarms every node of this config, and fences none, until it is false again.
    pub maintenance: bool,

    /// The labels that a node must have; {} is every Linux node. If unset: nodes with the worker role, or without the control-plane role.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,

    /// When remediations are opened without anyone asking.
    pub automatic_remediation: AutomaticRemediation,

    /// What holds back an order to a node that may be alive. Nothing holds back the release of a dead one.
    pub brakes: Brakes,

    /// Delete the Node once its workloads are released and its volumes detached.
    pub delete_node_after_release: bool,

    /// The key of a further label that a Node has while it is armed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317), pattern(crate::crd::LABEL_KEY))]
    pub armed_label: Option<String>,

    /// The fields that a remediation with the action Degrade sets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub degrade_marks: Vec<Mark>,

    /// The agent's image. The operator's own if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), pattern(r"^\S+$"))]
    pub image: Option<String>,

    /// With Always, a restarted agent needs the registry, and its node resets if that is slow.
    pub image_pull_policy: PullPolicy,

    /// How much the agents log.
    pub log_level: LogLevel,
}

impl Default for SBDConfigSpec {
    fn default() -> Self {
        Self {
            shared_storage_class: None,
            shared_storage_pvc: None,
            shared_storage_volume_mode: VolumeMode::Filesystem,
            diskless: false,
            power_fencing: None,
            sbd_watchdog_path: "/dev/watchdog".into(),
            allow_softdog: false,
            sbd_timeout_seconds: None,
            watchdog_timeout: None,
            pet_interval_multiple: 4,
            sbd_update_interval: "1s".into(),
            peer_check_interval: "500ms".into(),
            iotimeout: "2s".into(),
            stale_node_timeout: "1h".into(),
            reboot_method: RebootMethod::Panic,
            detect_only_mode: DetectOnlyMode::Disabled,
            maintenance: false,
            node_selector: None,
            automatic_remediation: AutomaticRemediation::default(),
            brakes: Brakes::default(),
            delete_node_after_release: false,
            armed_label: None,
            degrade_marks: Vec::new(),
            image: None,
            image_pull_policy: PullPolicy::IfNotPresent,
            log_level: LogLevel::Info,
        }
    }
}

impl SBDConfigSpec {
    pub fn is_detect_only(&self) -> bool {
        self.detect_only_mode == DetectOnlyMode::Enabled
    }

    pub fn has_storage(&self) -> bool {
        self.shared_storage_class.is_some() || self.shared_storage_pvc.is_some()
    }

    pub fn has_watchdog(&self) -> bool {
        self.has_storage() || self.diskless
    }

    /// Whether a node with these labels is selected.
    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        let has_role = |role| labels.contains_key(&format!("node-role.kubernetes.io/{role}"));
        let is_linux = labels.get("kubernetes.io/os").is_none_or(|os| os == "linux");
        is_linux
            && match &self.node_selector {
                Some(selector) => selector.iter().all(|(key, value)| labels.get(key) == Some(value)),
                None => has_role("worker") || !(has_role("control-plane") || has_role("master")),
            }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum VolumeMode {
    Filesystem,
    Block,
}

impl VolumeMode {
    /// The mode as a claim's `volumeMode` spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Filesystem => "Filesystem",
            Self::Block => "Block",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RebootMethod {
    Panic,
    SystemctlReboot,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DetectOnlyMode {
    Enabled,
    Disabled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Debug,
    Info,
    Warn,
    Error,
}

impl LogLevel {
    /// The level as `--log-level` takes it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Debug => "debug",
            Self::Info => "info",
            Self::Warn => "warn",
            Self::Error => "error",
        }
    }
}
