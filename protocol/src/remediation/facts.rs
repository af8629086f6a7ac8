//! What the operator has read about one node: its Node, its Leases, its pods and its remediations.

use super::brakes::{Brakes, Fleet, Strikes};
use super::progress::{Origin, Progress, RemediationFacts, RemediationId, Stage, Target};
use crate::promise::{BootId, Promise, State};
use crate::time::Time;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;
use uuid::Uuid;

/// One node's objects, as one read showed them. `node` and `lease` are `None` if the object does not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Facts {
    /// The facts were read from the API server: first the remediations, then the pods, and then the
    /// rest in any order. That way the Node and the Leases are newer than any evidence or pod that they are
    /// checked against. If this is false, the facts come from caches of any age.
    pub is_fresh: bool,
    /// When the first read began.
    pub begun: Time,
    /// The node's remediations.
    pub cases: Vec<RemediationFacts>,
    /// The pods are listed only in a fresh read, and only once the release has begun.
    pub pods: Option<Pods>,
    pub node: Option<NodeFacts>,
    /// Any number that changes with each renewal of the kubelet's Lease.
    pub renewal: Option<u64>,
    /// What the agent's Lease holds.
    pub lease: Option<LeaseFacts>,
}

/// The parts of a Node that the rules use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeFacts {
    pub uid: Uuid,
    pub boot: Option<BootId>,
    pub is_ready: bool,
    /// For each unhealthy condition that it has, how long that is tolerated.
    pub symptoms: Vec<Duration>,
    /// It has the label that excludes it from remediation.
    pub is_excluded: bool,
    /// It is in maintenance or in detect-only mode, so it must not be reset.
    pub is_resting: bool,
    pub is_cordoned: bool,
    /// It has the marker which says that the operator cordoned it.
    pub is_our_cordon: bool,
    /// The boot that the operator has marked as fenced.
    pub fenced: Option<BootId>,
    /// [`Step::Taint`](super::Step::Taint) was taken, and the taint is still there.
    pub is_tainted: bool,
    /// Some volume is still attached to it, apart from the SBD device's.
    pub has_volumes: bool,
    /// Whether its power can be cut.
    pub switch: PowerControl,
    /// What is done with its workloads once its boot has ended.
    pub aftermath: AfterFencing,
}

impl NodeFacts {
    pub fn is_healthy(&self) -> bool {
        self.is_ready && self.symptoms.is_empty()
    }

    pub(super) fn is_cordoned_by_others(&self) -> bool {
        self.is_cordoned && !self.is_our_cordon
    }

    /// Whether this remediation is allowed to cut the node's power.
    pub(super) fn may_cut_power_for(&self, remediation: &RemediationFacts) -> bool {
        let has_control = match self.switch {
            PowerControl::None => false,
            PowerControl::OnRequest => remediation.origin == Origin::Request,
            PowerControl::Automatic => true,
        };
        has_control && !self.is_resting && !remediation.is_called_off
    }
}

/// What the operator knows of a node beyond its [`Facts`]. It may gain fields, so start from `default()`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ExtraFacts {
    /// How long the kubelet's Lease must go unrenewed, from [`KubeletLease`](super::KubeletLease).
    pub kubelet_wait: Duration,
    /// The type of the Node condition behind each of [`NodeFacts::symptoms`], in the same order.
    pub symptom_conditions: Vec<String>,
    /// An observer on another node reaches the node's witnesses, and so can write to its mailbox.
    pub is_observed: bool,
    /// The remediations that were made by Node Health Check or the like, which asks once for each outage.
    pub health_check_requests: Vec<RemediationId>,
    /// Whether the node has a pod that a release would delete, and that has not finished. A fresh read must
    /// say so for a node that someone else has cordoned, and for one that is not Ready and is either unarmed
    /// or shutting down. `None` means that the pods were not listed.
    pub has_workloads: Option<bool>,
    /// The agent of the Node's current boot reports that the node is shutting down.
    pub is_shutting_down: bool,
    /// The Node says that its kubelet is stopping the pods for a shutdown.
    pub is_kubelet_shutting_down: bool,
    /// How long a shutdown may take.
    pub shutdown_timeout: Duration,
    /// The power is cut by a fence agent, which can leave the machine off. A user's script may turn it on.
    pub has_fence_agent: bool,
    /// How long a node that is Ready again stays cordoned while it is not armed. It is zero for a node that is
    /// not expected to arm.
    pub arming_wait: Duration,
    /// No observer on another node can read the device, so the node could not arm.
    pub has_no_observer: bool,
    /// The Node's condition `Ready` is Unknown, which is the node controller's word and not the kubelet's.
    pub is_status_unknown: bool,
    /// The agent's report says that it is resetting the node through sysrq. It must come from the same read of the
    /// Lease as the promise.
    pub is_resetting: bool,
    /// Each of the listed pods that is not gone is replaced under another name as soon as it is terminating.
    pub has_only_replaceable_pods: bool,
    /// Volumes wait for the node's taint, while the deletions of other nodes' pods wait for the API server.
    pub is_taint_urgent: bool,
}

