//! One machine: its boots, its watchdog, and the processes on it.

use super::clock::Clock;
use super::link::Link;
use super::storage::Disks;
use super::watchdog::Watchdog;
use crate::actors::{agent, kubelet};
use crate::check::{self, History};
use crate::executor::{Pid, Signal};
use crate::journal::{Cause, Event};
use crate::setup::Setup;
use crate::world::{Process, World};
use sbd_protocol::remediation::WriteTarget;
use sbd_protocol::{BootId, Time};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;
use uuid::Uuid;

pub struct Machine {
    pub name: String,
    /// `None` while it is off.
    pub boot: Option<BootId>,
    pub clock: Clock,
    pub watchdog: Watchdog,
    pub lock_file: String,
    pub agent: Option<Rc<agent::Agent>>,
    pub kubelet: Option<Pid>,
    pub running_pods: Vec<Uuid>,
    pub is_frozen: bool,
    pub has_own_copy: bool,
    /// What its reads return in place of the storage. Its own promises show there too.
    pub read_cache: Option<Disks>,
    /// Until when the API server refuses the operator's writes to each of its objects.
    pub refused_until: BTreeMap<WriteTarget, Time>,
    pub kubelet_refused_until: Time,
    pub storage: Rc<Link>,
    pub api: Rc<Link>,
    /// For each of its writes that may yet land, the time after which it cannot.
    pub strays: Vec<Rc<Cell<Time>>>,
    pub history: History,
    pub boot_takes: Duration,
    pub processes: Vec<Pid>,
    watchdog_moved: Rc<Signal>,
}

impl Machine {
    pub fn new(setup: &Setup, node: usize) -> Self {
        Self {
            name: format!("{}{node}", setup.name_prefix),
            boot: None,
            clock: Clock::TRUE,
            watchdog: Watchdog::new(setup.hardware, Clock::TRUE),
            lock_file: String::new(),
            agent: None,
            kubelet: None,
            running_pods: Vec::new(),
            is_frozen: false,
            has_own_copy: false,
            read_cache: None,
            refused_until: BTreeMap::new(),
            kubelet_refused_until: Time(0),
            storage: Rc::default(),
            api: Rc::default(),
            strays: Vec::new(),
            history: History::default(),
            boot_takes: setup.boot_takes,
            processes: Vec::new(),
            watchdog_moved: Rc::default(),
        }
    }
}

/// Starts a process that ends with the boot.
pub fn start_process(world: &Rc<World>, node: usize) -> Process {
    let mut machine = world.machines[node].borrow_mut();
    let process = Process::start(world, machine.clock, machine.api.clone());
    machine.processes.push(process.pid);
    process
}

pub fn with_watchdog<T>(world: &World, node: usize, call: impl FnOnce(&mut Watchdog, Time) -> T) -> T {
    let mut machine = world.machines[node].borrow_mut();
    let before = machine.watchdog.fires_at;
    let result = call(&mut machine.watchdog, world.now());
    if machine.watchdog.fires_at < before {
        world.executor.notify(&machine.watchdog_moved);
    }
    result
}

pub fn boot(world: &Rc<World>, node: usize) {
    let (boot, moved) = (world.new_id(), Rc::new(Signal::default()));
    {
        let mut machine = world.machines[node].borrow_mut();
        machine.boot = Some(boot);
        machine.clock = world.new_clock();
        machine.watchdog = Watchdog::new(world.setup.hardware, world.new_clock());
        machine.watchdog_moved = moved.clone();
        machine.history.begin_boot(boot);
    }
    world.record(node, Event::Booted(boot));
    let timer = start_process(world, node);
    timer.clone().spawn(async move {
        let fires_at = || timer.machines[node].borrow().watchdog.fires_at;
        while timer.now() < fires_at() {
            timer.executor.wait(&moved, fires_at()).await;
        }
        reset(&timer, node, Cause::Watchdog);
    });
    kubelet::start(world, node);
    agent::start_after(world, node, world.up_to(Duration::from_secs(2)));
}

pub fn reset(world: &Rc<World>, node: usize, cause: Cause) {
    check::reset(world, node, cause);
    let boot_takes = world.machines[node].borrow().boot_takes;
    end_boot(world, node, cause, boot_takes);
}

pub fn end_boot(world: &Rc<World>, node: usize, cause: Cause, off_for: Duration) {
    let mut machine = world.machines[node].borrow_mut();
    if machine.boot.take().is_none() {
        return;
    }
    machine.processes.drain(..).for_each(|pid| world.executor.kill(pid));
    machine.agent = None;
    machine.kubelet = None;
    machine.is_frozen = false;
    machine.lock_file.clear();
    machine.running_pods.clear();
    machine.history.ended_at = world.now();
    world.record(node, Event::Ended(cause));
    world.after(off_for, move |world| boot(world, node));
}
