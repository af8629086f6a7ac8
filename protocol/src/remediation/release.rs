//! The steps that release a dead node's workloads: mark the Node, delete its pods, and taint it (rule R3).

use super::facts::{AfterFencing, NodeFacts, Pods};
use super::planner::Planner;
use super::progress::Stage;
use super::step::{Step, WriteTarget};
use crate::promise::BootId;
use crate::time::Time;
use core::time::Duration;

/// The wait between the last pod's deletion and the taint. Kubernetes' taint eviction controller deletes
/// pods by name. If it saw the taint while it still knew the old pods, it would evict their replacements.
pub const TAINT_DELAY: Duration = Duration::from_millis(500);

/// The least wait between the release and the deletion of the Node. A volume without a CSI driver has no
/// VolumeAttachment to show when it is detached, and Kubernetes needs the taint until then.
const NODE_DELETION_DELAY: Duration = Duration::from_secs(5);

impl Planner<'_> {
    /// Returns the next step of the release, or `None` while it has to wait.
    ///
    /// The pods are listed before the Node and the kubelet's Lease are read. So a pod is force-deleted
    /// only if no new boot had appeared by the time that the pod was terminating, however long the
    /// operator stalls. No kubelet starts a terminating pod. This holds even if the Node cannot be marked.
    pub(super) fn release(&mut self, node: &NodeFacts, boot: BootId) -> Option<Step> {
        let facts = self.facts;
        if node.is_tainted && self.pods() == Some(Pods::Gone) {
            // Kubernetes frees volumes at once only while it can see the taint, so the Node stays until then.
            let is_due = node.aftermath == AfterFencing::DeleteNode && !node.has_volumes;
            let released = facts.current().filter(|case| case.record.stage == Stage::Released);
            let released_at = released.map(|case| self.timers.stage_since(case.id)).min();
            let may_delete = is_due
                && released_at.is_some_and(|time| self.has_come_or_wait(time + NODE_DELETION_DELAY))
                && self.has_kubelet_stopped();
            return self.unless_refused(Step::DeleteNode).filter(|_| may_delete);
        }
        // If the kubelet has outlived a proof, the release goes on only if other evidence is believed.
        let is_believed = facts.has_stage(Stage::Releasing) || facts.has_stage(Stage::Released);
        let is_disputed = facts.is_proof_outlived() && !is_believed;
        if is_disputed || !self.is_kubelet_down() || node.aftermath == AfterFencing::Nothing {
            return None;
        }
        if let Some(step) = self.unless_refused(Step::MarkFenced(boot)).filter(|_| node.fenced.is_none()) {
            return Some(step);
        }
        // A webhook that refused our writes may have refused a new boot's kubelet too, and so hidden that
        // boot from us. Give such a kubelet time to show itself.
        if self.timers.refusals.ended_at.is_some_and(|time| !self.has_kubelet_wait_passed(time)) {
            return None;
        }
        // If the pods have not been listed yet, a fresh read lists them.
        let Some(pods) = self.pods() else { return Some(Step::Refresh) };
        if let Some(deleted_at) = self.taint_goes_first(node, pods) {
            return self.has_come_or_wait(deleted_at + TAINT_DELAY).then_some(Step::Taint);
        }
        Step::to_delete(pods).and_then(|step| self.unless_refused(step)).or_else(|| self.taint(node))
    }

    /// In a mass release, the taint does not wait for the force deletion of pods that have been replaced already.
    /// They are terminating, so they cannot run, and no replacement has their names. Returns when the last of the
    /// other pods was found to be gone.
    fn taint_goes_first(&self, node: &NodeFacts, pods: Pods) -> Option<Time> {
        let only_replaceable = &self.timers.only_replaceable_pods;
        let goes_first = self.timers.extra.is_taint_urgent
            && pods == Pods::Terminating
            && only_replaceable.value() == Some(&true)
            && !node.is_tainted
            && !self.timers.is_refused(WriteTarget::Node);
        goes_first.then(|| only_replaceable.since())
    }

    /// Adds the taint after the last deletion. A pod whose deletion is refused does not hold it up,
    /// because the taint frees the other pods' volumes.
    fn taint(&mut self, node: &NodeFacts) -> Option<Step> {
        // A refused deletion counts as a deletion. If none was refused, this is the start of time.
        let refused_at = self.timers.refusals.time_of(WriteTarget::Pods).unwrap_or_default();
        let last_deletion = self.timers.pods.since().max(refused_at);
        let is_due = !node.is_tainted && self.has_come_or_wait(last_deletion + TAINT_DELAY);
        self.unless_refused(Step::Taint).filter(|_| is_due)
    }
}
