//! The `SBDConfig` resource, which says which nodes are protected, by which method, and with which timeouts.

mod degrade_mark;
mod effective;
mod policy;
mod power;
mod selector;
mod spec;
mod status;

#[allow(deprecated)]
pub use crate::deprecated::{Effective, Invalid, Symptom};
pub use degrade_mark::Mark;
pub use effective::{EffectiveConfig, InvalidConfig, Power, Storage, UnhealthyRule};
pub use policy::{AutomaticRemediation, Brakes, UnhealthyCondition};
pub use power::{KubeFencing, Machine, PowerFencing};
pub use selector::{LabelExpression, LabelOperator};
pub use spec::{DetectOnlyMode, LogLevel, PullPolicy, RebootMethod, SBDConfig, SBDConfigSpec, VolumeMode};
pub use status::{Detection, MAX_LISTED_NODES, PeerStatus, SBDConfigStatus, Timings, Unprotected};
