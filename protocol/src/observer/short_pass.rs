//! Limits the requests of one pass of a task.
//!
//! In a mass failure every observer has the same work. With short passes each sees what the others have done, and
//! a node that fails later does not wait for thousands of requests.

use crate::time::Time;
use alloc::vec::Vec;

pub(super) const MAX_REQUESTS: usize = 16;

/// Keeps at most [`MAX_REQUESTS`] of `work`, and returns whether any was left out.
///
/// The choice differs from one pass and one observer to the next. So observers seldom repeat each other's work,
/// and requests that keep failing block no others.
pub(super) fn limit<T>(work: &mut Vec<T>, now: Time) -> bool {
    let count = work.len();
    if count > MAX_REQUESTS {
        // This is Fibonacci hashing, which spreads even the readings of a coarse clock.
        work.rotate_left((now.0.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize % count);
        work.truncate(MAX_REQUESTS);
    }
    count > MAX_REQUESTS
}
