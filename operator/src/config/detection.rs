//! What detect-only mode has seen. The status is its only memory, so it only ever grows.

use crate::Operator;
use crate::cluster::{Cluster, Group};
use sbd_api::config::Detection;
use sbd_api::lease::{Finding, Stalls};
use sbd_api::{GoDuration, format_duration};
use sbd_protocol::BootId;
use sbd_service::clock;
use std::time::Duration;

const MAX_ENTRIES: usize = 20;

pub fn update(operator: &Operator, cluster: &Cluster, group: &Group, old: Detection) -> Detection {
    let reports = || group.members.keys().filter_map(|node| cluster.lease(node)?.report.as_ref());
    let worst = |old: &str, pick: fn(&Stalls) -> u64| {
        let reported = Duration::from_millis(reports().map(|it| pick(&it.stalls)).max().unwrap_or(0));
        format_duration(GoDuration::from(old).parse().unwrap_or_default().max(reported))
    };
    let mut entries = old.would_have_fenced;
    let found = group.members.keys().filter_map(|node| {
        let (boot, cause) = cause(operator, cluster, group, node)?;
        Some((format!("{node}, boot {boot}: "), cause))
    });
    for (who, cause) in found.take(MAX_ENTRIES) {
        if !entries.iter().any(|entry| entry.starts_with(&who)) {
            entries.push(who + cause);
        }
    }
    Detection {
        would_have_fenced: entries.split_off(entries.len().saturating_sub(MAX_ENTRIES)),
        worst_storage_stall: worst(&old.worst_storage_stall, |it| it.device_ms),
        worst_api_stall: worst(&old.worst_api_stall, |it| it.api_ms),
        worst_stall_of_both: worst(&old.worst_stall_of_both, |it| it.both_ms),
    }
}

fn cause(
    operator: &Operator,
    cluster: &Cluster,
    group: &Group,
    name: &str,
) -> Option<(BootId, &'static str)> {
    let (node, promise) = (cluster.nodes.get(name)?, &cluster.lease(name)?.promise.as_ref()?.promise);
    let is_silent = (group.working_observers.iter())
        .filter_map(|observer| {
            cluster.lease(observer)?.report.as_ref()?.findings.as_ref()?.get(&promise.seat.slot)
        })
        .any(|finding| *finding == Finding::Silent(promise.boot));
    let unhealthy_at = operator.timers.borrow().get(name)?.unhealthy_at(operator.leadership.api_since());
    let is_spared = node.is_in_maintenance() || node.is_excluded();
    match () {
        () if is_silent => Some((promise.boot, "silent on both witnesses for longer than its bound")),
        () if clock::now() >= unhealthy_at && !is_spared => {
            Some((node.boot?, "unhealthy for longer than is tolerated"))
        }
        () => None,
    }
}
