//! What the operator does about one node (R1, R3 to R6, and the trigger that kills).
//!
//! The operator gathers [`Facts`], shows them to the node's [`Timers`], and asks [`plan`] for one
//! [`Step`]. Each step is one write, and all progress is in the facts, so any replica can carry on
//! after any step. A replica that knows less only waits longer.

mod brakes;
mod case;
mod expiry;
mod facts;
mod kubelet_lease;
mod refusals;
mod timers;

pub use brakes::{Brake, Brakes, Budget, ControlPlane, Fleet, STRIKE_MEMORY, Storm, Strikes};
pub use case::{Origin, Power, Progress, RemediationFacts, RemediationId, Stage, Target};
pub use facts::{AfterFencing, ExtraFacts, Facts, LeaseFacts, NodeFacts, Pods, Policy, PowerControl};
pub use kubelet_lease::KubeletLease;
pub use refusals::{RETRY_REFUSED, WriteTarget};
pub use timers::Timers;

use crate::promise::{BootId, State};
use crate::time::Time;
use core::time::Duration;

/// The shortest wait for a kubelet's Lease, which suits the default `nodeLeaseDurationSeconds`.
/// [`KubeletLease`] gives the wait for any other.
pub const MIN_KUBELET_WAIT: Duration = Duration::from_secs(12);

/// Between the last pod's deletion and the taint. Taint eviction deletes by name, so it must not
/// learn of the taint while it still knows the old pods, or it evicts their replacements.
pub const TAINT_DELAY: Duration = Duration::from_millis(500);

/// How long a node is Ready before our cordon is lifted.
pub const READY_BEFORE_UNCORDON: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Plan again at this time, or when a fact changes.
    Wait(Time),
    /// Read the facts afresh, and plan again.
    Refresh,
    /// Write this remediation's status.
    Record(RemediationId, Progress),
    /// Create a remediation for a boot that has been unhealthy for too long.
    Open(BootId),
    /// Delete a remediation of ours whose node got well before its order.
    Withdraw(RemediationId),
    /// Cordon the Node, and mark the cordon as ours.
    Cordon,
    /// Write these on the Lease.
    Order(Option<BootId>, Strikes),
    /// Record the fenced boot on the Node.
    MarkFenced(BootId),
    /// Delete the listed pods gracefully, so that no kubelet will start them again.
    DeleteGracefully,
    /// Force-delete the listed pods by UID.
    ForceDelete,
    Taint,
    DeleteNode,
    /// Remove the taint if it is ours, and the record of the fenced boot.
    Untaint,
    Uncordon,
}

/// Every write but the two on pods must be a compare-and-swap on the object in `facts`.
pub fn plan(facts: &Facts, timers: &Timers, policy: &Policy) -> Step {
    let mut view = View { facts, timers, policy, wake: Time::NEVER, retried: None };
    // Refused writes come last and take turns, so that a slow refusal starves no other step.
    let step = view.step().or_else(|| {
        timers.refusals().iter().find_map(|(object, refused_at)| {
            view.retried = Some(object);
            view.has_come(refused_at + RETRY_REFUSED).then(|| view.step())?
        })
    });
    match step {
        // A cache may be any age, so it only ever tells us when to look.
        Some(_) if !facts.is_fresh => Step::Refresh,
        Some(step) => step,
        None if !facts.is_fresh && timers.wants_fresh_renewal(facts) => Step::Refresh,
        None => Step::Wait(view.wake),
    }
}

struct View<'a> {
    facts: &'a Facts,
    timers: &'a Timers,
    policy: &'a Policy,
    /// The earliest timer that was asked about and has not run out.
    wake: Time,
    /// The one object that may be written to although its last write was refused.
    retried: Option<WriteTarget>,
}

