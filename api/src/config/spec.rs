//! The spec of an SBDConfig, and its defaults. The doc comments on its fields become the CRD's
//! descriptions.

use super::{AutomaticRemediation, Brakes, LabelExpression, Mark, PowerFencing, SBDConfigStatus};
use crate::GoDuration;
use crate::validation::rule;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Which nodes to protect, by which method, and with which timeouts.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "storage-based-remediation.medik8s.io",
    version = "v1alpha1",
    kind = "SBDConfig",
    namespaced,
    status = "SBDConfigStatus",
    derive = "PartialEq",
    category = "sbd",
    doc = "Runs a fencing agent on each selected node. It has no effect outside the operator's namespace.",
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
        "!(has(self.hyperconverged) && self.hyperconverged) || has(self.peerWitness) && self.peerWitness",
        "hyperconverged relies on the peers: set peerWitness too"
    ),
    rule(
        "!(has(self.peerWitness) && self.peerWitness) || has(self.sharedStorageClass) || has(self.sharedStoragePVC) || self.diskless",
        "peerWitness needs a watchdog: set diskless, sharedStorageClass or sharedStoragePVC too"
    ),
    rule(
        "!(has(self.sharedStorageClass) && has(self.sharedStoragePVC))",
        "set only one of sharedStorageClass and sharedStoragePVC"
    ),
    rule(
        "(has(self.nodeSelectorExpressions) && size(self.nodeSelectorExpressions) > 0) == (has(self.nodeSelector) && 'storage-based-remediation.medik8s.io/needs-expressions' in self.nodeSelector)",
        "set nodeSelectorExpressions together with the entry storage-based-remediation.medik8s.io/needs-expressions: \"true\" in nodeSelector, or set neither. The entry keeps an older release from arming the nodes that the expressions leave out"
    ),
]))]
#[serde(default, rename_all = "camelCase")]
pub struct SBDConfigSpec {
    /// A storage class that offers ReadWriteMany volumes. The operator creates a claim of this class for the SBD device.
    #[schemars(length(max = 253), pattern(crate::validation::DNS_SUBDOMAIN))]
    pub shared_storage_class: Option<String>,

    /// An existing ReadWriteMany claim in this namespace, to use instead of sharedStorageClass.
    #[serde(rename = "sharedStoragePVC")]
    #[schemars(length(max = 253), pattern(crate::validation::DNS_SUBDOMAIN))]
    pub shared_storage_pvc: Option<String>,

    /// With Filesystem, the SBD device is a file named sbd-device on the volume. With Block, it is the whole volume.
    pub shared_storage_volume_mode: VolumeMode,

    /// Use the watchdog without shared storage. Without peerWitness, heartbeats then go only to the API, so an API outage that lasts sbdTimeoutSeconds resets every node.
    pub diskless: bool,

    /// Also send heartbeats over UDP to three or five of the agents, which are the peers. A node that reaches most of them keeps running without the API and the SBD device. The agents' port must be open for UDP between the nodes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub peer_witness: bool,

    /// Set this with peerWitness if the nodes themselves serve the shared storage, as with Rook or Longhorn. A node that has peers then does not rely on the SBD device, so a death that stalls the storage is proven without delay. A node that reaches only the SBD device resets.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hyperconverged: bool,

    /// Turn off a node's power when its watchdog cannot prove it dead. If neither shared storage nor diskless is set, this is the only fencing method, and no watchdog is used.
    pub power_fencing: Option<PowerFencing>,

