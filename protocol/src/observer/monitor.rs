//! The steps from one node's silence to its proof: a fresh read of the Lease, then of the slot (O2),
//! and then evidence that the storage is fresh (O4).

use super::freshness::{Freshness, SlotHistory};
use super::{DirectRead, FailureDetector, LeaseReading, Proof, SlotReading};
use crate::promise::State;
use crate::time::Time;

/// All that an observer knows of one node's life.
///
/// The caller passes in each Lease and each read of the slot, reads the Lease afresh after
/// [`due`](Self::due), and calls [`conclude`](Self::conclude) after each read of the device.
#[derive(Clone, Debug, Default)]
pub struct Monitor {
    pub(super) detector: FailureDetector,
    pub(super) history: SlotHistory,
    /// The Lease as it was read afresh, until the slot has been read after it.
    fresh_lease: Option<DirectRead<LeaseReading>>,
    /// What O2 has found. It becomes the proof once O4 holds.
    pub(super) silence: Option<Proof>,
    proof: Option<Proof>,
    /// The node is silent, and other slots were found stale meanwhile.
    is_in_doubt: bool,
}

impl Monitor {
    pub fn detector(&self) -> &FailureDetector {
        &self.detector
    }

    pub fn proof(&self) -> Option<&Proof> {
        self.proof.as_ref()
    }

    /// Whether stale storage keeps this observer from believing the node's slot.
    pub fn is_slot_distrusted(&self) -> bool {
        !self.history.is_trusted() || self.is_in_doubt && self.silence.is_some()
    }

    /// Another observer reports the slot as stale. One that has just started has no evidence of its own.
    pub fn distrust_slot(&mut self) {
        self.history.distrust();
    }

    pub fn saw_lease(&mut self, value: LeaseReading, now: Time) {
        if self.detector.lease() != value.as_ref() {
            (self.fresh_lease, self.silence, self.proof) = (None, None, None);
        }
        self.detector.saw_lease(value, now);
    }

    /// When to read the Lease afresh. `None` if a read would lead to no proof, or has been made.
    pub fn due(&self) -> Option<Time> {
        let is_read = self.fresh_lease.is_some() || self.silence.is_some();
        self.detector.pending_proof().ok().filter(|_| !is_read).map(|pending_proof| pending_proof.due)
    }

    /// Whether the next read of the device may lead to a proof.
    pub fn awaits_slot(&self) -> bool {
        self.fresh_lease.is_some()
    }

    pub fn read_lease(&mut self, lease: DirectRead<LeaseReading>) {
        // The watch has brought a newer Lease meanwhile, and a dead node sends no other.
        if self.detector.lease_since() > lease.begun {
            return;
        }
        self.saw_lease(lease.value.clone(), lease.ended);
        match self.detector.pending_proof() {
            Ok(pending_proof) if lease.begun <= pending_proof.due => {}
            Ok(pending_proof) if pending_proof.needs_slot => self.fresh_lease = Some(lease),
            Ok(_) => {
                self.silence = self.detector.prove(lease, None).ok();
                self.proof.clone_from(&self.silence);
            }
            Err(_) => {}
        }
    }

    pub fn saw_slot(&mut self, slot: DirectRead<SlotReading>) {
        let (begun, newest_before) = (slot.begun, self.detector.high_water);
        if self.detector.slot() != slot.value.as_ref().ok() {
            self.silence = None;
            // Only a live node writes, so this proof was wrong.
            self.proof.take_if(|proof| {
                let is_later = |stamp| stamp > proof.promise.stamp;
                slot.value.as_ref().is_ok_and(|new| new.boot == proof.boot() && is_later(new.stamp))
            });
        }
        match self.fresh_lease.take_if(|lease| begun >= lease.ended) {
            Some(lease) => self.silence = self.detector.prove(lease, Some(slot)).ok(),
            None => self.detector.saw_slot(slot.value, slot.ended),
        }
        let has_advanced =
            newest_before.is_some_and(|(boot, stamp)| self.detector.high_water(boot) > Some(stamp));
        self.history.record_read(&self.detector, begun, has_advanced);
    }

    /// The device is no longer the one that was read before.
    pub fn forget_slot(&mut self) {
        self.detector.forget_slot();
        (self.fresh_lease, self.silence) = (None, None);
    }

    /// O4: turns the node's silence into a proof, if the storage is known to be fresh.
    pub fn conclude(&mut self, freshness: &Freshness) {
        let (Some(silence), None, Ok(pending_proof)) =
            (&self.silence, &self.proof, self.detector.pending_proof())
        else {
            return;
        };
        // `Dying` is the last promise of its boot, so no later write can have been missed.
        let is_last_word = silence.promise.state == State::Dying;
        if is_last_word || self.history.is_trusted() && freshness.covers(&pending_proof) {
            self.proof = Some(silence.clone());
        }
        self.is_in_doubt = self.proof.is_none() && freshness.was_stale_since(pending_proof.silent_since);
    }
}
