//! Chooses the witnesses that a node relies on (rule W6). Any choice would be safe. This one keeps the node's
//! death provable: it leaves out the witnesses that do not work, since an observer could not read them either.

use super::armed_watchdog::Stage;
use super::heartbeats::Heartbeats;
use super::peer_links::PeerLink;
use super::state_machine::{Node, Phase};
use crate::promise::Witness;
use crate::time::Time;
use crate::witness_set::{MAX_PEERS, Peer, WitnessSet};
use alloc::vec::Vec;
use core::time::Duration;

/// A node relies on no peers unless this many answer it, itself included.
const MIN_PEERS: usize = 2;

/// The peers that the operator has chosen for a config. The default offers none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PeerOffer {
    pub(super) peers: Vec<Peer>,
    is_hyperconverged: bool,
}

impl PeerOffer {
    /// Takes the first [`MAX_PEERS`] distinct peers. `is_hyperconverged` says that a node's death may stall the
    /// device, so that a node with peers should never rely on it.
    pub fn new(offered: impl IntoIterator<Item = Peer>, is_hyperconverged: bool) -> Self {
        let mut peers: Vec<Peer> = Vec::new();
        for peer in offered {
            if peers.len() < MAX_PEERS && !peers.iter().any(|other| other.shares_machine_with(&peer)) {
                peers.push(peer);
            }
        }
        peers.sort_by(|first, second| first.node.cmp(&second.node));
        Self { peers, is_hyperconverged }
    }
}

impl Node {
    /// The offered peers, other than this node, that have acknowledged a heartbeat of the last `period`.
    pub fn answering_peers(&self, period: Duration, now: Time) -> impl Iterator<Item = &Peer> {
        let offered = self.intent.peer_offer.iter().flat_map(|offer| &offer.peers);
        offered.filter(move |peer| {
            self.peers
                .link_to(peer)
                .and_then(|link| link.acknowledged)
                .is_some_and(|time| now < time + period)
        })
    }

    /// The offered peers that have acknowledged none of the heartbeats of the last `period`.
    pub fn unanswered_peers(&self, period: Duration, now: Time) -> impl Iterator<Item = &Peer> {
        let offered = self.intent.peer_offer.iter().flat_map(|offer| &offer.peers);
        offered.filter(move |peer| {
            self.peers
                .link_to(peer)
                .is_some_and(|link| now >= link.acknowledged.unwrap_or(link.since) + period)
        })
    }

    /// Begins a change of the witness set, if one is wanted. Fewer heartbeats count during a change, so it begins
    /// only right after the Lease has worked. Only an armed node takes peers, since the set goes into its terms.
    pub(super) fn choose_witnesses(&mut self, now: Time) {
        let may_change = core::mem::take(&mut self.has_just_written_lease);
        if self.must_name_default_witnesses {
            return self.name_default_witnesses(may_change);
        }
        let (Some(heartbeats), Phase::WatchdogOpen(watchdog), true) =
            (&self.heartbeats, &self.phase, may_change)
        else {
            return;
        };
        let wanted = self.wanted_witnesses(heartbeats, watchdog.terms.settings.timeout, now);
        let wanted = wanted.map(|wanted| next_step(&heartbeats.sets.acknowledged, wanted));
        if let (Some(heartbeats), Phase::WatchdogOpen(watchdog)) = (&mut self.heartbeats, &mut self.phase)
            && watchdog.stage == Stage::Feed
            && wanted.as_ref().is_some_and(|wanted| *wanted != heartbeats.sets.acknowledged)
        {
            (heartbeats.sets.proposed, heartbeats.has_news) = (wanted, true);
            watchdog.stage = Stage::WriteWitnesses;
        }
    }

    /// Takes a node that has disarmed back to the default set. Every release can read that, and the node does not
    /// arm again on peers that have gone meanwhile. It has no terms, so there is no lock file to write first.
    fn name_default_witnesses(&mut self, may_change: bool) {
        let Some(heartbeats) = &mut self.heartbeats else { return };
        if heartbeats.sets.is_default() {
            self.must_name_default_witnesses = false;
        } else if may_change {
            (heartbeats.sets.tried, heartbeats.has_news) = (Some(WitnessSet::default()), true);
        }
    }

    /// The set that an armed node should name, or `None` if it cannot tell yet. `timeout` is `T`.
    fn wanted_witnesses(&self, heartbeats: &Heartbeats, timeout: Duration, now: Time) -> Option<WitnessSet> {
        let (offer, current) = (self.intent.peer_offer.as_ref()?, &heartbeats.sets.acknowledged);
        let is_recent = |time: Option<Time>| time.is_some_and(|time| now < time + timeout);
        // A peer that an earlier agent has named gets as long to answer as if it just had.
        let answers = |peer: &&Peer| match self.peers.link_to(peer) {
            Some(link) => is_recent(link.acknowledged.or(current.peers.contains(peer).then_some(link.since))),
            None => peer.boot == self.boot,
        };
        // The node keeps the peers that it has until newly offered ones have had time to answer.
        let is_new = |link: &PeerLink| {
            link.acknowledged.is_none() && now < link.since + 2 * heartbeats.intervals.device
        };
        if !current.peers.is_empty() && self.peers.links.iter().any(is_new) {
            return None;
        }
        let peers: Vec<Peer> = offer.peers.iter().filter(answers).cloned().collect();
        if peers.len() < MIN_PEERS {
            return Some(WitnessSet::default());
        }
        let is_device_usable = if current.drops_device {
            now < heartbeats.device_late_at() && is_recent(self.peers.slot_stamp_seen)
        } else {
            // An agent that has resumed may not have reached the device yet, and counts from its start.
            let started = self.peers.links.iter().map(|link| link.since).min();
            is_recent(heartbeats.clean_stamp(Witness::Device).or(started))
        };
        let drops_device = heartbeats.seat.has_device() && (offer.is_hyperconverged || !is_device_usable);
        Some(WitnessSet::new(peers, drops_device))
    }
}

/// The next set on the way from `current` to `wanted`. A heartbeat must count under both sets of a change, so one
/// that changed the peers and the device together could leave only the Lease. The device is therefore dropped
/// after the peers have changed, and taken back before they do.
fn next_step(current: &WitnessSet, wanted: WitnessSet) -> WitnessSet {
    if current.peers == wanted.peers || current.drops_device == wanted.drops_device {
        return wanted;
    }
    let peers = if wanted.drops_device { wanted.peers } else { current.peers.clone() };
    WitnessSet::new(peers, false)
}
