//! R6: what becomes of a remediation that gets nowhere. Its order must not wait for the node to heal
//! and then reset it, and a node that stays unhealthy must still be fenced when that becomes possible.

use super::{Aftermath, Brake, Case, NodeFacts, Origin, Record, SETTLE, Stage, View};
use crate::observer::patience;
use crate::promise::State;
use core::time::Duration;

/// How long a request waits for the last healthy node of its config before it fails. A node that
/// was fenced is out for longer, so of two nodes asked to fence each other only one is ever reset.
const LAST_SURVIVOR_WAIT: Duration = Duration::from_secs(10);

impl View<'_> {
    /// Applies the timeouts to `record`, which is the next state of `case`.
    pub(super) fn expire(&mut self, case: &Case, mut record: Record, node: &NodeFacts) -> Record {
        record.is_overdue |= record.stage == case.record.stage && self.is_overdue(case, node);
        let is_automatic = self.is_automatic(case);
        let may_be_undelivered = !record.is_escalated && self.facts.state() != Some(State::Dying);
        match record.stage {
            Stage::Fencing if is_automatic && record.is_overdue && may_be_undelivered => {
                Record { stage: Stage::Watching, is_admitted: false, ..record }
            }
            Stage::Watching | Stage::NotArmed
                if is_automatic && record.is_overdue && self.may_retry(case) =>
            {
                Record { stage: Stage::New, is_overdue: false, ..record }
            }
            // With `fencing/mode: none` the Job may only notify someone, and the node then runs on.
            Stage::PowerFailed
                if node.is_healthy()
                    && (node.aftermath == Aftermath::Nothing || is_automatic && !record.is_belied) =>
            {
                Record { is_admitted: false, ..record }
            }
            _ => record,
        }
    }

    /// Whether a program asked for it because the node is unhealthy, and takes it back when it heals.
    fn is_automatic(&self, case: &Case) -> bool {
        match case.origin {
            Origin::Unhealthy => true,
            Origin::Request => self.timers.extra().health_check_requests.contains(&case.id),
            Origin::Passive => false,
        }
    }

    /// A node that can be reached again gets time to turn healthy, which ends the remediation.
    fn may_retry(&mut self, case: &Case) -> bool {
        self.has_come(self.timers.reachable_since(case.id) + case.timeout.max(SETTLE))
    }

    fn is_overdue(&mut self, case: &Case, node: &NodeFacts) -> bool {
        let allowed = match case.record.stage {
            Stage::Fencing if case.may_cut(node) => return false,
            Stage::Fencing | Stage::Watching => {
                case.timeout + patience(self.facts.promise().map_or(Duration::ZERO, |promise| promise.bound))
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
