//! Schedules a node's heartbeats to each witness, and remembers which of them got through (rule N1).
//!
//! A round is one heartbeat: a write of the promise, and then a read of any order. It is clean if both
//! succeeded and no order named this boot. Its stamp is the time at which it began. `T` is
//! `sbdTimeoutSeconds`, and the interval `lease_alone` is normally a sixth of that.

use super::feed::RETRY;
use super::witness_sets::WitnessSets;
use crate::promise::{Seat, State, Witness};
use crate::terms::Intervals;
use crate::time::Time;
use crate::witness_set::BOUND_PADDING;
use core::time::Duration;

/// The most time between Lease rounds while the device or the peers are on time.
pub const LEASE_INTERVAL: Duration = Duration::from_secs(20);

/// How long a Lease round waits for an answer before it also asks over another connection, and how
/// long it waits for each of those further requests. The first request goes on, as it may only be slow.
pub const LEASE_DEADLINE: Duration = Duration::from_secs(2);

/// An API server ends any write after 34 s, so no answer comes later than this.
pub const LONGEST_WRITE: Duration = Duration::from_secs(35);

/// The time from the start of one Lease round to the next, after a failure or when the agent has something
/// new to report.
const LEASE_RETRY: Duration = Duration::from_secs(1);

/// How long a node makes fewer Lease rounds after the API server has said that it is overloaded.
const OVERLOAD_BACKOFF: Duration = Duration::from_secs(120);

/// We assume that a device write that failed lands within this long of a later one, or never.
pub const LATE_WRITE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Round {
    pub stamp: Time,
    pub state: State,
    pub seat: Seat,
    /// The bound, if the state is `Armed`.
    pub armed_bound: Option<Duration>,
}

/// The recent rounds on one witness.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct WitnessHistory {
    /// The last round that was begun.
    last: Option<Round>,
    in_flight: bool,
    /// The last round that ended has failed.
    pub failed: bool,
    /// The last clean round on the current seat.
    clean: Option<Round>,
}

impl WitnessHistory {
    /// Whether the last round promised `state` and has ended, with or without success.
    pub fn has_tried(&self, state: State) -> bool {
        !self.in_flight && self.last.is_some_and(|round| round.state == state)
    }
}

/// The heartbeats of one node on all of its witnesses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Heartbeats {
    pub seat: Seat,
    pub intervals: Intervals,
    pub sets: WitnessSets,
    device: WitnessHistory,
    lease: WitnessHistory,
    /// The stamp of the last clean round on the device that ended while every set had the device (rule W2).
    counted_device_stamp: Option<Time>,
    /// The newest stamp that a majority of the peers has acknowledged under every set.
    peers_stamp: Option<Time>,
    /// The Lease has named this seat, so observers know which slot to read.
    pub is_seat_on_lease: bool,
    /// The agent has something to report on its Lease.
    pub has_news: bool,
    /// The agent was told to stop, and no Lease round has begun since.
    pub must_report_stop: bool,
    /// The end of the back-off from an overloaded API server.
    overloaded_until: Time,
    last_stamp: Time,
    /// The stamp of the last round that promised `Armed` or `Dying`.
    last_armed_stamp: Option<Time>,
    /// If the last round promised `Armed`: its bound, and the stamp since which every round has promised that.
    bound_since: Option<(Duration, Time)>,
    /// The stamp of a clean round by an earlier agent of this boot.
    pub inherited_stamp: Option<Time>,
    /// When the first device round since the last failure ended.
    device_ok_since: Option<Time>,
}

impl Heartbeats {
    pub fn new(seat: Seat, intervals: Intervals) -> Self {
        Self {
            seat,
            intervals,
            sets: WitnessSets::default(),
            device: WitnessHistory::default(),
            lease: WitnessHistory::default(),
            counted_device_stamp: None,
            peers_stamp: None,
            is_seat_on_lease: false,
            has_news: false,
            must_report_stop: false,
            overloaded_until: Time::default(),
            last_stamp: Time::default(),
            last_armed_stamp: None,
            bound_since: None,
            inherited_stamp: None,
            device_ok_since: None,
        }
    }

