//! Writes that the API server refuses, as it does while an admission webhook is down.
//!
//! A refused write must not hold up the steps that are safe without it, and is never given up.

use super::Step;
use crate::time::Time;
use alloc::vec::Vec;
use core::time::Duration;

/// How long after a refusal the write is tried again.
pub const RETRY_REFUSED: Duration = Duration::from_secs(5);

/// A refusal that has not been repeated for this long was of a write that is no longer needed.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(120);

/// What a step writes to. A webhook that refuses one write to an object usually refuses all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Object {
    Pods,
    Node,
    Lease,
}

impl Step {
    /// The object that this step writes to, if other steps may go ahead while that is refused.
    pub fn object(&self) -> Option<Object> {
        match self {
            Self::Condemn | Self::ForceDelete => Some(Object::Pods),
            Self::Order(..) => Some(Object::Lease),
            Self::Cordon | Self::MarkFenced(_) | Self::Taint => Some(Object::Node),
            Self::DeleteNode | Self::Untaint | Self::Uncordon => Some(Object::Node),
            // Nothing is done to a node that no remediation's status explains.
            Self::Record(..) | Self::Open(_) | Self::Withdraw(_) | Self::Wait(_) | Self::Look => None,
        }
    }
}

/// Each object whose last write was refused, and when. The oldest refusal comes first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Refusals(Vec<(Object, Time)>);

impl Refusals {
    pub fn record(&mut self, object: Object, is_refused: bool, now: Time) {
        self.0.retain(|&(other, _)| other != object);
        self.0.extend(is_refused.then_some((object, now)));
    }

    pub fn forget_old(&mut self, now: Time) {
        self.0.retain(|&(_, time)| now < time + FORGOTTEN_AFTER);
    }

    pub fn iter(&self) -> impl Iterator<Item = (Object, Time)> {
        self.0.iter().copied()
    }

    pub fn time_of(&self, object: Object) -> Option<Time> {
        self.iter().find(|&(other, _)| other == object).map(|(_, time)| time)
    }
}
