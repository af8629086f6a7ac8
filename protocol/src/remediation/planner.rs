//! What one call of [`plan`](super::plan) works from, and the questions about time that all of its
//! rules ask.

use super::facts::{Facts, Pods, Policy};
use super::kubelet_lease::MIN_KUBELET_WAIT;
use super::step::{Step, WriteTarget};
use super::timers::Timers;
use crate::time::Time;
use core::time::Duration;

/// How long a node must be Ready before our cordon is removed.
pub const READY_BEFORE_UNCORDON: Duration = Duration::from_secs(30);

pub(super) struct Planner<'a> {
    pub facts: &'a Facts,
    pub timers: &'a Timers,
    pub policy: &'a Policy,
    /// The earliest time that a rule is waiting for.
    pub wake: Time,
    /// The one object that may be written to although its last write was refused.
    pub retried: Option<WriteTarget>,
}

impl Planner<'_> {
    /// Whether `time` had come when the facts were read. If not, this brings `wake` forward, so that the
    /// plan is made again at that time.
    pub fn has_come_or_wait(&mut self, time: Time) -> bool {
        let has_come_or_wait = self.facts.begun >= time;
        if !has_come_or_wait {
            self.wake = self.wake.min(time);
        }
        has_come_or_wait
    }

    /// Returns `step`, unless the API server refused the last write to the same object.
    pub fn unless_refused(&self, step: Step) -> Option<Step> {
        let is_refused = |object| self.timers.is_refused(object) && self.retried != Some(object);
        (!step.object().is_some_and(is_refused)).then_some(step)
    }

    /// Whether the kubelet's Lease has gone unrenewed for long enough, while we could reach the API.
    pub fn has_kubelet_stopped(&mut self) -> bool {
        self.has_kubelet_wait_passed(self.timers.renewal.since().max(self.policy.api_since))
    }

    /// Whether a running kubelet would have renewed its Lease between `since` and now.
    pub fn has_kubelet_wait_passed(&mut self, since: Time) -> bool {
        self.has_come_or_wait(since + self.timers.extra.kubelet_wait.max(MIN_KUBELET_WAIT))
    }

    /// How far the deletion of the pods has got. The cache holds no pods, so it goes by the last list.
    pub fn pods(&self) -> Option<Pods> {
        if self.facts.is_fresh { self.facts.pods } else { self.timers.last_pods(self.facts.target()?.boot) }
    }
}
