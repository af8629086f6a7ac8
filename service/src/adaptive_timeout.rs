//! The adaptive timeout for API calls. An admission webhook that is down can make every write succeed
//! late, and a fixed timeout would then fail them all.

use sbd_protocol::Time;
use sbd_protocol::node::LONGEST_WRITE;
use std::time::Duration;

const NORMAL_TIMEOUT: Duration = Duration::from_secs(5);

/// How long the timeout stays raised after the last slow call.
const RAISED_FOR: Duration = Duration::from_secs(120);

/// How long the next API call may take: `raised_to` before the time `raised_until`, and the normal timeout
/// after.
#[derive(Clone, Copy, Debug, Default)]
pub struct AdaptiveTimeout {
    raised_to: Duration,
    raised_until: Time,
}

impl AdaptiveTimeout {
    /// Returns the timeout for a call that starts at `now`.
    pub fn at(self, now: Time) -> Duration {
        if now < self.raised_until { self.raised_to } else { NORMAL_TIMEOUT }
    }

    /// Returns the timeout that follows a call that took `elapsed`. It is three times the duration of the
    /// slowest recent call, whether that call was answered or timed out, and at most [`LONGEST_WRITE`].
    pub fn after_call(self, elapsed: Duration, now: Time) -> Self {
        let wanted = elapsed.saturating_mul(3).min(LONGEST_WRITE);
        if wanted < self.at(now) { self } else { Self { raised_to: wanted, raised_until: now + RAISED_FOR } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_time_out_raise_the_timeout_until_the_api_has_been_fast_for_two_minutes() {
        let (mut timeout, now) = (AdaptiveTimeout::default(), Time::default());
        let waits = [(); 4].map(|()| {
            let wait = timeout.at(now);
            timeout = timeout.after_call(wait, now).after_call(Duration::ZERO, now);
            wait.as_secs()
        });
        assert_eq!(waits, [5, 15, 35, 35]);
        assert_eq!(timeout.at(now + RAISED_FOR), NORMAL_TIMEOUT);
    }
}
