//! The order of steps while this process has the watchdog open: feeding it, disarming it, and letting
//! it fire when the node is ordered to reset (rules N2, N5 and N6, and the end of N3).

use super::action::{Call, Reply};
use super::feed::{RETRY, Timer};
use crate::promise::State;
use crate::terms::Terms;
use crate::time::Time;
use core::time::Duration;

/// The next step. Arming leads to `Feed`, disarming begins at `AnnounceUnarmed`, and obeying an order
/// begins at `EraseToReset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    /// Write the terms to the lock file, before anything is promised.
    WriteTerms,
    /// Promise `Armed`, and feed the watchdog.
    Feed,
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
}

/// A running watchdog that this process has open.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ArmedWatchdog {
    pub terms: Terms,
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
        Self { terms, timer, stage, has_failed: false, retry_at: Time::default(), has_tried_reset: false }
    }

    /// The state to promise in heartbeats. It is `None` while an order is being obeyed, and no heartbeat is
    /// sent then.
    pub fn promised_state(&self) -> Option<State> {
        match self.stage {
            Stage::Feed => Some(State::Armed),
            Stage::WriteTerms | Stage::AnnounceUnarmed | Stage::EraseToDisarm | Stage::Disarm => {
                Some(State::Unarmed)
            }
            Stage::EraseToReset | Stage::ShortenTimeout | Stage::ReadTimeout | Stage::Close(_) => None,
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
        match self.stage {
            Stage::WriteTerms => Ok(Call::WriteTerms(self.terms.clone())),
            Stage::Feed | Stage::AnnounceUnarmed => self.feed(deadline, now),
            Stage::EraseToDisarm | Stage::Disarm if now < self.retry_at => {
                self.feed(deadline, now).map_err(|wake| wake.min(self.retry_at))
            }
            Stage::EraseToDisarm | Stage::EraseToReset => Ok(Call::EraseTerms),
            Stage::Disarm => Ok(Call::Disarm),
            Stage::ShortenTimeout => Ok(self.ping(timeouts.short_seconds)),
            Stage::ReadTimeout => Ok(Call::ReadTimeout),
            Stage::Close(_) => Ok(Call::Close),
        }
    }

    /// Pings if that is due and allowed. Once no ping is allowed, waits for the watchdog to fire.
    fn feed(&self, deadline: Time, now: Time) -> Result<Call, Time> {
        let timeouts = self.terms.timeouts;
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
        let is_fixed = self.terms.timeouts.short_seconds == self.terms.timeouts.long_seconds;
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
                } else if stage == Stage::Feed && failed {
                    // A watchdog that cannot be fed would reset a healthy node, so disarm it.
                    self.stage = Stage::AnnounceUnarmed;
                }
            }
            (_, Stage::WriteTerms) => self.stage = if failed { Stage::EraseToDisarm } else { Stage::Feed },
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
            (_, Stage::Feed | Stage::AnnounceUnarmed | Stage::ShortenTimeout) => {}
        }
        None
    }
}
