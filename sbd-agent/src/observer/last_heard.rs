//! Works out when each node was last heard, for the incident records. No decision reads it.
//!
//! The timer of a proof starts when the observer sees a heartbeat, which is late if the storage hung or the
//! observer is new. A heartbeat's stamp says how much later than another it was sent, so a few earlier
//! sightings give its real time.

use jiff::Timestamp;
use sbd_api::lease::{Silence, Silences};
use sbd_protocol::node::LEASE_INTERVAL;
use sbd_protocol::observer::Slots;
use sbd_protocol::{BootId, Intervals, Promise, Time};
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

/// How many sightings of a node are kept. Older ones would add the drift of its clock.
const SIGHTINGS: usize = 4;

/// How much later than usual a heartbeat on the device may be seen, before its node counts as silent.
const DEVICE_MARGIN: Duration = Duration::from_secs(4);

/// The heartbeats of one boot.
struct Heard {
    boot: BootId,
    lease_stamp: Time,
    slot_stamp: Option<Time>,
    /// The stamp of each recent heartbeat, and a time by which it had been sent.
    sightings: VecDeque<(Time, Timestamp)>,
    /// The oldest sighting has its time from the node's own clock, which may be wrong.
    has_foreign_time: bool,
    newest_stamp: Time,
    /// When the newest heartbeat was sent. It is worked out once, so that a report does not change.
    sent_at: Timestamp,
    /// The same on the monotonic clock, but no earlier than the first sighting.
    silent_since: Time,
    has_peers: bool,
    /// When this agent, as a peer, last heard the node.
    as_peer: Option<Now>,
}

impl Heard {
    /// When the node sent its last heartbeat to any witness.
    fn last_sent(&self) -> Timestamp {
        match self.as_peer {
            Some(heard) if self.has_foreign_time => heard.wall,
            Some(heard) => heard.wall.max(self.sent_at),
            None => self.sent_at,
        }
    }

    /// Call this once the node is seen to be alive. The observer's own clock is then enough.
    fn drop_foreign_time(&mut self) {
        if std::mem::take(&mut self.has_foreign_time) {
            self.sightings.pop_back();
        }
    }

    fn add(&mut self, stamp: Time, sent_by: Timestamp, now: Now) {
        if self.sightings.len() > 1 {
            self.drop_foreign_time();
        }
        self.sightings.push_front((stamp, sent_by));
        self.sightings.truncate(SIGHTINGS);
        if stamp < self.newest_stamp {
            return;
        }
        let estimates =
            self.sightings.iter().filter_map(|(old, time)| time.checked_add(stamp.since(*old)).ok());
        (self.newest_stamp, self.sent_at) = (stamp, estimates.min().unwrap_or(sent_by));
        // A heartbeat that is read long after it was sent does not end the silence.
        let lateness = Duration::try_from(now.wall.duration_since(self.sent_at)).unwrap_or_default();
        let sent = Time::default() + now.monotonic.since(Time::default() + lateness);
        self.silent_since = self.silent_since.max(sent);
    }
}

/// One reading of both clocks.
#[derive(Clone, Copy)]
pub struct Now {
    pub monotonic: Time,
    pub wall: Timestamp,
}

impl Now {
    pub fn read() -> Self {
        Self { monotonic: sbd_service::clock::now(), wall: Timestamp::now() }
    }
}

pub struct LastHeard {
    nodes: HashMap<String, Heard>,
    /// When the Leases were first listed.
    watching_since: Time,
    /// When the device was last read.
    read_at: Option<Time>,
}

impl LastHeard {
    pub fn new() -> Self {
        Self { nodes: HashMap::new(), watching_since: Time::NEVER, read_at: None }
    }

    pub fn saw_all_leases(&mut self, now: Now) {
        self.watching_since = self.watching_since.min(now.monotonic);
    }

