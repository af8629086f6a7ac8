//! The order of steps while this process has the watchdog open: feeding it, changing its terms, disarming
//! it, and leaving it running for another agent, a shutdown or a reset (rules N2 and N5 to N9, and the end of N3).

use super::action::{Call, Reply};
use super::feed::{RETRY, Timer, may_ping};
use super::heartbeats::Heartbeats;
use super::new_terms;
use crate::promise::State;
use crate::terms::{Terms, Timeouts};
use crate::time::Time;
use core::time::Duration;

/// The next step. Arming leads to `Feed`. From there, disarming begins at `AnnounceUnarmed`, the end of a
/// shutdown at `EraseToShutDown`, and obeying an order at `EraseToReset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    /// Write the terms to the lock file, before anything is promised.
    WriteTerms,
    /// Promise `Armed`, and feed the watchdog.
    Feed,
    /// Write the next terms to the lock file, and then keep to them.
    ReplaceTerms,
    /// Write the terms again, with the witness set that the node is about to try on its Lease (rule W1).
    WriteWitnesses,
    /// Close the watchdog and leave the terms, so that another agent resumes them.
    HandOver,
    /// Erase the terms, or the next agent would take the timeout for shorter than it is about to be.
    EraseToShutDown,
    /// Set the longest timeout that the promise allows, so that the shutdown can finish.
    LengthenTimeout,
    /// Close the watchdog, which then runs on for the rest of the shutdown.
    CloseForShutdown,
    /// Promise `Unarmed`, and go on feeding until a witness has stored that.
    AnnounceUnarmed,
    /// Erase the terms before the watchdog stops, or the next agent would promise `Armed` without one.
    EraseToDisarm,
    /// Stop the watchdog.
    Disarm,
    /// Erase the terms first, or the next agent would feed the watchdog after we have promised `Dying`.
    EraseToReset,
    /// Set the shortest timeout, so that the reset and its proof come soon.
    ShortenTimeout,
    /// Read the timeout back, as `Dying` must promise the real one.
    ReadTimeout,
    /// Close the watchdog, which has this real timeout. Closing pings it, so `Dying` is promised after.
    Close(Duration),
}

/// How this process's use of the watchdog has ended.
pub(super) enum Outcome {
    Disarmed,
    /// The watchdog is closed, and fires within this long.
    Dying(Duration),
    /// A step of obeying an order failed, so `Dying` cannot be promised. Silence will prove the reset.
    Abandoned,
    /// The watchdog is closed and runs on, under the promises that were made.
    LeftRunning,
}

/// A running watchdog that this process has open.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ArmedWatchdog {
    pub terms: Terms,
    /// The terms that the node is changing to (rule N7).
    next_terms: Option<Terms>,
    /// The driver keeps every timeout up to this one exactly. Zero means that none is known.
    pub longest_seconds: u16,
    pub timer: Timer,
    pub stage: Stage,
    /// A call has failed, so the node waits before it arms again.
    pub has_failed: bool,
    /// When to try again a step of disarming that has failed. The watchdog is fed meanwhile.
    retry_at: Time,
    /// The watchdog did not fire in time, and the node has tried to reset itself through sysrq.
    has_tried_reset: bool,
}

impl ArmedWatchdog {
    pub fn new(terms: Terms, timer: Timer, stage: Stage) -> Self {
        Self {
            terms,
            next_terms: None,
            longest_seconds: 0,
            timer,
            stage,
            has_failed: false,
            retry_at: Time::default(),
            has_tried_reset: false,
        }
    }

    /// The bound to promise in heartbeats. A longer bound is promised before it is used, and a shorter one
    /// after.
    pub fn promised_bound(&self) -> Duration {
        self.next_terms.iter().map(Terms::bound).fold(self.terms.bound(), Duration::max)
    }

    /// Sets the terms that the node should have, and replaces the current ones as soon as that is safe.
    /// Call this only at [`Stage::Feed`].
    pub fn change_to(&mut self, wanted: Terms, heartbeats: &Heartbeats, now: Time) {
        self.next_terms = Some(wanted).filter(|wanted| *wanted != self.terms);
        let Some(next) = &self.next_terms else { return };
        let (old_bound, bound) = (self.terms.bound(), next.bound());
        let is_timeout_covered =
            self.timer.seconds.is_some_and(|seconds| seconds <= next.timeouts.long_seconds);
        let is_longer_bound_stored = bound <= old_bound || heartbeats.is_bound_stored(bound);
        let can_live_on = |stamp| {
            is_recent(stamp, next, now) && may_ping(self.timer.expiry, next.timeouts.long(), stamp + bound)
        };
        let is_shorter_bound_kept = bound >= old_bound || heartbeats.newest_clean().is_some_and(can_live_on);
        if is_timeout_covered && is_longer_bound_stored && is_shorter_bound_kept {
            self.stage = Stage::ReplaceTerms;
        }
    }

