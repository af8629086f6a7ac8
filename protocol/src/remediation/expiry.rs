//! R6: what becomes of a remediation that gets nowhere. Its order must not wait for the node to heal
//! and then reset it, and a node that stays unhealthy must still be fenced when that becomes possible.

use super::{
    AfterFencing, Brake, NodeFacts, Origin, Progress, READY_BEFORE_UNCORDON, RemediationFacts, Stage, View,
};
use crate::observer::required_silence;
use crate::promise::State;
use core::time::Duration;

/// How long a request waits for the last healthy node of its config before it fails. A node that
/// was fenced is out for longer, so of two nodes asked to fence each other only one is ever reset.
const LAST_SURVIVOR_WAIT: Duration = Duration::from_secs(10);

impl View<'_> {
    /// Applies the timeouts to `record`, which is the next state of `case`.
    pub(super) fn expire(
        &mut self,
        case: &RemediationFacts,
        mut record: Progress,
        node: &NodeFacts,
    ) -> Progress {
        record.is_overdue |= record.stage == case.record.stage && self.is_overdue(case, node);
        let is_automatic = self.is_automatic(case);
        let may_be_undelivered = !record.is_escalated && self.facts.state() != Some(State::Dying);
        match record.stage {
            Stage::Fencing if is_automatic && record.is_overdue && may_be_undelivered => {
                Progress { stage: Stage::Watching, is_admitted: false, ..record }
            }
            Stage::Watching | Stage::NotArmed
                if is_automatic && record.is_overdue && self.may_retry(case, node) =>
            {
                Progress { stage: Stage::New, is_overdue: false, ..record }
            }
            // With `fencing/mode: none` the Job may only notify someone, and the node then runs on.
            Stage::PowerFailed
                if node.is_healthy()
                    && (node.aftermath == AfterFencing::Nothing || is_automatic && !record.is_belied) =>
            {
                Progress { is_admitted: false, is_overdue: true, ..record }
            }
            _ => record,
        }
    }

    /// Whether a program asked for it because the node is unhealthy, and takes it back when it heals.
    fn is_automatic(&self, case: &RemediationFacts) -> bool {
        match case.origin {
            Origin::Unhealthy => true,
            Origin::Request => self.timers.extra().health_check_requests.contains(&case.id),
            Origin::Passive => false,
        }
    }

    /// A node that can be reached again gets time to turn healthy. Node Health Check may keep its request after that.
    fn may_retry(&mut self, case: &RemediationFacts, node: &NodeFacts) -> bool {
        let since = self.timers.reachable_since(case.id).max(self.timers.ready_since());
        !node.is_healthy() && self.has_come(since + case.timeout.max(READY_BEFORE_UNCORDON))
    }

    fn is_overdue(&mut self, case: &RemediationFacts, node: &NodeFacts) -> bool {
        let allowed = match case.record.stage {
            Stage::Fencing if case.may_cut(node) => return false,
            Stage::Fencing | Stage::Watching => {
                case.timeout
                    + required_silence(self.facts.promise().map_or(Duration::ZERO, |promise| promise.bound))
            }
            Stage::NotArmed => case.timeout,
            Stage::Held(Brake::LastSurvivor) if node.is_healthy() && !self.is_automatic(case) => {
                LAST_SURVIVOR_WAIT
            }
            _ => return false,
        };
        self.has_come(self.timers.stage_since(case.id) + allowed)
    }
}
