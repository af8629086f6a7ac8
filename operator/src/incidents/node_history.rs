//! When each node was last heard, and whether it is down. A standby replica keeps this too, so that it knows
//! at once when it comes to lead.

use super::Now;
use crate::cluster::Cluster;
use jiff::Timestamp;
use sbd_api::lease::Silence;
use sbd_api::node::NodeView;
use sbd_api::{AgentReason, protection};
use sbd_protocol::node::LEASE_INTERVAL;
use sbd_protocol::{BootId, Seen, State, Time};
use std::time::Duration;

/// A node is down once its kubelet has been silent, or it has not been Ready, for this long.
const DOWN_AFTER: Duration = Duration::from_secs(30);

const HEARTBEAT_OVERDUE: Duration = LEASE_INTERVAL.saturating_add(Duration::from_secs(5));

/// Changes that the watches bring this soon after the API has returned may be of any age.
const CATCHING_UP: Duration = Duration::from_secs(3);

/// What was heard from one boot.
#[derive(Clone, Copy, Default)]
pub struct BootHistory {
    pub id: BootId,
    /// When its agent was last heard, by this replica or by an observer.
    pub agent_heard_at: Option<Timestamp>,
    /// An observer has said when that was.
    pub is_observed: bool,
    kubelet_heard_at: Option<Timestamp>,
    /// The `renewTime` that the kubelet's Lease had when this replica first saw it.
    first_renewal: Option<Timestamp>,
    /// Its last heartbeat on the Lease was armed or dying, and told of no shutdown.
    pub would_end_abruptly: bool,
}

impl BootHistory {
    /// The kubelet's own clock is believed only if nothing else is known.
    pub fn last_heard(&self) -> Option<Timestamp> {
        self.agent_heard_at.max(self.kubelet_heard_at).or(self.first_renewal)
    }
}

#[derive(Default)]
pub struct NodeHistory {
    /// The boot that the Node reports.
    pub current: BootHistory,
    /// The boot before it, and when the Node stopped reporting that one.
    pub previous: Option<(BootHistory, Time)>,
    /// The last boot whose end has been considered for an incident.
    pub examined_boot: Option<BootId>,
    pub is_down: bool,
    /// The kubelet has renewed its Lease at least twice in a row, and still does.
    pub is_kubelet_steady: bool,
    /// When the first of those renewals came.
    pub renewing_since: Option<Timestamp>,
    /// Until this time, only a change of the Node or of its Leases can change this history or open an incident.
    pub quiet_until: Time,
    is_kubelet_silent: bool,
    /// When this replica last saw a heartbeat of the current boot arrive on the agent's Lease.
    heartbeat_at: Option<Time>,
    /// When the Node was first seen to report the current boot.
    boot_since: Time,
    stamp: Seen<Option<Time>>,
    renewal: Seen<Option<u64>>,
    renewals_in_a_row: u8,
    is_ready: Seen<bool>,
}

