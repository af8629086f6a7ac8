//! Says when each of an observer's recurring tasks runs next.

use crate::time::Time;
use core::time::Duration;

/// How soon a task tries again after a failure, and how often it checks on work that is unfinished.
pub(super) const RETRY: Duration = Duration::from_millis(500);

/// How often a task with no work looks for some. Each look is a pass over all nodes, and nothing should need
/// it, since the events that bring work wake the task.
pub(super) const IDLE: Duration = Duration::from_secs(5);

/// The timer of one task. A task does not run again until all of its last requests have ended.
///
/// Each task has a timer of its own. So hung storage holds up no proof that needs only the Lease,
/// and a held file lock or a slow admission webhook holds up no proof at all.
#[derive(Clone, Debug, Default)]
pub(super) struct Timer {
    /// When the task has work to do.
    pub wake_at: Time,
    /// However soon it has work, the task does not run before this time.
    pub not_before: Time,
    pub requests_in_flight: usize,
}

impl Timer {
    pub fn due(&self) -> Time {
        if self.requests_in_flight > 0 { Time::NEVER } else { self.wake_at.max(self.not_before) }
    }

    /// Makes the task run as soon as it may.
    pub fn wake(&mut self) {
        self.wake_at = Time::default();
    }

    /// Makes the task run just after `time` at the latest, if there is such a time.
    pub fn wake_after(&mut self, time: Option<Time>) {
        self.wake_at = self.wake_at.min(time.unwrap_or(Time::NEVER) + Duration::from_nanos(1));
    }

    pub fn request_ended(&mut self) {
        self.requests_in_flight = self.requests_in_flight.saturating_sub(1);
    }

    /// Keeps the task from running for a while, because one of its requests has failed.
    pub fn back_off(&mut self, now: Time) {
        self.not_before = now + RETRY;
    }
}