    /// Whether another agent would have time to take the watchdog over, if it were closed now (rule N8). That
    /// agent may open it until the deadline is two timeouts away.
    pub fn may_hand_over(&self, newest_clean: Option<Time>, now: Time) -> bool {
        let terms = &self.terms;
        let leaves_time = |stamp| {
            is_recent(stamp, terms, now) && now + terms.timeouts.long() * 5 / 2 <= stamp + terms.bound()
        };
        self.timer.seconds == Some(self.usable_timeouts().long_seconds)
            && newest_clean.is_some_and(leaves_time)
    }

    /// The timeouts to ping with. A shorter one is used before the terms change to it, and a longer one after.
    fn usable_timeouts(&self) -> Timeouts {
        let mut timeouts = self.terms.timeouts;
        if let Some(next) = &self.next_terms {
            timeouts.long_seconds = timeouts.long_seconds.min(next.timeouts.long_seconds);
        }
        timeouts
    }

    /// The state to promise in heartbeats. It is `None` while the watchdog is being left to run, and no
    /// heartbeat is sent then.
    pub fn promised_state(&self) -> Option<State> {
        match self.stage {
            Stage::Feed | Stage::ReplaceTerms | Stage::WriteWitnesses => Some(State::Armed),
            Stage::WriteTerms | Stage::AnnounceUnarmed | Stage::EraseToDisarm | Stage::Disarm => {
                Some(State::Unarmed)
            }
            Stage::EraseToReset | Stage::ShortenTimeout | Stage::ReadTimeout | Stage::Close(_) => None,
            Stage::HandOver | Stage::EraseToShutDown | Stage::LengthenTimeout | Stage::CloseForShutdown => {
                None
            }
        }
    }

    /// Returns the call to make now, or else the time at which to ask again. `deadline` is when the boot must
    /// have ended, unless another heartbeat gets through.
    pub fn next_call(&mut self, deadline: Time, now: Time) -> Result<Call, Time> {
        let timeouts = self.terms.timeouts;
        // Skip the shortening if the timeout is short already, or if one more ping would break the promise.
        if self.stage == Stage::ShortenTimeout
            && (self.timer.seconds == Some(timeouts.short_seconds)
                || !self.timer.allows(timeouts, timeouts.short_seconds, deadline))
        {
            self.stage = Stage::ReadTimeout;
        }
        // The ping may stall until the timer runs out, and closing the watchdog pings it again.
        let longest = new_terms::driver_seconds(timeouts, deadline.since(self.timer.expiry) / 2)
            .min(self.longest_seconds);
        if self.stage == Stage::LengthenTimeout && longest <= timeouts.long_seconds {
            self.stage = Stage::CloseForShutdown;
        }
        match self.stage {
            Stage::WriteTerms | Stage::ReplaceTerms => {
                Ok(Call::WriteTerms(self.next_terms.as_ref().unwrap_or(&self.terms).clone()))
            }
            Stage::WriteWitnesses => Ok(Call::WriteTerms(self.terms.clone())),
            Stage::LengthenTimeout => Ok(self.ping(longest)),
            Stage::Feed | Stage::AnnounceUnarmed => self.feed(deadline, now),
            Stage::EraseToDisarm | Stage::Disarm if now < self.retry_at => {
                self.feed(deadline, now).map_err(|wake| wake.min(self.retry_at))
            }
            Stage::EraseToDisarm | Stage::EraseToReset | Stage::EraseToShutDown => Ok(Call::EraseTerms),
            Stage::Disarm => Ok(Call::Disarm),
            Stage::ShortenTimeout => Ok(self.ping(timeouts.short_seconds)),
            Stage::ReadTimeout => Ok(Call::ReadTimeout),
            Stage::Close(_) | Stage::HandOver | Stage::CloseForShutdown => Ok(Call::Close),
        }
    }

