//! When a node goes to each witness, and what its rounds have shown (N1).

use crate::promise::{Seat, State};
use crate::terms::Intervals;
use crate::time::Time;
use core::time::Duration;

/// The most time between Lease rounds while the device is on time.
pub const LEASE_INTERVAL: Duration = Duration::from_secs(20);

/// How long a Lease round waits for an answer before it also asks over another connection, and how
/// long it waits for each of those further requests. The first request goes on: slow is not dead.
pub const LEASE_DEADLINE: Duration = Duration::from_secs(2);

/// An API server ends any write after 34 s, so no answer comes later than this.
pub const LONGEST_WRITE: Duration = Duration::from_secs(35);

/// How long after a failed Lease round began the next one does. News is held back as long.
const LEASE_RETRY: Duration = Duration::from_secs(1);

/// How long a node keeps out of the way after the API server has said that it is overloaded.
const CROWDED_FOR: Duration = Duration::from_secs(120);

/// A write that failed lands within this long of a later one, or never.
pub const LATE_WRITE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Witness {
    Device,
    Lease,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Round {
    pub stamp: Time,
    pub state: State,
    pub seat: Seat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Track {
    /// The last round begun.
    pub last: Option<Round>,
    pub in_flight: bool,
    pub failed: bool,
    /// The last clean round on the current seat.
    pub clean: Option<Round>,
}

impl Track {
    fn clean_stamp(&self) -> Option<Time> {
        self.clean.map(|round| round.stamp)
    }

    /// Whether a round that promised `state` is over, however it went.
    pub fn has_tried(&self, state: State) -> bool {
        !self.in_flight && self.last.is_some_and(|round| round.state == state)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Rounds {
    pub seat: Seat,
    pub pace: Intervals,
    pub device: Track,
    pub lease: Track,
    /// The Lease has named this seat, so observers know where to look.
    pub seat_is_named: bool,
    /// The agent has something to report on its Lease.
    pub has_news: bool,
    /// It was told to stop, and no Lease round has begun since.
    pub owes_farewell: bool,
    crowded_until: Time,
    last_stamp: Time,
    /// The last stamp that promised anything.
    last_binding: Option<Time>,
    /// When the first device write since the last failure finished.
    steady_since: Option<Time>,
}

impl Rounds {
    pub fn new(seat: Seat, pace: Intervals) -> Self {
        Self {
            seat,
            pace,
            device: Track::default(),
            lease: Track::default(),
            seat_is_named: false,
            has_news: false,
            owes_farewell: false,
            crowded_until: Time::default(),
            last_stamp: Time::default(),
            last_binding: None,
            steady_since: None,
        }
    }

    /// Rounds on another seat show nothing about this one. One in flight still has to end.
    pub fn move_to(&mut self, seat: Seat, pace: Intervals) {
        self.pace = pace;
        if self.seat != seat {
            self.seat = seat;
            self.seat_is_named = false;
            self.steady_since = None;
            self.device.clean = None;
            self.lease.clean = None;
        }
    }

    fn track(&mut self, witness: Witness) -> &mut Track {
        match witness {
            Witness::Device => &mut self.device,
            Witness::Lease => &mut self.lease,
        }
    }

    /// When the next round on `witness` should begin, for a node whose state is `state`.
    /// It `is_at_stake` while its watchdog runs.
    pub fn due(&self, witness: Witness, state: State, is_at_stake: bool) -> Time {
        let (track, is_allowed) = match witness {
            Witness::Device => (&self.device, self.seat_is_named && self.seat.has_device()),
            Witness::Lease => (&self.lease, true),
        };
        if track.in_flight || !is_allowed {
            return Time::NEVER;
        }
        let Some(last) = track.last.filter(|last| (last.state, last.seat) == (state, self.seat)) else {
            return Time::default();
        };
        let (is_crowded, retry) = (last.stamp < self.crowded_until, LEASE_RETRY.min(self.pace.lease_alone));
        match witness {
            // Repeating `Dying` would restart the observers' timers.
            _ if state == State::Dying && !track.failed => Time::NEVER,
            _ if state == State::Dying => last.stamp + super::feed::RETRY,
            Witness::Device => last.stamp + self.pace.device,
            Witness::Lease if track.failed && is_crowded && !self.owes_farewell => {
                last.stamp + self.back_off(last.stamp, is_at_stake).max(retry / 4)
            }
            Witness::Lease if track.failed || self.has_news || self.owes_farewell => last.stamp + retry,
            Witness::Lease => {
                let late_at = self.device_late_at();
                // About half of `T`.
                let pause = if is_crowded {
                    self.pace.lease_alone / 16 * (40 + self.lot())
                } else {
                    self.pace.lease_alone
                };
                let alone = if last.stamp < late_at { late_at } else { last.stamp + pause };
                alone.min(last.stamp + self.lease_interval())
            }
        }
    }

    pub fn note_overload(&mut self, now: Time) {
        self.crowded_until = now + CROWDED_FOR;
    }

    /// From 0 to 15. It keeps nodes that were refused together from coming back together.
    fn lot(&self) -> u32 {
        (self.seat.slot % 16).into()
    }

    /// When the storage fails, every node turns to the API in the same second, and if all tried again
    /// each second none would get through. So each waits an eighth to a third of the time that it has
    /// to spare, which leaves the way to those that have least. One with nothing at stake has most.
    fn back_off(&self, tried: Time, is_at_stake: bool) -> Duration {
        let since = if is_at_stake { self.newest_clean() } else { Some(tried) };
        let last_call = since.map(|since| since + self.pace.lease_alone.saturating_mul(5));
        last_call.unwrap_or_default().since(tried) / 64 * (8 + self.lot())
    }

    /// Two thirds of `T` at most. The Lease then changes within every bound, so an observer whose
    /// view of the device has frozen cannot prove a node dead that still reaches the API.
    fn lease_interval(&self) -> Duration {
        LEASE_INTERVAL.min(self.pace.lease_alone.saturating_mul(4))
    }

    pub fn device_late_at(&self) -> Time {
        self.device_stamp().map_or(Time::default(), |stamp| stamp + self.pace.device + self.pace.late)
    }

    pub fn device_stamp(&self) -> Option<Time> {
        self.device.clean_stamp()
    }

    pub fn begin(&mut self, witness: Witness, state: State, now: Time) -> Round {
        self.last_stamp = now.max(self.last_stamp + Duration::from_nanos(1));
        let round = Round { stamp: self.last_stamp, state, seat: self.seat };
        if state != State::Unarmed {
            self.last_binding = Some(round.stamp);
        }
        self.has_news &= witness != Witness::Lease;
        self.owes_farewell &= witness != Witness::Lease;
        let track = self.track(witness);
        track.last = Some(round);
        track.in_flight = true;
        round
    }

    /// Ends the round in flight. Returns it if it reached the current seat's witness.
    pub fn end(&mut self, witness: Witness, succeeded: bool, now: Time) -> Option<Round> {
        let seat = self.seat;
        let track = self.track(witness);
        let round = track.last.filter(|_| track.in_flight)?;
        track.in_flight = false;
        track.failed = !succeeded;
        let counts = succeeded && round.seat == seat;
        if witness == Witness::Device {
            self.steady_since = counts.then(|| self.steady_since.unwrap_or(now));
        }
        counts.then_some(round)
    }

    pub fn record_clean(&mut self, witness: Witness, round: Round) {
        self.seat_is_named |= witness == Witness::Lease;
        self.track(witness).clean = Some(round);
    }

    /// The stamp that the deadline counts from.
    pub fn newest_clean(&self) -> Option<Time> {
        self.device.clean_stamp().max(self.lease.clean_stamp())
    }

    fn retraction(&self, track: &Track) -> Option<Time> {
        let round = track.clean?;
        (round.state == State::Unarmed && Some(round.stamp) > self.last_binding).then_some(round.stamp)
    }

    /// N3: the Lease says `Unarmed`, and no promise of this boot is newer.
    pub fn lease_says_unarmed(&self) -> bool {
        self.retraction(&self.lease).is_some()
    }

    /// N5: a witness says `Unarmed`, and no earlier write can still land over that.
    pub fn is_safely_unarmed(&self) -> bool {
        let on_device = self.retraction(&self.device).zip(self.steady_since);
        self.lease_says_unarmed() || on_device.is_some_and(|(stamp, steady)| stamp > steady + LATE_WRITE)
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
    fn returns(slot: u16, overload: Option<u64>, second: u64, succeeded: bool) -> Duration {
        let [device, late, lease_alone] = [1, 2, 5].map(Duration::from_secs);
        let seat = Seat { device: crate::DeviceId::max(), slot };
        let mut rounds = Rounds::new(seat, Intervals { device, late, lease_alone });
        rounds.record_clean(Witness::Device, Round { stamp: at(0), state: State::Armed, seat });
        rounds.begin(Witness::Lease, State::Armed, at(second));
        overload.into_iter().for_each(|second| rounds.note_overload(at(second)));
        rounds.end(Witness::Lease, succeeded, at(second));
        rounds.due(Witness::Lease, State::Armed, true).since(at(second))
    }

    /// The least and the most of that over all slots, in milliseconds.
    fn span(overload: Option<u64>, second: u64, succeeded: bool) -> [u128; 2] {
        let mut all: Vec<_> =
            (0..64).map(|slot| returns(slot, overload, second, succeeded).as_millis()).collect();
        all.sort_unstable();
        [all[0], all[63]]
    }

    #[test]
    fn nodes_that_an_overloaded_api_turns_away_spread_out_while_they_have_time() {
        assert_eq!(span(None, 3, false), [1000, 1000]);
        assert_eq!(span(Some(3), 3, false), [2750, 7906]);
        assert_eq!(span(Some(3), 25, false), [250, 250]);
    }

    #[test]
    fn after_an_overload_a_node_comes_less_often_for_two_minutes() {
        assert_eq!(span(Some(3), 10, true), [12_500, 17_187]);
        assert_eq!([span(None, 10, true), span(Some(3), 124, true)], [[5000, 5000]; 2]);
    }
}
