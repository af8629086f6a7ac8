//! One state of the operator's model: the API's objects, the operator's memory, and what is really so.

use super::invariants;
use super::moves::Move;
use crate::actors::{operator, operator_writes};
use crate::model::search::Failure;
use crate::secs;
use crate::setup::{Setup, seat_on_device};
use crate::state::api_objects::{ApiObjects, Pod};
use sbd_protocol::remediation::{
    ExtraFacts, Facts, Fleet, NodeFacts, Policy, PowerControl, Progress, RemediationId, Stage, Step, Timers,
    plan,
};
use sbd_protocol::{BootId, LeasePromise, Promise, State as Watchdog, Time};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::LazyLock;
use std::time::Duration;
use uuid::Uuid;

pub const OLD_BOOT: BootId = Uuid::from_u128(1);
pub const NEW_BOOT: BootId = Uuid::from_u128(2);

/// The ids of the remediations, by who creates them.
pub const BY_OPERATOR: RemediationId = Uuid::from_u128(3);
pub const BY_OBSERVER: RemediationId = Uuid::from_u128(4);
pub const BY_HEALTH_CHECK: RemediationId = Uuid::from_u128(5);
pub const BY_PERSON: RemediationId = Uuid::from_u128(6);

/// The time between two renewals of the kubelet's Lease, and between two heartbeats.
pub const INTERVAL: Duration = secs(10);
/// The bound that the agent promises, except in a shutdown.
const BOUND: Duration = secs(12);
/// The time from an agent's announcement of a reset until its withdrawal is on the Lease, at the latest.
pub const WITHDRAWAL_LANDS_AFTER: Duration = Duration::from_millis(1400);
/// How long the operator tolerates NotReady.
pub const UNHEALTHY_AFTER: Duration = secs(20);
pub const SHUTDOWN_TIMEOUT: Duration = secs(60);

static SETUP: LazyLock<Setup> =
    LazyLock::new(|| Setup { shutdown_hold: SHUTDOWN_TIMEOUT, ..Setup::default() });

/// What the operator does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activity {
    /// It waits until this time, or until an object changes.
    Waiting(Time),
    /// It plans from its cache.
    Woken,
    /// It has just written, and so reads from the API server again.
    Writing,
}

/// What is really so, whatever the API shows. The invariants judge by this.
#[derive(Clone, Default, Hash)]
pub struct Truth {
    /// The boot that runs, if any.
    pub boot: Option<BootId>,
    pub is_kubelet_running: bool,
    pub is_agent_running: bool,
    pub renewed_at: Time,
    /// When the old boot's last promise runs out.
    pub promised_end: Time,
    pub last_event_at: Time,
    pub is_cordoned_by_admin: bool,
    /// Until when a shutdown is in good time.
    pub shutdown_ends: Option<Time>,
    /// From when a proof may be reported as false: the old boot runs, or the new one has taken too long.
    pub may_doubt_proof_from: Time,
    pub is_proven: bool,
    /// How many renewals since the proof the running operator has had time to see, up to two.
    pub renewals_after_proof: u8,
    /// Whether an operator has had time to act on two such renewals.
    pub is_proof_disputed: bool,
    pub was_ordered: bool,
    /// When the old boot, if it still runs, withdraws the announcement of its reset.
    pub withdraws_at: Option<Time>,
}

#[derive(Clone)]
pub struct State {
    pub now: Time,
    pub objects: ApiObjects,
    pub truth: Truth,
    pub watchdog: Watchdog,
    pub activity: Activity,
    pub timers: Timers,
    pub operator_started_at: Time,
    /// One bit for each event that has happened.
    pub past_events: u32,
    /// What was wrong with the operator's last write.
    pub wrong_write: Option<Failure>,
}

impl State {
    /// Returns a healthy node with one workload.
    pub fn new(watchdog: Watchdog, switch: PowerControl) -> Self {
        let mut objects = ApiObjects::new(&SETUP, 0);
        objects.node.value =
            Some(NodeFacts { boot: Some(OLD_BOOT), is_ready: true, switch, ..NodeFacts::default() });
        objects.has_fence_agent = switch != PowerControl::None;
        objects.pods.push(Pod { uid: Uuid::nil(), is_terminating: false });
        let mut state = Self {
            now: Time(0),
            objects,
            truth: Truth {
                boot: Some(OLD_BOOT),
                is_kubelet_running: true,
                is_agent_running: true,
                ..Truth::default()
            },
            watchdog,
            activity: Activity::Woken,
            timers: Timers::default(),
            operator_started_at: Time(0),
            past_events: 0,
            wrong_write: None,
        };
        state.send_heartbeat();
        state
    }

    pub fn node(&self) -> &NodeFacts {
        self.objects.node.value.as_ref().expect("no move deletes the Node")
    }

