//! Which witnesses a node relies on. Its promise on the Lease names them (rule W1).

use crate::promise::{BootId, LeasePromise};
use crate::record;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;
use serde::{Deserialize, Serialize};

/// The most peers that one node relies on.
pub const MAX_PEERS: usize = 5;

/// One boot of a node whose agent hears the heartbeats of other nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Peer {
    pub node: String,
    pub boot: BootId,
    /// The UDP address at which that agent listens.
    pub address: SocketAddr,
}

impl Peer {
    /// Whether both are on one machine, so that they must not count as two peers.
    pub(crate) fn shares_machine_with(&self, other: &Self) -> bool {
        self.node == other.node || self.boot == other.boot
    }
}

/// The witnesses that keep a node running, and so those that a proof must find silent. The Lease is always
/// one of them. The default set has no peers, and has the SBD device if the node's seat has one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WitnessSet {
    /// The node still writes to its device, but those heartbeats do not keep it running.
    pub drops_device: bool,
    /// A majority of these is a witness. The node itself may be one of them.
    pub peers: Vec<Peer>,
}

impl WitnessSet {
    pub fn new(peers: Vec<Peer>, drops_device: bool) -> Self {
        Self { drops_device, peers }
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// How many of the peers must acknowledge a heartbeat.
    pub fn majority(&self) -> usize {
        self.peers.len() / 2 + 1
    }

    /// How many of the peers must be silent, so that the rest are no majority.
    pub fn silent_peers_needed(&self) -> usize {
        self.peers.len() + 1 - self.majority()
    }

    fn is_valid(&self) -> bool {
        let copies = |peer| self.peers.iter().filter(|other| other.shares_machine_with(peer)).count();
        self.peers.len() <= MAX_PEERS && self.peers.iter().all(|peer| copies(peer) == 1)
    }
}

/// All that a heartbeat on the Lease promises: the promise itself, and the witnesses that it applies to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LeaseRecord {
    #[serde(flatten)]
    pub promise: LeasePromise,
    #[serde(default, skip_serializing_if = "WitnessSet::is_default")]
    pub witnesses: WitnessSet,
}

impl LeaseRecord {
    pub fn new(promise: LeasePromise, witnesses: WitnessSet) -> Self {
        Self { promise, witnesses }
    }

    /// With the default set, this gives the first release's format. With any other it gives a version that
    /// the first release refuses, since its observers would prove a node dead that lives through its peers.
    pub fn encode(&self) -> String {
        record::encode_with_witnesses(self, !self.witnesses.is_default())
    }

    pub fn decode(text: &str) -> Result<Self, record::Error> {
        let decoded: Self = record::decode_with_witnesses(text)?;
        if !decoded.witnesses.is_valid() {
            return Err(record::Error::Damaged("it names too many peers, or one of them twice".into()));
        }
        Ok(decoded)
    }
}
