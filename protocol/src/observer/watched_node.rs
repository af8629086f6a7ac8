//! All that an observer knows of one node, and the check that the two use the same storage.

use super::events::{Finding, LeaseView};
use super::failure_detector::{DirectRead, NoProofReason, SlotReading};
use super::monitor::Monitor;
use crate::mailbox::{self, Mail};
use crate::promise::{BootId, Seat, State, required_silence};
use crate::terms::{Settings, Timeouts};
use crate::time::{Seen, Time};
use alloc::collections::BTreeMap;
use alloc::string::String;
use core::time::Duration;

/// A slot and a Lease may disagree for this long while a node boots, disarms or reopens the device.
const MISMATCH_GRACE: Duration = Duration::from_secs(3);

/// The nodes of the observer's config, by name. The observer's own node is one of them.
pub(super) type WatchedNodes = BTreeMap<String, WatchedNode>;

#[derive(Clone, Debug, Default)]
pub(super) struct WatchedNode {
    /// The observer runs on this node.
    pub is_own: bool,
    pub monitor: Monitor,
    pub lease: LeaseView,
    /// What its mailbox holds. The outer `None` means that the mailbox has not been read yet.
    pub mailbox: Option<Option<Mail>>,
    /// When the monitor's proof was made.
    pub proven_at: Option<Time>,
    /// The last poison pill that this observer wrote for the node: for which boot, and when.
    pub pill: Option<(BootId, Time)>,
    /// Until when this agent, as a peer, may tell the node that it has an order.
    pub is_ordered_until: Time,
    /// When this agent, as a peer, last heard the node.
    pub heard_as_peer_at: Time,
    /// The earliest time at which to try to open a remediation for the proof.
    pub open_not_before: Time,
    /// What the metric last said of whether its heartbeats are arriving.
    pub heard_metric: Option<bool>,
    /// We saw the Lease change, so its promise is recent, and the slot has not been behind it since.
    is_lease_recent: bool,
    /// The slot has kept up with a recent promise on the Lease, so we read the storage that it writes.
    is_storage_shared: bool,
    /// How the slot disagrees with the Lease, if it does.
    mismatch: Seen<Option<NoProofReason>>,
}

impl WatchedNode {
    pub fn seat(&self) -> Option<Seat> {
        Some(self.lease.promise.as_ref()?.promise.seat)
    }

    /// The boot that made the promise on the Lease.
    pub fn boot(&self) -> Option<BootId> {
        Some(self.lease.promise.as_ref()?.promise.boot)
    }

    /// Whether the Lease has an order for that boot.
    pub fn is_ordered(&self) -> bool {
        self.lease.order.is_some() && self.lease.order == self.boot()
    }

    pub fn saw_lease(&mut self, lease: LeaseView, now: Time) {
        if self.lease.order != lease.order {
            self.is_ordered_until = Time::default();
        }
        if self.lease.promise != lease.promise {
            // The first Lease that we see may be of any age. Only a later change is known to be recent.
            self.is_lease_recent = self.monitor.detector().lease_since() != Time::NEVER;
            (self.is_storage_shared, self.open_not_before) = (false, now);
        }
        self.monitor.saw_lease_naming(lease.promise.clone(), &lease.witnesses, now);
        self.lease = lease;
        // If the proof has been cancelled, forget its time too.
        self.proven_at = self.monitor.proof().and(self.proven_at);
    }

    /// Whether the node writes its slot and waits for a greeting, which a read of the device could allow.
    pub fn awaits_greeting(&self) -> bool {
        self.lease.promise.as_ref().is_some_and(|lease| {
            let is_greeted = self.mailbox == Some(Some(Mail::Greeting(lease.promise.boot)));
            lease.promise.state == State::Unarmed && lease.device_stamp.is_some() && !is_greeted
        })
    }

    pub fn saw_slot(&mut self, slot: DirectRead<SlotReading>, mailbox: Option<Mail>) {
        let (begun, now) = (slot.begun, slot.ended);
        self.mailbox = Some(mailbox);
        self.monitor.saw_slot(slot);
        self.proven_at = self.monitor.proof().and(self.proven_at);
        // A read that began before the Lease arrived may miss the write that the Lease quotes.
        if begun >= self.monitor.detector().lease_since() {
            self.check_shared_storage(now);
        }
    }

    /// Compares the slot with the device write that the Lease quotes, if it quotes one.
    fn check_shared_storage(&mut self, now: Time) {
        let detector = self.monitor.detector();
        let Some(lease) = detector.lease().filter(|lease| lease.device_stamp.is_some()) else {
            return self.mismatch.see(None, now);
        };
        // A node that has lost the API can disarm through the device alone.
        let has_disarmed =
            lease.promise.state != State::Unarmed && detector.pending_by_ref() == Err(NoProofReason::Unarmed);
        let mismatch = detector.matching_slot().err().or(has_disarmed.then_some(NoProofReason::Unarmed));
        self.mismatch.see(mismatch, now);
        // Once a slot has been found behind its Lease, its catching up later shows nothing.
        self.is_lease_recent &= mismatch.is_none();
        self.is_storage_shared = self.is_lease_recent;
    }

    /// Returns what to write to the mailbox, given this order, or `None` if it is right as it is.
    /// `Some(None)` means that the mailbox must be cleared.
    pub fn mail_to_write(&self, observer: &str, order: Option<BootId>) -> Option<Option<Mail>> {
        let (lease, current) = (self.lease.promise.as_ref()?, self.mailbox?);
        let may_greet = self.is_storage_shared && !self.monitor.is_slot_distrusted();
        let slot = self.monitor.detector().slot().filter(|_| may_greet);
        let desired = mailbox::desired_content(observer, &lease.promise, order, slot, current);
        (desired != current).then_some(desired)
    }

    /// For how long neither its Lease nor its slot has changed, and this agent has not heard it as a peer.
    pub fn silence(&self, now: Time) -> Duration {
        now.since(self.monitor.detector().last_change().max(self.heard_as_peer_at))
    }

    /// What to report about the node while the observer cannot read the device.
    pub fn finding_without_device(&self) -> Option<Finding> {
        let unprovable = Finding::Unprovable(NoProofReason::SlotUnread);
        let dead = self.monitor.proof().map(|proof| Finding::Dead(proof.boot()));
        dead.or((!self.lease.witnesses.drops_device).then_some(unprovable))
    }

    /// What to report about the node. There is nothing to report about one that is alive and well.
    pub fn finding(&self, settings: &Settings, now: Time) -> Option<Finding> {
        let boot = self.lease.promise.as_ref()?.promise.boot;
        let bound_if_armed = || Timeouts::ideal(settings).bound(settings.timeout);
        if let Some(proof) = self.monitor.proof() {
            Some(Finding::Dead(proof.boot()))
        } else if self.monitor.is_slot_distrusted() {
            Some(Finding::Unprovable(NoProofReason::SlotStale))
        } else if self.lease.is_detect_only && self.silence(now) > required_silence(bound_if_armed()) {
            Some(Finding::Silent(boot))
        } else {
            let has_lasted = now >= self.mismatch.since() + MISMATCH_GRACE;
            self.mismatch.value()?.filter(|_| has_lasted).map(Finding::Unprovable)
        }
    }
}
