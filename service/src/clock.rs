//! The monotonic clock that every decision uses. Changes to the wall clock, sudden or gradual, do not
//! affect it.

use nix::time::ClockId;
use sbd_protocol::Time;
use std::time::Duration;
use tokio::sync::Notify;

/// The upper limit of one sleep. Waking early is harmless, because every caller then reads the clock again.
const MAX_SLEEP: Duration = Duration::from_secs(3600);

/// Returns the time since the machine booted.
pub fn now() -> Time {
    match ClockId::CLOCK_MONOTONIC_RAW.now() {
        Ok(reading) => Time::default() + Duration::from(reading),
        // Linux always has this clock. If it fails, no substitute value would be safe.
        Err(_) => std::process::abort(),
    }
}

/// Returns how long to sleep to reach `time`, up to `MAX_SLEEP`.
pub fn until(time: Time) -> Duration {
    time.since(now()).min(MAX_SLEEP)
}

/// Sleeps until `time`, or until `wakeup` is notified.
pub async fn sleep_until_or_woken(wakeup: &Notify, time: Time) {
    tokio::time::timeout(until(time), wakeup.notified()).await.ok();
}
