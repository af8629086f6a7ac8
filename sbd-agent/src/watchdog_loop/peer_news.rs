//! Decides when news about peers brings a heartbeat on the Lease forward.
//!
//! Such news reaches all nodes in the same instant, so most of it waits for the next regular heartbeat. Only a
//! new address, a new problem and a node's first peers do not, and each node delays those by its slot number.

use sbd_protocol::Time;
use sbd_protocol::node::Node;
use std::time::Duration;

/// With these values, a cluster of any size spreads its early heartbeats over at most 5 s.
const DELAY_PER_SLOT: Duration = Duration::from_millis(5);
const SLOTS_PER_SPREAD: u16 = 1000;

#[derive(Default)]
pub struct PeerNews {
    pub slot: u16,
    announce_at: Option<Time>,
    /// How many peers answered at the last count.
    answering: usize,
}

impl PeerNews {
    pub fn announce_soon(&mut self, now: Time) {
        self.announce_at.get_or_insert(now + DELAY_PER_SLOT * u32::from(self.slot % SLOTS_PER_SPREAD));
    }

    /// A node names new witnesses only after a heartbeat on its Lease. So one that has no peers asks for that
    /// heartbeat when more of them answer. `timeout` is `sbdTimeoutSeconds`.
    pub fn count_answering_peers(&mut self, node: &Node, timeout: Duration, now: Time) {
        let answering = node.answering_peers(timeout, now).count();
        let has_no_peers = node.witnesses().is_some_and(|witnesses| witnesses.peers.is_empty());
        if std::mem::replace(&mut self.answering, answering) < answering && has_no_peers {
            self.announce_soon(now);
        }
    }

    /// Asks for the heartbeat if that is due, and returns when to call this again.
    pub fn announce_if_due(&mut self, node: &mut Node, now: Time) -> Time {
        if self.announce_at.take_if(|due| now >= *due).is_some() {
            node.announce();
        }
        self.announce_at.unwrap_or(Time::NEVER)
    }
}
