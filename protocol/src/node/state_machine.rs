//! The node's state machine: when to arm, resume, disarm, hand over, reset, and send each heartbeat.
//!
//! The process may stall or be killed between any two steps, and what it has promised must hold even then.
//! So the watchdog is always started before `Armed` is promised, and stopped only after `Unarmed` is stored.
//!
//! A round is one heartbeat. It is clean if it got through and found no order for this boot.
//! [`Node`] has its other methods in `inputs`, `status`, `peer_rounds` and `witness_choice`.

use super::action::{Action, ArmingStatus, Call, DesiredState, Reply};
use super::armed_watchdog::{ArmedWatchdog, Outcome, Stage};
use super::checkpoint::Checkpoint;
use super::feed::{RETRY, Timer};
use super::heartbeats::Heartbeats;
use super::intent::{Intent, Plan};
use super::peer_links::PeerLinks;
use crate::promise::{BootId, LeasePromise, Promise, State, Witness};
use crate::terms::Terms;
use crate::time::{Seen, Time};
use alloc::string::String;
use core::time::Duration;

/// How long a node tries to get `Dying` to its witnesses before it resets.
const TIME_TO_SEND_DYING: Duration = Duration::from_millis(500);

/// How long an agent may announce on its Lease that it is resetting the node. It has tried sysrq by then, so if it
/// still runs, it must withdraw the announcement at once.
pub const RESET_NOTICE: Duration = TIME_TO_SEND_DYING.saturating_add(Duration::from_millis(100));

/// How long a node waits before it arms again after a failure.
const ARM_RETRY: Duration = Duration::from_secs(10);

/// An observer greets a node only once it has seen the slot keep up with a new promise on the Lease.
/// So a node that has begun to wait for a greeting updates its Lease each second, for this long.
const FAST_HEARTBEATS_FOR_GREETING: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Phase {
    /// The watchdog is stopped, and may not be armed before this time.
    Unarmed {
        not_before: Time,
    },
    /// An earlier agent of this boot left the watchdog running, and it is to be reopened (rule N4).
    Resuming {
        terms: Terms,
        longest_seconds: u16,
        since: Time,
        not_before: Time,
    },
    /// The watchdog could not be reopened, yet it did not fire, so it no longer runs under our terms.
    ErasingOldTerms,
    WatchdogOpen(ArmedWatchdog),
    /// The watchdog is closed and fires within `bound`. The node sends `Dying` until `until`.
    Dying {
        bound: Duration,
        until: Time,
    },
    /// The watchdog is closed and runs on, for the next agent or for the rest of a shutdown.
    LeftRunning,
    /// The node is about to reset itself through sysrq.
    Resetting,
    /// Nothing is left to do but wait for the reset.
    Ended,
}

/// One agent's state for its own node. One thread calls [`poll`](Self::poll), does what that
/// returns, and passes in what happened.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub(super) name: String,
    pub(super) boot: BootId,
    pub(super) intent: Intent,
    pub(super) phase: Phase,
    /// This is `None` until the node has a seat.
    pub(super) heartbeats: Option<Heartbeats>,
    pub(super) peers: PeerLinks,
    /// A Lease round has been clean since the last poll. So no other is in flight, and the Lease's set is known.
    pub(super) has_just_written_lease: bool,
    /// The node has erased its terms, and its Lease may still name the witnesses that it was armed with.
    pub(super) must_name_default_witnesses: bool,
    /// The last device round found a greeting for this boot in the mailbox.
    pub(super) is_greeted: bool,
    /// Since when the node has waited for a greeting. It is empty while the node is not waiting for one.
    awaits_greeting: Seen<()>,
    /// An order for this boot has been read.
    pub(super) is_ordered: bool,
    pub(super) obeys_while_unarmed: bool,
    /// Whether to reset through sysrq, by the last settings that were known.
    pub(super) reset_at_once: bool,
}

impl Node {
    /// The caller holds the node's lock file, and passes the `terms` that it found there.
    pub fn new(name: String, boot: BootId, terms: Option<Terms>, now: Time) -> Self {
        Self::from_checkpoint(name, boot, terms.map(Checkpoint::from), now)
    }

