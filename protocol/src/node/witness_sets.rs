//! The witness sets that a node's Lease may hold (rule W1). A write that failed may still have landed, so
//! during a change there are two, and a heartbeat counts only if it counts under both.

use crate::witness_set::WitnessSet;
use serde::{Deserialize, Serialize};

/// A change has three steps. The new set is proposed, then written to the lock file, and then tried on the
/// Lease until a write is acknowledged. No other change begins before that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct WitnessSets {
    /// The set of the last acknowledged write to the Lease.
    pub acknowledged: WitnessSet,
    /// The set that heartbeats on the Lease have named since then, or are about to.
    pub tried: Option<WitnessSet>,
    /// The set that is being written to the lock file. It has not been tried.
    #[serde(skip)]
    pub proposed: Option<WitnessSet>,
}

impl WitnessSets {
    pub fn is_default(&self) -> bool {
        self.possible().all(WitnessSet::is_default)
    }

    /// Every set that the Lease may hold.
    pub fn possible(&self) -> impl Iterator<Item = &WitnessSet> {
        core::iter::once(&self.acknowledged).chain(&self.tried)
    }

    /// The set that the next heartbeat on the Lease names.
    pub fn newest(&self) -> &WitnessSet {
        self.tried.as_ref().unwrap_or(&self.acknowledged)
    }

    /// Whether every observer has to read the slot, whichever set it finds on the Lease.
    pub fn all_keep_device(&self) -> bool {
        self.possible().all(|set| !set.drops_device)
    }

    /// What the next agent of this boot must know. It cannot tell whether a proposed set has been tried.
    pub fn for_lock_file(&self) -> Self {
        let tried = self.tried.clone().or_else(|| self.proposed.clone());
        Self { acknowledged: self.acknowledged.clone(), tried, proposed: None }
    }

    /// Takes the result of a write to the lock file. The proposed set may be tried only if that has succeeded.
    pub fn lock_file_written(&mut self, has_succeeded: bool) {
        if let Some(set) = self.proposed.take().filter(|_| has_succeeded) {
            self.tried = Some(set);
        }
    }

    /// Notes that a heartbeat on the Lease was acknowledged. Any earlier write now fails its compare-and-swap.
    pub fn lease_written(&mut self) {
        if let Some(set) = self.tried.take() {
            self.acknowledged = set;
        }
    }
}