    pub fn shows_new_boot(&self) -> bool {
        self.node().boot == Some(NEW_BOOT)
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.activity, Activity::Waiting(_))
    }

    pub fn elapsed(&self) -> Duration {
        self.now.since(Time(0))
    }

    /// The time since the last event.
    pub fn quiet_for(&self) -> Duration {
        self.now.since(self.truth.last_event_at)
    }

    pub fn statuses(&self) -> impl Iterator<Item = Progress> {
        self.objects.remediations.iter().map(|stored| stored.value.record)
    }

    pub fn has_stage(&self, stage: Stage) -> bool {
        self.statuses().any(|status| status.stage == stage)
    }

    pub fn has_happened(&self, event: Move) -> bool {
        self.past_events & 1 << event as u32 != 0
    }

    pub fn wake_operator(&mut self) {
        if self.is_waiting() {
            self.activity = Activity::Woken;
        }
    }

    pub fn tick(&mut self) {
        let Activity::Waiting(until) = self.activity else {
            panic!("time passed while the operator had work")
        };
        assert!(until > self.now, "the operator waits for a time that has come");
        let interval = INTERVAL.as_nanos() as u64;
        let next_renewal = Time((self.now.0 / interval + 1) * interval);
        self.now = until.min(next_renewal).min(self.truth.withdraws_at.unwrap_or(Time::NEVER));
        if self.truth.withdraws_at.take_if(|time| *time == self.now).is_some()
            && self.truth.boot == Some(OLD_BOOT)
        {
            self.objects.lease.edit().iter_mut().for_each(|lease| lease.is_resetting = false);
            self.wake_operator();
        }
        if self.now == next_renewal {
            self.renew_kubelet_lease();
            self.send_heartbeat();
        }
        if self.now == until {
            self.wake_operator();
        }
    }

    /// Renews the kubelet's Lease, if the kubelet runs.
    pub fn renew_kubelet_lease(&mut self) {
        if !self.truth.is_kubelet_running {
            return;
        }
        // Two changes that the operator reads together could have come in either order.
        if self.truth.is_proven && self.is_waiting() {
            self.truth.renewals_after_proof = (self.truth.renewals_after_proof + 1).min(2);
        }
        self.truth.renewed_at = self.now;
        self.objects.kubelet_renewals += 1;
        self.wake_operator();
    }

    /// Writes a promise on the agent's Lease, if the agent runs.
    pub fn send_heartbeat(&mut self) {
        let Some(boot) = self.truth.boot.filter(|_| self.truth.is_agent_running) else { return };
        let bound = if self.objects.is_shutting_down { SHUTDOWN_TIMEOUT } else { BOUND };
        let (seat, stamp, state) = (seat_on_device(0, 0), self.now, self.watchdog);
        let promise = Promise { node: String::new(), boot, seat, stamp, state, bound };
        let lease = self.objects.lease.edit().as_mut().expect("no move deletes the Lease");
        lease.promise = Some(LeasePromise { promise, device_stamp: None });
        if boot == OLD_BOOT {
            self.truth.promised_end = stamp + bound;
        }
        self.wake_operator();
    }

    /// Makes one pass of the operator's loop. Its cache is up to date, and its write follows its read at once.
    pub fn reconcile(&mut self) {
        let mut step = self.plan_from(&self.objects.cached_facts(self.now));
        if step == Step::Refresh || self.activity == Activity::Writing {
            step = self.plan_from(&self.objects.fresh_facts(self.now));
        }
        if let Step::Wait(until) = step {
            self.activity = Activity::Waiting(until);
            self.truth.is_proof_disputed |= self.truth.renewals_after_proof == 2;
            return;
        }
        self.wrong_write = invariants::wrong_write(self, &step);
        let planned_from = self.objects.clone();
        operator_writes::edit(&SETUP, &mut self.objects, &planned_from, &step, || BY_OPERATOR)
            .expect("nothing has changed since the read");
        self.truth.was_ordered |= self.objects.order().is_some();
        self.activity = Activity::Writing;
    }

    /// Plans for a node whose two neighbours are healthy.
    fn plan_from(&mut self, facts: &Facts) -> Step {
        self.timers.observe_with(facts, self.extra_facts(), self.now);
        let fleet = Fleet { others: 2, ..Fleet::default() };
        let policy =
            Policy { is_automatic: true, fleet, api_since: self.operator_started_at, ..Policy::default() };
        plan(facts, &self.timers, &policy)
    }

    fn extra_facts(&self) -> ExtraFacts {
        operator::extra_facts(&SETUP, &self.objects)
    }
}

/// The objects count only by what the operator reads from them, and not by their versions.
impl Hash for State {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.objects.fresh_facts(self.now), self.extra_facts(), &self.truth, &self.timers).hash(hasher);
        (self.activity, self.operator_started_at, self.past_events, self.wrong_write.is_some()).hash(hasher);
    }
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (node, stages) = (self.node(), self.statuses().map(|status| status.stage).collect::<Vec<_>>());
        write!(out, "{:?}, remediations {stages:?}", self.elapsed())?;
        let marks = [
            (self.statuses().any(|status| status.is_outlived), "disputed"),
            (!node.is_ready, "NotReady"),
            (node.is_cordoned, "cordoned"),
            (self.objects.order().is_some(), "ordered"),
            (node.fenced.is_some(), "fenced"),
            (self.objects.pods.is_empty(), "no pods"),
            (node.is_tainted, "tainted"),
        ];
        marks.iter().filter(|(applies, _)| *applies).try_for_each(|(_, mark)| write!(out, ", {mark}"))
    }
}
