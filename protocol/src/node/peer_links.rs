//! Remembers the newest heartbeat that each peer has acknowledged.

use crate::peer::Ack;
use crate::promise::BootId;
use crate::time::Time;
use crate::witness_set::{Peer, WitnessSet};
use alloc::vec::Vec;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct PeerLink {
    pub peer: Peer,
    /// When this process began to send heartbeats to the peer.
    pub since: Time,
    /// The stamp of the newest heartbeat that the peer has acknowledged.
    pub acknowledged: Option<Time>,
}

/// The links to every other node that is offered as a peer, or that the Lease may name as one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct PeerLinks {
    pub links: Vec<PeerLink>,
    /// The stamp of the last heartbeat that was sent.
    pub last_stamp: Option<Time>,
    /// The newest stamp that a peer has read in this node's slot.
    pub slot_stamp_seen: Option<Time>,
}

impl PeerLinks {
    /// Makes the links go to exactly these peers.
    pub fn connect_to(&mut self, peers: &[&Peer], now: Time) {
        self.links.retain(|link| peers.contains(&&link.peer));
        for &peer in peers {
            if self.link_to(peer).is_none() {
                self.links.push(PeerLink { peer: peer.clone(), since: now, acknowledged: None });
            }
        }
    }

    pub fn link_to(&self, peer: &Peer) -> Option<&PeerLink> {
        self.links.iter().find(|link| link.peer == *peer)
    }

    /// Whether `ack` is from a peer, for a heartbeat that was sent, and newer than that peer's last one.
    pub fn is_news(&self, ack: &Ack) -> bool {
        let stamp = Some(ack.heartbeat.stamp);
        let is_newer = |link: &PeerLink| link.peer.boot == ack.peer_boot && link.acknowledged < stamp;
        stamp <= self.last_stamp && self.links.iter().any(is_newer)
    }

    pub fn record(&mut self, ack: &Ack) {
        for link in self.links.iter_mut().filter(|link| link.peer.boot == ack.peer_boot) {
            link.acknowledged = link.acknowledged.max(Some(ack.heartbeat.stamp));
        }
        self.slot_stamp_seen = self.slot_stamp_seen.max(ack.slot_stamp);
    }

    /// The newest stamp that a majority of `set` has heard (rule W2). A peer that acknowledges a heartbeat
    /// covers the earlier ones too. If the boot `own` is in the set, it has heard all of its own.
    pub fn heard_by_majority(&self, set: &WitnessSet, own: BootId) -> Option<Time> {
        let heard = |peer: &Peer| {
            if peer.boot == own { self.last_stamp } else { self.link_to(peer)?.acknowledged }
        };
        let mut stamps: Vec<Time> = set.peers.iter().filter_map(heard).collect();
        stamps.sort_unstable();
        stamps.into_iter().nth_back(set.majority() - 1)
    }
}
