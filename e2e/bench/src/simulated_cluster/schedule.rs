//! Runs a periodic job for each of many nodes, on a few threads.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use super::api_client;

const THREADS: usize = 2 * api_client::WORKERS;

/// Runs `job` for each node's number, first at the given time and then whenever the job says. The threads run
/// until the process exits.
pub fn start(first_runs: Vec<(Instant, usize)>, job: impl Fn(usize) -> Instant + Send + Sync + 'static) {
    let job = Arc::new(job);
    for thread in 0..THREADS {
        let mut queue: BinaryHeap<_> =
            first_runs.iter().skip(thread).step_by(THREADS).copied().map(Reverse).collect();
        let job = job.clone();
        thread::spawn(move || {
            while let Some(Reverse((due, number))) = queue.pop() {
                sleep(due.saturating_duration_since(Instant::now()));
                queue.push(Reverse((job(number), number)));
            }
        });
    }
}

/// Returns the next time that is a whole number of intervals after `first`. A turn that was missed is left out.
pub fn next_turn(first: Instant, interval: Duration) -> Instant {
    let Some(elapsed) = Instant::now().checked_duration_since(first) else { return first };
    first + interval.mul_f64(elapsed.div_duration_f64(interval).floor() + 1.0)
}
