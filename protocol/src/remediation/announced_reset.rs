//! When a node's own announcement of its reset stands in for the kubelet's wait (rule R3).
//!
//! That wait has two jobs. It catches a boot that outlives its proof, and a new boot whose kubelet has not posted
//! its boot id. Both can be done sooner for a node that has just answered an order on its Lease:
//!
//! - Its agent withdraws the announcement if it still runs after [`RESET_NOTICE`]. It reached the API a moment
//!   before, so an announcement that stands means that the agent has stopped.
//! - The old boot still ran when it answered. So a renewal of the kubelet's Lease that was seen before the order
//!   is not a new boot's, and if there has been none since, no new boot's kubelet runs.

use super::facts::Facts;
use super::planner::Planner;
use super::progress::RemediationFacts;
use crate::node::RESET_NOTICE;
use crate::promise::State;
use crate::time::{Seen, Time};
use core::time::Duration;

/// The least time that a withdrawal gets to reach the Lease.
const TIME_TO_WITHDRAW: Duration = Duration::from_millis(900);

/// What has been seen of one order, and of the node's answer to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct OrderAndAnswer {
    /// When the last fresh read began that showed the node as armed, and about to get its order.
    before_order: Option<Time>,
    /// The stamp of the promise `Dying`.
    answer: Seen<Time>,
}

impl OrderAndAnswer {
    pub fn observe(&mut self, facts: &Facts, now: Time) {
        if facts.is_fresh && !facts.is_ordered() {
            let is_about_to_be_ordered = facts.is_admitted() && facts.state() == Some(State::Armed);
            *self = Self { before_order: is_about_to_be_ordered.then_some(facts.begun), ..Self::default() };
        } else if let Some(promise) = facts.promise().filter(|promise| promise.state == State::Dying) {
            self.answer.see(promise.stamp, now);
        }
    }
}

impl Planner<'_> {
    /// Whether no kubelet runs on the node, by the kubelet's wait or by the node's announcement.
    pub(super) fn is_kubelet_down(&mut self) -> bool {
        self.has_kubelet_stopped() || self.has_reset_as_announced()
    }

    fn has_reset_as_announced(&mut self) -> bool {
        let (facts, timers) = (self.facts, self.timers);
        let Some(before_order) = timers.order.before_order else { return false };
        let answered_at = timers.order.answer.since();
        // The time that the order and its answer took shows how slow the API and the node are.
        let wait = RESET_NOTICE + TIME_TO_WITHDRAW + answered_at.since(before_order).saturating_mul(2);
        facts.state() == Some(State::Dying)
            && timers.extra.is_resetting
            && facts.current().any(RemediationFacts::is_proven)
            && timers.renewal.since().max(self.policy.api_since) <= before_order
            && self.has_come_or_wait(answered_at + wait)
    }
}