impl NodeHistory {
    /// `silences` is what the observers say of the node. `api_since` is since when the API has answered.
    pub fn observe(
        &mut self,
        cluster: &Cluster,
        node: &NodeView,
        silences: &[Silence],
        api_since: Time,
        now: Now,
    ) {
        let boot = node.boot.unwrap_or_default();
        if self.current.id != boot {
            let old =
                std::mem::replace(&mut self.current, BootHistory { id: boot, ..BootHistory::default() });
            self.previous = (!old.id.is_nil()).then_some((old, now.monotonic));
            (self.heartbeat_at, self.boot_since) = (None, now.monotonic);
        }
        let is_watch_current = now.monotonic >= api_since + CATCHING_UP;
        self.observe_agent(cluster, node, is_watch_current, now);
        self.observe_kubelet(cluster, node, is_watch_current, now);
        let of_this_boot = silences.iter().filter(|silence| silence.boot == boot);
        let observed = of_this_boot.filter_map(Silence::last_heard).filter(|time| *time <= now.wall).max();
        self.current.agent_heard_at = self.current.agent_heard_at.max(observed);
        self.current.is_observed |= observed.is_some();

        // Neither an earlier boot nor the time for which this replica had no API is held against the node.
        let counted_since = api_since.max(self.boot_since);
        let lasted = |since: Time| now.monotonic.since(since.max(counted_since));
        let (silence, wait) = (lasted(self.renewal.since()), cluster.kubelet_wait(&node.name));
        self.is_ready.see(node.is_ready(), now.monotonic);
        self.is_kubelet_steady = self.renewals_in_a_row >= 2 && now.monotonic <= self.renewal.since() + wait;
        // Kubernetes has already waited before it marks a Node Unknown, so a new replica need not wait as long.
        let is_marked = node.has_condition("Ready", "Unknown") && silence > wait;
        let has_lease = self.renewal.value().is_some_and(Option::is_some);
        self.is_kubelet_silent = is_marked || has_lease && silence > DOWN_AFTER.max(2 * wait);
        let is_unready =
            !node.is_ready() && !node.is_shutting_down && lasted(self.is_ready.since()) > DOWN_AFTER;
        // Only the kubelet's writes may be refused. If it has really stopped, the Node soon stops being Ready.
        let is_in_service = node.is_ready() && self.is_agent_on_lease(now);
        self.is_down = self.is_kubelet_silent && !is_in_service || is_unready;
        let has_order = cluster.lease(&node.name).is_some_and(|lease| lease.order.is_some());
        let is_quiet = node.is_ready() && !node.is_fenced() && !has_order;
        self.quiet_until = if is_quiet { self.renewal.since() + wait } else { Time::default() };
    }

    /// Whether the heartbeats of the current boot's agent still arrive on its Lease.
    pub fn is_agent_on_lease(&self, now: Now) -> bool {
        self.heartbeat_at.is_some_and(|at| now.monotonic < at + HEARTBEAT_OVERDUE)
    }

    /// Whether it may be on purpose that the node is down. That is an incident only if it has workloads.
    pub fn may_be_planned(&self, cluster: &Cluster, node: &NodeView) -> bool {
        let has_reason = |reason| cluster.report(&node.name).is_some_and(|report| report.has_reason(reason));
        // A node that has just joined is NotReady for a while, with its kubelet running.
        !self.is_kubelet_silent
            || node.is_cordoned && !node.is_our_cordon
            || node.is_shutting_down
            || node.is_in_maintenance()
            || [AgentReason::ShuttingDown, AgentReason::Stopped, AgentReason::Maintenance]
                .into_iter()
                .any(has_reason)
    }

    fn observe_agent(&mut self, cluster: &Cluster, node: &NodeView, is_watch_current: bool, now: Now) {
        let lease = cluster.lease(&node.name);
        let promise = lease.and_then(|lease| protection::current_promise(node, lease));
        let stamp = promise.map(|promise| promise.stamp);
        if stamp.is_some() && self.stamp.value().is_some_and(|old| *old != stamp) && is_watch_current {
            (self.current.agent_heard_at, self.heartbeat_at) = (Some(now.wall), Some(now.monotonic));
        }
        self.stamp.see(stamp, now.monotonic);
        if let Some((lease, promise)) = lease.zip(promise) {
            self.current.would_end_abruptly =
                promise.state != State::Unarmed && !protection::is_shutting_down(node, lease);
        }
    }

    fn observe_kubelet(&mut self, cluster: &Cluster, node: &NodeView, is_watch_current: bool, now: Now) {
        let renewal = cluster.renewals.get(&node.name).copied();
        let is_overdue = now.monotonic > self.renewal.since() + cluster.kubelet_wait(&node.name);
        if is_overdue {
            self.renewals_in_a_row = 0;
        }
        match self.renewal.value() {
            None => {
                let time = renewal.and_then(|micros| Timestamp::from_microsecond(micros.cast_signed()).ok());
                self.current.first_renewal = time.map(|time| time.min(now.wall));
            }
            Some(old) if *old != renewal && renewal.is_some() => {
                if self.renewals_in_a_row == 0 {
                    self.renewing_since = Some(now.wall);
                }
                self.renewals_in_a_row = self.renewals_in_a_row.saturating_add(1);
                // The first renewal after a gap may come from a new boot that the Node does not show yet.
                if !is_overdue && is_watch_current {
                    self.current.kubelet_heard_at = Some(now.wall);
                }
            }
            Some(_) => {}
        }
        self.renewal.see(renewal, now.monotonic);
    }
}
