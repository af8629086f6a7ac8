//! Times one node's silence on each of its witnesses, and says when that silence proves that the
//! node's boot has ended (rules O1 to O3, and W4).

use super::peer_silence::{OtherWitnesses, PeerFinding, PeerSilence};
use crate::device;
use crate::peer::{Answer, Question};
use crate::promise::{BootId, LeasePromise, Promise, State, Witness, required_silence};
use crate::time::{Seen, Time};
use crate::witness_set::{Peer, WitnessSet};
use alloc::vec::Vec;
use core::time::Duration;
use serde::{Deserialize, Serialize};

/// The promise on a node's Lease. It is `None` if the Lease is missing or cannot be decoded.
pub type LeaseReading = Option<LeasePromise>;

/// The promise in a node's slot, or why the slot holds none.
pub type SlotReading = Result<Promise, device::Error>;

/// Why a node cannot be proven dead. The names of the variants are stored in observers' reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum NoProofReason {
    #[error("its Lease holds no heartbeat")]
    NoPromise,
    #[error("it was not armed when it sent its last heartbeat")]
    Unarmed,
    #[error("its slot on the SBD device has not been read yet")]
    SlotUnread,
    #[error("its slot on the SBD device is blank or damaged")]
    SlotUnreadable,
    #[error("its slot on the SBD device holds a heartbeat of another node, boot or device")]
    SlotForeign,
    #[error("its slot is older than it should be, so the storage is stale, restored or not shared")]
    SlotStale,
    #[error("it has not been silent for long enough")]
    Silence,
}

/// A read that bypassed every cache: a quorum GET from the API, or direct I/O on the device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DirectRead<T> {
    /// When the read began, on the observer's clock. The value is at least as new as that.
    pub begun: Time,
    pub ended: Time,
    pub value: T,
}

/// The proof that will hold if the node sends no further heartbeat.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PendingProof<P = Promise> {
    /// The newest promise on any witness.
    pub promise: P,
    pub silent_since: Time,
    /// Reads that begin after this time can prove the boot dead. It is [`Time::NEVER`] until the node's peers,
    /// if it has any, have confirmed the silence.
    pub due: Time,
    /// Whether the proof needs a read of the slot as well as of the Lease.
    pub needs_slot: bool,
}

/// Shows that a boot has ended. Only [`FailureDetector::prove`] can make one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Proof {
    /// The last promise of that boot.
    pub promise: Promise,
    /// How long no witness had shown a heartbeat when the proof was made.
    pub silence: Duration,
}

impl Proof {
    pub fn boot(&self) -> BootId {
        self.promise.boot
    }
}

/// What one observer last read of one node on each witness, and since when that has not changed.
///
/// Any change restarts the witness's timer, so Leases may arrive late or out of order. The caller
/// must read each `now` after the value arrived, or the silence would be counted from too early.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FailureDetector {
    lease: Seen<LeaseReading>,
    /// The witnesses that the Lease names.
    witnesses: WitnessSet,
    peers: PeerSilence,
    slot: Seen<SlotReading>,
    /// The newest stamp ever seen in the slot, and its boot. An older one shows that the device was rolled
    /// back.
    pub(super) newest_slot_stamp: Option<(BootId, Time)>,
}

impl FailureDetector {
    /// Takes a Lease that names the same witnesses as the last one, which at first are the default ones.
    pub fn saw_lease(&mut self, value: LeaseReading, now: Time) {
        if self.lease.value() != Some(&value) {
            let node = value.as_ref().map_or("", |lease| &lease.promise.node);
            self.peers = PeerSilence::new(node, &self.witnesses);
        }
        self.lease.see(value, now);
    }

    /// Takes a Lease and the witnesses that it names.
    pub fn saw_lease_naming(&mut self, value: LeaseReading, witnesses: &WitnessSet, now: Time) {
        if self.witnesses != *witnesses {
            (self.witnesses, self.lease) = (witnesses.clone(), Seen::default());
        }
        self.saw_lease(value, now);
    }

    pub fn witnesses(&self) -> &WitnessSet {
        &self.witnesses
    }

