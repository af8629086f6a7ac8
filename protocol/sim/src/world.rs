//! [`World`] holds all the state of one simulation, and [`Process`] is one simulated program's access to it.

use crate::executor::{Executor, Pid};
use crate::fault::FaultRates;
use crate::journal::{Entry, Event, EventCounts};
use crate::random::Random;
use crate::setup::{PeerConfig, Setup};
use crate::state::api_objects::{ApiObjects, Store};
use crate::state::clock::Clock;
use crate::state::disks::Disks;
use crate::state::link::Link;
use crate::state::machine::Machine;
use crate::state::network::Network;
use crate::state::operator::OperatorState;
use crate::state::watchdog::Watchdog;
use crate::violation::{Rule, Violation};
use sbd_protocol::Time;
use std::cell::{Cell, RefCell};
use std::ops::{Deref, Range};
use std::rc::Rc;
use std::time::Duration;
use uuid::Uuid;

pub struct World {
    pub setup: Setup,
    pub executor: Executor,
    pub random: Random,
    /// The process that runs the hardware, the network and the checkers. It never stalls or dies.
    pub environment_pid: Pid,
    pub machines: Vec<RefCell<Machine>>,
    /// Each node's objects in the API server.
    pub stores: Vec<Store>,
    pub disks: Disks,
    /// Which of the two SBD devices the config uses now: 0 or 1.
    pub device: Cell<u8>,
    /// The longest `sbdTimeoutSeconds` that any node has been given.
    pub longest_timeout: Cell<Duration>,
    pub network: Network,
    pub peer_config: Cell<PeerConfig>,
    pub operator: RefCell<OperatorState>,
    pub fault_rates: Cell<FaultRates>,
    /// How long an admission webhook delays each write to the API.
    pub write_delay: Cell<Duration>,
    pub journal: RefCell<Vec<Entry>>,
    pub counts: RefCell<EventCounts>,
    /// The first violation that has not been returned to the caller yet.
    pub violation: RefCell<Option<Violation>>,
    /// The last UUID that was given out. They start well above the devices' UUIDs, which are 1 and 2.
    last_id: Cell<u128>,
}

impl World {
    pub fn new(setup: Setup, seed: u64) -> Self {
        let executor = Executor::default();
        Self {
            environment_pid: executor.start_process(),
            executor,
            random: Random::with_seed(seed),
            machines: (0..setup.nodes).map(|node| Machine::new(&setup, node).into()).collect(),
            stores: (0..setup.nodes).map(|node| Store::new(&setup, node)).collect(),
            disks: Disks::new(setup.nodes),
            device: Cell::default(),
            longest_timeout: setup.timeout.into(),
            network: Network::new(setup.nodes),
            peer_config: setup.peers.unwrap_or_default().into(),
            operator: RefCell::default(),
            fault_rates: Cell::default(),
            write_delay: Cell::default(),
            journal: RefCell::default(),
            counts: RefCell::default(),
            violation: RefCell::default(),
            last_id: Cell::new(0x100),
            setup,
        }
    }

    /// Returns the true time. The code under test sees only [`Process::local_now`].
    pub fn now(&self) -> Time {
        self.executor.now()
    }

    pub fn nodes(&self) -> Range<usize> {
        0..self.setup.nodes
    }

    /// Returns the node's objects as they are now, without a simulated API call.
    pub fn objects(&self, node: usize) -> Rc<ApiObjects> {
        self.stores[node].read()
    }

    /// Changes the node's objects at once, without a simulated API call, and wakes their watchers.
    pub fn edit_objects<T>(&self, node: usize, edit: impl FnOnce(&mut ApiObjects) -> T) -> T {
        self.stores[node].write(&self.executor, edit)
    }

    pub fn wake_all_watchers(&self) {
        self.stores.iter().for_each(|store| store.wake_watchers(&self.executor));
    }

    /// Calls the node's watchdog, and wakes the task that resets the machine if it now fires sooner.
    pub fn with_watchdog<T>(&self, node: usize, call: impl FnOnce(&mut Watchdog, Time) -> T) -> T {
        let mut machine = self.machines[node].borrow_mut();
        let old_fires_at = machine.watchdog.fires_at;
        let result = call(&mut machine.watchdog, self.now());
        if machine.watchdog.fires_at < old_fires_at {
            self.executor.notify(&machine.watchdog_fires_sooner);
        }
        result
    }

    pub fn new_id(&self) -> Uuid {
        self.last_id.set(self.last_id.get() + 1);
        Uuid::from_u128(self.last_id.get())
    }

    /// Returns a clock with a random origin, and with a random rate if the setup has drift.
    pub fn new_clock(&self) -> Clock {
        let rate = if self.setup.has_drift { self.random.pick(&Clock::RATES) } else { Clock::TRUE_RATE };
        Clock::new(rate, self.random.up_to(Duration::from_secs(1000)))
    }

    /// Adds the event to the journal, and counts it.
    pub fn record(&self, node: usize, event: Event) {
        self.counts.borrow_mut().count_event(&event);
        self.journal.borrow_mut().push(Entry { time: self.now(), node, event });
    }

    /// Adds a line of text to the journal, if the run is traced.
    pub fn trace(&self, node: usize, text: impl FnOnce() -> String) {
        if self.setup.is_traced {
            self.record(node, Event::Detail(text()));
        }
    }

    /// Counts something that has no [`Event`].
    pub fn count(&self, name: &'static str) {
        self.counts.borrow_mut().count(name);
    }

    /// Stops the run with a violation, unless an earlier one is already stopping it.
    pub fn report_violation(&self, rule: Rule, node: usize, message: impl Into<String>) {
        let violation = Violation { rule, time: self.now(), node, message: message.into() };
        self.violation.borrow_mut().get_or_insert(violation);
    }

    /// Runs `action` after `delay`, even if the calling process has died by then.
    pub fn after(self: &Rc<Self>, delay: Duration, action: impl FnOnce(&Rc<Self>) + 'static) {
        let world = self.clone();
        self.executor.spawn(self.environment_pid, async move {
            world.executor.sleep(delay).await;
            action(&world);
        });
    }
}

/// A simulated program, with its own clock and its own link to the API.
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

    /// Starts a process on the node's machine. It is killed when the boot ends.
    pub fn start_on_node(world: &Rc<World>, node: usize) -> Self {
        let mut machine = world.machines[node].borrow_mut();
        let process = Self::start(world, machine.clock, machine.api.clone());
        machine.processes.push(process.pid);
        process
    }

    /// Returns the time on this process's own clock.
    pub fn local_now(&self) -> Time {
        self.clock.read(self.world.now())
    }

    pub fn spawn(&self, future: impl Future<Output = ()> + 'static) {
        self.executor.spawn(self.pid, future);
    }

    /// Sleeps for as long as a message takes to go one way across a healthy network.
    pub async fn network_delay(&self) {
        self.executor.sleep(Duration::from_micros(100) + self.random.up_to(Duration::from_millis(5))).await;
    }
}
