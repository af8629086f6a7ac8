//! O4: the evidence that a slot stands still because its node has stopped writing.
//!
//! A slot also stands still if the node's writes do not reach the storage, or if the observer's reads
//! do not come from it. [`SlotHistory`] guards against the first, and [`Freshness`] against the second.

use super::{FailureDetector, Monitor, NoProofReason, PendingProof};
use crate::promise::BootId;
use crate::time::Time;
use core::time::Duration;

/// How many Lease rounds in a row a slot must keep up with, once it has been found stale.
pub const ROUNDS_TO_REGAIN_TRUST: u8 = 3;

/// How old a write may be and still count as current. At the default intervals another node's
/// slot has always advanced within this time, so the check delays no proof.
const RECENT: Duration = Duration::from_secs(2);

/// How one slot has compared with its node's Lease.
#[derive(Clone, Debug, Default)]
pub(super) struct SlotHistory {
    rounds_until_trusted: u8,
    /// When the slot last fell behind, or a new Lease last showed that it still is.
    stale_at: Option<Time>,
    /// The write that the Lease quoted when the two were last compared.
    compared: Option<(BootId, Time)>,
    last_read: Time,
    /// The reads have shown a write that was made after this time.
    advanced_after: Option<Time>,
}

impl SlotHistory {
    pub fn is_trusted(&self) -> bool {
        self.rounds_until_trusted == 0
    }

    pub fn distrust(&mut self) {
        self.rounds_until_trusted = ROUNDS_TO_REGAIN_TRUST;
    }

    /// `detector` has just been shown a read that began at `begun`.
    pub fn record_read(&mut self, detector: &FailureDetector, begun: Time, has_advanced: bool) {
        let read_before = core::mem::replace(&mut self.last_read, begun);
        if has_advanced {
            self.advanced_after = Some(read_before);
        }
        // A read that began before the Lease arrived may miss the write that the Lease quotes.
        let Some(lease) = detector.lease().filter(|_| begun >= detector.lease_since()) else { return };
        let quoted = lease.device_stamp.map(|stamp| (lease.promise.boot, stamp));
        // Only the first read after a Lease round counts: stale storage catches up now and then.
        let is_new_round = core::mem::replace(&mut self.compared, quoted) != quoted && quoted.is_some();
        match detector.matching_slot() {
            Err(NoProofReason::SlotStale) => {
                self.distrust();
                self.stale_at = Some(last_change(detector));
            }
            Ok(_) if is_new_round => self.rounds_until_trusted = self.rounds_until_trusted.saturating_sub(1),
            _ => {}
        }
    }
}

fn last_change(detector: &FailureDetector) -> Time {
    detector.lease_since().max(detector.slot.value().map_or(Time::default(), |_| detector.slot.since()))
}

/// What all the slots together show of an observer's own reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Freshness {
    /// When the last read began.
    read_at: Time,
    /// The reads have shown a write that another node made after this time.
    advanced_after: Option<Time>,
    stale_at: Option<Time>,
    /// The last sign of life from any node that may still be writing. [`Time::NEVER`] while an armed
    /// one is neither proven silent nor says that it has lost the device.
    writer_heard_at: Time,
}

impl Freshness {
    /// `monitors` are those of all nodes on the device, each with whether it is the observer's own.
    pub fn of<'a>(monitors: impl IntoIterator<Item = (&'a Monitor, bool)>) -> Self {
        let mut freshness = Self::default();
        for (monitor, is_own) in monitors {
            freshness.read_at = freshness.read_at.max(monitor.history.last_read);
            freshness.stale_at = freshness.stale_at.max(monitor.history.stale_at);
            // A cache shows a node its own writes, so those are no evidence.
            if !is_own {
                freshness.advanced_after = freshness.advanced_after.max(monitor.history.advanced_after);
                freshness.writer_heard_at = freshness.writer_heard_at.max(heard_as_writer(monitor));
            }
        }
        freshness
    }

    pub(super) fn was_stale_since(&self, time: Time) -> bool {
        self.stale_at >= Some(time)
    }

    /// Whether the reads that found a slot unchanged can be believed. Another node's slot must have
    /// advanced in them. Where no other node is left to write, none may have been found stale.
    pub(super) fn covers(&self, pending_proof: &PendingProof) -> bool {
        let is_corroborated = self.advanced_after.is_some_and(|time| time + RECENT >= pending_proof.due);
        let nobody_writes =
            self.read_at >= self.writer_heard_at + pending_proof.due.since(pending_proof.silent_since);
        is_corroborated || nobody_writes && !self.was_stale_since(pending_proof.silent_since)
    }
}

/// When a node last showed that it may be writing its slot. The start of time if it is known not to.
fn heard_as_writer(monitor: &Monitor) -> Time {
    let detector = &monitor.detector;
    let Some(lease) = detector.lease() else { return Time::default() };
    let stamp = lease.promise.stamp;
    let has_written_since = detector.matching_slot().is_ok_and(|(slot, _)| slot.stamp > stamp);
    let has_lost_device = lease.device_stamp.is_none_or(|quoted| quoted + RECENT < stamp);
    if monitor.silence.is_some() || has_lost_device && !has_written_since {
        Time::default()
    } else if detector.pending_proof().is_ok() {
        Time::NEVER
    } else {
        last_change(detector)
    }
}