    /// Changes the seat and the intervals. Rounds on the old seat no longer count, but one that is in
    /// flight still has to end.
    pub fn move_to(&mut self, seat: Seat, intervals: Intervals) {
        self.intervals = intervals;
        if self.seat != seat {
            (self.seat, self.is_seat_on_lease, self.device_ok_since) = (seat, false, None);
            (self.inherited_stamp, self.counted_device_stamp, self.peers_stamp) = (None, None, None);
            Witness::ALL.into_iter().for_each(|witness| self.history_mut(witness).clean = None);
        }
    }

    pub fn history(&self, witness: Witness) -> &WitnessHistory {
        match witness {
            Witness::Device => &self.device,
            Witness::Lease => &self.lease,
        }
    }

    fn history_mut(&mut self, witness: Witness) -> &mut WitnessHistory {
        match witness {
            Witness::Device => &mut self.device,
            Witness::Lease => &mut self.lease,
        }
    }

    /// When the next round on `witness` should begin, for a node that now promises `state` and `bound`.
    pub fn due(&self, witness: Witness, state: State, bound: Duration, is_watchdog_running: bool) -> Time {
        let history = self.history(witness);
        // The slot is written only after the Lease has named it.
        let is_allowed = self.seat.relies_on(witness) && (witness == Witness::Lease || self.is_seat_on_lease);
        if history.in_flight || !is_allowed {
            return Time::NEVER;
        }
        // A new state, bound or seat is sent at once.
        let is_same = |last: &Round| {
            (last.state, last.seat) == (state, self.seat) && last.armed_bound.is_none_or(|old| old == bound)
        };
        let Some(last) = history.last.filter(is_same) else {
            return Time::default();
        };
        if state == State::Dying {
            // Repeating `Dying` after it got through would restart the observers' timers.
            return if history.failed { last.stamp + RETRY } else { Time::NEVER };
        }
        match witness {
            Witness::Device => last.stamp + self.intervals.device,
            Witness::Lease => self.lease_due(last.stamp, is_watchdog_running),
        }
    }

    /// When the next Lease round should begin, if the last one began at `last`.
    fn lease_due(&self, last: Time, is_watchdog_running: bool) -> Time {
        let (alone, is_overloaded) = (self.intervals.lease_alone, last < self.overloaded_until);
        let retry = LEASE_RETRY.min(alone);
        if self.lease.failed && is_overloaded && !self.must_report_stop {
            return last + self.back_off(last, is_watchdog_running).max(retry / 4);
        } else if self.lease.failed || self.has_news || self.must_report_stop {
            return last + retry;
        }
        // After an overload the pause is about half of `T`.
        let pause = if is_overloaded { alone / 16 * (40 + self.jitter()) } else { alone };
        // The Lease is needed as soon as the other witnesses are late, and from then on after each pause.
        let needed_at = self.late_after(self.counted_device_stamp.max(self.peers_stamp));
        let without_device = if last < needed_at { needed_at } else { last + pause };
        // The interval is two thirds of `T` at most, so the Lease changes within every bound. An observer
        // with a frozen view of the device then cannot prove a node dead that still reaches the API.
        without_device.min(last + LEASE_INTERVAL.min(alone.saturating_mul(4)))
    }

    pub fn note_overload(&mut self, now: Time) {
        self.overloaded_until = now + OVERLOAD_BACKOFF;
    }

    /// A number from 0 to 15. It keeps nodes that were refused together from retrying together.
    fn jitter(&self) -> u32 {
        (self.seat.slot % 16).into()
    }