    /// Pings if that is due and allowed. Once no ping is allowed, waits for the watchdog to fire.
    fn feed(&self, deadline: Time, now: Time) -> Result<Call, Time> {
        let timeouts = self.usable_timeouts();
        match self.timer.choose(timeouts, deadline) {
            Some(seconds) if now >= self.timer.next_ping => Ok(self.ping(seconds)),
            Some(_) => Err(self.timer.next_ping),
            None if self.has_tried_reset || !self.terms.settings.reset_at_once => Err(Time::NEVER),
            None => {
                // A node that still runs after the timer has run out has a broken watchdog. It is
                // about to be proven dead, so it resets itself.
                let overdue = self.timer.expiry + timeouts.short() / 2;
                if now >= overdue { Ok(Call::Reset) } else { Err(overdue) }
            }
        }
    }

    /// Returns the call for a ping. It also sets the timeout, unless that is fixed or is `seconds` already.
    fn ping(&self, seconds: u16) -> Call {
        let timeouts = self.terms.timeouts;
        let is_fixed = timeouts.short_seconds == timeouts.long_seconds && self.longest_seconds == 0;
        Call::Ping { seconds, set: !is_fixed && self.timer.seconds != Some(seconds) }
    }

    /// Takes the reply to a call and moves to the next stage. Returns the outcome after the last stage.
    pub fn finish(&mut self, call: &Call, reply: Reply, now: Time) -> Option<Outcome> {
        let (failed, timeouts) = (reply == Reply::Failed, self.terms.timeouts);
        self.has_failed |= failed;
        match (call, self.stage) {
            (Call::Reset, _) => self.has_tried_reset = true,
            (&Call::Ping { seconds, .. }, stage) => {
                self.timer = if failed {
                    Timer::unknown(timeouts, now, now + RETRY)
                } else {
                    Timer::pinged(&self.terms, seconds, now)
                };
                if stage == Stage::ShortenTimeout {
                    self.stage = Stage::ReadTimeout;
                } else if stage == Stage::LengthenTimeout {
                    // If that has failed, the watchdog may end the shutdown early, but the promise holds.
                    self.stage = Stage::CloseForShutdown;
                } else if stage == Stage::Feed && failed {
                    // A watchdog that cannot be fed would reset a healthy node, so disarm it.
                    self.stage = Stage::AnnounceUnarmed;
                }
            }
            (_, Stage::WriteTerms) => self.stage = if failed { Stage::EraseToDisarm } else { Stage::Feed },
            (_, Stage::ReplaceTerms) => {
                let next = self.next_terms.take().unwrap_or_else(|| self.terms.clone());
                // After a failure nobody knows what the lock file holds, so the node disarms and starts again.
                self.terms = if failed { new_terms::stricter(&self.terms, &next) } else { next };
                self.stage = if failed { Stage::AnnounceUnarmed } else { Stage::Feed };
            }
            (_, Stage::WriteWitnesses) => self.stage = Stage::Feed,
            (_, Stage::EraseToShutDown) => {
                self.stage = if failed { Stage::AnnounceUnarmed } else { Stage::LengthenTimeout }
            }
            (_, Stage::HandOver | Stage::CloseForShutdown) => return Some(Outcome::LeftRunning),
            (_, Stage::EraseToDisarm | Stage::Disarm) if failed => self.retry_at = now + RETRY,
            (_, Stage::EraseToDisarm) => self.stage = Stage::Disarm,
            (_, Stage::Disarm) => return Some(Outcome::Disarmed),
            (_, Stage::EraseToReset | Stage::Close(_)) if failed => return Some(Outcome::Abandoned),
            (_, Stage::EraseToReset) => self.stage = Stage::ShortenTimeout,
            (_, Stage::ReadTimeout) => {
                // If the timeout could not be read, assume the long one, which is the safe side.
                self.stage = Stage::Close(match reply {
                    Reply::Seconds(seconds) => timeouts.real(seconds).max(timeouts.short()),
                    Reply::Done | Reply::Armed(_) | Reply::Failed => timeouts.long(),
                });
            }
            (_, Stage::Close(timeout)) => return Some(Outcome::Dying(timeout)),
            (_, Stage::Feed | Stage::AnnounceUnarmed | Stage::ShortenTimeout | Stage::LengthenTimeout) => {}
        }
        None
    }
}

/// Whether a heartbeat with this stamp leaves time for two more that are as slow. While writes are too slow
/// to live on under `terms`, none is recent enough.
fn is_recent(stamp: Time, terms: &Terms, now: Time) -> bool {
    now <= stamp + terms.settings.timeout / 3
}
