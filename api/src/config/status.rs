//! The status of an SBDConfig. The doc comments on its fields become the CRD's descriptions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use sbd_protocol::Peer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most nodes that each list in the status names.
pub const MAX_LISTED_NODES: usize = 20;

/// How many nodes are protected, and why the others are not.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SBDConfigStatus {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,

    /// The conditions are Ready (every selected node is protected), DaemonSetReady, SharedStorageReady, PowerFencingReady, PeersReady, PeerKeyReady, SelectorOverlap and Storm (a mass failure blocks resets).
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    /// The number of protected nodes. A node is protected if its death could be proven.
    #[serde(default)]
    pub ready_nodes: usize,

    /// The number of nodes whose watchdog is armed.
    #[serde(default)]
    pub armed_nodes: usize,

    /// The number of nodes that belong to this config.
    #[serde(default)]
    pub total_nodes: usize,

    /// readyNodes and totalNodes as text, such as 2/3.
    pub protected: Option<String>,

    /// The first 20 nodes that are not protected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unprotected: Vec<Unprotected>,

    /// The first 20 nodes whose power could not be cut, although the config has powerFencing. Their watchdogs may still protect them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub power_problems: Vec<Unprotected>,

    /// The time from a node's death to the release of its workloads, for the slowest watchdog in use.
    pub failover_time: Option<String>,

    /// The timings in effect, after defaults and limits are applied.
    pub effective: Option<Timings>,

    /// The name of the claim that holds the SBD device.
    pub claim_name: Option<String>,

    /// The UUID in the SBD device's header. Agents refuse a device with any other UUID.
    #[serde(rename = "deviceUUID")]
    pub device_uuid: Option<String>,

    /// The nodes whose agents are observers. An observer reads the heartbeats of the other nodes, and proves them dead.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observers: Vec<String>,

    /// The agents that the nodes may use as their peers. It is empty unless peerWitness is set, and every agent is of a release that has peers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<PeerStatus>,

    /// The number of live nodes that rely on peers. It is absent if peerWitness is not set and no node does.
    pub nodes_with_peers: Option<usize>,

    /// The first 20 nodes that lack some or all of their peers. Their other witnesses may still protect them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peer_problems: Vec<Unprotected>,

    /// The findings of detect-only mode.
    pub detection: Option<Detection>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PeerStatus {
    /// The name of the peer's node.
    pub node: String,
    /// The boot of that node. A peer that reboots is listed again as a new one.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// The IP address and the UDP port at which its agent listens.
    pub address: String,
}

impl PeerStatus {
    /// Returns `None` if the boot id or the address is not valid.
    pub fn parse(&self) -> Option<Peer> {
        Some(Peer {
            node: self.node.clone(),
            boot: self.boot_id.parse().ok()?,
            address: self.address.parse().ok()?,
        })
    }
}

impl From<Peer> for PeerStatus {
    fn from(peer: Peer) -> Self {
        Self { node: peer.node, boot_id: peer.boot.to_string(), address: peer.address.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unprotected {
    /// The node's name.
    pub node: String,
    /// Why the node is not protected, as one word.
    pub reason: String,
    /// Why the node is not protected, and how to fix that.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timings {
    /// How long a node keeps running when it can reach neither the SBD device nor the API, if its watchdog can be set to any whole number of seconds.
    pub sbd_timeout_seconds: u64,
    /// The normal watchdog timeout that agents ask the driver for.
    pub watchdog_timeout: String,
    /// How often a node writes a heartbeat to the SBD device.
    pub sbd_update_interval: String,
    /// How often an observer reads the heartbeats on the SBD device.
    pub peer_check_interval: String,
    /// How long a write to the SBD device may take before it counts as late.
    pub iotimeout: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Detection {
    /// The last 20 boots that would have been fenced, each with the cause.
    pub would_have_fenced: Vec<String>,
    /// The longest time that any node could not reach the SBD device.
    pub worst_storage_stall: String,
    /// The longest time that any node tried and failed to reach the API.
    pub worst_api_stall: String,
    /// The longest time that any node could reach neither the SBD device nor the API. Set sbdTimeoutSeconds well above this.
    pub worst_stall_of_both: String,
}
