//! Remembers how long each fact about a node has been true, on one operator replica's own clock.

use super::announced_reset::OrderAndAnswer;
use super::brakes::Strikes;
use super::disputes::Dispute;
use super::exemptions::PlannedWork;
use super::facts::{ExtraFacts, Facts, Pods};
use super::kubelet_lease::MIN_KUBELET_WAIT;
use super::progress::{Evidence, RemediationId, Stage};
use super::refusals::Refusals;
use super::step::{Step, WriteTarget};
use super::uncordon::ArmingWait;
use crate::promise::{BootId, State};
use crate::time::{Seen, Time};
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

/// The timers of one node. Every replica keeps them, so that one that takes over loses no time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Timers {
    /// The last renewal of the kubelet's Lease.
    pub(super) renewal: Seen<Option<u64>>,
    /// The renewal that the cache last showed. A cache that repeats itself must not undo a fresh read.
    cached_renewal: Option<Option<u64>>,
    /// The renewal that the last fresh read showed. In both fields, the outer `None` means that there has
    /// been no such read, and the inner one that the kubelet has no Lease.
    fresh_renewal: Option<Option<u64>>,
    /// When a renewal last came after a pause, or was first seen.
    pub(super) resumed_at: Time,
    /// The Node's boot, and whether it is Ready.
    pub(super) ready: Seen<(Option<BootId>, bool)>,
    /// When each unhealthy condition appeared, by its type and how long it is tolerated. Its status is
    /// left out, so that Ready going from Unknown to False does not restart the wait.
    unhealthy_since: BTreeMap<(String, Duration), Time>,
    /// The node's count of orders, and so the time since its last order.
    pub(super) strikes: Seen<Strikes>,
    /// The stamp of the promise on the agent's Lease.
    pub(super) promise: Seen<Option<Time>>,
    /// The highest stamp that the Node's boot has promised, and when it was first seen. Unlike `promise`, this
    /// does not change when a cache is behind a fresh read.
    heartbeat: Option<(Time, Time)>,
    /// The last list of the pods, and the boot that it was made for.
    pub(super) pods: Seen<(Option<BootId>, Pods)>,
    /// Whether the last list of the pods had only replaceable ones.
    pub(super) only_replaceable_pods: Seen<bool>,
    pub(super) order: OrderAndAnswer,
    remediations: BTreeMap<RemediationId, RemediationTimers>,
    pub(super) extra: ExtraFacts,
    pub(super) refusals: Refusals,
    pub(super) planned_work: PlannedWork,
    pub(super) dispute: Dispute,
    pub(super) arming_wait: ArmingWait,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct RemediationTimers {
    stage: Seen<Stage>,
    /// For each kind of evidence that the remediation has, how often the kubelet has renewed its Lease since.
    /// Only fresh reads count, since a cache may bring old renewals late.
    renewals: BTreeMap<Evidence, u8>,
    /// When, after the remediation timed out, an order could first have reached the node.
    reachable_since: Option<Time>,
}

impl Timers {
    /// Calls [`observe_with`](Self::observe_with) with no extra facts.
    pub fn observe(&mut self, facts: &Facts, now: Time) {
        self.observe_with(facts, ExtraFacts::default(), now);
    }

    /// Restarts the timer of each fact that has changed. `now` must be read after the last of the facts,
    /// or a fact would seem older than it is.
    pub fn observe_with(&mut self, facts: &Facts, extra: ExtraFacts, now: Time) {
        let stamp = facts.promise().map(|promise| promise.stamp);
        let has_new_heartbeat = self.promise.value().is_some_and(|&before| stamp > before);
        let is_reached = has_new_heartbeat || extra.is_observed && !self.extra.is_observed;
        self.extra = extra;
        self.refusals.forget_old(now);
        let last = if facts.is_fresh { &mut self.fresh_renewal } else { &mut self.cached_renewal };
        let has_changed = last.replace(facts.renewal) != Some(facts.renewal);
        if facts.is_fresh || has_changed {
            self.observe_renewal(facts.renewal, now);
        }
        let boot = facts.target().map(|target| target.boot);
        // The old boot's conditions, refused writes and heartbeats say nothing about a new boot.
        if self.ready.value().is_some_and(|&(before, _)| before != boot) {
            (self.refusals, self.unhealthy_since) = Default::default();
            (self.heartbeat, self.planned_work, self.dispute, self.arming_wait) = Default::default();
            (self.only_replaceable_pods, self.order) = Default::default();
        }
        self.ready.see((boot, facts.node.as_ref().is_some_and(|node| node.is_ready)), now);
        self.strikes.see(facts.strikes(), now);
        self.promise.see(stamp, now);
        if stamp > self.heartbeat.map(|(highest, _)| highest) {
            self.heartbeat = stamp.map(|stamp| (stamp, now));
        }
        self.planned_work.observe(facts, &self.extra, now);
        self.arming_wait.observe(facts, &self.extra, now);
        self.order.observe(facts, now);
        if let Some(pods) = facts.pods {
            self.pods.see((boot, pods), now);
            self.only_replaceable_pods.see(self.extra.has_only_replaceable_pods, now);
        }
        self.observe_conditions(facts, now);
        self.observe_remediations(facts, has_changed && facts.renewal.is_some(), is_reached, now);
        if facts.is_fresh {
            self.observe_dispute(facts, now);
        }
    }

