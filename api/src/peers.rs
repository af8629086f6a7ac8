//! What the operator, the agents and `sbdctl` share about peers: the keys, and what an agent reports.

use crate::lease::Annotation;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use sbd_protocol::{BootId, LeasePromise, LeaseRecord};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::SocketAddr;

pub use crate::node_peers::{NodePeers, PeerProblem};

/// The Secret with the [`KeyRing`], in the operator's namespace. All configs share it.
pub const KEY_SECRET: &str = "sbd-peer-keys";

/// The entry of that Secret, and so the name of the file in an agent's pod. It holds one record.
pub const KEY_FILE: &str = "keys.json";

/// The most keys in a [`KeyRing`]. Every forged datagram is checked against every key.
pub const MAX_KEYS: usize = 8;

/// The most nodes that an observer lists in [`PeerReport::unproven`].
pub const MAX_UNPROVEN: usize = 16;

/// The keys that authenticate the agents' datagrams. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyRing {
    /// Rises with each change, so that the operator can tell which agents have read it.
    pub generation: u64,
    /// An agent sends with the first, and accepts all of them. The bytes of each text are the key.
    pub keys: Vec<String>,
}

/// An agent's state as a node that has peers, as a peer, and as an observer that asks peers. It writes this
/// into its report, as the field `peers`. Every agent that can read a promise with peers writes it, even if
/// it is empty.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct PeerReport {
    /// Where the agent listens. It is `None` unless the agent has a key and has bound its port.
    pub address: Option<SocketAddr>,
    /// The generation of the [`KeyRing`] that the agent uses.
    pub key_generation: Option<u64>,
    /// Why the agent cannot use peers or be one, although its config has `peerWitness`.
    pub problem: Option<String>,
    /// The nodes of the offered peers that acknowledge this node's heartbeats. A peer that is in neither this
    /// list nor `unanswered` has not been tried for long enough.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub answered: Vec<String>,
    /// The nodes of the peers that do not acknowledge this node's heartbeats.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unanswered: Vec<String>,
    /// From an observer: the nodes, by name, whose peers keep it from proving them dead.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unproven: BTreeMap<String, Unproven>,
}

/// A boot that is silent on its Lease and its slot, and is not proven dead because of its peers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unproven {
    pub boot: BootId,
    /// The nodes of the peers that do not answer the observer. If there is none, the peers hear the node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unanswered: Vec<String>,
}

/// The part of an agent's report that holds its [`PeerReport`]. An agent of the first release has none.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerReportField {
    pub peers: Option<PeerReport>,
}

/// Reads the promise on a node's Lease, with the witnesses that it names. One of another node is ignored.
pub fn read_promise(lease: &Lease) -> Option<LeaseRecord> {
    let record = LeaseRecord::decode(lease.annotations().get(LeasePromise::KEY)?).ok()?;
    (Some(&record.promise.promise.node) == lease.metadata.name.as_ref()).then_some(record)
}