    /// The path of the watchdog device on each node.
    #[schemars(length(max = 255))]
    #[schemars(extend("x-kubernetes-validations" = [
        rule(
            "self.startsWith('/dev/') && !self.contains('..')",
            "must be an absolute path under /dev, such as /dev/watchdog"
        ),
    ]))]
    pub sbd_watchdog_path: String,

    /// Whether to accept softdog as the watchdog. softdog does not fire if the kernel hangs, so a node that was declared dead may keep running.
    pub allow_softdog: bool,

    /// How long a node keeps running when it can reach neither the SBD device nor the API. Failover takes a few seconds longer than this. The default is 30, or 60 if diskless is set.
    #[schemars(range(min = 5, max = 600))]
    pub sbd_timeout_seconds: Option<i32>,

    /// An upper limit for the watchdog's normal timeout, which is otherwise a quarter of sbdTimeoutSeconds. An agent that is killed must restart within that timeout, or its node resets.
    pub watchdog_timeout: Option<GoDuration>,

    /// How long a node that is shutting down may be silent before it counts as down, and its workloads are released. Half of this time is left for the shutdown once the agent has been stopped. With 0, a node disarms when it shuts down. The default is 285.
    #[schemars(range(min = 0, max = 3600))]
    #[schemars(extend("x-kubernetes-validations" = [rule("self == 0 || self >= 60", "must be 0, or at least 60")]))]
    pub shutdown_timeout_seconds: Option<i32>,

    /// How many times the agent feeds the watchdog in each watchdog timeout.
    #[schemars(range(min = 3, max = 20))]
    pub pet_interval_multiple: i32,

    /// How often a node writes a heartbeat to the SBD device. The value is clamped between 100ms and a sixth of sbdTimeoutSeconds.
    pub sbd_update_interval: GoDuration,

    /// How often an observer reads the heartbeats on the SBD device. The value is clamped between 100ms and a sixth of sbdTimeoutSeconds.
    pub peer_check_interval: GoDuration,

    /// How long a write to the SBD device may take before the node relies on heartbeats to the API. The value is clamped between 100ms and a sixth of sbdTimeoutSeconds.
    pub iotimeout: GoDuration,

    /// How long a deleted Node's slot on the SBD device stays reserved.
    pub stale_node_timeout: GoDuration,

    /// How a node resets when it is ordered to. With panic or systemctl-reboot, it resets at once. With none, it waits for the watchdog to fire.
    pub reboot_method: RebootMethod,

    /// If Enabled, no watchdog is armed and no node is fenced. status.detection shows what would have been fenced, and the longest stalls.
    pub detect_only_mode: DetectOnlyMode,

    /// While this is true, every node of this config is disarmed, and none is fenced.
    pub maintenance: bool,

    /// The labels that a node must have to be protected. {} selects every Linux node. The default selects nodes that have the worker role, or do not have the control-plane role.
    pub node_selector: Option<BTreeMap<String, String>>,

    /// More requirements on a node's labels, written like matchExpressions. A node must meet all of them, and match nodeSelector. With this field, nodeSelector must have the entry storage-based-remediation.medik8s.io/needs-expressions: "true", so that a release without this field selects no node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub node_selector_expressions: Vec<LabelExpression>,

    /// When to create remediations automatically.
    pub automatic_remediation: AutomaticRemediation,

    /// Limits on resetting nodes that may still be alive. They never delay the release of a node that is proven dead.
    pub brakes: Brakes,

    /// How long a fenced node that is Ready again stays cordoned if its watchdog is not armed. An armed node is uncordoned after 30 s. The default is 360.
    #[schemars(range(min = 0, max = 86400))]
    pub uncordon_unarmed_after_seconds: Option<i32>,

    /// Whether to delete the Node once its workloads are released and its volumes are detached.
    pub delete_node_after_release: bool,

    /// The key of an extra label to put on each Node while it is armed.
    #[schemars(length(max = 317), pattern(crate::validation::LABEL_KEY))]
    pub armed_label: Option<String>,

    /// Fields of other resources to set when a remediation has the action Degrade.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub degrade_marks: Vec<Mark>,

    /// The container image of the agent. The default is the operator's own image.
    #[schemars(length(max = 1024), pattern(r"^\S+$"))]
    pub image: Option<String>,

    /// The pull policy for the agent's image. With Always, an agent needs the registry to restart, and a slow registry can reset its node.
    pub image_pull_policy: PullPolicy,

    /// The log level of the agents.
    pub log_level: LogLevel,
}

impl Default for SBDConfigSpec {
    fn default() -> Self {
        Self {
            shared_storage_class: None,
            shared_storage_pvc: None,
            shared_storage_volume_mode: VolumeMode::Filesystem,
            diskless: false,
            peer_witness: false,
            hyperconverged: false,
            power_fencing: None,
            sbd_watchdog_path: "/dev/watchdog".into(),
            allow_softdog: false,
            sbd_timeout_seconds: None,
            watchdog_timeout: None,
            shutdown_timeout_seconds: None,
            pet_interval_multiple: 4,
            sbd_update_interval: "1s".into(),
            peer_check_interval: "500ms".into(),
            iotimeout: "2s".into(),
            stale_node_timeout: "1h".into(),
            reboot_method: RebootMethod::Panic,
            detect_only_mode: DetectOnlyMode::Disabled,
            maintenance: false,
            node_selector: None,
            node_selector_expressions: Vec::new(),
            automatic_remediation: AutomaticRemediation::default(),
            brakes: Brakes::default(),
            uncordon_unarmed_after_seconds: None,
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

    /// Whether the nodes use a watchdog. They do not if power fencing is the only method.
    pub fn has_watchdog(&self) -> bool {
        self.has_storage() || self.diskless
    }
}

crate::string_enum! {
    #[derive(Serialize, Deserialize, JsonSchema)]
    pub enum VolumeMode {
        Filesystem = "Filesystem",
        Block = "Block",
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

crate::string_enum! {
    #[derive(Serialize, Deserialize, JsonSchema)]
    #[serde(rename_all = "lowercase")]
    pub enum LogLevel {
        Debug = "debug",
        Info = "info",
        Warn = "warn",
        Error = "error",
    }
}