    /// Notes whether the API server refused a step. A deletion of pods counts as refused only if it was
    /// refused for all of them. A conflict is no refusal.
    pub fn note_write(&mut self, step: &Step, is_refused: bool, now: Time) {
        step.object().into_iter().for_each(|object| self.refusals.record(object, is_refused, now));
    }

    /// Whether the last write to `object` was refused, and is still being tried.
    pub fn is_refused(&self, object: WriteTarget) -> bool {
        self.refusals.time_of(object).is_some()
    }

    fn observe_renewal(&mut self, renewal: Option<u64>, now: Time) {
        let was_running = self.renewal.value().is_some()
            && now < self.renewal.since() + self.extra.kubelet_wait.max(MIN_KUBELET_WAIT);
        if self.renewal.value() != Some(&renewal) && !was_running {
            self.resumed_at = now;
        }
        self.renewal.see(renewal, now);
    }

    /// Starts a timer for each new unhealthy condition, and drops the timers of those that have gone.
    fn observe_conditions(&mut self, facts: &Facts, now: Time) {
        let tolerated = facts.node.iter().flat_map(|node| node.symptoms.iter().copied());
        // If the caller gave no types, conditions are told apart only by how long they are tolerated.
        let types = self.extra.symptom_conditions.iter().cloned().chain(core::iter::repeat(String::new()));
        let conditions: Vec<_> = types.zip(tolerated).collect();
        self.unhealthy_since.retain(|condition, _| conditions.contains(condition));
        for condition in conditions {
            self.unhealthy_since.entry(condition).or_insert(now);
        }
    }

    /// `is_reached` says that the node has just sent a heartbeat, or come within an observer's reach.
    fn observe_remediations(&mut self, facts: &Facts, has_renewed: bool, is_reached: bool, now: Time) {
        self.remediations.retain(|id, _| facts.cases.iter().any(|remediation| remediation.id == *id));
        for remediation in &facts.cases {
            let timers = self.remediations.entry(remediation.id).or_default();
            timers.stage.see(remediation.record.stage, now);
            if facts.is_fresh {
                // New evidence starts at zero, since the renewal that was read with it may be older.
                let count = |kind| {
                    timers.renewals.get(&kind).map_or(0, |so_far| so_far.saturating_add(has_renewed.into()))
                };
                timers.renewals = remediation.evidence().map(|kind| (kind, count(kind))).collect();
            }
            let is_waiting = remediation.record.is_overdue && facts.state() == Some(State::Armed);
            // Keep the first time at which the node was reached, for as long as the remediation waits.
            timers.reachable_since =
                timers.reachable_since.or(is_reached.then_some(now)).filter(|_| is_waiting);
        }
    }

    /// Whether a fresh read is needed to see what the kubelet has done since its boot was said to have ended.
    pub(super) fn wants_fresh_renewal(&self, facts: &Facts) -> bool {
        let is_counting = |id| self.remediations.get(&id).is_some_and(|timers| !timers.renewals.is_empty());
        let has_news = self.renewal.value() != self.fresh_renewal.as_ref()
            || self.dispute.was_ready != facts.node.as_ref().map(|node| node.is_ready);
        has_news && facts.is_said_to_have_ended()
            || facts
                .cases
                .iter()
                .any(|remediation| facts.has_evidence(remediation) && !is_counting(remediation.id))
    }

    /// When the newest heartbeat of the Node's boot was first seen, or [`Time::NEVER`] if none has been.
    pub(super) fn heartbeat_at(&self) -> Time {
        self.heartbeat.map_or(Time::NEVER, |(_, seen_at)| seen_at)
    }

    /// When the node will have been unhealthy for too long. Losing the API restarts the wait.
    pub fn unhealthy_at(&self, api_since: Time) -> Time {
        let ends =
            self.unhealthy_since.iter().map(|(&(_, tolerated), &since)| since.max(api_since) + tolerated);
        ends.min().unwrap_or(Time::NEVER)
    }

    /// What the last list of the pods showed, if that list was made for `boot`.
    pub(super) fn last_pods(&self, boot: BootId) -> Option<Pods> {
        self.pods.value().filter(|(listed, _)| *listed == Some(boot)).map(|&(_, pods)| pods)
    }

    pub(super) fn reachable_since(&self, id: RemediationId) -> Time {
        self.remediations.get(&id).and_then(|timers| timers.reachable_since).unwrap_or(Time::NEVER)
    }

    pub(super) fn stage_since(&self, id: RemediationId) -> Time {
        self.remediations.get(&id).map_or(Time::NEVER, |timers| timers.stage.since())
    }

    /// How often the kubelet has renewed its Lease since this remediation got this kind of evidence.
    pub(super) fn renewals_since(&self, id: RemediationId, kind: Evidence) -> u8 {
        self.remediations.get(&id).and_then(|timers| timers.renewals.get(&kind).copied()).unwrap_or(0)
    }
}
