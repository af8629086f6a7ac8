//! The one clock that decisions are made by. Neither a step nor a slew of the wall clock moves it.

use nix::time::ClockId;
use sbd_protocol::Time;
use std::time::Duration;
use tokio::sync::Notify;

/// Longer waits are cut to this. Every caller looks at the clock again when it wakes.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

pub fn now() -> Time {
    match ClockId::CLOCK_MONOTONIC_RAW.now() {
        Ok(reading) => Time::default() + Duration::from(reading),
        // Linux has always had this clock, and no made-up reading would be safe.
        Err(_) => std::process::abort(),
    }
}

pub fn until(time: Time) -> Duration {
    time.since(now()).min(LONGEST_WAIT)
}

/// Waits until `time`, or until someone rings `bell`.
pub async fn sleep_until_or_woken(bell: &Notify, time: Time) {
    tokio::time::timeout(until(time), bell.notified()).await.ok();
}