/// Whether the operator can cut the machine's power.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum PowerControl {
    #[default]
    None,
    /// Only when someone asks, or to free workloads after the time for a shutdown, because a silent node may
    /// have been shut down on purpose.
    OnRequest,
    Automatic,
}

/// What is done with a node's workloads once its boot has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum AfterFencing {
    /// They are left to someone else.
    Nothing,
    #[default]
    Release,
    /// They are released, and then the Node is deleted.
    DeleteNode,
}

/// The parts of an agent's Lease that the rules use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LeaseFacts {
    pub promise: Option<Promise>,
    /// The boot that has been ordered to end.
    pub order: Option<BootId>,
    /// How many orders the node has had lately.
    pub strikes: Strikes,
}

/// How far the deletion of a pod has got. For all the pods of a release, the least advanced one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pods {
    /// It is bound to the node, and has not been deleted.
    Bound,
    /// It has a deletion timestamp.
    #[deprecated = "write Pods::Terminating, which is the same value"]
    Condemned,
    Gone,
}

/// What the node's config allows, and the health of the rest of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Policy {
    /// Whether the operator opens remediations for unhealthy nodes by itself.
    pub is_automatic: bool,
    pub brakes: Brakes,
    pub fleet: Fleet,
    /// Since when this operator has reached the API without a break.
    pub api_since: Time,
}

impl Facts {
    /// The Node's UID and its current boot.
    pub fn target(&self) -> Option<Target> {
        let node = self.node.as_ref()?;
        Some(Target { node: node.uid, boot: node.boot? })
    }

    /// What the Node's current boot last promised on its Lease.
    pub fn promise(&self) -> Option<&Promise> {
        let boot = self.target()?.boot;
        self.lease.as_ref()?.promise.as_ref().filter(|promise| promise.boot == boot)
    }

    /// The state in that promise, such as `Armed`.
    pub fn state(&self) -> Option<State> {
        self.promise().map(|promise| promise.state)
    }

    /// Whether the current boot's watchdog runs, by its last promise.
    pub(super) fn is_armed(&self) -> bool {
        matches!(self.state(), Some(State::Armed | State::Dying))
    }

    /// Whether the Lease has an order for the Node's current boot.
    pub(super) fn is_ordered(&self) -> bool {
        let order = self.lease.as_ref().and_then(|lease| lease.order);
        order.is_some() && order == self.target().map(|target| target.boot)
    }