    /// Takes the promise on a node's Lease. `renewed_at` is from the node's own clock, so it is used only for
    /// the first list, whose heartbeats may be of any age.
    pub fn saw_lease(
        &mut self,
        node: &str,
        promise: Option<&Promise>,
        renewed_at: Option<Timestamp>,
        now: Now,
    ) {
        let Some(&Promise { boot, stamp, .. }) = promise else { return drop(self.nodes.remove(node)) };
        let is_first_list = self.watching_since == Time::NEVER;
        let sent_by = renewed_at.filter(|_| is_first_list).map_or(now.wall, |time| time.min(now.wall));
        match self.nodes.get_mut(node).filter(|heard| heard.boot == boot) {
            Some(heard) if heard.lease_stamp == stamp => {}
            Some(heard) => {
                heard.lease_stamp = stamp;
                heard.drop_foreign_time();
                heard.add(stamp, sent_by, now);
            }
            None => {
                let (sightings, silent_since) = ([(stamp, sent_by)].into(), now.monotonic);
                let heard = Heard {
                    boot,
                    lease_stamp: stamp,
                    slot_stamp: None,
                    sightings,
                    has_foreign_time: is_first_list,
                    newest_stamp: stamp,
                    sent_at: sent_by,
                    silent_since,
                    has_peers: false,
                    as_peer: None,
                };
                self.nodes.insert(node.into(), heard);
            }
        }
    }

    pub fn saw_slots(&mut self, slots: &Slots, now: Now) {
        self.read_at = Some(now.monotonic);
        for promise in slots.iter().filter_map(|(slot, _)| slot.as_ref().ok()) {
            let Some(heard) = self.nodes.get_mut(&promise.node).filter(|heard| heard.boot == promise.boot)
            else {
                continue;
            };
            heard.slot_stamp = Some(promise.stamp);
            if heard.newest_stamp < promise.stamp {
                heard.add(promise.stamp, now.wall, now);
            }
        }
    }

    /// Notes whether the Lease that was just seen names any peers.
    pub fn saw_witnesses(&mut self, node: &str, has_peers: bool) {
        self.nodes.get_mut(node).into_iter().for_each(|heard| heard.has_peers = has_peers);
    }

    /// Takes the time at which this agent's listener last heard each boot.
    pub fn heard_as_peer(&mut self, heard_at: impl Fn(BootId) -> Option<Time>, now: Now) {
        for heard in self.nodes.values_mut() {
            let is_new = |at: &Time| heard.as_peer.is_none_or(|old| old.monotonic < *at);
            if let Some(monotonic) = heard_at(heard.boot).filter(is_new) {
                let wall = now.wall.checked_sub(now.monotonic.since(monotonic)).unwrap_or(now.wall);
                heard.as_peer = Some(Now { monotonic, wall });
                heard.silent_since = heard.silent_since.max(monotonic);
            }
        }
    }

    /// When this boot sent its last heartbeat, unless only the node's own clock says so.
    pub fn of(&self, node: &str, boot: BootId) -> Option<Timestamp> {
        self.nodes
            .get(node)
            .filter(|heard| heard.boot == boot && (!heard.has_foreign_time || heard.as_peer.is_some()))
            .map(Heard::last_sent)
    }

