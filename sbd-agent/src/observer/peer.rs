//! All that an observer knows of one node. No I/O.

use jiff::Timestamp;
use sbd_api::lease::{Finding, NodeLease};
use sbd_protocol::mail::{self, Mail};
use sbd_protocol::node::LEASE_INTERVAL;
use sbd_protocol::observer::{Fresh, LeaseReading, Missing, Proof, SlotReading, Vigil, patience};
use sbd_protocol::{BootId, LeasePromise, Seen, State, Time};
use std::time::Duration;

/// A slot and a Lease may disagree this long while a node boots, disarms or reopens the device.
const MISMATCH_GRACE: Duration = Duration::from_secs(3);

/// A stale slot shows only just after a Lease round, so it is held against the storage until the next.
const STALE_FOR: Duration = LEASE_INTERVAL.saturating_add(Duration::from_secs(5));

#[derive(Default)]
pub struct Peer {
    pub vigil: Vigil,
    pub order: Option<BootId>,
    pub is_in_maintenance: bool,
    is_detect_only: bool,
    /// `None` until it has been read.
    pub mailbox: Option<Option<Mail>>,
    /// The Lease as read afresh for a proof, which now waits for a read of the device.
    pub fresh_lease: Option<Fresh<LeaseReading>>,
    pub proof: Option<(Proof, Timestamp)>,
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
    mismatch: Seen<Option<Missing>>,
    stale_until: Time,
}

impl Peer {
    pub fn saw_lease(&mut self, lease: &NodeLease, now: Time) {
        self.order = lease.order;
        self.is_in_maintenance = lease.assignment.as_ref().is_some_and(|it| it.maintenance);
        self.is_detect_only = lease.report.as_ref().is_some_and(|it| it.reason == "DetectOnly");
        if self.vigil.lease() != lease.promise.as_ref() {
            self.is_lease_new = self.vigil.lease_since() != Time::NEVER;
            self.is_vouched = false;
            self.fresh_lease = None;
            self.proof = None;
            self.ask_at = now;
        }
        self.vigil.saw_lease(lease.promise.clone(), now);
    }

    /// Whether the node waits to be greeted, and a read of the device now would settle that.
    pub fn is_due_a_look(&self) -> bool {
        self.vigil.lease().is_some_and(|lease| {
            let is_greeted = self.mailbox == Some(Some(Mail::Greeting(lease.promise.boot)));
            lease.promise.state == State::Unarmed && lease.device_stamp.is_some() && !is_greeted
        })
    }

    pub fn saw_slot(&mut self, slot: Fresh<SlotReading>, mailbox: Option<Mail>) {
        let (begun, now) = (slot.begun, slot.ended);
        self.mailbox = Some(mailbox);
        if self.vigil.slot() != slot.value.as_ref().ok() {
            self.slot_heard = now;
            // Only a live node writes, and this proof was not one.
            self.proof.take_if(|(proof, _)| {
                slot.value.as_ref().is_ok_and(|it| it.boot == proof.boot() && it.stamp > proof.promise.stamp)
            });
        }
        match self.fresh_lease.take_if(|lease| begun >= lease.ended) {
            Some(lease) => self.prove(lease, Some(slot)),
            None => self.vigil.saw_slot(slot.value, now),
        }
        // A read that began before the Lease arrived may miss the write that the Lease quotes.
        if begun >= self.vigil.lease_since() {
            self.compare(now);
        }
    }

    pub fn prove(&mut self, lease: Fresh<LeaseReading>, slot: Option<Fresh<SlotReading>>) {
        if let Ok(proof) = self.vigil.prove(lease, slot) {
            tracing::warn!(node = proof.promise.node, boot = %proof.boot(), silence = ?proof.silence, "proven dead");
            self.proof = Some((proof, Timestamp::now()));
        }
    }

    /// Checks that we see the storage that the node writes.
    fn compare(&mut self, now: Time) {
        let mismatch = match self.vigil.lease() {
            Some(LeasePromise { promise, device_stamp: Some(_) }) => {
                let has_disarmed =
                    promise.state != State::Unarmed && self.vigil.prospect() == Err(Missing::Unarmed);
                let mismatch = self.vigil.matching_slot().err().or(has_disarmed.then_some(Missing::Unarmed));
                self.is_vouched = self.is_lease_new && mismatch.is_none();
                mismatch
            }
            _ => None,
        };
        self.mismatch.see(mismatch, now);
        // Once a slot has been found behind its Lease, its catching up later shows nothing.
        self.is_lease_new &= mismatch.is_none();
        if mismatch == Some(Missing::SlotStale) {
            self.stale_until = now + STALE_FOR;
        }
    }

    /// What the mailbox should hold instead, if it should change.
    pub fn mail_to_post(&self, observer: &str, order: Option<BootId>, now: Time) -> Option<Option<Mail>> {
        let (lease, mailbox) = (self.vigil.lease()?, self.mailbox?);
        let slot = self.vigil.slot().filter(|_| self.is_vouched && now >= self.stale_until);
        Some(mail::wanted(observer, &lease.promise, order, slot, mailbox)).filter(|wanted| *wanted != mailbox)
    }

    pub fn silence(&self, now: Time) -> Duration {
        now.since(self.slot_heard.max(self.vigil.lease_since()))
    }

    /// `bound` is what the node would promise if it were armed.
    pub fn finding(&self, bound: Duration, now: Time) -> Option<Finding> {
        let promise = &self.vigil.lease()?.promise;
        let mismatch = self
            .mismatch
            .value()
            .copied()
            .flatten()
            .filter(|_| now >= self.mismatch.since() + MISMATCH_GRACE);
        match &self.proof {
            Some((proof, _)) => Some(Finding::Dead(proof.boot())),
            None if now < self.stale_until => Some(Finding::Unprovable(Missing::SlotStale)),
            None if self.is_detect_only && self.silence(now) > patience(bound) => {
                Some(Finding::Silent(promise.boot))
            }
            None => mismatch.map(Finding::Unprovable),
        }
    }
}

#[cfg(test)]
mod tests;
