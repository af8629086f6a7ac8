//! Which witnesses a node relies on. Its promise on the Lease names them (rule W1).

use crate::promise::{BootId, LeasePromise};
use crate::record;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;
use serde::{Deserialize, Serialize};

/// The most peers that one node relies on.
pub const MAX_PEERS: usize = 5;

/// An agent that has resumed with peers adds this to the bound in its slot, until it has written its Lease.
/// An observer takes it off again only if the Lease names peers. It is 25 days, and no real bound is as long.
///
/// That agent cannot know that the Lease still names its peers. An agent of the first release may have run
/// in between, which leaves the lock file as it is and puts `Unarmed` on the Lease, with no peers. That Lease and
/// a newer `Armed` in the slot would otherwise prove a node dead that lives through its peers.
pub(crate) const BOUND_PADDING: Duration = Duration::from_millis(1 << 31);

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

    /// The bound that a node with this set on its Lease keeps to, if its promise says `bound`.
    pub(crate) fn without_padding(&self, bound: Duration) -> Duration {
        bound.checked_sub(BOUND_PADDING).filter(|_| !self.peers.is_empty()).unwrap_or(bound)
    }

    /// Refuses a decoded set that no agent makes.
    pub(crate) fn check(&self) -> Result<(), record::Error> {
        let copies = |peer| self.peers.iter().filter(|other| other.shares_machine_with(peer)).count();
        if self.peers.len() > MAX_PEERS || self.peers.iter().any(|peer| copies(peer) > 1) {
            return Err(record::Error::Damaged("it names too many peers, or one of them twice".into()));
        }
        Ok(())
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
        let decoded: Self = record::decode_with_witnesses(text, |read: &Self| !read.witnesses.is_default())?;
        decoded.witnesses.check()?;
        Ok(decoded)
    }
}
