//! The order of steps while this process has the watchdog open (N2, and the ends of N3, N5, N6).

use super::feed::{RETRY, Timer};
use super::{Call, Reply};
use crate::promise::State;
use crate::terms::Terms;
use crate::time::Time;
use core::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    /// N3: the terms are written before anything is promised.
    Record,
    /// Promise `Armed`, and feed.
    Serve,
    /// N5: promise `Unarmed`, and feed until a witness has heard it.
    Retract,
    /// N5: the terms go before the watchdog stops, or a successor would promise `Armed` without one.
    Erase,
    Disarm,
    /// N6: the terms go first, or a successor would feed the watchdog after `Dying`.
    Renounce,
    Shorten,
    Measure,
    /// N6: closing pings, so it comes before the promise. Holds the real timeout.
    Close(Duration),
}

/// How a hold ends.
pub(super) enum End {
    Disarmed,
    /// The watchdog is closed, and fires within this long.
    Dying(Duration),
    /// An order cannot be obeyed in the safe order. Silence will prove the end instead.
    Abandoned,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Hold {
    pub terms: Terms,
    pub timer: Timer,
    pub stage: Stage,
    /// A call has failed, so don't arm again at once.
    pub has_failed: bool,
    retry_at: Time,
    has_tried_reset: bool,
}

impl Hold {
    pub fn new(terms: Terms, timer: Timer, stage: Stage) -> Self {
        Self { terms, timer, stage, has_failed: false, retry_at: Time::default(), has_tried_reset: false }
    }

    /// What to promise. Nothing while an order is being obeyed.
    pub fn state(&self) -> Option<State> {
        match self.stage {
            Stage::Serve => Some(State::Armed),
            Stage::Record | Stage::Retract | Stage::Erase | Stage::Disarm => Some(State::Unarmed),
            Stage::Renounce | Stage::Shorten | Stage::Measure | Stage::Close(_) => None,
        }
    }

    /// The call to make now, or else when to ask again.
    pub fn next(&mut self, deadline: Time, now: Time) -> Result<Call, Time> {
        let timeouts = self.terms.timeouts;
        if self.stage == Stage::Shorten
            && (self.timer.seconds == Some(timeouts.short_seconds)
                || !self.timer.allows(timeouts, timeouts.short_seconds, deadline))
        {
            self.stage = Stage::Measure;
        }
        match self.stage {
            Stage::Record => Ok(Call::WriteTerms(self.terms.clone())),
            Stage::Serve | Stage::Retract => self.feed(deadline, now),
            Stage::Erase | Stage::Disarm if now < self.retry_at => {
                self.feed(deadline, now).map_err(|wake| wake.min(self.retry_at))
            }
            Stage::Erase | Stage::Renounce => Ok(Call::EraseTerms),
            Stage::Disarm => Ok(Call::Disarm),
            Stage::Shorten => Ok(self.ping(timeouts.short_seconds)),
            Stage::Measure => Ok(Call::ReadTimeout),
            Stage::Close(_) => Ok(Call::Close),
        }
    }

    fn feed(&self, deadline: Time, now: Time) -> Result<Call, Time> {
        let timeouts = self.terms.timeouts;
        match self.timer.choose(timeouts, deadline) {
            Some(seconds) if now >= self.timer.next_ping => Ok(self.ping(seconds)),
            Some(_) => Err(self.timer.next_ping),
            None if self.has_tried_reset || !self.terms.settings.reset_at_once => Err(Time::NEVER),
            None => {
                // Whoever still runs after the timer has run out has a broken watchdog, and is
                // about to be called dead.
                let overdue = self.timer.expiry + timeouts.short() / 2;
                if now >= overdue { Ok(Call::Reset) } else { Err(overdue) }
            }
        }
    }

    fn ping(&self, seconds: u16) -> Call {
        let is_fixed = self.terms.timeouts.short_seconds == self.terms.timeouts.long_seconds;
        Call::Ping { seconds, set: !is_fixed && self.timer.seconds != Some(seconds) }
    }

    pub fn finish(&mut self, call: &Call, reply: Reply, now: Time) -> Option<End> {
        let failed = reply == Reply::Failed;
        self.has_failed |= failed;
        match (call, self.stage) {
            (Call::Reset, _) => self.has_tried_reset = true,
            (&Call::Ping { seconds, .. }, stage) => {
                self.timer = match failed {
                    false => Timer::pinged(&self.terms, seconds, now),
                    true => Timer::unknown(self.terms.timeouts, now, now + RETRY),
                };
                self.stage = match stage {
                    Stage::Shorten => Stage::Measure,
                    // A watchdog that cannot be fed would reset a healthy node.
                    Stage::Serve if failed => Stage::Retract,
                    stage => stage,
                };
            }
            (_, Stage::Record) => self.stage = if failed { Stage::Erase } else { Stage::Serve },
            (_, Stage::Erase | Stage::Disarm) if failed => self.retry_at = now + RETRY,
            (_, Stage::Erase) => self.stage = Stage::Disarm,
            (_, Stage::Disarm) => return Some(End::Disarmed),
            (_, Stage::Renounce | Stage::Close(_)) if failed => return Some(End::Abandoned),
            (_, Stage::Renounce) => self.stage = Stage::Shorten,
            (_, Stage::Measure) => {
                let timeouts = self.terms.timeouts;
                self.stage = Stage::Close(match reply {
                    Reply::Seconds(seconds) => timeouts.real(seconds).max(timeouts.short()),
                    _ => timeouts.long(),
                });
            }
            (_, Stage::Close(timeout)) => return Some(End::Dying(timeout)),
            (_, Stage::Serve | Stage::Retract | Stage::Shorten) => {}
        }
        None
    }
}