impl View<'_> {
    /// Whether `time` had come when the facts were read.
    fn has_come(&mut self, time: Time) -> bool {
        let has_come = self.facts.begun >= time;
        if !has_come {
            self.wake = self.wake.min(time);
        }
        has_come
    }

    fn step(&mut self) -> Option<Step> {
        let facts = self.facts;
        // The status goes first, so that nothing is done to a node that no record explains.
        for case in &facts.cases {
            if case.is_needless(facts) {
                return Some(Step::Withdraw(case.id));
            }
            let record = self.judge(case);
            if record != case.record {
                return Some(Step::Record(case.id, record));
            }
        }
        let node = facts.node.as_ref()?;
        let boot = node.boot?;
        if facts.is_fenced_in_error() {
            return self.unless_refused(Step::Untaint);
        }
        let is_releasing = facts.is_fenced() || facts.has_stage(Stage::Releasing);
        let is_admitted = facts.cases.iter().any(|case| case.is_admitted_for(facts));
        let is_doomed = is_releasing || is_admitted;
        let node_step = if node.fenced.is_some_and(|fenced| fenced != boot) {
            Some(Step::Untaint)
        } else {
            (is_doomed && !node.is_cordoned).then_some(Step::Cordon)
        };
        if let Some(step) = node_step.and_then(|step| self.unless_refused(step)) {
            Some(step)
        } else if let Some(step) = self.order(is_doomed.then_some(boot), is_admitted) {
            Some(step)
        } else if is_releasing {
            self.release(node, boot)
        } else if is_doomed {
            None
        } else {
            self.recover(node).or_else(|| self.trigger(node, boot))
        }
    }

    fn unless_refused(&self, step: Step) -> Option<Step> {
        let is_refused =
            |object| self.timers.refusals().time_of(object).is_some() && self.retried != Some(object);
        (!step.object().is_some_and(is_refused)).then_some(step)
    }

    /// R1. A released boot gets an order too, in case it was only paused. Only an order that passed
    /// the brakes counts against them: a node that died by itself was not reset by us.
    fn order(&mut self, order: Option<BootId>, is_admitted: bool) -> Option<Step> {
        let lease = self.facts.lease.as_ref()?;
        let strikes = match order.filter(|_| is_admitted) {
            Some(boot) => lease.strikes.with(boot),
            None if lease.strikes.count > 0 && self.has_come(self.timers.struck() + STRIKE_MEMORY) => {
                Strikes::default()
            }
            None => lease.strikes,
        };
        let has_changed = (order, strikes) != (lease.order, lease.strikes);
        self.unless_refused(Step::Order(order, strikes)).filter(|_| has_changed)
    }

    fn kubelet_is_still(&mut self) -> bool {
        self.kubelet_has_had_time(self.timers.kubelet_still_since().max(self.policy.api_since))
    }

    fn kubelet_has_had_time(&mut self, since: Time) -> bool {
        self.has_come(since + self.timers.extra().kubelet_wait.max(MIN_KUBELET_WAIT))
    }

    /// A cache has no pods, so it goes by the last list.
    fn pods(&self) -> Option<Pods> {
        if self.facts.is_fresh { self.facts.pods } else { self.timers.last_pods(self.facts.target()?.boot) }
    }

    /// R3. The pods are listed before the Node and the kubelet's Lease are read. So when a condemned
    /// pod is forced, no new boot had shown itself before it was condemned, however long we stall.
    /// That holds with or without the marks on the Node.
    fn release(&mut self, node: &NodeFacts, boot: BootId) -> Option<Step> {
        let is_outlived = |case: &RemediationFacts| case.is_for(self.facts) && case.record.is_outlived;
        let is_believed = self.facts.has_stage(Stage::Releasing) || self.facts.has_stage(Stage::Released);
        let is_disputed = self.facts.cases.iter().any(is_outlived) && !is_believed;
        if node.is_tainted && self.pods() == Some(Pods::Gone) {
            // Kubernetes frees volumes at once only while it can see the taint.
            let is_due = node.aftermath == AfterFencing::DeleteNode && !node.has_volumes;
            let may_delete = is_due && self.facts.has_stage(Stage::Released) && self.kubelet_is_still();
            return self.unless_refused(Step::DeleteNode).filter(|_| may_delete);
        }
        if is_disputed || !self.kubelet_is_still() || node.aftermath == AfterFencing::Nothing {
            return None;
        }
        if let Some(step) = self.unless_refused(Step::MarkFenced(boot)).filter(|_| node.fenced.is_none()) {
            return Some(step);
        }
        // What refused our writes may have refused those of a new boot's kubelet, which hid that boot.
        if self.timers.refusals().ended_at.is_some_and(|time| !self.kubelet_has_had_time(time)) {
            return None;
        }
        let deletion = match self.pods() {
            None => Some(Step::Refresh),
            Some(Pods::Bound) => self.unless_refused(Step::DeleteGracefully),
            Some(Pods::Terminating) => self.unless_refused(Step::ForceDelete),
            Some(Pods::Gone) => None,
        };
        deletion.or_else(|| self.taint(node))
    }

    /// A pod whose deletion is refused does not hold up the taint, which frees the other pods' volumes.
    fn taint(&mut self, node: &NodeFacts) -> Option<Step> {
        let refused_at = self.timers.refusals().time_of(WriteTarget::Pods).unwrap_or_default();
        let last_deletion = self.timers.pods_changed_at().max(refused_at);
        let is_due = !node.is_tainted && self.has_come(last_deletion + TAINT_DELAY);
        self.unless_refused(Step::Taint).filter(|_| is_due)
    }

    /// R4.
    fn recover(&mut self, node: &NodeFacts) -> Option<Step> {
        // Someone has lifted it for us. A later cordon is theirs.
        let is_lifted = !node.is_cordoned;
        let is_fit = node.is_ready
            && self.facts.state() != Some(State::Dying)
            && !self.policy.brakes.is_capped(self.facts.strikes());
        let is_due = node.is_our_cordon
            && (is_lifted || is_fit && self.has_come(self.timers.ready_since() + READY_BEFORE_UNCORDON));
        self.unless_refused(Step::Uncordon).filter(|_| is_due)
    }

    fn trigger(&mut self, node: &NodeFacts, boot: BootId) -> Option<Step> {
        let is_taken = self.facts.cases.iter().any(|case| case.stands_for(self.facts));
        // A node on its way back gets time. If it dies there, only a watchdog would show that unasked.
        let can_end = match self.facts.state() {
            Some(State::Armed) => !node.is_our_cordon,
            _ => node.switch == PowerControl::Automatic,
        };
        let may_open =
            self.policy.is_automatic && can_end && !(node.is_excluded || node.is_resting || is_taken);
        (may_open && self.has_come(self.timers.unhealthy_at(self.policy.api_since)))
            .then_some(Step::Open(boot))
    }
}
