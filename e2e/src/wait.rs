//! Polls a condition, either until it becomes true or to check that it stays true.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};

/// Returns the seconds since the Unix epoch. The activity log and the resets use this clock.
pub fn unix_time() -> f64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_secs_f64()
}

/// Polls `probe` until it returns a value. An error counts as "not yet", and the last error is reported on
/// timeout.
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
            bail!("timed out after {} s waiting for {what}{cause}", timeout.as_secs_f64());
        }
        pause_after(polled_at, start);
    }
}

/// Polls `check` for all of `period`, and fails as soon as `check` fails.
pub fn holds_for(what: &str, period: Duration, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    loop {
        let polled_at = Instant::now();
        check().with_context(|| {
            format!("this stopped being true after {:.1} s: {what}", start.elapsed().as_secs_f64())
        })?;
        if polled_at - start >= period {
            return Ok(());
        }
        pause_after(polled_at, start);
    }
}

/// Sleeps between two polls. Slow probes and long waits get longer pauses, to leave the CPU to the processes
/// that the test is waiting for.
fn pause_after(polled_at: Instant, start: Instant) {
    let pause = (polled_at.elapsed() * 4).max(start.elapsed() / 10);
    sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(500)));
}
