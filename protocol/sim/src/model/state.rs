//! One boot, its watchdog and its two witnesses, and the moves between their states.

use super::Scope;
use super::moves::{Budget, Move};
use crate::platform::storage::seat;
use crate::{millis, secs};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::node::{
    Action, ArmingStatus, Call, DesiredState, LATE_WRITE, Node, Reply, RoundFailed, Witness,
};
use sbd_protocol::{BootId, Intervals, LeasePromise, Promise, Settings, Terms, Time, Timeouts};
use std::fmt;

const BOOT: BootId = BootId::from_u128(1);
const OTHER_BOOT: BootId = BootId::from_u128(2);

#[derive(Clone, Default, Hash)]
enum Flight {
    #[default]
    Idle,
    Sent(LeasePromise),
    Landed,
    /// It will never land or end.
    Hung,
}

#[derive(Clone, Hash)]
pub struct State {
    pub tick: u8,
    pub is_alive: bool,
    pub is_doomed_without_cause: bool,
    pub lease: Option<LeasePromise>,
    pub lease_since: u8,
    pub slot: Option<Promise>,
    pub slot_since: u8,
    pub budget: Budget,
    pub node: Option<Node>,
    /// The last tick at which the boot runs, if the watchdog does.
    pub fires_after: Option<u8>,
    /// How many agents came before. Each reads the clock a little later than the last.
    pub generation: u8,
    /// For each witness, a write that may yet land, and the last tick at which it can.
    strays: [Option<(LeasePromise, u8)>; 2],
    flights: [Flight; 2],
    call: Option<Call>,
    is_asleep: bool,
    is_open: bool,
    is_resting: bool,
    has_read_order: bool,
    watchdog_seconds: u8,
    long: u8,
    device_interval: u8,
    lock_file: Option<Terms>,
}

impl State {
    pub fn new(scope: &Scope) -> Self {
        let mut state = Self {
            tick: 0,
            is_alive: true,
            is_doomed_without_cause: false,
            lease: None,
            lease_since: 0,
            slot: None,
            slot_since: 0,
            budget: Budget { device_writes: u8::MAX, lease_writes: u8::MAX, ..Budget::default() },
            node: None,
            fires_after: None,
            generation: 0,
            strays: Default::default(),
            flights: Default::default(),
            call: None,
            is_asleep: false,
            is_open: false,
            is_resting: false,
            has_read_order: false,
            watchdog_seconds: 0,
            long: scope.long,
            device_interval: scope.device_interval,
            lock_file: None,
        };
        state.start_agent();
        let [device, lease] = [Witness::Device, Witness::Lease].map(|it| [Move::Land(it), Move::Succeed(it)]);
        let smooth = [[Move::Call, Move::Poll], lease, device].concat();
        while let Some(&step) = smooth.iter().find(|&&step| scope.starts_armed && state.allows(step, scope)) {
            state = state.after(step);
        }
        Self { budget: scope.budget, ..state }
    }

    fn now(&self) -> Time {
        Time(u64::from(self.generation) * 1_000) + secs(self.tick.into())
    }

    pub fn status(&self) -> Option<ArmingStatus> {
        self.node.as_ref().map(|node| node.status(self.now()))
    }

    fn goal(&self) -> DesiredState {
        // A little less, because stamps within one tick differ by nanoseconds.
        let interval = secs(self.device_interval.into()) - millis(1);
        let settings = Settings {
            // Too short, so the bound is the least that the rules allow: 3·long + 3 s.
            timeout: secs(1),
            long: secs(self.long.into()),
            pings_per_timeout: 2,
            pace: Intervals { device: interval, late: secs(1), lease_alone: interval },
            watchdog_path: String::new(),
            allow_softdog: false,
            reset_at_once: false,
        };
        DesiredState::Join { seat: seat(0, 0), settings, arm: !self.is_resting }
    }

    fn start_agent(&mut self) {
        let mut node = Node::new(String::new(), BOOT, self.lock_file.clone(), self.now());
        node.set_desired_state(self.goal());
        node.read_order(OTHER_BOOT);
        (self.node, self.is_asleep) = (Some(node), false);
    }

