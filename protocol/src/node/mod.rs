//! How a node keeps its promise (N1 to N6).
//!
//! One thread owns a [`Node`]: it calls [`Node::poll`], does what that says, and passes in what
//! happened. The process may stall or be killed between any two steps, so their order matters.

mod action;
mod feed;
mod hold;
mod rounds;

pub use action::{Action, ArmingStatus, Call, DesiredState, Reply};
pub use feed::may_ping;
pub use rounds::{LATE_WRITE, LEASE_DEADLINE, LEASE_INTERVAL, LONGEST_WRITE, Witness};

use crate::mailbox::Mail;
use crate::promise::{BootId, LeasePromise, Promise, State};
use crate::terms::Terms;
use crate::time::Time;
use alloc::string::String;
use core::time::Duration;
use feed::{RETRY, Timer};
use hold::{End, Hold, Stage};
use rounds::Rounds;

/// How long a node tries to say `Dying` before it resets.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// How long after a failure the watchdog is left alone.
const ARM_RETRY: Duration = Duration::from_secs(10);

/// A round did not get its write and its read through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RoundFailed;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Unarmed {
        not_before: Time,
    },
    /// N4: an earlier agent of this boot left the watchdog running.
    Resuming {
        terms: Terms,
        since: Time,
        not_before: Time,
    },
    /// The watchdog could not be reopened, yet did not fire: it is no longer ours.
    Forgetting,
    Holding(Hold),
    Dying {
        bound: Duration,
        until: Time,
    },
    Resetting,
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    name: String,
    boot: BootId,
    goal: DesiredState,
    phase: Phase,
    /// `None` until there is a seat.
    rounds: Option<Rounds>,
    is_greeted: bool,
    is_ordered: bool,
    is_stopping: bool,
    /// From the last settings known.
    reset_at_once: bool,
}

impl Node {
    /// The caller holds the node's lock, and found `terms` in that file.
    pub fn new(name: String, boot: BootId, terms: Option<Terms>, now: Time) -> Self {
        let mut node = Self {
            name,
            boot,
            goal: DesiredState::Unknown,
            phase: Phase::Unarmed { not_before: now },
            rounds: None,
            is_greeted: false,
            is_ordered: false,
            is_stopping: false,
            reset_at_once: false,
        };
        if let Some(terms) = terms.filter(|terms| terms.boot == boot) {
            let mut rounds = Rounds::new(terms.seat, terms.settings.pace);
            rounds.seat_is_named = true;
            node.rounds = Some(rounds);
            node.reset_at_once = terms.settings.reset_at_once;
            node.phase = Phase::Resuming { terms, since: now, not_before: now };
        }
        node
    }

    pub fn set_desired_state(&mut self, goal: DesiredState) {
        if let DesiredState::Join { settings, .. } = &goal {
            self.reset_at_once = settings.reset_at_once;
        }
        // Changed settings may be the cure for a refusal.
        if goal != self.goal && matches!(self.phase, Phase::Unarmed { .. }) {
            self.phase = Phase::Unarmed { not_before: Time::default() };
        }
        self.goal = goal;
    }

    /// Disarm, then exit.
    pub fn stop(&mut self) {
        if let (Some(rounds), false) = (&mut self.rounds, self.is_stopping) {
            rounds.owes_farewell = true;
        }
        self.is_stopping = true;
    }

    /// Brings the next Lease round forward, because the agent has something to report.
    pub fn announce(&mut self) {
        if let Some(rounds) = &mut self.rounds {
            rounds.has_news = true;
        }
    }

    /// N6: an order for this boot is final, wherever it was read. Any other is ignored.
    pub fn read_order(&mut self, boot: BootId) {
        self.is_ordered |= boot == self.boot;
    }

    /// N1: a round is clean if it got through and found no order for this boot.
    pub fn round_ended(&mut self, witness: Witness, result: Result<Option<Mail>, RoundFailed>, now: Time) {
        if let Ok(Some(Mail::Order(boot))) = result {
            self.read_order(boot);
        }
        let Some(rounds) = &mut self.rounds else { return };
        let round = rounds.end(witness, result.is_ok(), now).filter(|_| !self.is_ordered);
        if let Some(round) = round {
            rounds.record_clean(witness, round);
        }
        if witness == Witness::Device {
            self.is_greeted = round.is_some() && result == Ok(Some(Mail::Greeting(self.boot)));
        }
    }

    pub fn poll(&mut self, now: Time) -> Action {
        self.advance(now);
        let mut wake = match self.next_call(now) {
            Ok(call) => return Action::Call(call),
            Err(wake) => wake,
        };
        if self.may_exit() {
            return Action::Exit;
        }
        for witness in [Witness::Device, Witness::Lease] {
            match self.next_round(witness, now) {
                Ok(round) => return round,
                Err(due) => wake = wake.min(due),
            }
        }
        Action::Sleep(wake)
    }

