//! What the operator knows of one node.

use super::{Brakes, Fleet, RemediationFacts, RemediationId, Stage, Strikes, Target};
use crate::promise::{BootId, Promise, State};
use crate::time::Time;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;
use uuid::Uuid;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Facts {
    /// Read from the API itself, in the order of these fields. Otherwise from caches of any age.
    pub is_fresh: bool,
    /// Before the first read.
    pub begun: Time,
    pub cases: Vec<RemediationFacts>,
    /// Listed only in a fresh read, and needed only once the Node is marked fenced.
    pub pods: Option<Pods>,
    pub node: Option<NodeFacts>,
    /// Anything that changes with each renewal of the kubelet's Lease.
    pub renewal: Option<u64>,
    pub lease: Option<LeaseFacts>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeFacts {
    pub uid: Uuid,
    pub boot: Option<BootId>,
    pub is_ready: bool,
    /// For each unhealthy condition that it has, how long that is tolerated.
    pub symptoms: Vec<Duration>,
    pub is_excluded: bool,
    /// In maintenance, or detect-only.
    pub is_resting: bool,
    pub is_cordoned: bool,
    pub is_our_cordon: bool,
    pub fenced: Option<BootId>,
    /// [`Step::Taint`](super::Step::Taint) was taken, and the taint is still there.
    pub is_tainted: bool,
    /// Some volume is still attached to it.
    pub has_volumes: bool,
    pub switch: PowerControl,
    pub aftermath: AfterFencing,
}

impl NodeFacts {
    pub fn is_healthy(&self) -> bool {
        self.is_ready && self.symptoms.is_empty()
    }
}

/// What the operator knows of a node beyond its [`Facts`]. It may gain fields, so start from `default()`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ExtraFacts {
    /// From [`KubeletLease::wait`](super::KubeletLease::wait).
    pub kubelet_wait: Duration,
    /// The type of the Node condition behind each of [`NodeFacts::symptoms`], in the same order.
    pub symptom_conditions: Vec<String>,
    /// An observer on another node reaches the node's witnesses, and so its mailbox.
    pub is_observed: bool,
    /// The requests from Node Health Check and its like, which asks only once for each outage.
    pub health_check_requests: Vec<RemediationId>,
}

/// Whether there is a way to cut the machine's power.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum PowerControl {
    #[default]
    None,
    /// Not for our own trigger: the node may have been shut down on purpose.
    OnRequest,
    Automatic,
}

/// What becomes of a node's workloads once its boot has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum AfterFencing {
    /// They are left to someone else.
    Nothing,
    #[default]
    Release,
    /// They are released, and then the Node is deleted.
    DeleteNode,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LeaseFacts {
    pub promise: Option<Promise>,
    pub order: Option<BootId>,
    pub strikes: Strikes,
}

/// The least advanced of the pods that a release must remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pods {
    Bound,
    /// It has a deletion timestamp.
    Terminating,
    Gone,
}

/// What the node's config allows, and how the rest of the cluster is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Policy {
    pub is_automatic: bool,
    pub brakes: Brakes,
    pub fleet: Fleet,
    /// Since when this operator has reached the API without a break.
    pub api_since: Time,
}

impl Facts {
    /// The Node as it is now.
    pub fn target(&self) -> Option<Target> {
        let node = self.node.as_ref()?;
        Some(Target { node: node.uid, boot: node.boot? })
    }

    /// What the Node's current boot last promised on its Lease.
    pub fn promise(&self) -> Option<&Promise> {
        let boot = self.target()?.boot;
        self.lease.as_ref()?.promise.as_ref().filter(|promise| promise.boot == boot)
    }

    pub fn state(&self) -> Option<State> {
        self.promise().map(|promise| promise.state)
    }

    pub fn is_fenced(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.fenced.is_some() && node.fenced == node.boot)
    }

    /// Whether the node counts against the budget: it is unwell, or on its way down or back.
    pub fn is_out(&self) -> bool {
        self.node.as_ref().is_some_and(|node| !node.is_healthy()) || self.is_being_remediated()
    }

    /// Whether it is on its way down or back.
    pub fn is_being_remediated(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.is_our_cordon || node.fenced.is_some())
            || self.state() == Some(State::Dying)
            || self.cases.iter().any(|case| case.is_admitted_on(self) || case.is_claimed_for(self))
    }

    /// Whether the kubelet has vetoed the only ground for a release that has not reached the taint.
    pub(super) fn is_fenced_in_error(&self) -> bool {
        let is_void = |case: &RemediationFacts| {
            case.is_for(self) && (case.record.is_vetoed || case.record.is_belied) && !case.record.is_released
        };
        self.is_fenced()
            && self.cases.iter().any(is_void)
            && !self.cases.iter().any(|case| case.is_claimed_for(self))
    }

    pub(super) fn strikes(&self) -> Strikes {
        self.lease.as_ref().map(|lease| lease.strikes).unwrap_or_default()
    }

    /// Whether a remediation of the current boot is at `stage`.
    pub(super) fn has_stage(&self, stage: Stage) -> bool {
        self.cases.iter().any(|case| case.is_for(self) && case.record.stage == stage)
    }
}
