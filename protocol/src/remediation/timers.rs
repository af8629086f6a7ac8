//! How long each fact about a node has held, on one operator's own clock.

use super::refusals::Refusals;
use super::{ExtraFacts, Facts, Pods, RemediationId, Stage, Step, Strikes, WriteTarget};
use crate::promise::{BootId, State};
use crate::time::{Seen, Time};
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

/// Every replica keeps these, so that one that takes over loses no time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Timers {
    renewal: Seen<Option<u64>>,
    /// A cache that repeats itself says nothing new, and must not undo a fresh read.
    cached_renewal: Option<Option<u64>>,
    fresh_renewal: Option<Option<u64>>,
    ready: Seen<(Option<BootId>, bool)>,
    /// When each symptom of `symptom_boot` appeared, by its condition's type and how long it is
    /// tolerated. The status is left out, so that Ready going from Unknown to False restarts nothing.
    symptoms: BTreeMap<(String, Duration), Time>,
    symptom_boot: Option<BootId>,
    strikes: Seen<Strikes>,
    promise: Seen<Option<Time>>,
    pods: Seen<(Option<BootId>, Pods)>,
    cases: BTreeMap<RemediationId, CaseTimers>,
    extra: ExtraFacts,
    refusals: Refusals,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct CaseTimers {
    stage: Seen<Stage>,
    /// The kubelet's renewals since the proof, the confirmation and the power cut were read. Only
    /// fresh reads count, since a cache may bring old renewals late.
    renewals: [Option<u8>; 3],
    /// When, after the remediation timed out, an order could first have reached the node.
    reachable_since: Option<Time>,
}

impl Timers {
    /// [`observe_with`](Self::observe_with), with no extra facts.
    pub fn observe(&mut self, facts: &Facts, now: Time) {
        self.observe_with(facts, ExtraFacts::default(), now);
    }

    /// `now` must be read after the last of the facts.
    pub fn observe_with(&mut self, facts: &Facts, extra: ExtraFacts, now: Time) {
        let stamp = facts.promise().map(|promise| promise.stamp);
        let has_promised = self.promise.value().is_some_and(|&before| stamp > before);
        let is_reached = has_promised || extra.is_observed && !self.extra.is_observed;
        self.extra = extra;
        self.refusals.forget_old(now);
        let last = if facts.is_fresh { &mut self.fresh_renewal } else { &mut self.cached_renewal };
        let has_changed = last.replace(facts.renewal) != Some(facts.renewal);
        if facts.is_fresh || has_changed {
            self.renewal.see(facts.renewal, now);
        }
        let boot = facts.target().map(|target| target.boot);
        // The kubelet has written a new boot id, so what was refused before says nothing of this boot.
        if self.ready.value().is_some_and(|&(before, _)| before != boot) {
            self.refusals = Refusals::default();
        }
        self.ready.see((boot, facts.node.as_ref().is_some_and(|node| node.is_ready)), now);
        self.strikes.see(facts.strikes(), now);
        self.promise.see(stamp, now);
        if let Some(pods) = facts.pods {
            self.pods.see((boot, pods), now);
        }
        self.observe_symptoms(facts, boot, now);
        self.observe_cases(facts, has_changed && facts.renewal.is_some(), now);
        self.observe_reach(facts, is_reached, now);
    }

    /// Takes note of whether the API server refused a step. A deletion of pods counts as refused only
    /// if none of them moved on. A conflict is no refusal.
    pub fn note_write(&mut self, step: &Step, is_refused: bool, now: Time) {
        if let Some(object) = step.object() {
            self.refusals.record(object, is_refused, now);
        }
    }

    /// Whether the last write to `object` was refused, and is still being tried.
    pub fn is_refused(&self, object: WriteTarget) -> bool {
        self.refusals.time_of(object).is_some()
    }