    /// Like [`new`](Self::new), for a driver that stores [checkpoints](Self::checkpoint) in the lock file.
    pub fn from_checkpoint(name: String, boot: BootId, checkpoint: Option<Checkpoint>, now: Time) -> Self {
        let (terms, stamp, longest_seconds, sets) =
            match checkpoint.filter(|stored| stored.terms.boot == boot) {
                Some(stored) => {
                    (Some(stored.terms), stored.heartbeat_stamp, stored.longest_seconds, stored.witnesses)
                }
                None => Default::default(),
            };
        let mut heartbeats = terms.as_ref().map(|terms| Heartbeats::new(terms.seat, terms.settings.pace));
        if let Some(heartbeats) = &mut heartbeats {
            // The earlier agent could arm only after it had put its seat on the Lease.
            heartbeats.is_seat_on_lease = true;
            heartbeats.inherited_stamp = stamp;
            heartbeats.sets = sets;
        }
        let resume = |terms| Phase::Resuming { terms, longest_seconds, since: now, not_before: now };
        let mut node = Self {
            name,
            boot,
            intent: Intent::default(),
            reset_at_once: terms.as_ref().is_some_and(|terms| terms.settings.reset_at_once),
            phase: terms.map_or(Phase::Unarmed { not_before: now }, resume),
            heartbeats,
            peers: PeerLinks::default(),
            has_just_written_lease: false,
            must_name_default_witnesses: false,
            is_greeted: false,
            awaits_greeting: Seen::default(),
            is_ordered: false,
            obeys_while_unarmed: true,
        };
        node.update_peer_links(now);
        node
    }

    /// Returns the next thing to do. Calls on the watchdog come before heartbeats.
    pub fn poll(&mut self, now: Time) -> Action {
        self.advance_phase(now);
        self.choose_witnesses(now);
        self.hasten_greeting(now);
        let mut wake = match self.next_call(now) {
            Ok(call) => return Action::Call(call),
            Err(wake) => wake,
        };
        if self.may_exit() {
            return Action::Exit;
        }
        for witness in Witness::ALL {
            match self.next_round(witness, now) {
                Ok(round) => return round,
                Err(due) => wake = wake.min(due),
            }
        }
        Action::Sleep(wake.min(self.peer_round_due()))
    }

    /// Takes the reply to a call. `now` must be read after the call returned.
    pub fn finish(&mut self, call: &Call, reply: Reply, now: Time) {
        if let (Call::WriteTerms(_), Some(heartbeats)) = (call, &mut self.heartbeats) {
            heartbeats.sets.lock_file_written(reply == Reply::Done);
        }
        // Disarming comes after the terms are erased. Terms that an earlier agent left are erased without it.
        let is_last_erase = self.phase == Phase::ErasingOldTerms || *call == Call::Disarm;
        if let (true, Reply::Done, Some(heartbeats)) = (is_last_erase, reply, &mut self.heartbeats)
            && !heartbeats.sets.is_default()
        {
            (self.must_name_default_witnesses, heartbeats.has_news) = (true, true);
        }
        let retry_later = Phase::Unarmed { not_before: now + ARM_RETRY };
        self.phase = match (&mut self.phase, call, reply, &self.heartbeats) {
            (
                Phase::Unarmed { .. },
                Call::Arm(settings),
                Reply::Armed(timeouts),
                Some(Heartbeats { seat, .. }),
            ) => {
                let terms = Terms { boot: self.boot, seat: *seat, settings: settings.clone(), timeouts };
                let timer = Timer::pinged(&terms, timeouts.long_seconds, now);
                Phase::WatchdogOpen(ArmedWatchdog::new(terms, timer, Stage::WriteTerms))
            }
            // Arming has failed, or the old terms have been dealt with.
            (Phase::Unarmed { .. } | Phase::ErasingOldTerms, ..) => retry_later,
            (Phase::Resuming { terms, longest_seconds, .. }, _, Reply::Done, _) => {
                let timer = Timer::unknown(terms.timeouts, now, now);
                let mut watchdog = ArmedWatchdog::new(terms.clone(), timer, Stage::Feed);
                watchdog.longest_seconds = *longest_seconds;
                Phase::WatchdogOpen(watchdog)
            }
            // Reopening has failed, and a watchdog that still ran would have fired by now.
            (Phase::Resuming { terms, since, .. }, ..) if now > *since + 2 * terms.timeouts.long() => {
                Phase::ErasingOldTerms
            }
            // Reopening has failed, and is tried again soon.
            (Phase::Resuming { not_before, .. }, ..) => return *not_before = now + RETRY,
            (Phase::WatchdogOpen(watchdog), ..) => match watchdog.finish(call, reply, now) {
                None => return,
                Some(Outcome::Disarmed) if watchdog.has_failed => retry_later,
                Some(Outcome::Disarmed) => Phase::Unarmed { not_before: now },
                Some(Outcome::Dying(bound)) => Phase::Dying { bound, until: now + TIME_TO_SEND_DYING },
                Some(Outcome::Abandoned) => Phase::Resetting,
                Some(Outcome::LeftRunning) => Phase::LeftRunning,
            },
            (Phase::LeftRunning, ..) => return,
            (Phase::Dying { .. } | Phase::Resetting | Phase::Ended, ..) => Phase::Ended,
        };
    }

