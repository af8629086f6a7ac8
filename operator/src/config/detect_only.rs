//! Records what detect-only mode has seen: the nodes that would have been fenced, and the worst stalls. In
//! that mode the agents send heartbeats, but no node is reset. A stall is a time in which an agent could
//! not reach the SBD device, the API, or both.

use super::context::Context;
use crate::cluster::Group;
use sbd_api::config::Detection;
use sbd_api::lease::{Finding, Stalls};
use sbd_api::{GoDuration, format_duration};
use sbd_protocol::BootId;
use sbd_service::clock;
use std::time::Duration;

const MAX_ENTRIES: usize = 20;

/// Adds what is seen now to `old`, which comes from the status. Nothing else remembers it.
pub fn update(ctx: &Context, group: &Group, old: Detection) -> Detection {
    let stalls = || group.members.keys().filter_map(|node| Some(ctx.cache.borrow().report(node)?.stalls));
    let worst = |old: &str, milliseconds: fn(Stalls) -> u64| {
        let reported = Duration::from_millis(stalls().map(milliseconds).max().unwrap_or(0));
        format_duration(GoDuration::from(old).parse().unwrap_or_default().max(reported))
    };
    let mut entries = old.would_have_fenced;
    let found = group.members.keys().filter_map(|node| Some((node, would_fence(ctx, group, node)?)));
    for (node, (boot, cause)) in found.take(MAX_ENTRIES) {
        let prefix = format!("{node}, boot {boot}: ");
        if !entries.iter().any(|entry| entry.starts_with(&prefix)) {
            entries.push(prefix + cause);
        }
    }
    Detection {
        would_have_fenced: entries.split_off(entries.len().saturating_sub(MAX_ENTRIES)),
        worst_storage_stall: worst(&old.worst_storage_stall, |stalls| stalls.device_ms),
        worst_api_stall: worst(&old.worst_api_stall, |stalls| stalls.api_ms),
        worst_stall_of_both: worst(&old.worst_stall_of_both, |stalls| stalls.both_ms),
    }
}

/// The boot that would be fenced now without detect-only mode, and why.
fn would_fence(ctx: &Context, group: &Group, name: &str) -> Option<(BootId, &'static str)> {
    let cluster = ctx.cache.borrow();
    let (node, promise) = (cluster.nodes.get(name)?, cluster.promise(name)?);
    let unhealthy_at = ctx.timers.borrow().get(name)?.unhealthy_at(ctx.leadership.api_since());
    if group.has_finding(&cluster, promise.seat.slot, Finding::Silent(promise.boot)) {
        return Some((
            promise.boot,
            "it sent no heartbeat for so long that its watchdog would have reset it",
        ));
    }
    let is_due = clock::now() >= unhealthy_at && !node.is_in_maintenance() && !node.is_excluded();
    is_due.then_some((node.boot?, "it was unhealthy for longer than unhealthyConditions allows"))
}
