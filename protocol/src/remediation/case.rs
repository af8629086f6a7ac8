//! Where one remediation stands.

use super::{AfterFencing, Brake, Facts, NodeFacts, Pods, PowerControl, View};
use crate::node::LEASE_INTERVAL;
use crate::observer::required_silence;
use crate::promise::{BootId, State};
use core::time::Duration;
use uuid::Uuid;

/// The remediation's UID.
pub type RemediationId = Uuid;

/// A new boot may renew its kubelet's Lease once before it posts its boot id.
const RENEWALS_THAT_OUTLIVE: u8 = 2;

/// How long past the time that a proof was due the power is left on.
const ESCALATION_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RemediationFacts {
    pub id: RemediationId,
    pub origin: Origin,
    /// The boot that the request names.
    pub asked: Option<BootId>,
    pub timeout: Duration,
    /// Whoever asked wants nothing further started.
    pub is_called_off: bool,
    /// The boot that an observer has proven dead.
    pub proof: Option<BootId>,
    /// The boot of which a person says that its machine is off.
    pub confirmation: Option<BootId>,
    pub power: Power,
    pub record: Progress,
}

/// What has come of cutting the power, which begins at [`Stage::PoweringOff`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Power {
    #[default]
    Unknown,
    Off,
    /// No try is left.
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Origin {
    /// A person, or another operator.
    #[default]
    Request,
    /// Our own trigger for unhealthy nodes.
    Unhealthy,
    /// It waits for a proof, and never kills.
    Passive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The Node's UID.
    pub node: Uuid,
    pub boot: BootId,
}

/// What the operator keeps in a remediation's status. Only `stage`, `is_vetoed`, `is_admitted` and
/// `is_overdue` ever go back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Progress {
    pub target: Option<Target>,
    pub stage: Stage,
    /// It has passed the brakes, and its order has not been withdrawn.
    pub is_admitted: bool,
    /// It has reported failure. It takes a late proof, but starts no order.
    pub is_overdue: bool,
    /// The kubelet ran on after the proof, so no proof of this boot can be believed.
    pub is_outlived: bool,
    /// The kubelet ran on after the confirmation, which is void until it is taken back.
    pub is_vetoed: bool,
    /// The watchdog gave no proof, so the power is to be cut.
    pub is_escalated: bool,
    /// The kubelet ran on after the power was said to be off.
    pub is_belied: bool,
    pub is_released: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Stage {
    #[default]
    New,
    UnknownNode,
    NoBootId,
    /// The request names a boot that is not the Node's.
    WrongBoot,
    /// The Node was deleted, or made again.
    NodeGone,
    NotArmed,
    CalledOff,
    Held(Brake),
    /// Without a proof and without an order: it is passive, or its order was withdrawn.
    Watching,
    /// Ordered, and without a proof.
    Fencing,
    PoweringOff,
    PowerFailed,
    AwaitingKubelet,
    Outlived,
    Releasing,
    /// Every pod is deleted, and the Node is tainted.
    Released,
    /// The boot has ended, and its workloads are left to someone else.
    LeftAlone,
    /// The Node reports a new boot.
    Rebooted,
    /// The Node bears none of our marks.
    Recovered,
}

impl Stage {
    pub fn is_final(self) -> bool {
        matches!(
            self,
            Self::UnknownNode | Self::NoBootId | Self::WrongBoot | Self::NodeGone | Self::Recovered
        )
    }
}

impl Progress {
    pub fn has_succeeded(&self) -> bool {
        matches!(self.stage, Stage::Released | Stage::LeftAlone | Stage::Rebooted | Stage::Recovered)
    }
}

impl RemediationFacts {
    pub fn is_proven(&self) -> bool {
        self.record.target.is_some_and(|target| self.proof == Some(target.boot))
    }

    pub fn is_confirmed(&self) -> bool {
        self.record.target.is_some_and(|target| self.confirmation == Some(target.boot))
            && !self.record.is_vetoed
    }

