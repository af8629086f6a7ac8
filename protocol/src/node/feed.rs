//! Decides whether the watchdog may be pinged, and with which timeout (rule N2).

use crate::terms::{Terms, Timeouts};
use crate::time::Time;
use core::time::Duration;

/// How soon a failed call on the watchdog or the lock file is tried again.
pub(super) const RETRY: Duration = Duration::from_millis(100);

/// A ping with `timeout` is allowed only if the boot still ends by `deadline` in the worst case.
///
/// `expiry` is the latest time at which the running timer can fire. In the worst case the ping stalls until
/// then, and its new timer almost runs out. Then the agent is killed, at which Linux pings once more, and
/// that timer runs out too.
pub fn may_ping(expiry: Time, timeout: Duration, deadline: Time) -> bool {
    expiry + 2 * timeout <= deadline
}

/// What is known of the running watchdog's timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Timer {
    /// The latest time at which it can fire.
    pub expiry: Time,
    /// Its timeout in the driver's seconds, if this process has set it.
    pub seconds: Option<u16>,
    pub next_ping: Time,
}

impl Timer {
    /// The timer after another process has run it, or a call on it has failed.
    pub fn unknown(timeouts: Timeouts, now: Time, next_ping: Time) -> Self {
        Self { expiry: now + timeouts.long(), seconds: None, next_ping }
    }

    /// The timer after a successful ping. `now` must be read after the ping returned.
    pub fn pinged(terms: &Terms, seconds: u16, now: Time) -> Self {
        let interval =
            Duration::from_secs(seconds.into()) / u32::from(terms.settings.pings_per_timeout.max(2));
        Self { expiry: now + terms.timeouts.real(seconds), seconds: Some(seconds), next_ping: now + interval }
    }

    /// Whether a ping with a timeout of `seconds`, as the driver counts them, is allowed.
    pub fn allows(&self, timeouts: Timeouts, seconds: u16, deadline: Time) -> bool {
        may_ping(self.expiry, timeouts.real(seconds), deadline)
    }

    /// The timeout to ping with: `long` if it is allowed, else `short`, else none.
    pub fn choose(&self, timeouts: Timeouts, deadline: Time) -> Option<u16> {
        [timeouts.long_seconds, timeouts.short_seconds]
            .into_iter()
            .find(|&seconds| self.allows(timeouts, seconds, deadline))
    }
}