    /// How long to wait after an overloaded API server has refused the round that began at `tried`.
    ///
    /// When the storage fails, every node turns to the API in the same second, and if all retried each
    /// second none would get through. So each waits an eighth to a third of the time that it has to
    /// spare, which lets those nearest to a reset go first. An unarmed node has the most to spare.
    fn back_off(&self, tried: Time, is_watchdog_running: bool) -> Duration {
        let since = if is_watchdog_running { self.newest_clean() } else { Some(tried) };
        // The time to spare ends five sixths of `T` after the last heartbeat that got through.
        let last_chance = since.map(|since| since + self.intervals.lease_alone.saturating_mul(5));
        last_chance.unwrap_or_default().since(tried) / 64 * (8 + self.jitter())
    }

    /// When the device counts as late, unless another round on it is clean by then.
    pub fn device_late_at(&self) -> Time {
        self.late_after(self.clean_stamp(Witness::Device))
    }

    /// When the peers count as late, unless another round on them is clean by then.
    pub fn peers_late_at(&self) -> Time {
        self.late_after(self.peers_stamp)
    }

    fn late_after(&self, stamp: Option<Time>) -> Time {
        stamp.map_or(Time::default(), |stamp| stamp + self.intervals.device + self.intervals.late)
    }

    /// The stamp of the last clean round on `witness`.
    pub fn clean_stamp(&self, witness: Witness) -> Option<Time> {
        self.history(witness).clean.map(|round| round.stamp)
    }

    /// The stamp of the newest clean round on any witness. The node's deadline counts from it.
    pub fn newest_clean(&self) -> Option<Time> {
        let newest_on_lease = self.clean_stamp(Witness::Lease);
        newest_on_lease.max(self.counted_device_stamp).max(self.peers_stamp).max(self.inherited_stamp)
    }

    /// Returns the stamp for a round that begins now. It is later than every earlier one.
    pub fn next_stamp(&mut self, now: Time) -> Time {
        self.last_stamp = now.max(self.last_stamp + Duration::from_nanos(1));
        self.last_stamp
    }

    /// Starts a round, and returns its stamp.
    pub fn begin(&mut self, witness: Witness, state: State, bound: Duration, now: Time) -> Time {
        let stamp = self.next_stamp(now);
        let armed_bound = (state == State::Armed).then_some(bound);
        let round = Round { stamp, state, seat: self.seat, armed_bound };
        if self.bound_since.map(|(old, _)| old) != armed_bound {
            self.bound_since = armed_bound.map(|bound| (bound, round.stamp));
        }
        if state != State::Unarmed {
            self.last_armed_stamp = Some(round.stamp);
        }
        if witness == Witness::Lease {
            (self.has_news, self.must_report_stop) = (false, false);
        }
        let history = self.history_mut(witness);
        (history.last, history.in_flight) = (Some(round), true);
        round.stamp
    }

    /// The bound to write to the slot, for a node that promises `state` and `bound`. See [`BOUND_PADDING`].
    pub fn bound_for_slot(&self, state: State, bound: Duration) -> Duration {
        let is_lease_unknown = self.clean_stamp(Witness::Lease).is_none();
        let counts_peers = self.sets.possible().all(|set| !set.peers.is_empty());
        let needs_padding = state == State::Armed && is_lease_unknown && counts_peers;
        if needs_padding { bound + BOUND_PADDING } else { bound }
    }

    /// Ends the round in flight. Returns that round if it succeeded and was for the current seat.
    pub fn end(&mut self, witness: Witness, succeeded: bool, now: Time) -> Option<Round> {
        let history = self.history_mut(witness);
        let round = history.last.filter(|_| history.in_flight)?;
        (history.in_flight, history.failed) = (false, !succeeded);
        let counts = succeeded && round.seat == self.seat;
        if witness == Witness::Device {
            self.device_ok_since = counts.then(|| self.device_ok_since.unwrap_or(now));
        }
        counts.then_some(round)
    }

    /// Notes that a round which [`end`](Self::end) returned has found no order, and so moves the deadline.
    pub fn record_clean(&mut self, witness: Witness, round: Round) {
        self.is_seat_on_lease |= witness == Witness::Lease;
        self.history_mut(witness).clean = Some(round);
        match witness {
            Witness::Device if self.sets.all_keep_device() => self.counted_device_stamp = Some(round.stamp),
            Witness::Device => {}
            Witness::Lease => self.sets.lease_written(),
        }
    }

