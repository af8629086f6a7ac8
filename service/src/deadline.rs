//! The adaptive deadline for API calls. An admission webhook that is down can make every write succeed
//! late, and a fixed deadline would then fail them all.

use sbd_protocol::Time;
use sbd_protocol::node::LONGEST_WRITE;
use std::time::Duration;

const NORMAL_DEADLINE: Duration = Duration::from_secs(5);

/// How long the deadline stays raised after the last slow call.
const RAISED_FOR: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, Default)]
pub struct Deadline {
    raised_to: Duration,
    raised_until: Time,
}

impl Deadline {
    /// Returns the deadline for a call that starts at `now`.
    pub fn at(self, now: Time) -> Duration {
        if now < self.raised_until { self.raised_to } else { NORMAL_DEADLINE }
    }

    /// Records a call that took `elapsed`. The deadline becomes three times the duration of the slowest
    /// recent call, whether that call was answered or timed out.
    pub fn after_call(self, elapsed: Duration, now: Time) -> Self {
        let wanted = elapsed.saturating_mul(3).min(LONGEST_WRITE);
        if wanted < self.at(now) { self } else { Self { raised_to: wanted, raised_until: now + RAISED_FOR } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_time_out_raise_the_deadline_until_the_api_has_been_fast_for_two_minutes() {
        let (mut deadline, now) = (Deadline::default(), Time::default());
        let waits = [(); 4].map(|()| {
            let wait = deadline.at(now);
            deadline = deadline.after_call(wait, now).after_call(Duration::ZERO, now);
            wait.as_secs()
        });
        assert_eq!(waits, [5, 15, 35, 35]);
        assert_eq!(deadline.at(now + RAISED_FOR), NORMAL_DEADLINE);
    }
}