    /// Brings Lease rounds forward while the node has just begun to wait for a greeting.
    fn hasten_greeting(&mut self, now: Time) {
        if self.status(now) != ArmingStatus::AwaitingObserver {
            self.awaits_greeting = Seen::default();
            return;
        }
        self.awaits_greeting.see((), now);
        if now < self.awaits_greeting.since() + FAST_HEARTBEATS_FOR_GREETING {
            self.announce();
        }
    }

    /// Makes the changes of phase that need no call.
    fn advance_phase(&mut self, now: Time) {
        match &mut self.phase {
            Phase::Unarmed { .. } | Phase::Resuming { .. } if self.is_ordered => {
                self.phase = Phase::Resetting
            }
            Phase::Unarmed { .. } => {
                if let (DesiredState::Join { seat, settings, .. }, false) =
                    (&self.intent.desired, self.intent.is_leaving())
                {
                    let heartbeats = self.heartbeats.get_or_insert(Heartbeats::new(*seat, settings.pace));
                    heartbeats.move_to(*seat, settings.pace);
                }
            }
            // Begin to obey the order, unless that has begun already.
            Phase::WatchdogOpen(watchdog) if self.is_ordered && watchdog.promised_state().is_some() => {
                watchdog.stage = Stage::EraseToReset
            }
            Phase::WatchdogOpen(watchdog) => {
                // A node that has the watchdog open always has heartbeats.
                let Some(heartbeats) = &mut self.heartbeats else { return };
                heartbeats.move_to(watchdog.terms.seat, watchdog.terms.settings.pace);
                if watchdog.stage == Stage::Feed {
                    match self.intent.plan(watchdog, heartbeats.newest_clean(), now) {
                        Plan::Feed(terms) => watchdog.change_to(terms, heartbeats, now),
                        Plan::Disarm => watchdog.stage = Stage::AnnounceUnarmed,
                        Plan::HandOver => watchdog.stage = Stage::HandOver,
                        Plan::LeaveToShutdown => watchdog.stage = Stage::EraseToShutDown,
                    }
                }
                let is_stored = |witness| heartbeats.says_unarmed(witness);
                if watchdog.stage == Stage::AnnounceUnarmed && Witness::ALL.into_iter().any(is_stored) {
                    watchdog.stage = Stage::EraseToDisarm;
                }
            }
            Phase::Dying { until, .. } => {
                if now >= *until || self.heartbeats.as_ref().is_some_and(Heartbeats::all_say_dying) {
                    self.phase = Phase::Resetting;
                }
            }
            Phase::Resuming { .. } | Phase::ErasingOldTerms | Phase::LeftRunning => {}
            Phase::Resetting | Phase::Ended => {}
        }
        // Where sysrq is not to be used, only the watchdog resets the node.
        if self.phase == Phase::Resetting && !self.reset_at_once {
            self.phase = Phase::Ended;
        }
    }