    pub fn is_powered_off(&self) -> bool {
        self.power == Power::Off && self.record.is_escalated && !self.record.is_belied
    }

    pub(super) fn may_cut(&self, node: &NodeFacts) -> bool {
        let is_wired = match node.switch {
            PowerControl::None => false,
            PowerControl::OnRequest => self.origin == Origin::Request,
            PowerControl::Automatic => true,
        };
        is_wired && !node.is_resting && !self.is_called_off
    }

    /// Whether it is about the Node's current boot.
    pub(super) fn is_for(&self, facts: &Facts) -> bool {
        !self.record.stage.is_final() && self.record.target.is_some() && self.record.target == facts.target()
    }

    pub(super) fn is_admitted_for(&self, facts: &Facts) -> bool {
        self.is_for(facts) && self.record.is_admitted
    }

    /// The same for any boot of the Node, since a cached Node may be a boot behind its remediations.
    pub(super) fn is_admitted_on(&self, facts: &Facts) -> bool {
        let is_on = |target: Target| facts.node.as_ref().is_some_and(|node| node.uid == target.node);
        self.record.is_admitted && !self.record.stage.is_final() && self.record.target.is_some_and(is_on)
    }

    /// Whether someone says that the current boot has ended.
    pub(super) fn is_claimed_for(&self, facts: &Facts) -> bool {
        self.is_for(facts) && (self.is_proven() || self.is_confirmed() || self.is_powered_off())
    }

    /// Whether a remediation from our trigger would add nothing to this one.
    pub(super) fn stands_for(&self, facts: &Facts) -> bool {
        let is_waiting = matches!(self.record.stage, Stage::Held(_)) && !self.record.is_overdue;
        self.is_for(facts) && (self.origin == Origin::Unhealthy || is_waiting || self.is_proven())
    }

    /// Our trigger opened it, and its cause has passed before anything was done.
    pub(super) fn is_needless(&self, facts: &Facts) -> bool {
        self.origin == Origin::Unhealthy
            && self.is_for(facts)
            && !(self.record.is_admitted || self.record.is_released || self.is_claimed_for(facts))
            && facts.node.as_ref().is_some_and(|node| node.symptoms.is_empty())
    }
}