    fn observe_reach(&mut self, facts: &Facts, is_reached: bool, now: Time) {
        for case in &facts.cases {
            let since = &mut self.cases.entry(case.id).or_default().reachable_since;
            let is_waiting = case.record.is_overdue && facts.state() == Some(State::Armed);
            *since = since.or(is_reached.then_some(now)).filter(|_| is_waiting);
        }
    }

    fn observe_symptoms(&mut self, facts: &Facts, boot: Option<BootId>, now: Time) {
        let tolerated = facts.node.iter().flat_map(|node| node.symptoms.iter().copied());
        let conditions =
            self.extra.symptom_conditions.iter().cloned().chain(core::iter::repeat(String::new()));
        let symptoms: Vec<_> = conditions.zip(tolerated).collect();
        let is_same_boot = core::mem::replace(&mut self.symptom_boot, boot) == boot;
        self.symptoms.retain(|symptom, _| is_same_boot && symptoms.contains(symptom));
        for symptom in symptoms {
            self.symptoms.entry(symptom).or_insert(now);
        }
    }

    fn observe_cases(&mut self, facts: &Facts, has_renewed: bool, now: Time) {
        self.cases.retain(|id, _| facts.cases.iter().any(|case| case.id == *id));
        for case in &facts.cases {
            let timers = self.cases.entry(case.id).or_default();
            timers.stage.see(case.record.stage, now);
            if facts.is_fresh {
                let count = |so_far: Option<u8>| so_far.map_or(0, |n| n.saturating_add(has_renewed.into()));
                let claims = [case.is_proven(), case.is_confirmed(), case.is_powered_off()];
                for (renewals, is_claimed) in timers.renewals.iter_mut().zip(claims) {
                    *renewals = is_claimed.then(|| count(*renewals));
                }
            }
        }
    }

    /// Whether the kubelet may have renewed, uncounted, since someone called its boot dead.
    pub(super) fn wants_fresh_renewal(&self, facts: &Facts) -> bool {
        let is_counting = |id| self.cases.get(id).is_some_and(|it| it.renewals.iter().any(Option::is_some));
        let has_news = self.renewal.value() != self.fresh_renewal.as_ref();
        facts.cases.iter().any(|case| case.is_claimed_for(facts) && (has_news || !is_counting(&case.id)))
    }

    /// When the node will have been unhealthy for too long. A break in the API restarts the wait.
    pub fn unhealthy_at(&self, api_since: Time) -> Time {
        let ends = self.symptoms.iter().map(|(&(_, tolerated), &since)| since.max(api_since) + tolerated);
        ends.min().unwrap_or(Time::NEVER)
    }

    pub(super) fn kubelet_still_since(&self) -> Time {
        self.renewal.since()
    }

    pub(super) fn ready_since(&self) -> Time {
        self.ready.since()
    }

    pub(super) fn struck(&self) -> Time {
        self.strikes.since()
    }

    /// When the promise on the Lease last changed.
    pub(super) fn promised(&self) -> Time {
        self.promise.since()
    }

    pub(super) fn pods_changed_at(&self) -> Time {
        self.pods.since()
    }

    pub(super) fn last_pods(&self, boot: BootId) -> Option<Pods> {
        self.pods.value().filter(|(listed, _)| *listed == Some(boot)).map(|&(_, pods)| pods)
    }

    pub(super) fn extra(&self) -> &ExtraFacts {
        &self.extra
    }

    pub(super) fn refusals(&self) -> &Refusals {
        &self.refusals
    }

    pub(super) fn reachable_since(&self, case: RemediationId) -> Time {
        self.cases.get(&case).and_then(|timers| timers.reachable_since).unwrap_or(Time::NEVER)
    }

    pub(super) fn stage_since(&self, case: RemediationId) -> Time {
        self.cases.get(&case).map_or(Time::NEVER, |timers| timers.stage.since())
    }

    /// The kubelet's renewals since the proof, the confirmation and the power cut.
    pub(super) fn renewals(&self, case: RemediationId) -> [u8; 3] {
        self.cases.get(&case).map(|it| it.renewals.map(Option::unwrap_or_default)).unwrap_or_default()
    }
}