    /// Returns the call to make now, or else the time at which to ask again.
    fn next_call(&mut self, now: Time) -> Result<Call, Time> {
        let (deadline, status) = (self.deadline(), self.status(now));
        match (&mut self.phase, &self.intent.desired) {
            (Phase::Unarmed { .. }, DesiredState::Join { settings, .. })
                if status == ArmingStatus::Arming =>
            {
                Ok(Call::Arm(settings.clone()))
            }
            (Phase::Unarmed { not_before } | Phase::Resuming { not_before, .. }, _) if now < *not_before => {
                Err(*not_before)
            }
            // An open may stall while the timer runs out, and be followed by a close, which pings. So
            // the deadline must leave room for two timeouts.
            (Phase::Resuming { terms, .. }, _) if Some(now + 2 * terms.timeouts.long()) <= deadline => {
                Ok(Call::Reopen(terms.settings.clone()))
            }
            (Phase::ErasingOldTerms, _) => Ok(Call::EraseTerms),
            // Without a clean round, the deadline counts as long past, so no ping is allowed.
            (Phase::WatchdogOpen(watchdog), _) => watchdog.next_call(deadline.unwrap_or_default(), now),
            (Phase::Dying { until, .. }, _) => Err(*until),
            (Phase::Resetting, _) => Ok(Call::Reset),
            (Phase::Unarmed { .. } | Phase::Resuming { .. } | Phase::LeftRunning | Phase::Ended, _) => {
                Err(Time::NEVER)
            }
        }
    }

    /// Whether a stopping agent may exit. It must have disarmed, and have tried once to say so on its
    /// Lease, or a shutdown would look like a death.
    fn may_exit(&self) -> bool {
        // Either the node has left its config and the Lease says `Unarmed`, or a round that began after the
        // request to stop has tried to say so.
        let has_reported = |heartbeats: &Heartbeats| {
            self.intent.desired == DesiredState::Leave && heartbeats.says_unarmed(Witness::Lease)
                || !heartbeats.must_report_stop
                    && heartbeats.history(Witness::Lease).has_tried(State::Unarmed)
        };
        let is_unarmed = matches!(self.phase, Phase::Unarmed { .. });
        // After a hand-over, the next agent does the reporting.
        let has_successor = self.intent.hand_over_until.is_some();
        let is_done = is_unarmed && (has_successor || self.heartbeats.as_ref().is_none_or(has_reported));
        self.intent.is_stopping && (is_done || matches!(self.phase, Phase::LeftRunning | Phase::Ended))
    }

    /// Returns the heartbeat to send to `witness` now, or else the time at which to ask again.
    fn next_round(&mut self, witness: Witness, now: Time) -> Result<Action, Time> {
        let (state, bound) = match &self.phase {
            Phase::Unarmed { .. } => (State::Unarmed, Duration::ZERO),
            Phase::Resuming { terms, .. } => (State::Armed, terms.bound()),
            Phase::WatchdogOpen(open) => (open.promised_state().ok_or(Time::NEVER)?, open.promised_bound()),
            Phase::Dying { bound, .. } => (State::Dying, *bound),
            Phase::ErasingOldTerms | Phase::LeftRunning | Phase::Resetting | Phase::Ended => {
                return Err(Time::NEVER);
            }
        };
        let has_left =
            matches!(self.phase, Phase::Unarmed { .. }) && self.intent.desired == DesiredState::Leave;
        let is_watchdog_running = self.terms().is_some();
        let heartbeats = self.heartbeats.as_mut().ok_or(Time::NEVER)?;
        // A node that has left only says `Unarmed` on its Lease, as its slot may be given to another.
        if has_left && (witness != Witness::Lease || heartbeats.says_unarmed(Witness::Lease)) {
            return Err(Time::NEVER);
        }
        let due = heartbeats.due(witness, state, bound, is_watchdog_running);
        if now < due {
            return Err(due);
        }
        let (stamp, device_stamp) =
            (heartbeats.begin(witness, state, bound, now), heartbeats.clean_stamp(Witness::Device));
        let promise =
            Promise { node: self.name.clone(), boot: self.boot, seat: heartbeats.seat, stamp, state, bound };
        Ok(match witness {
            Witness::Device => {
                Action::DeviceRound(Promise { bound: heartbeats.bound_for_slot(state, bound), ..promise })
            }
            Witness::Lease => Action::LeaseRound(LeasePromise { promise, device_stamp }),
        })
    }
}