    /// The nodes whose next heartbeat is overdue. It is `None` until the observer has watched for that long.
    pub fn silences(&self, pace: Intervals, now: Now) -> Option<Silences> {
        let is_reading = self.read_at.is_some_and(|read_at| now.monotonic <= read_at + pace.lease_alone);
        let on_device = pace.lease_alone.min(pace.device + DEVICE_MARGIN) + pace.late;
        // After an overload of the API, a node that has only its Lease pauses for up to 3.5 times as long.
        let on_lease = LEASE_INTERVAL.max(4 * pace.lease_alone) + pace.late;
        let limit = |uses_device: bool| if uses_device && is_reading { on_device } else { on_lease };
        let silent = self.nodes.iter().filter(|(_, heard)| {
            let uses_device =
                heard.slot_stamp.is_some_and(|slot| heard.newest_stamp < slot + pace.device + pace.late);
            // A node with peers does not turn to its Lease when its device fails, and only a peer can tell.
            let is_followed = !heard.has_peers
                || heard
                    .as_peer
                    .is_some_and(|at| heard.silent_since < at.monotonic + pace.device + pace.late);
            now.monotonic.since(heard.silent_since) > limit(uses_device && is_followed)
        });
        let entries = silent.map(|(name, heard)| (name.clone(), Silence::new(heard.boot, heard.last_sent())));
        (now.monotonic.since(self.watching_since) > limit(true)).then(|| Silences::newest(entries.collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sbd_protocol::{Seat, State};

    const BOOT: BootId = BootId::from_u128(1);
    const PACE: Intervals = Intervals {
        device: Duration::from_secs(1),
        late: Duration::from_secs(2),
        lease_alone: Duration::from_secs(5),
    };

    fn at(second: u64) -> Now {
        let wall = Timestamp::from_second(second.cast_signed()).unwrap();
        Now { monotonic: Time::default() + Duration::from_secs(second), wall }
    }

    /// The heartbeat that is sent at this second. The node's clock has another origin than the observer's.
    fn heartbeat(second: u64) -> Promise {
        let (seat, stamp) = (Seat { device: BOOT, slot: 0 }, at(second + 5000).monotonic);
        Promise { node: "n".into(), boot: BOOT, seat, stamp, state: State::Armed, bound: Duration::ZERO }
    }

    fn read_slot(heard: &mut LastHeard, sent: u64, seen: u64) {
        heard.saw_slots(&vec![(Ok(heartbeat(sent)), None)], at(seen));
    }

    fn silent_since(heard: &LastHeard, second: u64) -> Option<i64> {
        let silences = heard.silences(PACE, at(second)).unwrap();
        silences.nodes.get("n").map(|silence| silence.last_heard().unwrap().as_second())
    }

    fn watching_from(second: u64, renewed: u64) -> LastHeard {
        let mut heard = LastHeard::new();
        heard.saw_lease("n", Some(&heartbeat(100)), Some(at(renewed).wall), at(second));
        heard.saw_all_leases(at(second));
        heard
    }

    #[test]
    fn heartbeats_that_are_read_after_a_storage_outage_keep_the_time_at_which_they_were_sent() {
        let mut heard = watching_from(100, 100);
        (101..=110).for_each(|second| read_slot(&mut heard, second, second));
        assert_eq!([silent_since(&heard, 125), silent_since(&heard, 140)], [None, Some(110)]);
        [111, 112].into_iter().for_each(|sent| read_slot(&mut heard, sent, 180));
        assert_eq!(silent_since(&heard, 180), Some(112));
    }

    #[test]
    fn a_node_that_has_only_its_lease_may_pause_for_as_long_as_an_overloaded_api_makes_it() {
        let mut heard = watching_from(100, 100);
        heard.saw_lease("n", Some(&heartbeat(110)), None, at(110));
        let silences = [128, 133].map(|second| {
            read_slot(&mut heard, 101, second);
            silent_since(&heard, second)
        });
        assert_eq!(silences, [None, Some(110)]);
    }

    #[test]
    fn a_node_that_reaches_only_its_peers_is_silent_from_its_last_heartbeat_to_them() {
        let mut heard = watching_from(100, 100);
        heard.saw_witnesses("n", true);
        heard.heard_as_peer(|_| Some(at(199).monotonic), at(200));
        assert_eq!(silent_since(&heard, 200), None);
        heard.heard_as_peer(|_| Some(at(199).monotonic), at(230));
        assert_eq!((silent_since(&heard, 230), heard.of("n", BOOT)), (Some(199), Some(at(199).wall)));
    }

    #[test]
    fn an_observer_that_is_no_peer_waits_for_the_lease_of_a_node_that_has_peers_and_loses_its_device() {
        let silences = [false, true].map(|has_peers| {
            let mut heard = watching_from(100, 100);
            heard.saw_witnesses("n", has_peers);
            [101, 115].into_iter().for_each(|second| read_slot(&mut heard, 101, second));
            silent_since(&heard, 115)
        });
        assert_eq!(silences, [Some(101), None]);
    }

    #[test]
    fn a_new_observer_knows_when_a_node_that_is_already_dead_was_last_heard() {
        let mut heard = watching_from(500, 100);
        read_slot(&mut heard, 117, 501);
        assert_eq!(heard.silences(PACE, at(502)), None);
        read_slot(&mut heard, 117, 508);
        assert_eq!((silent_since(&heard, 508), heard.of("n", BOOT)), (Some(117), None));
    }

    #[test]
    fn a_live_node_whose_clock_is_behind_is_dated_by_the_observers_clock() {
        let mut heard = watching_from(100, 1);
        (101..=102).for_each(|second| read_slot(&mut heard, second, second));
        read_slot(&mut heard, 102, 108);
        assert_eq!((silent_since(&heard, 108), heard.of("n", BOOT)), (None, Some(at(102).wall)));
    }
}
