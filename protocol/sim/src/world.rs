//! Everything that a run shares, and what one process sees of it.

use crate::actors::operator::Operators;
use crate::check::{Rule, Violation};
use crate::executor::{Executor, Pid};
use crate::fault::Hazards;
use crate::journal::{Entry, Event, Tally};
use crate::platform::api::Store;
use crate::platform::clock::Clock;
use crate::platform::link::Link;
use crate::platform::machine::Machine;
use crate::platform::storage::Disks;
use crate::setup::Setup;
use sbd_protocol::Time;
use std::cell::{Cell, RefCell};
use std::ops::{Deref, Range};
use std::rc::Rc;
use std::time::Duration;
use uuid::Uuid;

pub struct World {
    pub setup: Setup,
    pub executor: Executor,
    /// The process of the hardware, the network and the checkers. It never stalls or dies.
    pub nature: Pid,
    pub machines: Vec<RefCell<Machine>>,
    pub stores: Vec<Store>,
    pub disks: Disks,
    pub operators: RefCell<Operators>,
    pub hazards: Cell<Hazards>,
    /// How long a webhook holds up each write to the API.
    pub write_delay: Cell<Duration>,
    pub journal: RefCell<Vec<Entry>>,
    pub tally: RefCell<Tally>,
    pub violation: RefCell<Option<Violation>>,
    random: RefCell<fastrand::Rng>,
    last_id: Cell<u128>,
}

impl World {
    pub fn new(setup: Setup, seed: u64) -> Self {
        let executor = Executor::default();
        Self {
            nature: executor.start_process(),
            executor,
            machines: (0..setup.nodes).map(|node| Machine::new(&setup, node).into()).collect(),
            stores: (0..setup.nodes).map(|node| Store::new(&setup, node)).collect(),
            disks: Disks::new(setup.nodes),
            operators: RefCell::default(),
            hazards: Cell::default(),
            write_delay: Cell::default(),
            journal: RefCell::default(),
            tally: RefCell::default(),
            violation: RefCell::default(),
            random: fastrand::Rng::with_seed(seed).into(),
            last_id: Cell::new(0x100),
            setup,
        }
    }

    /// True time, which no process can read.
    pub fn now(&self) -> Time {
        self.executor.now()
    }

    pub fn nodes(&self) -> Range<usize> {
        0..self.setup.nodes
    }

    pub fn new_id(&self) -> Uuid {
        self.last_id.set(self.last_id.get() + 1);
        Uuid::from_u128(self.last_id.get())
    }

    pub fn below(&self, limit: usize) -> usize {
        self.random.borrow_mut().u64(..limit as u64) as usize
    }

    pub fn chance(&self, per_mille: u16) -> bool {
        per_mille > 0 && self.below(1000) < per_mille.into()
    }

    pub fn up_to(&self, most: Duration) -> Duration {
        Duration::from_nanos(self.random.borrow_mut().u64(..=most.as_nanos() as u64))
    }

    pub fn new_clock(&self) -> Clock {
        let rate = if self.setup.has_drift { Clock::RATES[self.below(3)] } else { Clock::TRUE_RATE };
        Clock::new(rate, self.up_to(Duration::from_secs(1000)))
    }

    pub fn record(&self, node: usize, event: Event) {
        self.tally.borrow_mut().count_event(&event);
        self.journal.borrow_mut().push(Entry { time: self.now(), node, event });
    }

    pub fn detail(&self, node: usize, text: impl FnOnce() -> String) {
        if self.setup.is_traced {
            self.record(node, Event::Detail(text()));
        }
    }

    pub fn count(&self, what: &'static str) {
        self.tally.borrow_mut().count(what);
    }

    pub fn violate(&self, rule: Rule, node: usize, what: impl Into<String>) {
        let violation = Violation { rule, time: self.now(), node, what: what.into() };
        self.violation.borrow_mut().get_or_insert(violation);
    }

    pub fn after(self: &Rc<Self>, delay: Duration, action: impl FnOnce(&Rc<Self>) + 'static) {
        let world = self.clone();
        self.executor.spawn(self.nature, async move {
            world.executor.sleep(delay).await;
            action(&world);
        });
    }
}

/// A process's handle on the world.
#[derive(Clone)]
pub struct Process {
    pub world: Rc<World>,
    pub pid: Pid,
    pub clock: Clock,
    pub api: Rc<Link>,
}

impl Deref for Process {
    type Target = Rc<World>;

    fn deref(&self) -> &Rc<World> {
        &self.world
    }
}

impl Process {
    pub fn start(world: &Rc<World>, clock: Clock, api: Rc<Link>) -> Self {
        Self { world: world.clone(), pid: world.executor.start_process(), clock, api }
    }

    pub fn local_now(&self) -> Time {
        self.clock.read(self.world.now())
    }

    pub fn spawn(&self, future: impl Future<Output = ()> + 'static) {
        self.executor.spawn(self.pid, future);
    }

    /// One way across a healthy network.
    pub async fn travel(&self) {
        self.executor.sleep(Duration::from_micros(100) + self.up_to(Duration::from_millis(5))).await;
    }
}
