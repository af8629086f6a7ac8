//! Remembers which writes the API server has refused, as it does while an admission webhook is down.
//!
//! A refused write must not hold up the steps that are safe without it, and is never given up.

use super::step::WriteTarget;
use crate::time::Time;
use alloc::vec::Vec;
use core::time::Duration;

/// How long after a refusal the write is tried again.
pub const RETRY_REFUSED: Duration = Duration::from_secs(5);

/// A refusal that has not been repeated for this long is forgotten, since its write is no longer needed.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Refusals {
    /// Each object whose last write was refused, and when. The oldest refusal comes first.
    pub current: Vec<(WriteTarget, Time)>,
    /// When a write to pods or the Node last succeeded after it had been refused.
    pub ended_at: Option<Time>,
}

impl Refusals {
    /// Notes the result of one write.
    pub fn record(&mut self, object: WriteTarget, is_refused: bool, now: Time) {
        if !is_refused && object != WriteTarget::Lease && self.time_of(object).is_some() {
            self.ended_at = Some(now);
        }
        self.current.retain(|&(other, _)| other != object);
        self.current.extend(is_refused.then_some((object, now)));
    }

    pub fn forget_old(&mut self, now: Time) {
        self.current.retain(|&(_, time)| now < time + FORGOTTEN_AFTER);
    }

    /// When the last write to `object` was refused, if it was.
    pub fn time_of(&self, object: WriteTarget) -> Option<Time> {
        self.current.iter().find(|&&(other, _)| other == object).map(|&(_, time)| time)
    }
}