    /// Whether the Node's current boot is marked as fenced.
    pub fn is_fenced(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.fenced.is_some() && node.fenced == node.boot)
    }

    /// Whether the Node's current boot has ended, by evidence that no kubelet disputes. Its pods are then
    /// marked as not ready, which may come before the release because a kubelet that runs would undo it.
    pub fn is_known_down(&self) -> bool {
        let is_undisputed = !self.is_proof_outlived() && !self.is_fenced_in_error();
        [Stage::Releasing, Stage::Released, Stage::LeftAlone].into_iter().any(|stage| self.has_stage(stage))
            || is_undisputed && (self.is_fenced() || self.current().any(RemediationFacts::is_proven))
    }

    /// Whether the node counts against the budget: it is unhealthy, or is being remediated.
    pub fn is_out(&self) -> bool {
        self.node.as_ref().is_some_and(|node| !node.is_healthy()) || self.is_being_remediated()
    }

    /// Whether the node is being reset or released, or has not yet returned to service after that.
    pub fn is_being_remediated(&self) -> bool {
        // An admission for any boot counts, since a cached Node may be a boot behind its remediations.
        let is_admitted = |progress: Progress| {
            let is_for_node =
                progress.target.zip(self.node.as_ref()).is_some_and(|(target, node)| target.node == node.uid);
            progress.is_admitted && !progress.stage.is_final() && is_for_node
        };
        self.node.as_ref().is_some_and(|node| node.is_our_cordon || node.fenced.is_some())
            || self.state() == Some(State::Dying)
            || self
                .cases
                .iter()
                .any(|remediation| is_admitted(remediation.record) || self.has_evidence(remediation))
    }

    /// Whether `remediation` is not in a final stage, and is about the Node's current boot.
    pub(super) fn is_current(&self, remediation: &RemediationFacts) -> bool {
        let Progress { stage, target, .. } = remediation.record;
        !stage.is_final() && target.is_some() && target == self.target()
    }

    /// The open remediations of the Node's current boot.
    pub(super) fn current(&self) -> impl Iterator<Item = &RemediationFacts> {
        self.cases.iter().filter(|remediation| self.is_current(remediation))
    }

    /// Whether `remediation` has any evidence that the current boot has ended.
    pub(super) fn has_evidence(&self, remediation: &RemediationFacts) -> bool {
        self.is_current(remediation) && remediation.evidence().next().is_some()
    }

    /// Whether a remediation of the current boot is at `stage`.
    pub(super) fn has_stage(&self, stage: Stage) -> bool {
        self.current().any(|remediation| remediation.record.stage == stage)
    }

    /// Whether a remediation of the current boot has passed the brakes.
    pub(super) fn is_admitted(&self) -> bool {
        self.current().any(|remediation| remediation.record.is_admitted)
    }

    /// Whether the kubelet has run on after a proof of the current boot.
    pub(super) fn is_proof_outlived(&self) -> bool {
        self.current().any(|remediation| remediation.record.is_outlived)
    }

    /// Whether there is evidence that the current boot has ended, even if the kubelet disputes it.
    pub(super) fn is_said_to_have_ended(&self) -> bool {
        self.current().any(|remediation| self.has_evidence(remediation) || remediation.record.is_belied)
    }

    /// Whether a remediation has reported a proof or a power cut of the current boot as false.
    pub(super) fn has_false_evidence(&self) -> bool {
        self.current().map(|remediation| remediation.record).any(|progress| {
            (progress.is_outlived || progress.is_belied)
                && matches!(progress.stage, Stage::Outlived | Stage::PoweringOff | Stage::PowerFailed)
        })
    }

    /// Whether the boot is marked as fenced, but the kubelet has disproved the only evidence for that
    /// before the release was complete.
    pub(super) fn is_fenced_in_error(&self) -> bool {
        let is_disproved =
            |progress: Progress| (progress.is_vetoed || progress.is_belied) && !progress.is_released;
        self.is_fenced()
            && self.current().any(|remediation| is_disproved(remediation.record))
            && !self.current().any(|remediation| self.has_evidence(remediation))
    }

    /// Whether a remediation exists already that does all that a new automatic one would.
    pub(super) fn has_equivalent_remediation(&self) -> bool {
        self.current().any(|remediation| {
            let is_waiting =
                matches!(remediation.record.stage, Stage::Held(_)) && !remediation.record.is_overdue;
            remediation.origin == Origin::Unhealthy || is_waiting || remediation.is_proven()
        })
    }

    /// Whether we opened `remediation` for an unhealthy node that recovered before anything was done.
    pub(super) fn is_no_longer_needed(&self, remediation: &RemediationFacts) -> bool {
        remediation.origin == Origin::Unhealthy
            && self.is_current(remediation)
            && !(remediation.record.is_admitted
                || remediation.record.is_released
                || self.has_evidence(remediation))
            && self.node.as_ref().is_some_and(|node| node.symptoms.is_empty())
    }

    pub(super) fn strikes(&self) -> Strikes {
        self.lease.as_ref().map(|lease| lease.strikes).unwrap_or_default()
    }
}
