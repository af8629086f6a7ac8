//! Checks guarantee A1: only a long outage of both witnesses may reset a node.
//!
//! An outage of one witness resets no node. Nor does an outage of both for less than `T` − 4 s, where `T` is
//! `sbdTimeoutSeconds`, or for `T`/6 less than that if the storage was out first. A stall of the agent that
//! runs into an outage counts as part of it. After an overload of the API, a node survives only a shorter
//! outage, and its Lease must be back for longer to end one.
//!
//! For a node with peers, an outage is a time without the Lease, a majority of the peers and, unless the node
//! has dropped it, the device.

use crate::secs;
use crate::state::history::History;
use sbd_protocol::Time;
use std::time::Duration;

/// A node must survive every outage of both witnesses that is shorter than this.
pub fn tolerated_outage(timeout: Duration, storage_was_out: bool) -> Duration {
    timeout - secs(4) - if storage_was_out { timeout / 6 } else { Duration::ZERO }
}

/// Replaces [`tolerated_outage`] while the node backs off from an overloaded API.
pub fn tolerated_outage_after_overload(timeout: Duration) -> Duration {
    (timeout * 2 / 5).saturating_sub(secs(4))
}

/// Returns whether an outage was long enough and recent enough to explain a reset at `now`.
pub fn allows_reset(history: &History, now: Time) -> bool {
    let Some(terms) = &history.terms else { return false };
    let timeout = terms.settings.timeout;
    history.reachability.outages(timeout, now).into_iter().any(|outage| {
        // Count the outage from the start of any stalls of the agent that ran into it.
        let mut start = outage.span.start;
        for stall in history.agent_stalls.iter().rev() {
            if stall.end >= start {
                start = start.min(stall.start);
            }
        }
        let tolerated = if history.reachability.was_backing_off(&outage.span) {
            tolerated_outage_after_overload(timeout)
        } else {
            tolerated_outage(timeout, outage.storage_was_out)
        };
        outage.span.end.since(start) >= tolerated && now <= outage.span.end + history.max_reset_delay()
    })
}
