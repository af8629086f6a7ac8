//! Polls a condition, either until it becomes true or to check that it stays true.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};

/// Returns the seconds since the Unix epoch. All of a lab's nodes share this machine's clock, so a test can
/// compare this with the time of a pod's write, of a node's reset, or of a timestamp in the API.
pub fn unix_time() -> f64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_secs_f64()
}

/// Polls `probe` until it returns a value. Both `Ok(None)` and an error mean "not yet".
///
/// After `timeout` it fails with a message that names `what`. If the final poll returned an error, the
/// message quotes that error. Errors from earlier polls are discarded.
pub fn wait_for<T>(what: &str, timeout: Duration, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        let polled_at = Instant::now();
        let error_suffix = match probe() {
            Ok(Some(found)) => return Ok(found),
            Ok(None) => String::new(),
            Err(error) => format!(": {error:#}"),
        };
        if start.elapsed() >= timeout {
            bail!("timed out after {} s waiting for {what}{error_suffix}", timeout.as_secs_f64());
        }
        pause_after(polled_at, start);
    }
}

/// Polls `check` for all of `period`, and fails as soon as `check` fails. `what` names the condition in
/// the error.
pub fn holds_for(what: &str, period: Duration, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    loop {
        let polled_at = Instant::now();
        check().with_context(|| {
            format!("this stopped being true after {:.1} s: {what}", start.elapsed().as_secs_f64())
        })?;
        // Only a check that began after the period shows that the condition held to its end.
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
