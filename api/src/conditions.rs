//! The condition types of our resources, and functions that read and set conditions.

#[allow(deprecated)]
pub use crate::deprecated::Verdict;
use crate::{MAX_MESSAGE_CHARS, shorten};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

pub const READY: &str = "Ready";

// The other conditions of an SBDConfig.
pub const DAEMON_SET_READY: &str = "DaemonSetReady";
pub const SHARED_STORAGE_READY: &str = "SharedStorageReady";
pub const POWER_FENCING_READY: &str = "PowerFencingReady";
pub const PEERS_READY: &str = "PeersReady";
pub const PEER_KEY_READY: &str = "PeerKeyReady";
pub const SELECTOR_OVERLAP: &str = "SelectorOverlap";
pub const STORM: &str = "Storm";

// The other conditions of a remediation.
pub const PROCESSING: &str = "Processing";
pub const FENCING_IN_PROGRESS: &str = "FencingInProgress";
pub const FENCING_SUCCEEDED: &str = "FencingSucceeded";
pub const SUCCEEDED: &str = "Succeeded";
pub const OUTLIVED_PROOF: &str = "OutlivedProof";

/// The new status, reason and message of a condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConditionUpdate {
    /// The status: `True`, `False`, or `None` for `Unknown`.
    pub holds: Option<bool>,
    pub reason: String,
    pub message: String,
}

impl ConditionUpdate {
    pub fn new(
        holds: impl Into<Option<bool>>,
        reason: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        Self { holds: holds.into(), reason: reason.into(), message: message.into() }
    }
}

/// Adds or replaces the condition of type `kind`. Its transition time changes only if its status does.
pub fn set(
    conditions: &mut Vec<Condition>,
    kind: &str,
    update: ConditionUpdate,
    generation: Option<i64>,
    now: Timestamp,
) {
    let status = update.holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
    let unchanged = find(conditions, kind).filter(|old| old.status == status);
    let new = Condition {
        type_: kind.into(),
        status: status.into(),
        reason: update.reason,
        message: shorten(&update.message, MAX_MESSAGE_CHARS),
        observed_generation: generation,
        last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
    };
    match conditions.iter_mut().find(|old| old.type_ == kind) {
        Some(old) => *old = new,
        None => conditions.push(new),
    }
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

pub fn is_true(conditions: &[Condition], kind: &str) -> bool {
    find(conditions, kind).is_some_and(|condition| condition.status == "True")
}
