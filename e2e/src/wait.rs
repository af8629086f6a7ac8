//! Waiting on conditions.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};

/// Seconds since the epoch: the clock of the ledger and of resets.
pub fn unix_time() -> f64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_secs_f64()
}

/// Polls `probe` until it finds something. An error counts as "not yet", and the last one is
/// reported on timeout.
pub fn wait_for<T>(what: &str, timeout: Duration, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        let polled_at = Instant::now();
        let cause = match probe() {
            Ok(Some(found)) => return Ok(found),
            Ok(None) => String::new(),
            Err(error) => format!(": {error:#}"),
        };
        if start.elapsed() >= timeout {
            bail!("timed out after {timeout:?} waiting for {what}{cause}");
        }
        pause_after(polled_at, start);
    }
}

/// Polls `check` for all of `period`, and fails as soon as it does.
pub fn holds_for(what: &str, period: Duration, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    loop {
        let polled_at = Instant::now();
        check().with_context(|| format!("after {:.1?}, no longer: {what}", start.elapsed()))?;
        if polled_at - start >= period {
            return Ok(());
        }
        pause_after(polled_at, start);
    }
}

/// Costly probes and long waits are polled less often, to leave the CPU to what they wait for.
fn pause_after(polled_at: Instant, start: Instant) {
    let pause = (polled_at.elapsed() * 4).max(start.elapsed() / 10);
    sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(500)));
}
