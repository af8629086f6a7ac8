//! Works out the next stage of one remediation: whether it passes the brakes, whether its evidence is
//! believed, and whether the power must be cut (rules R1 and R5).

use super::brakes::{Brake, Storm};
use super::facts::{AfterFencing, NodeFacts, Pods};
use super::planner::Planner;
use super::progress::{Evidence, Origin, Power, Progress, RemediationFacts, Stage};
use crate::node::LEASE_INTERVAL;
use crate::promise::{State, required_silence};
use core::time::Duration;

/// How late a proof may be before the power is cut.
pub(super) const ESCALATION_GRACE: Duration = Duration::from_secs(5);

impl Planner<'_> {
    /// Returns what the remediation's status should record now.
    pub(super) fn next_progress(&mut self, remediation: &RemediationFacts) -> Progress {
        let progress = remediation.record;
        if progress.stage.is_final() {
            return progress;
        }
        let Some(target) = progress.target else { return self.choose_target(remediation) };
        let stage = match self.facts.node.as_ref().filter(|node| node.uid == target.node) {
            // The Node was deleted, or another has taken its name. That does not undo a success.
            None if progress.has_succeeded() => progress.stage,
            None => Stage::NodeGone,
            // A Node that shows no boot id says nothing either way.
            Some(NodeFacts { boot: None, .. }) => progress.stage,
            Some(node) if node.boot == Some(target.boot) => {
                return self.advance_on_same_boot(remediation, node);
            }
            // The Node shows another boot. It has recovered once it is Ready, without our cordon or mark.
            Some(node) => {
                let is_out = node.is_our_cordon || node.fenced.is_some() || !node.is_ready;
                let stage = if is_out { Stage::Rebooted } else { Stage::Recovered };
                return Progress { stage, ..progress.after_new_boot() };
            }
        };
        Progress { stage, ..progress }
    }

    /// Records the Node's current boot before anything else, so that a later boot is never taken for it.
    fn choose_target(&self, remediation: &RemediationFacts) -> Progress {
        let refusal = match self.facts.target() {
            None if self.facts.node.is_none() => Stage::UnknownNode,
            None => Stage::NoBootId,
            Some(target) if remediation.asked.is_some_and(|asked| asked != target.boot) => Stage::WrongBoot,
            target => return Progress { target, ..remediation.record },
        };
        Progress { stage: refusal, ..remediation.record }
    }

    /// Returns the next progress of a remediation whose Node still shows the target boot.
    fn advance_on_same_boot(&mut self, remediation: &RemediationFacts, node: &NodeFacts) -> Progress {
        let (facts, mut progress) = (self.facts, self.check_against_kubelet(remediation));
        progress.is_released |= facts.is_fenced() && node.is_tainted && self.pods() == Some(Pods::Gone);
        let is_believed = |kind| match kind {
            Evidence::Proof => !progress.is_outlived,
            Evidence::Confirmation => !progress.is_vetoed,
            Evidence::PowerOff => !progress.is_belied,
        };
        let has_evidence = remediation.evidence().any(is_believed);
        // A remediation that leaves the workloads alone does not mark the Node, so look at its own evidence.
        let is_ended_by_other = |other: &RemediationFacts| {
            other.id != remediation.id && other.record.stage == Stage::LeftAlone && facts.has_evidence(other)
        };
        // An exemption may begin between the admission and the order, and then takes the admission back.
        let is_under_way = progress.is_escalated || has_evidence || facts.is_ordered();
        if progress.stage == Stage::Fencing && !is_under_way && self.must_spare(remediation) {
            progress.is_admitted = false;
        }
        progress.stage = if !has_evidence && self.awaits_boot_id(progress) {
            Stage::AwaitingKubelet
        } else if progress.is_outlived && !has_evidence {
            self.escalate(remediation, progress, node).unwrap_or(Stage::Outlived)
        } else if progress.is_released {
            Stage::Released
        } else if has_evidence || facts.is_fenced() || facts.cases.iter().any(is_ended_by_other) {
            self.stage_after_boot_ended(progress.stage, node)
        } else if progress.is_admitted {
            self.escalate(remediation, progress, node).unwrap_or(Stage::Fencing)
        } else if progress.is_escalated {
            // Cutting the power failed, and the remediation has given up its admission since.
            Stage::PowerFailed
        } else {
            self.stage_before_order(remediation, node)
        };
        progress.is_admitted |= progress.stage == Stage::Fencing;
        progress.is_escalated |= progress.stage == Stage::PoweringOff;
        self.expire(remediation, progress, node)
    }

    /// Waits for the kubelet to stop, and then releases the workloads or leaves them to someone else.
    fn stage_after_boot_ended(&mut self, current: Stage, node: &NodeFacts) -> Stage {
        if !self.is_kubelet_down() && current != Stage::LeftAlone {
            return Stage::AwaitingKubelet;
        }
        let is_left_alone = current == Stage::LeftAlone || node.aftermath == AfterFencing::Nothing;
        if is_left_alone { Stage::LeftAlone } else { Stage::Releasing }
    }

    /// Returns the stage of power fencing, if it applies. The power is cut only past the brakes, and
    /// only when the watchdog gives no proof.
    fn escalate(
        &mut self,
        remediation: &RemediationFacts,
        progress: Progress,
        node: &NodeFacts,
    ) -> Option<Stage> {
        if progress.is_escalated && (progress.is_belied || remediation.power == Power::Failed) {
            return Some(Stage::PowerFailed);
        }
        // A remediation that has timed out passed the brakes too long ago to cut the power now.
        let is_due = progress.is_admitted
            && !progress.is_overdue
            && self.can_cut_power(remediation, node)
            && !self.must_spare(remediation)
            && (progress.is_escalated || !self.is_new_boot_starting())
            && (progress.is_escalated || progress.is_outlived || self.is_proof_late(remediation));
        is_due.then_some(Stage::PoweringOff)
    }

    /// Whether the agent and the kubelet of a new boot run, although the Node still shows the old one.
    fn is_new_boot_starting(&mut self) -> bool {
        self.has_agent_of_new_boot() && !self.has_kubelet_stopped()
    }

    /// Whether the watchdog should have given a proof by now. The wait counts from the order, or from
    /// the last heartbeat if that is earlier. That heartbeat may have gone to the device, up to one Lease
    /// interval after the last one that we can see. A node that is not armed will never give a proof.
    fn is_proof_late(&mut self, remediation: &RemediationFacts) -> bool {
        let armed = self.facts.promise().filter(|promise| promise.state != State::Unarmed);
        let Some(promise) = armed else { return true };
        let ordered = self.timers.stage_since(remediation.id);
        let due = ordered.min(self.timers.promise.since() + LEASE_INTERVAL) + required_silence(promise.bound);
        self.has_come_or_wait(ordered.max(due) + ESCALATION_GRACE)
    }

    /// Returns `Fencing` if a live node may now be ordered to reset, or else the stage that says why not.
    fn stage_before_order(&mut self, remediation: &RemediationFacts, node: &NodeFacts) -> Stage {
        let Progress { stage, is_overdue, .. } = remediation.record;
        let can_end = self.facts.is_armed() && !node.is_resting || self.can_cut_power(remediation, node);
        if remediation.origin == Origin::Passive {
            Stage::Watching
        } else if remediation.is_called_off {
            Stage::CalledOff
        } else if is_overdue && matches!(stage, Stage::Watching | Stage::Held(_)) {
            stage
        } else if !is_overdue && self.must_spare(remediation) {
            Stage::Held(Brake::Excluded)
        } else if !can_end || is_overdue {
            Stage::NotArmed
        } else if self.facts.is_admitted() {
            // Another remediation of this boot has passed the brakes already.
            Stage::Fencing
        } else {
            self.first_brake(remediation, node).map_or(Stage::Fencing, Stage::Held)
        }
    }

    /// The first brake that blocks an order for this node.
    fn first_brake(&mut self, remediation: &RemediationFacts, node: &NodeFacts) -> Option<Brake> {
        let (brakes, fleet, strikes) = (self.policy.brakes, self.policy.fleet, self.facts.strikes());
        let backoff = brakes.backoff.saturating_mul(2_u32.saturating_pow(strikes.count.saturating_sub(1)));
        let control_plane = fleet.control_plane.filter(|_| brakes.protects_control_plane);
        // A replica that started during a cooldown never saw the storm, and takes it to have just ended.
        let missed_storm =
            fleet.storm == Storm::Never && remediation.record.stage == Stage::Held(Brake::Cooldown);
        let storm =
            if missed_storm { Storm::Ended(self.timers.stage_since(remediation.id)) } else { fleet.storm };
        let checks = [
            (node.is_excluded, Brake::Excluded),
            (remediation.origin == Origin::Unhealthy && !self.policy.is_automatic, Brake::SwitchedOff),
            (brakes.is_capped(strikes), Brake::Cap),
            (
                strikes.count > 0 && !self.has_come_or_wait(self.timers.strikes.since() + backoff),
                Brake::Backoff,
            ),
            (control_plane.is_some_and(|others| others.is_another_out), Brake::ControlPlane),
            (control_plane.is_some_and(|others| !others.is_spare), Brake::Quorum),
            (fleet.others_out >= fleet.others, Brake::LastSurvivor),
            (fleet.others_out >= brakes.budget.of(fleet.others + 1), Brake::Budget),
            (!self.has_come_or_wait(storm.holds_until(brakes.cooldown)), Brake::Cooldown),
        ];
        checks.into_iter().find_map(|(applies, brake)| applies.then_some(brake))
    }
}
