//! What really happened to one machine, as the checkers remember it.

use super::reachability::{MIN_RECOVERY, Reachability};
use crate::executor::Pid;
use crate::secs;
use sbd_protocol::remediation::WriteTarget;
use sbd_protocol::{BootId, Terms, Time, WitnessSet};
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;
use uuid::Uuid;

#[derive(Default)]
pub struct History {
    /// The running boot, or the last one if the machine is off.
    pub boot: BootId,
    pub boot_ended_at: Time,
    /// When the kubelet last changed its Node's status.
    pub status_posted_at: Time,
    pub kubelet_renewed_at: Time,
    pub desired_state_changed_at: Time,
    /// When the promise on the Lease last changed, or an admin last changed the node's objects.
    pub objects_changed_at: Time,
    /// The last terms that this boot wrote to its lock file. After a write that failed, they are the old or
    /// the new ones, whichever have the shorter timeout.
    pub terms: Option<Terms>,
    /// The boots that were ever given an order.
    pub ordered_boots: Vec<BootId>,
    /// The boots for which a remediation has ever passed the brakes.
    pub admitted_boots: Vec<BootId>,
    /// The last boot that reported a shutdown, and when that was first noticed.
    pub shutdown_noticed: Option<(BootId, Time)>,
    /// Since when the node has been down and unarmed, with pods and without a remediation.
    pub stranded_since: Option<Time>,
    /// Whether a failed write has landed late on the slot. An observer takes that for stale storage.
    pub had_late_write: bool,
    /// The objects whose last write by the operator was refused.
    pub refused_objects: BTreeSet<WriteTarget>,
    /// When a write to the Node or the pods last succeeded after such a refusal.
    pub refusal_ended_at: Time,
    pub force_deleted_pods: Vec<Uuid>,
    /// The sets of witnesses under which this boot's last agent had to count its heartbeats.
    pub witness_sets: Vec<WitnessSet>,
    /// When a peer last took one of the node's heartbeats as new.
    pub heard_by_peer_at: Time,
    /// When an order was last taken off the Lease.
    pub order_withdrawn_at: Time,
    pub reachability: Reachability,
    pub agent_stalls: Vec<Range<Time>>,
    /// Until when this boot's agent could not feed the watchdog: it was stalled or absent for too long, or a
    /// system call failed.
    pub impaired_until: Option<Time>,
    /// When this boot's agent was last killed in a way that let its successor resume.
    pub killed_at: Option<Time>,
    /// The same, for a kill with a quick restart from a current checkpoint, which needs no witness.
    pub restarted_at: Option<Time>,
    /// When this boot's agent last handed the watchdog over with a current checkpoint.
    pub handed_over_at: Option<Time>,
    /// The last agent that closed the watchdog on purpose without stopping it.
    pub closed_by: Option<Pid>,
    /// If the watchdog was left to a shutdown: until when that shutdown is in good time.
    pub shutdown_allowed_until: Option<Time>,
    pub has_run_first_release: bool,
    /// Since when this boot has promised `Armed` without a break.
    pub armed_since: Option<Time>,
}

impl History {
    /// Forgets what applied only to the previous boot.
    pub fn begin_boot(&mut self, boot: BootId) {
        (self.boot, self.terms, self.impaired_until, self.killed_at) = (boot, None, None, None);
        (self.restarted_at, self.handed_over_at, self.has_run_first_release) = (None, None, false);
        (self.shutdown_allowed_until, self.armed_since) = (None, None);
        self.witness_sets.clear();
    }

    /// Returns whether heartbeats on the device keep the node running.
    pub fn relies_on_device(&self) -> bool {
        self.witness_sets.iter().all(|set| !set.drops_device)
    }

    /// Notes that the agent cannot feed the watchdog until `until`, so that a reset by then is excused.
    pub fn impair_until(&mut self, until: Time) {
        self.impaired_until = self.impaired_until.max(Some(until));
    }

    /// Returns whether the node has been without all its witnesses, or has backed off from the API, at any time
    /// since [`MIN_RECOVERY`] before `time`.
    pub fn had_outage_since(&self, time: Time, now: Time) -> bool {
        let timeout = self.terms.as_ref().map(|terms| terms.settings.timeout).unwrap_or_default();
        let outages = self.reachability.outages(timeout, now);
        self.reachability.was_backing_off(&(time..now))
            || outages.iter().any(|outage| time <= outage.span.end + MIN_RECOVERY)
    }

    /// Returns how long after its cause a reset can come. The watchdog may be pinged once more when it is
    /// closed, and then its timer must run out. A boot that has never armed gets a generous minute.
    pub fn max_reset_delay(&self) -> Duration {
        self.terms.as_ref().map_or(secs(60), |terms| 2 * terms.timeouts.long() + MIN_RECOVERY)
    }
}
