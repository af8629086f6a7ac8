//! What the operator says of an `SBDConfig`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What is protected, and why the rest is not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SBDConfigStatus {
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// Ready (every selected node is protected), DaemonSetReady, SharedStorageReady, PowerFencingReady, SelectorOverlap and Storm.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    /// The nodes whose death could be proven.
    #[serde(default)]
    pub ready_nodes: usize,

    /// The nodes whose watchdogs are armed.
    #[serde(default)]
    pub armed_nodes: usize,

    /// The nodes that belong to this config.
    #[serde(default)]
    pub total_nodes: usize,

    /// readyNodes/totalNodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protected: Option<String>,

    /// The first 20 nodes that are not protected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unprotected: Vec<Unprotected>,

    /// From a node's death to the release of its workloads, for the slowest watchdog in use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failover_time: Option<String>,

    /// The timings in effect, after defaults and clamping.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effective: Option<Timings>,

    /// The claim that holds the SBD device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim_name: Option<String>,

    /// The UUID in the device's header. Agents refuse any other device.
    #[serde(rename = "deviceUUID", skip_serializing_if = "Option::is_none")]
    pub device_uuid: Option<String>,

    /// The nodes whose agents watch the others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observers: Vec<String>,

    /// What detect-only mode has seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detection: Option<Detection>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unprotected {
    /// The node's name.
    pub node: String,
    /// The cause, as one word.
    pub reason: String,
    /// The cause, and the way out.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timings {
    /// How long a node lives without a witness, if its watchdog counts single seconds.
    pub sbd_timeout_seconds: u64,
    /// The everyday watchdog timeout that agents ask for.
    pub watchdog_timeout: String,
    /// How often a node writes its slot.
    pub sbd_update_interval: String,
    /// How often an observer reads the slots.
    pub peer_check_interval: String,
    /// When a write to the device counts as late.
    pub iotimeout: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Detection {
    /// The last 20 boots that would have been fenced, each with the cause.
    pub would_have_fenced: Vec<String>,
    /// The longest that a node went without reaching the device.
    pub worst_storage_stall: String,
    /// The longest that a node tried in vain to reach the API.
    pub worst_api_stall: String,
    /// The longest that a node reached neither. Choose sbdTimeoutSeconds well above this.
    pub worst_stall_of_both: String,
}
