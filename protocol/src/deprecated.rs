//! The old names of public items, so that programs that were written against them still compile.
//!
//! Each module here is re-exported where its names used to be. An enum's alias is a `use` and not a
//! `type`, because `use OldName::*` does not work through a `type`.

#![expect(non_upper_case_globals, reason = "these constants stand for enum variants")]

use crate::Time;
use crate::node::{ArmingStatus, DesiredState, Node};
use crate::observer::{FailureDetector, Monitor, NoProofReason, PendingProof};
use crate::remediation::{Facts, Pods, Step, Storm};

/// Defines each deprecated item with a note that gives its new name.
macro_rules! renamed {
    ($($new:literal: $item:item)+) => { $(#[deprecated = concat!("renamed to ", $new)] $item)+ };
}

pub mod root {
    renamed! { "Intervals": pub type Pace = crate::Intervals; }

    #[deprecated = "renamed to mailbox"]
    pub mod mail {
        pub use crate::mailbox::{Mail, desired_content as wanted};
    }

    #[deprecated = "renamed to remediation"]
    pub mod remedy {
        pub use crate::remediation::*;
        renamed! {
            "RemediationFacts": pub type Case = RemediationFacts;
            "RemediationId": pub type CaseId = RemediationId;
            "Progress": pub type Record = Progress;
            "AfterFencing": pub use AfterFencing as Aftermath;
            "PowerControl": pub use PowerControl as Switch;
            "WriteTarget": pub use WriteTarget as Object;
            "MIN_KUBELET_WAIT": pub const KUBELET_STILL: core::time::Duration = MIN_KUBELET_WAIT;
            "READY_BEFORE_UNCORDON": pub const SETTLE: core::time::Duration = READY_BEFORE_UNCORDON;
        }
    }
}

pub mod driver {
    renamed! { "TimeoutControl": pub use crate::driver::TimeoutControl as Dial; }
    renamed! { "UnusableWatchdog": pub use crate::driver::UnusableWatchdog as Unfit; }
}

pub mod membership {
    renamed! { "KeepReason": pub use crate::membership::KeepReason as Kept; }
    renamed! { "reason_to_keep": pub use crate::membership::reason_to_keep as verdict; }
}

pub mod node {
    renamed! { "DesiredState": pub use crate::node::DesiredState as Goal; }
    renamed! { "ArmingStatus": pub use crate::node::ArmingStatus as Standing; }
}

pub mod observer {
    renamed! { "DirectRead": pub type Fresh<T> = crate::observer::DirectRead<T>; }
    renamed! { "FailureDetector": pub type Vigil = crate::observer::FailureDetector; }
    renamed! { "PendingProof": pub type Prospect = crate::observer::PendingProof; }
    renamed! { "NoProofReason": pub use crate::observer::NoProofReason as Missing; }
    renamed! { "required_silence": pub use crate::observer::required_silence as patience; }
}

/// Defines deprecated methods of one type, in the same way.
macro_rules! renamed_in {
    ($($type:ty { $($items:tt)+ })+) => { $(impl $type { renamed! { $($items)+ } })+ };
}

renamed_in! {
    Facts { "is_being_remediated": pub fn is_in_hand(&self) -> bool { self.is_being_remediated() } }
    Monitor { "detector": pub fn vigil(&self) -> &FailureDetector { self.detector() } }
    Node { "status": pub fn standing(&self, now: Time) -> ArmingStatus { self.status(now) } }
    Node { "set_desired_state": pub fn set_goal(&mut self, goal: DesiredState) { self.set_desired_state(goal) } }
    FailureDetector {
        "pending_proof": pub fn prospect(&self) -> Result<PendingProof, NoProofReason> { self.pending_proof() }
    }
}

/// Defines the new name of an enum variant as a constant. The variant itself has to keep its old name,
/// because a constant cannot be imported with `use`, and does not match a reference as a variant does.
macro_rules! renamed_variants {
    ($($type:ident::$old:ident => $new:ident,)+) => {
        $(impl $type { #[expect(deprecated)] pub const $new: Self = Self::$old; })+
    };
}

renamed_variants! {
    ArmingStatus::Resting => ArmingDisabled,
    ArmingStatus::Refused => ArmingFailed,
    Step::Look => Refresh,
    Step::Condemn => DeleteGracefully,
    Pods::Condemned => Terminating,
    Storm::Raging => Active,
}
