//! Checks that a slot is unchanged because its node has stopped writing, and not because the storage
//! is stale (rule O4).
//!
//! A slot also looks unchanged if the node's writes do not reach the storage, or if the observer's
//! reads come from a cache. [`SlotHistory`] guards against the first, and [`Freshness`] the second.
//!
//! Each heartbeat on the Lease quotes the stamp of the node's last write to its slot. A slot keeps up if it
//! is at least that new, and is stale if it is older.

use super::failure_detector::{FailureDetector, NoProofReason, PendingProof};
use crate::promise::BootId;
use crate::time::Time;
use core::time::Duration;

/// A slot that was found stale is trusted again once it has kept up with this many Lease
/// heartbeats in a row.
pub const ROUNDS_TO_REGAIN_TRUST: u8 = 3;

/// How old a write may be and still count as current. At the default intervals another node's
/// slot has always advanced within this time, so the check delays no proof.
const RECENT: Duration = Duration::from_secs(2);

/// Records whether one slot has kept up with the device writes that its node's Lease quotes.
#[derive(Clone, Debug, Default)]
pub(super) struct SlotHistory {
    /// How many more heartbeats on the Lease the slot must keep up with. Zero means that it is trusted.
    rounds_until_trusted: u8,
    /// When the slot last fell behind the Lease, or a new Lease last showed that it still is behind.
    stale_at: Option<Time>,
    /// The write that the Lease quoted when the two were last compared.
    compared: Option<(BootId, Time)>,
    /// When the last read of the slot began.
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

    /// Records a read of the slot that began at `begun`, which the detector has already been given.
    /// `has_advanced` says that the read showed a newer stamp than any before it.
    pub fn record_read(&mut self, detector: &FailureDetector, begun: Time, has_advanced: bool) {
        let read_before = core::mem::replace(&mut self.last_read, begun);
        if has_advanced {
            self.advanced_after = Some(read_before);
        }
        // A read that began before the Lease arrived may miss the write that the Lease quotes.
        let Some(lease) = detector.lease().filter(|_| begun >= detector.lease_since()) else { return };
        let quoted = lease.device_stamp.map(|stamp| (lease.promise.boot, stamp));
        // Only the first read after each Lease heartbeat counts, as stale storage catches up at times.
        let is_new_round = core::mem::replace(&mut self.compared, quoted) != quoted && quoted.is_some();
        match detector.matching_slot() {
            Err(NoProofReason::SlotStale) => {
                self.distrust();
                self.stale_at = Some(detector.last_change());
            }
            Ok(_) if is_new_round => self.rounds_until_trusted = self.rounds_until_trusted.saturating_sub(1),
            _ => {}
        }
    }
}

/// What all the slots together show of whether an observer's own reads are current.
#[derive(Clone, Copy, Debug, Default)]
pub struct Freshness {
    /// When the last read began.
    read_at: Time,
    /// The reads have shown a write that another node made after this time.
    advanced_after: Option<Time>,
    /// When any slot was last found stale.
    stale_at: Option<Time>,
    /// The last heartbeat from any other node that may still be writing its slot.
    writer_heard_at: Time,
}

impl Freshness {
    /// Adds one node's slot. `is_silent` says that direct reads have confirmed the node's silence, and
    /// `is_own` that the observer runs on that node.
    pub(super) fn add(
        &mut self,
        detector: &FailureDetector,
        slot: &SlotHistory,
        is_silent: bool,
        is_own: bool,
    ) {
        self.read_at = self.read_at.max(slot.last_read);
        self.stale_at = self.stale_at.max(slot.stale_at);
        // A cache shows a node its own writes, so the observer's own slot is no evidence.
        if !is_own {
            self.advanced_after = self.advanced_after.max(slot.advanced_after);
            self.writer_heard_at = self.writer_heard_at.max(last_heard_as_writer(detector, is_silent));
        }
    }

    /// Whether any slot was found stale at or after `time`.
    pub(super) fn was_stale_since(&self, time: Time) -> bool {
        self.stale_at >= Some(time)
    }

    /// Whether the reads that found a slot unchanged can be believed. Another node's slot must have
    /// advanced in them. If no other node is left to write, no slot may have been found stale.
    pub(super) fn shows_current_reads(&self, pending: &PendingProof) -> bool {
        let is_corroborated = self.advanced_after.is_some_and(|time| time + RECENT >= pending.due);
        // Every other node that might write has been silent for as long as this proof requires.
        let nobody_writes = self.read_at >= self.writer_heard_at + pending.due.since(pending.silent_since);
        is_corroborated || nobody_writes && !self.was_stale_since(pending.silent_since)
    }
}

/// When a node last showed that it may be writing its slot. This is the start of time if it is known
/// not to write, and [`Time::NEVER`] if it is armed and should be writing now.
fn last_heard_as_writer(detector: &FailureDetector, is_silent: bool) -> Time {
    let Some(lease) = detector.lease() else { return Time::default() };
    let stamp = lease.promise.stamp;
    let has_written_since = detector.matching_slot().is_ok_and(|(slot, _)| slot.stamp > stamp);
    let has_lost_device = lease.device_stamp.is_none_or(|quoted| quoted + RECENT < stamp);
    if is_silent || has_lost_device && !has_written_since {
        return Time::default();
    }
    if detector.pending_by_ref().is_ok() { Time::NEVER } else { detector.last_change() }
}