impl View<'_> {
    pub(super) fn judge(&mut self, case: &RemediationFacts) -> Progress {
        let record = case.record;
        let at = |stage| Progress { stage, ..record };
        if record.stage.is_final() {
            return record;
        }
        let Some(target) = record.target else { return self.accept(case) };
        match self.facts.node.as_ref().filter(|node| node.uid == target.node) {
            None if record.has_succeeded() => record,
            None => at(Stage::NodeGone),
            Some(node) => match node.boot {
                None => record,
                Some(boot) if boot == target.boot => self.pursue(case, node),
                Some(_) if node.is_our_cordon || node.fenced.is_some() || !node.is_ready => {
                    at(Stage::Rebooted)
                }
                Some(_) => at(Stage::Recovered),
            },
        }
    }

    /// R1: the target is recorded before anything else, so that a later boot is never taken for it.
    fn accept(&self, case: &RemediationFacts) -> Progress {
        let refusal = match self.facts.target() {
            None if self.facts.node.is_none() => Stage::UnknownNode,
            None => Stage::NoBootId,
            Some(target) if case.asked.is_some_and(|asked| asked != target.boot) => Stage::WrongBoot,
            target => return Progress { target, ..case.record },
        };
        Progress { stage: refusal, ..case.record }
    }

    /// The Node still shows the target boot.
    fn pursue(&mut self, case: &RemediationFacts, node: &NodeFacts) -> Progress {
        let facts = self.facts;
        let mut record = case.record;
        let [since_proof, since_confirmation, since_power_off] = self.timers.renewals(case.id);
        record.is_outlived |= since_proof >= RENEWALS_THAT_OUTLIVE
            || facts.cases.iter().any(|other| other.is_for(facts) && other.record.is_outlived);
        record.is_vetoed = case.confirmation.is_some() && (record.is_vetoed || since_confirmation > 0);
        // After a success the power may be on again, and the renewal a new boot's.
        record.is_belied |= since_power_off >= if record.has_succeeded() { RENEWALS_THAT_OUTLIVE } else { 1 };
        record.is_released |= facts.is_fenced() && node.is_tainted && self.pods() == Some(Pods::Gone);
        // Someone's word, which no watchdog backs and a single renewal voids.
        let is_confirmed =
            case.is_confirmed() && !record.is_vetoed || case.is_powered_off() && !record.is_belied;
        let is_left = |other: &RemediationFacts| {
            other.id != case.id && other.record.stage == Stage::LeftAlone && other.is_claimed_for(facts)
        };
        let is_settled = facts.is_fenced() || facts.cases.iter().any(is_left);
        record.stage = match () {
            () if record.is_outlived && !is_confirmed => {
                self.escalate(case, record, node).unwrap_or(Stage::Outlived)
            }
            () if record.is_released => Stage::Released,
            () if case.is_proven() || is_confirmed || is_settled => match self.kubelet_is_still() {
                _ if record.stage == Stage::LeftAlone => Stage::LeftAlone,
                true if node.aftermath == AfterFencing::Nothing => Stage::LeftAlone,
                true => Stage::Releasing,
                false => Stage::AwaitingKubelet,
            },
            () if record.is_admitted => self.escalate(case, record, node).unwrap_or(Stage::Fencing),
            () if record.is_escalated => Stage::PowerFailed,
            () => self.admit(case, node),
        };
        record.is_admitted |= record.stage == Stage::Fencing;
        record.is_escalated |= record.stage == Stage::PoweringOff;
        self.expire(case, record, node)
    }

    /// R5: the power is cut only past the brakes, and only when the watchdog gives no proof.
    fn escalate(&mut self, case: &RemediationFacts, record: Progress, node: &NodeFacts) -> Option<Stage> {
        if record.is_escalated && (record.is_belied || case.power == Power::Failed) {
            return Some(Stage::PowerFailed);
        }
        // One that has reported failure passed the brakes too long ago.
        let is_due = record.is_admitted
            && !record.is_overdue
            && case.may_cut(node)
            && (record.is_escalated || record.is_outlived || self.is_proof_late(case));
        is_due.then_some(Stage::PoweringOff)
    }

    /// A node that fell silent long before its order has had its time, but may yet read a pill.
    /// Its slot may be newer than its Lease, by up to one interval.
    fn is_proof_late(&mut self, case: &RemediationFacts) -> bool {
        let Some(promise) = self.facts.promise().filter(|it| it.state != State::Unarmed) else { return true };
        let ordered = self.timers.stage_since(case.id);
        let due = ordered.min(self.timers.promised() + LEASE_INTERVAL) + required_silence(promise.bound);
        self.has_come(ordered.max(due) + ESCALATION_GRACE)
    }

    /// R1: whether a live node may be ordered to end.
    fn admit(&mut self, case: &RemediationFacts, node: &NodeFacts) -> Stage {
        let is_armed = matches!(self.facts.state(), Some(State::Armed | State::Dying));
        let can_end = is_armed && !node.is_resting || case.may_cut(node);
        if case.origin == Origin::Passive {
            Stage::Watching
        } else if case.is_called_off {
            Stage::CalledOff
        } else if case.record.is_overdue && matches!(case.record.stage, Stage::Watching | Stage::Held(_)) {
            case.record.stage
        } else if !can_end || case.record.is_overdue {
            Stage::NotArmed
        } else if self.facts.cases.iter().any(|other| other.is_admitted_for(self.facts)) {
            Stage::Fencing
        } else {
            self.brake(case, node).map_or(Stage::Fencing, Stage::Held)
        }
    }
}
