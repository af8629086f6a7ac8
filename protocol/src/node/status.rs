//! What a driver can ask a [`Node`]: its terms, its deadline, its checkpoint, and why it is not armed.

use super::action::{ArmingStatus, DesiredState};
use super::armed_watchdog::{ArmedWatchdog, Stage};
use super::checkpoint::Checkpoint;
use super::heartbeats::{Heartbeats, LEASE_DEADLINE, LONGEST_WRITE};
use super::state_machine::{Node, Phase};
use crate::promise::{State, Witness};
use crate::terms::Terms;
use crate::time::Time;
use core::time::Duration;

impl Node {
    /// The terms that this boot is armed under, if its watchdog runs.
    pub fn terms(&self) -> Option<&Terms> {
        let (Phase::Resuming { terms, .. } | Phase::WatchdogOpen(ArmedWatchdog { terms, .. })) = &self.phase
        else {
            return None;
        };
        Some(terms)
    }

    /// The time by which the boot must have ended, unless a later heartbeat gets through.
    pub fn deadline(&self) -> Option<Time> {
        Some(self.heartbeats.as_ref()?.newest_clean()? + self.terms()?.bound())
    }

    /// What the lock file may hold now, or `None` if it must be left as it is. The driver should store each new
    /// checkpoint before it polls again, but a write that is skipped or fails does no harm.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        let Phase::WatchdogOpen(watchdog) = &self.phase else { return None };
        (watchdog.stage == Stage::Feed).then(|| self.checkpoint_of(watchdog.terms.clone()))
    }

    /// The checkpoint to store for a [`Call::WriteTerms`](super::Call::WriteTerms) with these terms.
    pub fn checkpoint_of(&self, terms: Terms) -> Checkpoint {
        let longest_seconds =
            if let Phase::WatchdogOpen(open) = &self.phase { open.longest_seconds } else { 0 };
        let heartbeat_stamp = self.heartbeats.as_ref().and_then(Heartbeats::newest_clean);
        let witnesses = self.heartbeats.as_ref().map(|sent| sent.sets.for_lock_file()).unwrap_or_default();
        Checkpoint { terms, heartbeat_stamp, longest_seconds, witnesses }
    }

    /// Whether a shutdown can go on without the network, and without being cut short by the watchdog.
    pub fn is_ready_for_shutdown(&self) -> bool {
        match &self.phase {
            Phase::WatchdogOpen(watchdog) => {
                watchdog.stage == Stage::Feed && self.intent.is_shutdown_bound_in_force(watchdog)
            }
            Phase::Resuming { .. } => false,
            Phase::Unarmed { .. } | Phase::ErasingOldTerms | Phase::LeftRunning => true,
            Phase::Dying { .. } | Phase::Resetting | Phase::Ended => true,
        }
    }

    /// Whether the driver may stop a watchdog that an earlier agent left running for a shutdown that has not
    /// come (rule N9). The promise of that agent stands until the Lease says `Unarmed`.
    pub fn may_stop_leftover_watchdog(&self) -> bool {
        let is_promise_withdrawn = self.heartbeats.iter().any(|sent| sent.says_unarmed(Witness::Lease));
        matches!(self.phase, Phase::Unarmed { .. })
            && !self.is_ordered
            && self.intent.shutdown.is_none()
            && is_promise_withdrawn
    }

    /// How long a Lease round may take in all: two thirds of `T`, which is `sbdTimeoutSeconds`. A node that
    /// meets one conflict must fit three writes into `T`, and a round is two of them, so a longer wait would
    /// not save the node.
    pub fn lease_round_limit(&self) -> Duration {
        let timeout = match (self.terms(), &self.intent.desired) {
            (Some(Terms { settings, .. }), _) | (None, DesiredState::Join { settings, .. }) => {
                settings.timeout
            }
            (None, DesiredState::Unknown | DesiredState::Leave) => LONGEST_WRITE,
        };
        (timeout / 3 * 2).clamp(LEASE_DEADLINE, LONGEST_WRITE)
    }

    /// Whether the node is about to reset itself through sysrq. The driver may announce that with the promise
    /// `Dying`, for [`RESET_NOTICE`](super::RESET_NOTICE). An agent that is exiting could not withdraw that.
    pub fn may_announce_reset(&self) -> bool {
        matches!(self.phase, Phase::Dying { .. }) && self.reset_at_once && !self.intent.is_stopping
    }

    /// When the device counts as late, unless another heartbeat on it gets through by then.
    pub fn device_late_at(&self) -> Time {
        self.heartbeats.as_ref().map_or(Time::default(), Heartbeats::device_late_at)
    }

    pub fn status(&self, now: Time) -> ArmingStatus {
        match &self.phase {
            Phase::Unarmed { not_before } => self.unarmed_status(*not_before, now),
            Phase::Resuming { .. } | Phase::ErasingOldTerms => ArmingStatus::Resuming,
            Phase::WatchdogOpen(watchdog) => match watchdog.promised_state() {
                Some(State::Unarmed) if watchdog.stage == Stage::WriteTerms => ArmingStatus::Arming,
                Some(State::Unarmed) => ArmingStatus::Disarming,
                Some(State::Armed) => ArmingStatus::Armed,
                None if !self.is_ordered => ArmingStatus::Armed,
                Some(State::Dying) | None => ArmingStatus::Ending,
            },
            Phase::LeftRunning => ArmingStatus::Idle,
            Phase::Dying { .. } | Phase::Resetting | Phase::Ended => ArmingStatus::Ending,
        }
    }

    /// The first thing that keeps an unarmed node from arming, or `Arming` if nothing does (rule N3).
    fn unarmed_status(&self, not_before: Time, now: Time) -> ArmingStatus {
        let (DesiredState::Join { arm, .. }, Some(heartbeats), false) =
            (&self.intent.desired, &self.heartbeats, self.intent.is_leaving())
        else {
            return ArmingStatus::Idle;
        };
        // The deadline counts from the last clean round, so arming on an old one could reset the node at
        // once. While writes are too slow to live on, no round is recent enough, and it stays unarmed.
        let is_recent = |stamp: Time| now <= stamp + self.lease_round_limit() / 2;
        let has_device = heartbeats.seat.has_device();
        let counts_device = has_device && heartbeats.sets.all_keep_device();
        let is_device_down = heartbeats.history(Witness::Device).failed || now >= heartbeats.device_late_at();
        let obstacles = [
            (!arm, ArmingStatus::ArmingDisabled),
            (now < not_before, ArmingStatus::ArmingFailed),
            (!heartbeats.says_unarmed(Witness::Lease), ArmingStatus::AwaitingLease),
            (self.must_name_default_witnesses, ArmingStatus::AwaitingLease),
            (
                !counts_device && !heartbeats.newest_clean().is_some_and(is_recent),
                ArmingStatus::AwaitingLease,
            ),
            (has_device && is_device_down, ArmingStatus::AwaitingDevice),
            (has_device && !self.is_greeted, ArmingStatus::AwaitingObserver),
        ];
        obstacles.into_iter().find(|(applies, _)| *applies).map_or(ArmingStatus::Arming, |(_, status)| status)
    }
}
