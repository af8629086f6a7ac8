//! When we may say that a boot has ended (O1 to O4). An observer keeps a [`Monitor`] for each node.

mod freshness;
mod monitor;

pub use freshness::{Freshness, ROUNDS_TO_REGAIN_TRUST};
pub use monitor::Monitor;

use crate::device;
use crate::promise::{BootId, LeasePromise, Promise, State};
use crate::time::{Seen, Time};
use core::time::Duration;
use serde::{Deserialize, Serialize};

/// What a Lease holds. `None` if it is missing, or holds no promise that can be read.
pub type LeaseReading = Option<LeasePromise>;

/// What a slot holds.
pub type SlotReading = Result<Promise, device::Error>;

/// How long a promise must stand unchanged. The margin covers clock rates that differ by 1%.
pub fn required_silence(bound: Duration) -> Duration {
    bound + bound / 100 + Duration::from_millis(250)
}

/// O3: why there is no proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum NoProofReason {
    #[error("its Lease holds no promise")]
    NoPromise,
    #[error("its last promise was made unarmed")]
    Unarmed,
    #[error("its slot has not been read")]
    SlotUnread,
    #[error("its slot is blank or damaged")]
    SlotUnreadable,
    #[error("its slot holds a promise of another node, boot or device")]
    SlotForeign,
    #[error("its slot is older than it should be, so the storage is stale, restored or not shared")]
    SlotStale,
    #[error("it has not been silent for its bound")]
    Silence,
}

/// A read that went to the witness itself: a quorum GET, or direct I/O.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DirectRead<T> {
    pub begun: Time,
    pub ended: Time,
    pub value: T,
}

/// The proof that will hold if neither witness changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PendingProof {
    /// The newest promise.
    pub promise: Promise,
    pub silent_since: Time,
    /// Reads begun after this can prove the boot dead.
    pub due: Time,
    pub needs_slot: bool,
}

/// The boot has ended. Only [`FailureDetector::prove`] makes one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Proof {
    pub promise: Promise,
    pub silence: Duration,
}

impl Proof {
    pub fn boot(&self) -> BootId {
        self.promise.boot
    }
}

/// One observer's watch over one node. O1: a witness's timer restarts when it changes in any way.
///
/// Every `now` must be read after the value arrived. Leases may be stale or out of order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FailureDetector {
    lease: Seen<LeaseReading>,
    slot: Seen<SlotReading>,
    /// The newest stamp seen in the slot. An older one shows that the device was rolled back.
    high_water: Option<(BootId, Time)>,
}

impl FailureDetector {
    pub fn saw_lease(&mut self, value: LeaseReading, now: Time) {
        self.lease.see(value, now);
    }

    pub fn saw_slot(&mut self, value: SlotReading, now: Time) {
        if let Ok(promise) = &value
            && self.lease().is_some_and(|lease| lease.promise.boot == promise.boot)
            && self.high_water(promise.boot) < Some(promise.stamp)
        {
            self.high_water = Some((promise.boot, promise.stamp));
        }
        self.slot.see(value, now);
    }

    fn high_water(&self, boot: BootId) -> Option<Time> {
        self.high_water.filter(|(of, _)| *of == boot).map(|(_, stamp)| stamp)
    }

    /// The device is no longer the one that was read before.
    pub fn forget_slot(&mut self) {
        self.slot = Seen::default();
    }

    pub fn lease(&self) -> Option<&LeasePromise> {
        self.lease.value()?.as_ref()
    }

    /// When the Lease was first seen as it is now.
    pub fn lease_since(&self) -> Time {
        self.lease.since()
    }

    pub fn slot(&self) -> Option<&Promise> {
        self.slot.value()?.as_ref().ok()
    }

    /// The slot's promise and when it was first seen, if it is the one that the Lease vouches for.
    pub fn matching_slot(&self) -> Result<(&Promise, Time), NoProofReason> {
        let LeasePromise { promise: lease, device_stamp } = self.lease().ok_or(NoProofReason::NoPromise)?;
        let slot = self
            .slot
            .value()
            .ok_or(NoProofReason::SlotUnread)?
            .as_ref()
            .map_err(|_| NoProofReason::SlotUnreadable)?;
        if (&slot.node, slot.boot, slot.seat) != (&lease.node, lease.boot, lease.seat) {
            Err(NoProofReason::SlotForeign)
        } else if Some(slot.stamp) < self.high_water(slot.boot).max(*device_stamp) {
            Err(NoProofReason::SlotStale)
        } else {
            Ok((slot, self.slot.since()))
        }
    }

    pub fn pending_proof(&self) -> Result<PendingProof, NoProofReason> {
        let (lease, lease_since) =
            (&self.lease().ok_or(NoProofReason::NoPromise)?.promise, self.lease_since());
        // After `Dying` the terms are gone, so the boot cannot touch its watchdog again without
        // first changing its Lease (N3).
        let needs_slot = lease.state != State::Dying && lease.seat.has_device();
        let (newest, silent_since) = if needs_slot {
            let (slot, slot_since) = self.matching_slot()?;
            (if slot.stamp > lease.stamp { slot } else { lease }, slot_since.max(lease_since))
        } else {
            (lease, lease_since)
        };
        if newest.state == State::Unarmed {
            return Err(NoProofReason::Unarmed);
        }
        let due = silent_since + required_silence(newest.bound);
        Ok(PendingProof { promise: newest.clone(), silent_since, due, needs_slot })
    }

    /// O2: the boot is dead if reads of both witnesses, the Lease first, begun after its bound ran
    /// out, show no change. This takes the storage to be fresh, which [`Monitor`] checks as well.
    pub fn prove(
        &mut self,
        lease: DirectRead<LeaseReading>,
        slot: Option<DirectRead<SlotReading>>,
    ) -> Result<Proof, NoProofReason> {
        let slot_is_fresh = slot.as_ref().is_some_and(|slot| slot.begun >= lease.ended);
        // A slow read must not undo a Lease that arrived meanwhile: a dead node sends no other.
        let is_overtaken = self.lease.value().is_some() && self.lease_since() > lease.begun;
        // A change, then or now, restarts the timer, and so moves `due` past these reads.
        if !is_overtaken {
            self.saw_lease(lease.value, lease.ended);
        }
        if let Some(slot) = slot {
            self.saw_slot(slot.value, slot.ended);
        }
        let pending_proof = self.pending_proof()?;
        if lease.begun <= pending_proof.due {
            Err(NoProofReason::Silence)
        } else if pending_proof.needs_slot && !slot_is_fresh {
            Err(NoProofReason::SlotUnread)
        } else {
            Ok(Proof {
                promise: pending_proof.promise,
                silence: lease.begun.since(pending_proof.silent_since),
            })
        }
    }
}