    pub fn saw_slot(&mut self, value: SlotReading, now: Time) {
        // Only the boot that the Lease names is tracked, because stamps of two boots cannot be compared.
        if let Ok(promise) = &value
            && self.lease().is_some_and(|lease| lease.promise.boot == promise.boot)
            && self.newest_slot_stamp_of(promise.boot) < Some(promise.stamp)
        {
            self.newest_slot_stamp = Some((promise.boot, promise.stamp));
        }
        self.slot.see(value, now);
    }

    pub(super) fn newest_slot_stamp_of(&self, boot: BootId) -> Option<Time> {
        self.newest_slot_stamp.filter(|(seen_boot, _)| *seen_boot == boot).map(|(_, stamp)| stamp)
    }

    /// Discards the last read of the slot, because the device's file has been replaced.
    pub fn forget_slot(&mut self) {
        self.slot = Seen::default();
    }

    pub fn lease(&self) -> Option<&LeasePromise> {
        self.lease.value()?.as_ref()
    }

    /// When the Lease was first seen as it is now, or [`Time::NEVER`] if it has not been seen.
    pub fn lease_since(&self) -> Time {
        self.lease.since()
    }

    pub fn slot(&self) -> Option<&Promise> {
        self.slot.value()?.as_ref().ok()
    }

    /// When the Lease or the slot last changed.
    pub(super) fn last_change(&self) -> Time {
        self.lease_since().max(self.slot.value().map_or(Time::default(), |_| self.slot.since()))
    }

    /// Returns the slot's promise and when it was first seen, if it agrees with the Lease: it has the
    /// same node, boot and seat, and is at least as new as the device write that the Lease quotes. Each
    /// heartbeat on the Lease quotes the stamp of the node's last successful one on the device.
    pub fn matching_slot(&self) -> Result<(&Promise, Time), NoProofReason> {
        let LeasePromise { promise: lease, device_stamp } = self.lease().ok_or(NoProofReason::NoPromise)?;
        self.slot.value().ok_or(NoProofReason::SlotUnread)?;
        let slot = self.slot().ok_or(NoProofReason::SlotUnreadable)?;
        if !slot.is_same_writer(lease) {
            Err(NoProofReason::SlotForeign)
        } else if Some(slot.stamp) < self.newest_slot_stamp_of(slot.boot).max(*device_stamp) {
            Err(NoProofReason::SlotStale)
        } else {
            Ok((slot, self.slot.since()))
        }
    }

    /// Returns the proof that will hold if every witness that the node relies on stays silent.
    pub fn pending_proof(&self) -> Result<PendingProof, NoProofReason> {
        let PendingProof { promise, silent_since, due, needs_slot } = self.pending_by_ref()?;
        let promise = Promise { bound: self.bound_of(promise), ..promise.clone() };
        Ok(PendingProof { promise, silent_since, due, needs_slot })
    }

    /// The same without a copy of the promise, for the passes over all nodes. Its bound may be padded.
    pub(super) fn pending_by_ref(&self) -> Result<PendingProof<&Promise>, NoProofReason> {
        let mut pending = self.pending_without_peers()?;
        if let Some(others) = self.before_peers(&pending) {
            let start = self.peers.common_start(others);
            pending.silent_since = start.unwrap_or(pending.silent_since);
            pending.due = start.map_or(Time::NEVER, |start| start + others.required);
        }
        Ok(pending)
    }

    /// The silence that the peers must confirm, or `None` if the proof needs no peers. `Dying` is the last
    /// promise of its boot, so no peer can have heard a later one.
    fn before_peers(&self, pending: &PendingProof<&Promise>) -> Option<OtherWitnesses> {
        let needs_peers = !self.witnesses.peers.is_empty() && pending.promise.state != State::Dying;
        let required = required_silence(self.bound_of(pending.promise));
        needs_peers.then_some(OtherWitnesses { silent_since: pending.silent_since, required })
    }

    /// The silence that the peers have yet to confirm, if there is one.
    fn unconfirmed_silence(&self) -> Option<OtherWitnesses> {
        let others = self.before_peers(&self.pending_without_peers().ok()?)?;
        self.peers.common_start(others).is_none().then_some(others)
    }

