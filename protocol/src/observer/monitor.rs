//! The steps from one node's silence to a proof of its death: a direct read of the Lease, then one of
//! the slot (rule O2), and then a check that the storage is not stale (rule O4). If the node has peers,
//! their answers come before all of that (rule W4).

use super::failure_detector::{DirectRead, FailureDetector, LeaseReading, Proof, SlotReading};
use super::freshness::{Freshness, SlotHistory};
use crate::peer::{Answer, Question};
use crate::promise::{BootId, State};
use crate::time::Time;
use crate::witness_set::{Peer, WitnessSet};
use alloc::vec::Vec;

/// How far an observer has got in proving one node dead.
///
/// The caller passes in each Lease and each read of the slot, reads the Lease directly after
/// [`due`](Self::due), and calls [`conclude`](Self::conclude) after each read of the device.
#[derive(Clone, Debug, Default)]
pub struct Monitor {
    detector: FailureDetector,
    history: SlotHistory,
    /// The direct read of the Lease, which is kept until the slot has been read after it.
    lease_read: Option<DirectRead<LeaseReading>>,
    /// The silence that direct reads have confirmed. It becomes the proof once the storage is trusted.
    silence: Option<Proof>,
    proof: Option<Proof>,
    /// The node is silent and has no proof, and some slot was found stale during that silence.
    is_in_doubt: bool,
}

impl Freshness {
    /// Combines the monitors of all nodes on the device. Each comes with whether it is the observer's own.
    pub fn of<'a>(monitors: impl IntoIterator<Item = (&'a Monitor, bool)>) -> Self {
        let mut freshness = Self::default();
        for (monitor, is_own) in monitors {
            freshness.add_monitor(monitor, is_own);
        }
        freshness
    }

    pub(super) fn add_monitor(&mut self, monitor: &Monitor, is_own: bool) {
        self.add(&monitor.detector, &monitor.history, monitor.silence.is_some(), is_own);
    }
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

    /// Treats the slot as stale, because another observer reports that it is.
    pub fn distrust_slot(&mut self) {
        self.history.distrust();
    }

    /// Takes a Lease from a watch. Any new heartbeat on it cancels the proof.
    pub fn saw_lease(&mut self, value: LeaseReading, now: Time) {
        self.saw_lease_naming(value, &self.detector.witnesses().clone(), now);
    }

    /// Like [`saw_lease`](Self::saw_lease), for a Lease that may name other witnesses than the last one.
    pub fn saw_lease_naming(&mut self, value: LeaseReading, witnesses: &WitnessSet, now: Time) {
        if self.detector.lease() != value.as_ref() || self.detector.witnesses() != witnesses {
            (self.lease_read, self.silence, self.proof) = (None, None, None);
        }
        self.detector.saw_lease_naming(value, witnesses, now);
    }

    /// See [`FailureDetector::ask_peers`].
    pub fn ask_peers(
        &mut self,
        observer_boot: BootId,
        ended_at: impl Fn(&Peer) -> Option<Time>,
        now: Time,
    ) -> Option<(Question, Vec<Peer>)> {
        self.detector.ask_peers(observer_boot, ended_at, now)
    }

    /// See [`FailureDetector::saw_answer`].
    pub fn saw_answer(&mut self, answer: &Answer, now: Time) {
        self.detector.saw_answer(answer, now);
    }

    /// When to read the Lease directly. Returns `None` if that would lead to no proof, or has been done.
    pub fn due(&self) -> Option<Time> {
        let is_read = self.lease_read.is_some() || self.silence.is_some();
        self.detector.pending_by_ref().ok().filter(|_| !is_read).map(|pending| pending.due)
    }

    /// Whether the next read of the device may lead to a proof.
    pub fn awaits_slot(&self) -> bool {
        self.lease_read.is_some()
    }

    /// Takes a direct read of the Lease. That completes the proof if it does not need the slot.
    pub fn read_lease(&mut self, lease: DirectRead<LeaseReading>) {
        // The watch has brought a newer Lease meanwhile. Keep that one, as a dead node sends no other.
        if self.detector.lease_since() > lease.begun {
            return;
        }
        self.saw_lease(lease.value.clone(), lease.ended);
        match self.detector.pending_proof() {
            // The read began too early to confirm the silence.
            Ok(pending) if lease.begun <= pending.due => {}
            Ok(pending) if pending.needs_slot => self.lease_read = Some(lease),
            Ok(_) => {
                self.silence = self.detector.prove(lease, None).ok();
                self.proof.clone_from(&self.silence);
            }
            Err(_) => {}
        }
    }

    /// Takes a read of the slot. If it follows the direct read of the Lease, it may confirm the silence.
    pub fn saw_slot(&mut self, slot: DirectRead<SlotReading>) {
        let (begun, newest_before) = (slot.begun, self.detector.newest_slot_stamp);
        let new = slot.value.as_ref().ok();
        if self.detector.slot() != new {
            self.silence = None;
            // A later write by the boot that was proven dead shows that the proof was wrong.
            self.proof.take_if(|proof| {
                new.is_some_and(|new| new.boot == proof.boot() && new.stamp > proof.promise.stamp)
            });
        }
        match self.lease_read.take_if(|lease| begun >= lease.ended) {
            Some(lease) => self.silence = self.detector.prove(lease, Some(slot)).ok(),
            None => self.detector.saw_slot(slot.value, slot.ended),
        }
        let has_advanced =
            newest_before.is_some_and(|(boot, stamp)| self.detector.newest_slot_stamp_of(boot) > Some(stamp));
        self.history.record_read(&self.detector, begun, has_advanced);
    }

    /// Discards what was read from the device, because its file has been replaced.
    pub fn forget_slot(&mut self) {
        self.detector.forget_slot();
        (self.lease_read, self.silence) = (None, None);
    }

    /// Turns the node's confirmed silence into a proof, if the storage is known not to be stale.
    pub fn conclude(&mut self, freshness: &Freshness) {
        let (Some(silence), None) = (&self.silence, &self.proof) else { return };
        let Ok(pending) = self.detector.pending_proof() else { return };
        // `Dying` is the last promise of its boot, so stale storage cannot be hiding a later one.
        let is_dying = silence.promise.state == State::Dying;
        if is_dying || self.history.is_trusted() && freshness.shows_current_reads(&pending) {
            self.proof = Some(silence.clone());
        }
        self.is_in_doubt = self.proof.is_none() && freshness.was_stale_since(pending.silent_since);
    }
}