    fn writes_left(&mut self, witness: Witness) -> &mut u8 {
        match witness {
            Witness::Device => &mut self.budget.device_writes,
            Witness::Lease => &mut self.budget.lease_writes,
        }
    }

    pub fn allows(&self, step: Move, scope: &Scope) -> bool {
        let is_busy = self.is_alive && self.tick <= scope.busy_ticks;
        let takes_input = self.node.is_some() && self.call.is_none();
        let flight = |witness: Witness| &self.flights[witness as usize];
        let has_landed = |witness| takes_input && matches!(flight(witness), Flight::Landed);
        match step {
            Move::Tick => {
                let is_under_way =
                    self.flights.iter().any(|it| matches!(it, Flight::Sent(_) | Flight::Landed));
                self.tick < scope.last_tick() && !(scope.has_quick_rounds && is_busy && is_under_way)
            }
            Move::Poll => takes_input && !self.is_asleep,
            Move::Call => self.call.is_some(),
            Move::FailCall => self.call.is_some() && self.budget.failed_calls > 0,
            Move::Land(witness) => is_busy && matches!(flight(witness), Flight::Sent(_)),
            Move::Succeed(witness) => has_landed(witness),
            Move::ReadOrder(witness) => has_landed(witness) && is_busy && self.budget.orders > 0,
            Move::Fail(witness) => {
                let is_under_way = matches!(flight(witness), Flight::Sent(_) | Flight::Landed);
                is_busy && takes_input && is_under_way && self.budget.failed_rounds > 0
            }
            Move::LandLate(witness) => self.is_alive && self.strays[witness as usize].is_some(),
            Move::Kill => self.node.is_some() && self.budget.kills > 0,
            Move::Stop => is_busy && takes_input && self.budget.stops > 0,
            Move::Toggle => is_busy && takes_input && self.budget.toggles > 0,
        }
    }

    pub fn after(&self, step: Move) -> Self {
        let mut next = self.clone();
        next.is_asleep &= matches!(step, Move::Land(_) | Move::LandLate(_));
        next.make(step);
        next
    }

    fn make(&mut self, step: Move) {
        match step {
            Move::Tick => self.pass_tick(),
            Move::Poll => self.poll(),
            Move::Call | Move::FailCall => {
                let (call, now) = (self.call.take().expect("it was allowed"), self.now());
                self.budget.failed_calls -= u8::from(step == Move::FailCall);
                let reply = if step == Move::Call { self.perform(&call) } else { Reply::Failed };
                self.node().finish(&call, reply, now);
            }
            Move::Land(witness) => {
                if let Flight::Sent(write) =
                    std::mem::replace(&mut self.flights[witness as usize], Flight::Landed)
                {
                    self.land(witness, write);
                }
            }
            Move::LandLate(witness) => {
                let (write, _) = self.strays[witness as usize].take().expect("it was allowed");
                self.land(witness, write);
            }
            Move::Succeed(Witness::Device) => self.end_round(Witness::Device, Ok(Some(Mail::Greeting(BOOT)))),
            Move::Succeed(Witness::Lease) => self.end_round(Witness::Lease, Ok(None)),
            Move::ReadOrder(witness) => {
                self.budget.orders -= 1;
                self.has_read_order = true;
                self.end_round(witness, Ok(Some(Mail::Order(BOOT))));
            }
            Move::Fail(witness) => {
                self.budget.failed_rounds -= 1;
                self.end_round(witness, Err(RoundFailed));
            }
            Move::Kill => {
                self.budget.kills -= 1;
                self.end_agent();
                self.generation += 1;
                self.start_agent();
            }
            Move::Stop => {
                self.budget.stops -= 1;
                self.node().stop();
            }
            Move::Toggle => {
                self.budget.toggles -= 1;
                self.is_resting = !self.is_resting;
                let goal = self.goal();
                self.node().set_desired_state(goal);
            }
        }
    }

    fn node(&mut self) -> &mut Node {
        self.node.as_mut().expect("the move was allowed")
    }

    fn pass_tick(&mut self) {
        if self.fires_after == Some(self.tick) {
            // What is left of a dead boot differs only in its witnesses, so such states merge.
            (self.is_alive, self.is_open, self.has_read_order, self.is_resting) =
                (false, false, false, false);
            (self.node, self.call, self.fires_after, self.lock_file) = (None, None, None, None);
            (self.flights, self.strays, self.budget, self.generation, self.watchdog_seconds) =
                Default::default();
        }
        self.tick += 1;
        for stray in &mut self.strays {
            stray.take_if(|(_, last)| *last < self.tick);
        }
    }