    /// The time after which to [ask](Self::ask_peers) the node's peers, or `None` if no proof waits for them.
    pub fn next_question(&self) -> Option<Time> {
        self.unconfirmed_silence().map(|others| self.peers.next_question(others))
    }

    /// Returns a question, and the peers to send it to. `now` must be read before it is sent. `ended_at` says
    /// since when a peer's boot has been known to have ended.
    pub fn ask_peers(
        &mut self,
        observer_boot: BootId,
        ended_at: impl Fn(&Peer) -> Option<Time>,
        now: Time,
    ) -> Option<(Question, Vec<Peer>)> {
        let Promise { boot, stamp: lease_stamp, .. } = self.lease()?.promise;
        Some((Question { boot, lease_stamp, observer_boot, asked_at: now }, self.peers.ask(ended_at, now)))
    }

    /// Takes an authentic answer to a question of this observer. One about an earlier Lease is ignored.
    pub fn saw_answer(&mut self, answer: &Answer, now: Time) {
        let subject = self.lease().map(|lease| (lease.promise.boot, lease.promise.stamp));
        let is_current = subject == Some((answer.question.boot, answer.question.lease_stamp));
        if is_current && self.unconfirmed_silence().is_some() {
            self.peers.record(answer, now);
        }
    }

    /// Why the node's peers keep it from being proven dead, if they do.
    pub fn peer_finding(&self) -> Option<PeerFinding> {
        self.peers.finding(self.unconfirmed_silence()?)
    }

    /// The proof that would hold if the node had no peers.
    fn pending_without_peers(&self) -> Result<PendingProof<&Promise>, NoProofReason> {
        let lease = &self.lease().ok_or(NoProofReason::NoPromise)?.promise;
        // `Dying` on the Lease is enough alone. The node has erased its terms, so it cannot feed its
        // watchdog again without first changing its Lease.
        let relies_on_device = lease.seat.relies_on(Witness::Device) && !self.witnesses.drops_device;
        let needs_slot = lease.state != State::Dying && relies_on_device;
        let (mut newest, mut silent_since) = (lease, Time::default());
        for witness in Witness::ALL {
            let (promise, since) = match witness {
                Witness::Device if needs_slot => self.matching_slot()?,
                Witness::Device => continue,
                Witness::Lease => (lease, self.lease_since()),
            };
            newest = if promise.stamp > newest.stamp { promise } else { newest };
            silent_since = silent_since.max(since);
        }
        if newest.state == State::Unarmed {
            return Err(NoProofReason::Unarmed);
        }
        let due = silent_since + required_silence(self.bound_of(newest));
        Ok(PendingProof { promise: newest, silent_since, due, needs_slot })
    }

    /// The bound that the node keeps, without the padding that a promise with peers has.
    fn bound_of(&self, promise: &Promise) -> Duration {
        self.witnesses.without_padding(promise.bound)
    }

    /// Proves the boot dead if direct reads of the Lease and then the slot, begun after the proof was
    /// due, show no change. This trusts the storage: [`Monitor`](super::Monitor) checks that as well.
    pub fn prove(
        &mut self,
        lease: DirectRead<LeaseReading>,
        slot: Option<DirectRead<SlotReading>>,
    ) -> Result<Proof, NoProofReason> {
        let is_slot_read_after_lease = slot.as_ref().is_some_and(|slot| slot.begun >= lease.ended);
        // A slow read must not overwrite a Lease that arrived meanwhile, as a dead node sends no other.
        let is_outdated = self.lease.value().is_some() && self.lease_since() > lease.begun;
        // If a read shows a change, that restarts the timer, and so moves `due` past these reads.
        if !is_outdated {
            self.saw_lease(lease.value, lease.ended);
        }
        if let Some(slot) = slot {
            self.saw_slot(slot.value, slot.ended);
        }
        let pending = self.pending_proof()?;
        if lease.begun <= pending.due {
            Err(NoProofReason::Silence)
        } else if pending.needs_slot && !is_slot_read_after_lease {
            Err(NoProofReason::SlotUnread)
        } else {
            Ok(Proof { promise: pending.promise, silence: lease.begun.since(pending.silent_since) })
        }
    }
}
