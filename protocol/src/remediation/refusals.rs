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
pub enum WriteTarget {
    Pods,
    Node,
    Lease,
}

impl Step {
    /// The object that this step writes to, if other steps may go ahead while that is refused.
    pub fn object(&self) -> Option<WriteTarget> {
        match self {
            Self::DeleteGracefully | Self::ForceDelete => Some(WriteTarget::Pods),
            Self::Order(..) => Some(WriteTarget::Lease),
            Self::Cordon | Self::MarkFenced(_) | Self::Taint => Some(WriteTarget::Node),
            Self::DeleteNode | Self::Untaint | Self::Uncordon => Some(WriteTarget::Node),
            // Nothing is done to a node that no remediation's status explains.
            Self::Record(..) | Self::Open(_) | Self::Withdraw(_) | Self::Wait(_) | Self::Refresh => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Refusals {
    /// Each object whose last write was refused, and when. The oldest refusal comes first.
    current: Vec<(WriteTarget, Time)>,
    /// When a write to pods or the Node last succeeded after it had been refused.
    pub ended_at: Option<Time>,
}

impl Refusals {
    pub fn record(&mut self, object: WriteTarget, is_refused: bool, now: Time) {
        if !is_refused && object != WriteTarget::Lease && self.time_of(object).is_some() {
            self.ended_at = Some(now);
        }
        self.current.retain(|&(other, _)| other != object);
        self.current.extend(is_refused.then_some((object, now)));
    }

    pub fn forget_old(&mut self, now: Time) {
        self.current.retain(|&(_, time)| now < time + FORGOTTEN_AFTER);
    }

    pub fn iter(&self) -> impl Iterator<Item = (WriteTarget, Time)> {
        self.current.iter().copied()
    }

    pub fn time_of(&self, object: WriteTarget) -> Option<Time> {
        self.iter().find(|&(other, _)| other == object).map(|(_, time)| time)
    }
}