    fn poll(&mut self) {
        let now = self.now();
        match self.node().poll(now) {
            Action::Call(call) => self.call = Some(call),
            Action::DeviceRound(promise) => {
                self.send(Witness::Device, LeasePromise { promise, device_stamp: None })
            }
            Action::LeaseRound(write) => self.send(Witness::Lease, write),
            Action::Sleep(_) => self.is_asleep = true,
            Action::Exit => {
                self.is_doomed_without_cause |= self.is_open && !self.has_read_order;
                self.end_agent();
            }
        }
        self.is_doomed_without_cause |= self.status() == Some(ArmingStatus::Ending) && !self.has_read_order;
    }

    fn send(&mut self, witness: Witness, write: LeasePromise) {
        let left = self.writes_left(witness);
        let flight = if *left == 0 { Flight::Hung } else { Flight::Sent(write) };
        *left = left.saturating_sub(1);
        self.flights[witness as usize] = flight;
    }

    fn land(&mut self, witness: Witness, write: LeasePromise) {
        match witness {
            Witness::Device => {
                (self.slot, self.slot_since) = (Some(write.promise), self.tick);
                if let Some((_, last)) = &mut self.strays[Witness::Device as usize] {
                    *last = (self.tick + LATE_WRITE.as_secs() as u8).min(*last);
                }
            }
            Witness::Lease => {
                (self.lease, self.lease_since) = (Some(write), self.tick);
                // It is a compare-and-swap, and the Lease has changed.
                self.strays[Witness::Lease as usize] = None;
            }
        }
    }

    fn abandon(&mut self, witness: Witness) {
        if let Flight::Sent(write) = std::mem::take(&mut self.flights[witness as usize]) {
            self.strays[witness as usize] = Some((write, u8::MAX));
        }
    }

    fn end_round(&mut self, witness: Witness, result: Result<Option<Mail>, RoundFailed>) {
        self.abandon(witness);
        let now = self.now();
        self.node().round_ended(witness, result, now);
    }

    fn end_agent(&mut self) {
        self.abandon(Witness::Device);
        self.abandon(Witness::Lease);
        self.perform(&Call::Close);
        (self.node, self.call) = (None, None);
    }

    fn perform(&mut self, call: &Call) -> Reply {
        let (mut reply, mut pings) = (Reply::Done, true);
        match call {
            Call::Arm(_) => {
                (self.is_open, self.watchdog_seconds) = (true, self.long);
                reply =
                    Reply::Armed(Timeouts { short_seconds: 1, long_seconds: self.long.into(), factor: 1 });
            }
            Call::Reopen(_) => (self.is_open, pings) = (true, self.fires_after.is_none()),
            &Call::Ping { seconds, set: true } => self.watchdog_seconds = seconds as u8,
            Call::Ping { .. } => {}
            Call::Close => pings = std::mem::take(&mut self.is_open),
            Call::Disarm => (self.is_open, self.fires_after, pings) = (false, None, false),
            Call::ReadTimeout => (reply, pings) = (Reply::Seconds(self.watchdog_seconds.into()), false),
            Call::WriteTerms(terms) => (self.lock_file, pings) = (Some(terms.clone()), false),
            Call::EraseTerms => (self.lock_file, pings) = (None, false),
            Call::Reset => pings = false,
        }
        if pings {
            self.fires_after = Some(self.tick + self.watchdog_seconds);
        }
        reply
    }
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let said = |promise: Option<&Promise>| promise.map(|it| (it.state, it.stamp.0 / 1_000_000_000));
        let call = self.call.as_ref().map(|call| format!("{call:?}")).unwrap_or_default();
        write!(
            out,
            "tick {}, {:?}, fires after {:?}, Lease {:?}, slot {:?} {}",
            self.tick,
            self.status(),
            self.fires_after,
            said(self.lease.as_ref().map(|it| &it.promise)),
            said(self.slot.as_ref()),
            call.split('(').next().unwrap_or_default(),
        )
    }
}