    /// `now` must be read after the call returned.
    pub fn finish(&mut self, call: &Call, reply: Reply, now: Time) {
        let rest = Phase::Unarmed { not_before: now + ARM_RETRY };
        self.phase = match (&mut self.phase, call, reply, &self.rounds) {
            (Phase::Unarmed { .. }, Call::Arm(settings), Reply::Armed(timeouts), Some(rounds)) => {
                let terms =
                    Terms { boot: self.boot, seat: rounds.seat, settings: settings.clone(), timeouts };
                let timer = Timer::pinged(&terms, timeouts.long_seconds, now);
                Phase::Holding(Hold::new(terms, timer, Stage::Record))
            }
            (Phase::Unarmed { .. } | Phase::Forgetting, ..) => rest,
            (Phase::Resuming { terms, .. }, _, Reply::Done, _) => {
                let timer = Timer::unknown(terms.timeouts, now, now);
                Phase::Holding(Hold::new(terms.clone(), timer, Stage::Serve))
            }
            (Phase::Resuming { terms, since, .. }, ..) if now > *since + 2 * terms.timeouts.long() => {
                Phase::Forgetting
            }
            (Phase::Resuming { not_before, .. }, ..) => return *not_before = now + RETRY,
            (Phase::Holding(hold), ..) => match hold.finish(call, reply, now) {
                None => return,
                Some(End::Disarmed) if hold.has_failed => rest,
                Some(End::Disarmed) => Phase::Unarmed { not_before: now },
                Some(End::Dying(bound)) => Phase::Dying { bound, until: now + LAST_WORDS },
                Some(End::Abandoned) => Phase::Resetting,
            },
            (Phase::Dying { .. } | Phase::Resetting | Phase::Ended, ..) => Phase::Ended,
        };
    }

    /// The API server has turned a Lease round away as one too many.
    pub fn note_overload(&mut self, now: Time) {
        self.rounds.iter_mut().for_each(|rounds| rounds.note_overload(now));
    }

    /// The terms that bind this boot now.
    pub fn terms(&self) -> Option<&Terms> {
        match &self.phase {
            Phase::Resuming { terms, .. } | Phase::Holding(Hold { terms, .. }) => Some(terms),
            _ => None,
        }
    }

    /// N1: the boot must have ended by this time, unless a later round is clean.
    pub fn deadline(&self) -> Option<Time> {
        Some(self.rounds.as_ref()?.newest_clean()? + self.terms()?.bound())
    }

    /// How long a Lease round may take in all. That is two of the three writes that must fit into
    /// `T` if one of them meets a conflict, so a longer wait would not save the node.
    pub fn lease_round_limit(&self) -> Duration {
        let timeout = match (self.terms(), &self.goal) {
            (Some(Terms { settings, .. }), _) | (None, DesiredState::Join { settings, .. }) => {
                settings.timeout
            }
            (None, DesiredState::Unknown | DesiredState::Leave) => LONGEST_WRITE,
        };
        (timeout / 3 * 2).clamp(LEASE_DEADLINE, LONGEST_WRITE)
    }

    /// When the device counts as late, unless another round on it is clean by then.
    pub fn device_late_at(&self) -> Time {
        self.rounds.as_ref().map_or(Time::default(), Rounds::device_late_at)
    }

    pub fn status(&self, now: Time) -> ArmingStatus {
        match &self.phase {
            Phase::Unarmed { not_before } => match (&self.goal, &self.rounds) {
                (DesiredState::Join { arm, .. }, Some(rounds)) if !self.is_stopping => match () {
                    () if !arm => ArmingStatus::ArmingDisabled,
                    () if now < *not_before => ArmingStatus::ArmingFailed,
                    () if !rounds.lease_says_unarmed() => ArmingStatus::AwaitingLease,
                    () if !rounds.seat.has_device() && !self.has_recent_round(now) => {
                        ArmingStatus::AwaitingLease
                    }
                    () if !rounds.seat.has_device() => ArmingStatus::Arming,
                    () if rounds.device.failed || now >= rounds.device_late_at() => {
                        ArmingStatus::AwaitingDevice
                    }
                    () if !self.is_greeted => ArmingStatus::AwaitingObserver,
                    () => ArmingStatus::Arming,
                },
                _ => ArmingStatus::Idle,
            },
            Phase::Resuming { .. } | Phase::Forgetting => ArmingStatus::Resuming,
            Phase::Holding(hold) => match hold.stage {
                Stage::Record => ArmingStatus::Arming,
                Stage::Serve => ArmingStatus::Armed,
                Stage::Retract | Stage::Erase | Stage::Disarm => ArmingStatus::Disarming,
                _ => ArmingStatus::Ending,
            },
            Phase::Dying { .. } | Phase::Resetting | Phase::Ended => ArmingStatus::Ending,
        }
    }

    /// The deadline counts from the last clean round, so arming on an old one could reset the node at once.
    /// While writes are too slow to live on, no round is recent enough, and the node stays unarmed.
    fn has_recent_round(&self, now: Time) -> bool {
        let newest = self.rounds.as_ref().and_then(Rounds::newest_clean);
        newest.is_some_and(|stamp| now <= stamp + self.lease_round_limit() / 2)
    }

