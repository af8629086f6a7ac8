//! A running simulation, as a test or a schedule of faults drives it.

use crate::actors::{controllers, operator};
use crate::check::{self, Violation};
use crate::fault::{self, Fault};
use crate::journal::{Entry, Tally};
use crate::platform::api::Objects;
use crate::platform::machine;
use crate::setup::Setup;
use crate::world::World;
use sbd_protocol::node::ArmingStatus;
use sbd_protocol::{BootId, Time};
use std::cell::Ref;
use std::rc::Rc;
use std::time::Duration;

pub struct Cluster {
    pub(crate) world: Rc<World>,
}

impl Cluster {
    /// Powers every machine on.
    pub fn new(setup: Setup, seed: u64) -> Self {
        let world = Rc::new(World::new(setup, seed));
        world.nodes().for_each(|node| machine::boot(&world, node));
        world.nodes().for_each(|node| fault::note_reach(&world, node));
        (0..2).for_each(|replica| operator::start(&world, replica));
        world.executor.spawn(world.nature, controllers::run(world.clone()));
        world.executor.spawn(world.nature, check::monitor(world.clone()));
        Self { world }
    }

    pub fn inflict(&self, node: usize, fault: Fault) {
        fault::inflict(&self.world, node, fault);
    }

    /// Runs until `is_done`, or for `limit`. Returns the first violation, and goes on if called again.
    pub fn run_until(&self, limit: Duration, is_done: impl Fn(&Self) -> bool) -> Result<(), Violation> {
        let end = self.now() + limit;
        while self.world.violation.borrow().is_none() && !is_done(self) && self.world.executor.step(end) {}
        self.world.violation.take().map_or(Ok(()), Err)
    }

    pub fn run(&self, duration: Duration) -> Result<(), Violation> {
        self.run_until(duration, |_| false)
    }

    pub fn now(&self) -> Time {
        self.world.now()
    }

    pub fn setup(&self) -> &Setup {
        &self.world.setup
    }

    pub fn objects(&self, node: usize) -> Rc<Objects> {
        self.world.stores[node].read()
    }

    /// `None` while the machine is off.
    pub fn boot(&self, node: usize) -> Option<BootId> {
        self.world.machines[node].borrow().boot
    }

    /// `None` while no agent runs.
    pub fn status(&self, node: usize) -> Option<ArmingStatus> {
        self.world.machines[node].borrow().agent.as_ref().map(|agent| agent.standing.get())
    }

    /// [`Time::NEVER`] if it is stopped.
    pub fn watchdog_fires_at(&self, node: usize) -> Time {
        self.world.machines[node].borrow().watchdog.fires_at
    }

    pub fn journal(&self) -> Ref<'_, Vec<Entry>> {
        self.world.journal.borrow()
    }

    pub fn tally(&self) -> Ref<'_, Tally> {
        self.world.tally.borrow()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.journal().iter().for_each(|entry| eprintln!("{entry}"));
        }
        self.world.executor.clear();
        self.world.machines.iter().for_each(|machine| machine.borrow_mut().agent = None);
    }
}