    pub fn record_clean_peer_round(&mut self, stamp: Option<Time>) {
        self.peers_stamp = self.peers_stamp.max(stamp);
    }

    /// Whether `Dying` has reached every witness that the node relies on.
    pub fn all_say_dying(&self) -> bool {
        let witnesses = Witness::ALL.into_iter().filter(|&witness| self.seat.relies_on(witness));
        witnesses
            .map(|witness| self.history(witness))
            .all(|sent| sent.has_tried(State::Dying) && !sent.failed)
    }

    /// Whether `witness` says `Unarmed`, no promise of this boot is newer, and no earlier write can
    /// still land over it.
    pub fn says_unarmed(&self, witness: Witness) -> bool {
        self.final_round(witness)
            .is_some_and(|round| round.state == State::Unarmed && Some(round.stamp) > self.last_armed_stamp)
    }

    /// Whether some witness says `Armed` with this bound, every newer promise says the same, and no earlier
    /// write can still land over it.
    pub fn is_bound_stored(&self, bound: Duration) -> bool {
        let Some((_, since)) = self.bound_since.filter(|&(promised, _)| promised == bound) else {
            return false;
        };
        Witness::ALL
            .into_iter()
            .filter_map(|witness| self.final_round(witness))
            .any(|round| round.stamp >= since)
    }

    /// The last clean round on `witness`, if every observer has to read it (rule W5), and no earlier write can
    /// still land over it.
    fn final_round(&self, witness: Witness) -> Option<Round> {
        self.history(witness).clean.filter(|round| match witness {
            Witness::Device if !self.sets.all_keep_device() => false,
            Witness::Device => self.device_ok_since.is_some_and(|since| round.stamp > since + LATE_WRITE),
            // A late write to the Lease fails its compare-and-swap.
            Witness::Lease => true,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec::Vec;

    fn at(second: u64) -> Time {
        Time::default() + Duration::from_secs(1000 + second)
    }

    /// When a node with a `T` of 30 s, whose device was last heard at second 0, comes back to the API.
    fn next_lease_round_after(slot: u16, overload: Option<u64>, second: u64, succeeded: bool) -> Duration {
        let [device, late, lease_alone, bound] = [1, 2, 5, 32].map(Duration::from_secs);
        let seat = Seat { device: crate::DeviceId::max(), slot };
        let mut heartbeats = Heartbeats::new(seat, Intervals { device, late, lease_alone });
        heartbeats.record_clean(
            Witness::Device,
            Round { stamp: at(0), state: State::Armed, seat, armed_bound: Some(bound) },
        );
        heartbeats.begin(Witness::Lease, State::Armed, bound, at(second));
        overload.into_iter().for_each(|second| heartbeats.note_overload(at(second)));
        heartbeats.end(Witness::Lease, succeeded, at(second));
        heartbeats.due(Witness::Lease, State::Armed, bound, true).since(at(second))
    }

    /// The least and the most of that over all slots, in milliseconds.
    fn range_ms(overload: Option<u64>, second: u64, succeeded: bool) -> [u128; 2] {
        let mut all: Vec<_> = (0..64)
            .map(|slot| next_lease_round_after(slot, overload, second, succeeded).as_millis())
            .collect();
        all.sort_unstable();
        [all[0], all[63]]
    }

    #[test]
    fn nodes_that_an_overloaded_api_turns_away_spread_out_while_they_have_time() {
        assert_eq!(range_ms(None, 3, false), [1000, 1000]);
        assert_eq!(range_ms(Some(3), 3, false), [2750, 7906]);
        assert_eq!(range_ms(Some(3), 25, false), [250, 250]);
    }

    #[test]
    fn after_an_overload_a_node_comes_less_often_for_two_minutes() {
        assert_eq!(range_ms(Some(3), 10, true), [12_500, 17_187]);
        assert_eq!([range_ms(None, 10, true), range_ms(Some(3), 124, true)], [[5000, 5000]; 2]);
    }
}
