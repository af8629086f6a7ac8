//! A1: an outage of one witness resets nobody. Nor does one of both for less than `T` − 4 s, or
//! `T`/6 less if the storage was out first. A stall of the agent that runs into an outage is part of it.
//! After an overload of the API, a node needs its Lease for longer, and outlasts less.

use super::History;
use crate::secs;
use sbd_protocol::Time;
use std::ops::Range;
use std::time::Duration;

/// A witness that is back for less than this has not ended an outage.
pub const RESPITE: Duration = Duration::from_secs(3);

/// How long an overload slows a node down, and the longest that it may then rest.
const CROWDED_FOR: Duration = Duration::from_secs(120 + 20);

/// When a machine could reach each witness. A span that goes on ends at [`Time::NEVER`].
pub struct Reach {
    storage: Vec<Range<Time>>,
    lease: Vec<Range<Time>>,
    /// When the API turned it away.
    overloads: Vec<Time>,
    pub changed_at: Time,
}

impl Default for Reach {
    fn default() -> Self {
        let always = vec![Range { start: Time(0), end: Time::NEVER }];
        Self { storage: always.clone(), lease: always, overloads: Vec::new(), changed_at: Time(0) }
    }
}

fn is_open(spans: &[Range<Time>]) -> bool {
    spans.last().is_some_and(|span| span.end == Time::NEVER)
}

impl Reach {
    pub fn note(&mut self, has_storage: bool, has_lease: bool, now: Time) {
        for (spans, is_up) in [(&mut self.storage, has_storage), (&mut self.lease, has_lease)] {
            match (is_open(spans), is_up) {
                (false, true) => spans.push(now..Time::NEVER),
                (true, false) => spans.last_mut().expect("it is open").end = now,
                _ => continue,
            }
            self.changed_at = now;
        }
    }

    pub fn note_overload(&mut self, now: Time) {
        self.overloads.push(now);
    }

    fn is_crowded(&self, span: &Range<Time>) -> bool {
        self.overloads.iter().any(|&time| time <= span.end && span.start < time + CROWDED_FOR)
    }

    /// Whether one witness has been in reach, and nothing has changed, since before `time`.
    pub fn is_steady_since(&self, time: Time) -> bool {
        (is_open(&self.storage) || is_open(&self.lease)) && self.changed_at + RESPITE <= time
    }

    pub fn was_whole_lately(&self, history: &History, now: Time) -> bool {
        is_open(&self.storage) && is_open(&self.lease) && self.changed_at + aftermath(history) < now
    }

    /// Each outage of both witnesses, and whether the storage was out before it.
    fn outages(&self, timeout: Duration, now: Time) -> Vec<(Range<Time>, bool)> {
        let storage = self.storage.iter().map(|span| (span.clone(), true));
        let mut spans: Vec<_> = storage.chain(self.lease.iter().map(|span| (span.clone(), false))).collect();
        spans.retain(|(span, is_storage)| {
            let may_be_missed = !is_storage && self.is_crowded(&(span.start..span.start));
            span.end.since(span.start) >= RESPITE + if may_be_missed { timeout / 3 } else { Duration::ZERO }
        });
        spans.push((now..Time::NEVER, false));
        spans.sort_by_key(|(span, _)| span.start);
        let (mut outages, mut served) = (Vec::new(), (Time(0), true));
        for (span, is_storage) in spans {
            if span.start > served.0 {
                outages.push((served.0..span.start, !served.1));
            }
            served = served.max((span.end, is_storage));
        }
        outages
    }
}

pub fn tolerated(timeout: Duration, storage_was_out: bool) -> Duration {
    timeout - secs(4) - if storage_was_out { timeout / 6 } else { Duration::ZERO }
}

pub fn tolerated_in_a_crowd(timeout: Duration) -> Duration {
    (timeout * 2 / 5).saturating_sub(secs(4))
}

/// How long after its cause a reset can come: a ping on closing, then the timer.
pub fn aftermath(history: &History) -> Duration {
    history.terms.as_ref().map_or(secs(60), |terms| 2 * terms.timeouts.long() + RESPITE)
}

pub fn excuses(history: &History, now: Time) -> bool {
    let Some(terms) = &history.terms else { return false };
    let timeout = terms.settings.timeout;
    history.reach.outages(timeout, now).into_iter().any(|(outage, storage_was_out)| {
        let lengthen = |start: Time, stall: &Range<Time>| {
            if stall.end >= start { start.min(stall.start) } else { start }
        };
        let start = history.stalls.iter().rev().fold(outage.start, lengthen);
        let limit = match history.reach.is_crowded(&outage) {
            true => tolerated_in_a_crowd(timeout),
            false => tolerated(timeout, storage_was_out),
        };
        outage.end.since(start) >= limit && now <= outage.end + aftermath(history)
    })
}
