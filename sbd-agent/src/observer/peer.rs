//! All that an observer knows of one node. No I/O.

use jiff::Timestamp;
use sbd_api::lease::{Finding, NodeLease};
use sbd_protocol::mailbox::{self, Mail};
use sbd_protocol::observer::{
    DirectRead, FailureDetector, Freshness, LeaseReading, Monitor, NoProofReason, Proof, SlotReading,
    required_silence,
};
use sbd_protocol::{BootId, LeasePromise, Seen, State, Time};
use std::time::Duration;

/// A slot and a Lease may disagree this long while a node boots, disarms or reopens the device.
const MISMATCH_GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Peer {
    pub monitor: Monitor,
    pub order: Option<BootId>,
    pub is_in_maintenance: bool,
    is_detect_only: bool,
    /// `None` until it has been read.
    pub mailbox: Option<Option<Mail>>,
    /// The slots that this node, as an observer, reports as stale.
    pub reported_stale: Vec<u16>,
    proven_at: Option<Timestamp>,
    /// The last pill that this observer wrote.
    pub pill: Option<(BootId, Timestamp)>,
    /// When the clerk may next ask whether to open a remediation for the proof.
    pub ask_at: Time,
    /// What its metric says.
    pub shown_as_heard: Option<bool>,
    /// We saw the Lease's promise arrive, so it is recent.
    is_lease_new: bool,
    /// The slot had kept up with a recent promise on the Lease.
    is_vouched: bool,
    slot_heard: Time,
    mismatch: Seen<Option<NoProofReason>>,
}

impl Peer {
    pub fn detector(&self) -> &FailureDetector {
        self.monitor.detector()
    }

    /// The proof that the node's boot has ended, and when it was made.
    pub fn proof(&self) -> Option<(&Proof, Timestamp)> {
        self.monitor.proof().zip(self.proven_at)
    }

    pub fn saw_lease(&mut self, lease: &NodeLease, now: Time) {
        self.order = lease.order;
        self.is_in_maintenance = lease.assignment.as_ref().is_some_and(|it| it.maintenance);
        self.is_detect_only = lease.report.as_ref().is_some_and(|it| it.reason == "DetectOnly");
        if self.detector().lease() != lease.promise.as_ref() {
            self.is_lease_new = self.detector().lease_since() != Time::NEVER;
            self.is_vouched = false;
            self.ask_at = now;
        }
        self.monitor.saw_lease(lease.promise.clone(), now);
        let findings = lease.report.iter().flat_map(|report| report.findings.iter().flatten());
        let stale =
            findings.filter(|(_, finding)| **finding == Finding::Unprovable(NoProofReason::SlotStale));
        // The last report of a former observer, or of one that was fenced, may be of any age.
        let is_observing =
            lease.order.is_none() && lease.assignment.as_ref().is_some_and(|duties| duties.observer);
        self.reported_stale = stale.filter(|_| is_observing).map(|(slot, _)| *slot).collect();
        self.note_proof();
    }

    /// Whether the node waits to be greeted, and a read of the device now would settle that.
    pub fn is_due_a_look(&self) -> bool {
        self.detector().lease().is_some_and(|lease| {
            let is_greeted = self.mailbox == Some(Some(Mail::Greeting(lease.promise.boot)));
            lease.promise.state == State::Unarmed && lease.device_stamp.is_some() && !is_greeted
        })
    }

    pub fn saw_slot(&mut self, slot: DirectRead<SlotReading>, mailbox: Option<Mail>) {
        let (begun, now) = (slot.begun, slot.ended);
        self.mailbox = Some(mailbox);
        if self.detector().slot() != slot.value.as_ref().ok() {
            self.slot_heard = now;
        }
        self.monitor.saw_slot(slot);
        self.note_proof();
        // A read that began before the Lease arrived may miss the write that the Lease quotes.
        if begun >= self.detector().lease_since() {
            self.compare(now);
        }
    }

    pub fn read_lease(&mut self, lease: DirectRead<LeaseReading>) {
        self.monitor.read_lease(lease);
        self.note_proof();
    }

    /// Returns whether this made a proof.
    pub fn conclude(&mut self, freshness: &Freshness) -> bool {
        let was_proven = self.proven_at.is_some();
        self.monitor.conclude(freshness);
        self.note_proof();
        !was_proven && self.proven_at.is_some()
    }

    fn note_proof(&mut self) {
        self.proven_at = self.monitor.proof().map(|proof| {
            self.proven_at.unwrap_or_else(|| {
                tracing::warn!(node = proof.promise.node, boot = %proof.boot(), silence = ?proof.silence, "proven dead");
                Timestamp::now()
            })
        });
    }

    /// Checks that we see the storage that the node writes.
    fn compare(&mut self, now: Time) {
        let mismatch = match self.detector().lease() {
            Some(LeasePromise { promise, device_stamp: Some(_) }) => {
                let has_disarmed = promise.state != State::Unarmed
                    && self.detector().pending_proof() == Err(NoProofReason::Unarmed);
                let mismatch =
                    self.detector().matching_slot().err().or(has_disarmed.then_some(NoProofReason::Unarmed));
                self.is_vouched = self.is_lease_new && mismatch.is_none();
                mismatch
            }
            _ => None,
        };
        self.mismatch.see(mismatch, now);
        // Once a slot has been found behind its Lease, its catching up later shows nothing.
        self.is_lease_new &= mismatch.is_none();
    }

    /// What the mailbox should hold instead, if it should change.
    pub fn mail_to_post(&self, observer: &str, order: Option<BootId>) -> Option<Option<Mail>> {
        let (lease, mailbox) = (self.detector().lease()?, self.mailbox?);
        let slot = self.detector().slot().filter(|_| self.is_vouched && !self.monitor.is_slot_distrusted());
        Some(mailbox::desired_content(observer, &lease.promise, order, slot, mailbox))
            .filter(|wanted| *wanted != mailbox)
    }

    pub fn silence(&self, now: Time) -> Duration {
        now.since(self.slot_heard.max(self.detector().lease_since()))
    }

    /// `bound` is what the node would promise if it were armed.
    pub fn finding(&self, bound: Duration, now: Time) -> Option<Finding> {
        let promise = &self.detector().lease()?.promise;
        let mismatch = self
            .mismatch
            .value()
            .copied()
            .flatten()
            .filter(|_| now >= self.mismatch.since() + MISMATCH_GRACE);
        match self.monitor.proof() {
            Some(proof) => Some(Finding::Dead(proof.boot())),
            None if self.monitor.is_slot_distrusted() => Some(Finding::Unprovable(NoProofReason::SlotStale)),
            None if self.is_detect_only && self.silence(now) > required_silence(bound) => {
                Some(Finding::Silent(promise.boot))
            }
            None => mismatch.map(Finding::Unprovable),
        }
    }
}

#[cfg(test)]
mod tests;