    /// Makes the changes of phase that need no call.
    fn advance(&mut self, now: Time) {
        match &mut self.phase {
            Phase::Unarmed { .. } | Phase::Resuming { .. } if self.is_ordered => {
                self.phase = Phase::Resetting
            }
            Phase::Unarmed { .. } => {
                if let (DesiredState::Join { seat, settings, .. }, false) = (&self.goal, self.is_stopping) {
                    let rounds = self.rounds.get_or_insert_with(|| Rounds::new(*seat, settings.pace));
                    rounds.move_to(*seat, settings.pace);
                }
            }
            Phase::Holding(hold) if self.is_ordered && hold.state().is_some() => hold.stage = Stage::Renounce,
            Phase::Holding(hold) => {
                let is_wanted = match &self.goal {
                    DesiredState::Unknown => true,
                    DesiredState::Leave => false,
                    DesiredState::Join { seat, settings, arm } => {
                        *arm && (*seat, settings) == (hold.terms.seat, &hold.terms.settings)
                    }
                };
                if hold.stage == Stage::Serve && (self.is_stopping || !is_wanted) {
                    hold.stage = Stage::Retract;
                }
                if hold.stage == Stage::Retract && self.rounds.as_ref().is_some_and(Rounds::is_safely_unarmed)
                {
                    hold.stage = Stage::Erase;
                }
            }
            Phase::Dying { until, .. } => {
                let is_heard = |track: &rounds::Track| track.has_tried(State::Dying) && !track.failed;
                let is_said =
                    |it: &Rounds| is_heard(&it.lease) && (is_heard(&it.device) || !it.seat.has_device());
                if now >= *until || self.rounds.as_ref().is_some_and(is_said) {
                    self.phase = Phase::Resetting;
                }
            }
            _ => {}
        }
        if self.phase == Phase::Resetting && !self.reset_at_once {
            self.phase = Phase::Ended;
        }
    }

    /// The call to make now, or else when to ask again.
    fn next_call(&mut self, now: Time) -> Result<Call, Time> {
        let (deadline, standing) = (self.deadline(), self.status(now));
        match (&mut self.phase, &self.goal) {
            (Phase::Unarmed { .. }, DesiredState::Join { settings, .. })
                if standing == ArmingStatus::Arming =>
            {
                Ok(Call::Arm(settings.clone()))
            }
            (Phase::Unarmed { not_before } | Phase::Resuming { not_before, .. }, _) if now < *not_before => {
                Err(*not_before)
            }
            // N4: an open may stall while the timer runs out, and be followed by a close, which pings.
            (Phase::Resuming { terms, .. }, _) if Some(now + 2 * terms.timeouts.long()) <= deadline => {
                Ok(Call::Reopen(terms.settings.clone()))
            }
            (Phase::Forgetting, _) => Ok(Call::EraseTerms),
            (Phase::Holding(hold), _) => hold.next(deadline.unwrap_or_default(), now),
            (Phase::Dying { until, .. }, _) => Err(*until),
            (Phase::Resetting, _) => Ok(Call::Reset),
            _ => Err(Time::NEVER),
        }
    }

    /// A stopping node tries once to say so on its Lease, or a shutdown would look like a death.
    fn may_exit(&self) -> bool {
        let has_told = |rounds: &Rounds| {
            self.goal == DesiredState::Leave && rounds.lease_says_unarmed()
                || !rounds.owes_farewell && rounds.lease.has_tried(State::Unarmed)
        };
        self.is_stopping
            && match self.phase {
                Phase::Unarmed { .. } => self.rounds.as_ref().is_none_or(has_told),
                Phase::Ended => true,
                _ => false,
            }
    }

    /// The round to begin now, or else when to ask again.
    fn next_round(&mut self, witness: Witness, now: Time) -> Result<Action, Time> {
        let (state, bound) = match &self.phase {
            Phase::Unarmed { .. } => (State::Unarmed, Duration::ZERO),
            Phase::Resuming { terms, .. } => (State::Armed, terms.bound()),
            Phase::Holding(hold) => (hold.state().ok_or(Time::NEVER)?, hold.terms.bound()),
            Phase::Dying { bound, .. } => (State::Dying, *bound),
            Phase::Forgetting | Phase::Resetting | Phase::Ended => return Err(Time::NEVER),
        };
        let has_left = matches!(self.phase, Phase::Unarmed { .. }) && self.goal == DesiredState::Leave;
        let is_at_stake = self.terms().is_some();
        let rounds = self.rounds.as_mut().ok_or(Time::NEVER)?;
        // The slot of a node that has left may go to another.
        if has_left && (witness == Witness::Device || rounds.lease_says_unarmed()) {
            return Err(Time::NEVER);
        }
        let due = rounds.due(witness, state, is_at_stake);
        if now < due {
            return Err(due);
        }
        let round = rounds.begin(witness, state, now);
        let promise = Promise {
            node: self.name.clone(),
            boot: self.boot,
            seat: round.seat,
            stamp: round.stamp,
            state,
            bound,
        };
        Ok(match witness {
            Witness::Device => Action::DeviceRound(promise),
            Witness::Lease => {
                Action::LeaseRound(LeasePromise { promise, device_stamp: rounds.device_stamp() })
            }
        })
    }
}
