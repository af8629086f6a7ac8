//! The handle with which a test or a fault schedule runs a simulation and inspects it.

use crate::actors::{kube_controllers, machine, operator, peer_offers};
use crate::fault::Fault;
use crate::journal::{Entry, EventCounts};
use crate::setup::Setup;
use crate::state::api_objects::ApiObjects;
use crate::violation::Violation;
use crate::world::World;
use crate::{check, inject};
use sbd_protocol::node::ArmingStatus;
use sbd_protocol::{BootId, Time};
use std::cell::Ref;
use std::rc::Rc;
use std::time::Duration;

/// A simulated cluster. If it is dropped by a panic, such as a failed assertion, it prints its journal.
pub struct Cluster {
    pub(crate) world: Rc<World>,
}

impl Cluster {
    /// Powers every machine on, and starts the operator, the Kubernetes controllers and the checkers.
    pub fn new(setup: Setup, seed: u64) -> Self {
        let world = Rc::new(World::new(setup, seed));
        world.nodes().for_each(|node| machine::boot(&world, node));
        world.nodes().for_each(|node| check::reachable::update(&world, node));
        (0..2).for_each(|replica| operator::start(&world, replica));
        world.executor.spawn(world.environment_pid, kube_controllers::run(world.clone()));
        world.executor.spawn(world.environment_pid, check::run_periodic_checks(world.clone()));
        if world.setup.peers.is_some() {
            world.executor.spawn(world.environment_pid, peer_offers::run(world.clone()));
        }
        Self { world }
    }

    /// Applies the fault now, to the node with this number. A fault of the whole cluster ignores `node`.
    pub fn inject(&self, node: usize, fault: Fault) {
        inject::inject(&self.world, node, fault);
    }

    /// Runs until `is_done` returns true, for at most `limit`.
    /// It stops at the first violation and returns it. The next call continues from there.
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

    /// Returns the node's objects in the API server.
    pub fn objects(&self, node: usize) -> Rc<ApiObjects> {
        self.world.objects(node)
    }

    /// Returns the id of the running boot, or `None` while the machine is off.
    pub fn boot(&self, node: usize) -> Option<BootId> {
        self.world.machines[node].borrow().boot
    }

    /// Returns whether the agent is armed, or what it waits for. Returns `None` while no agent runs on the
    /// node.
    pub fn arming_status(&self, node: usize) -> Option<ArmingStatus> {
        self.world.machines[node].borrow().agent.as_ref().map(|agent| agent.arming_status.get())
    }

    /// Returns when the watchdog will fire unless it is pinged, or [`Time::NEVER`] if it is stopped.
    pub fn watchdog_fires_at(&self, node: usize) -> Time {
        self.world.machines[node].borrow().watchdog.fires_at
    }

    pub fn journal(&self) -> Ref<'_, Vec<Entry>> {
        self.world.journal.borrow()
    }

    pub fn event_counts(&self) -> Ref<'_, EventCounts> {
        self.world.counts.borrow()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.journal().iter().for_each(|entry| eprintln!("{entry}"));
        }
        self.world.executor.drop_tasks();
    }
}
