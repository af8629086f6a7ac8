//! A node's heartbeats to its peers (rule W2). A driver that offers no peers needs none of these methods.

use super::action::DesiredState;
use super::state_machine::{Node, Phase};
use super::witness_choice::PeerOffer;
use crate::peer::{Ack, Heartbeat};
use crate::promise::LeasePromise;
use crate::time::Time;
use crate::witness_set::{LeaseRecord, Peer, WitnessSet};
use alloc::vec::Vec;

/// One heartbeat to send to each of the peers. A datagram that is lost is not sent again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PeerRound {
    pub heartbeat: Heartbeat,
    pub peers: Vec<Peer>,
}

impl Node {
    /// Says which peers the node may rely on. Until the first call, it keeps those that it has.
    ///
    /// A driver that offers any must write [`lease_record`](Self::lease_record) to the Lease, store
    /// [checkpoints](Self::checkpoint_of) in the lock file, and call
    /// [`begin_peer_round`](Self::begin_peer_round) before each [`poll`](Self::poll).
    pub fn offer_peers(&mut self, mut offer: PeerOffer, now: Time) {
        // The offer may still name an earlier boot of this node.
        offer.peers.retain(|peer| (peer.node == self.name) == (peer.boot == self.boot));
        self.intent.peer_offer = Some(offer);
        self.update_peer_links(now);
    }

    /// What to write to the Lease for the [`Action::LeaseRound`](super::Action::LeaseRound) that
    /// [`poll`](Self::poll) has just returned.
    pub fn lease_record(&self, promise: LeasePromise) -> LeaseRecord {
        let witnesses = self.heartbeats.as_ref().map(|heartbeats| heartbeats.sets.newest().clone());
        LeaseRecord::new(promise, witnesses.unwrap_or_default())
    }

    /// The witnesses that the Lease was last known to name. It is `None` until the node has a seat.
    pub fn witnesses(&self) -> Option<&WitnessSet> {
        Some(&self.heartbeats.as_ref()?.sets.acknowledged)
    }

    /// Every set that the Lease may name. There are two during a change, and a heartbeat must count under both.
    pub fn possible_witnesses(&self) -> impl Iterator<Item = &WitnessSet> {
        self.heartbeats.iter().flat_map(|heartbeats| heartbeats.sets.possible())
    }

    /// When the peers count as late, unless a majority acknowledges another heartbeat by then.
    pub fn peers_late_at(&self) -> Time {
        self.heartbeats.as_ref().map_or(Time::default(), |heartbeats| heartbeats.peers_late_at())
    }

    /// Returns the heartbeat to send to the peers, if one is due.
    pub fn begin_peer_round(&mut self, now: Time) -> Option<PeerRound> {
        let is_due = now >= self.peer_round_due();
        let stamp = self.heartbeats.as_mut().filter(|_| is_due)?.next_stamp(now);
        self.peers.last_stamp = Some(stamp);
        let peers = self.peers.links.iter().map(|link| link.peer.clone()).collect();
        Some(PeerRound { heartbeat: Heartbeat { boot: self.boot, stamp }, peers })
    }

    /// Takes an authentic acknowledgement. It moves the deadline if it completes a majority.
    pub fn peer_acknowledged(&mut self, ack: &Ack, now: Time) {
        if ack.heartbeat.boot != self.boot || !self.peers.is_news(ack) {
            return;
        }
        if ack.is_ordered {
            // An order that was held up on the network may have been withdrawn since.
            if now <= ack.heartbeat.stamp + self.lease_round_limit() / 2 {
                self.read_order(self.boot);
            }
            return;
        }
        self.peers.record(ack);
        let Some(heartbeats) = self.heartbeats.as_mut().filter(|_| !self.is_ordered) else { return };
        let heard = heartbeats.sets.possible().map(|set| self.peers.heard_by_majority(set, self.boot)).min();
        heartbeats.record_clean_peer_round(heard.flatten());
    }

    /// When to send the next heartbeat to the peers. An unarmed node sends them too, to learn who answers.
    pub(super) fn peer_round_due(&self) -> Time {
        let sends = match &self.phase {
            Phase::Unarmed { .. } => self.intent.desired != DesiredState::Leave,
            Phase::Resuming { .. } => true,
            Phase::WatchdogOpen(watchdog) => watchdog.promised_state().is_some(),
            Phase::ErasingOldTerms | Phase::LeftRunning | Phase::Dying { .. } => false,
            Phase::Resetting | Phase::Ended => false,
        };
        match &self.heartbeats {
            Some(heartbeats) if sends && !self.is_ordered && !self.peers.links.is_empty() => {
                self.peers.last_stamp.map_or(Time::default(), |last| last + heartbeats.intervals.device)
            }
            Some(_) | None => Time::NEVER,
        }
    }

    /// Links the node to each peer that is offered, or that its Lease may name.
    pub(super) fn update_peer_links(&mut self, now: Time) {
        let sets = self.heartbeats.iter().flat_map(|sent| sent.sets.possible().chain(&sent.sets.proposed));
        let offered = self.intent.peer_offer.iter().flat_map(|offer| &offer.peers);
        let peers = sets.flat_map(|set| &set.peers).chain(offered);
        self.peers.connect_to(&peers.filter(|peer| peer.boot != self.boot).collect::<Vec<_>>(), now);
    }
}
