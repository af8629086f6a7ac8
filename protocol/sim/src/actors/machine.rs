//! Boots, resets and powers off a simulated machine.
//!
//! This module and `agent` call each other, because a boot starts an agent and an agent can reset its machine.

use super::{agent, kubelet};
use crate::executor::Notify;
use crate::journal::{EndCause, Event};
use crate::state::watchdog::Watchdog;
use crate::world::{Process, World};
use crate::{check, secs};
use std::rc::Rc;
use std::time::Duration;

/// Starts a new boot with new clocks and a stopped watchdog, and then the kubelet and the agent.
pub fn boot(world: &Rc<World>, node: usize) {
    let (boot, fires_sooner) = (world.new_id(), Rc::new(Notify::default()));
    {
        let mut machine = world.machines[node].borrow_mut();
        machine.boot = Some(boot);
        machine.clock = world.new_clock();
        machine.watchdog = Watchdog::new(world.setup.watchdog, world.new_clock());
        machine.watchdog_fires_sooner = fires_sooner.clone();
        machine.history.begin_boot(boot);
    }
    world.record(node, Event::Booted(boot));
    check::reachable::update_peers(world);
    let process = Process::start_on_node(world, node);
    process.spawn(reset_when_watchdog_fires(world.clone(), node, fires_sooner));
    kubelet::start_at_boot(world, node);
    agent::start_after(world, node, world.random.up_to(secs(2)));
}

async fn reset_when_watchdog_fires(world: Rc<World>, node: usize, fires_sooner: Rc<Notify>) {
    let fires_at = || world.machines[node].borrow().watchdog.fires_at;
    while world.now() < fires_at() {
        world.executor.wait(&fires_sooner, fires_at()).await;
    }
    reset(&world, node, EndCause::Watchdog);
}

/// Checks that the reset is allowed, and reboots the machine.
pub fn reset(world: &Rc<World>, node: usize, cause: EndCause) {
    check::on_reset(world, node, cause);
    end_boot(world, node, cause, world.setup.reboot_duration);
}

/// Kills everything on the machine, and boots it again after `off_for`. Does nothing if it is already off.
pub fn end_boot(world: &Rc<World>, node: usize, cause: EndCause, off_for: Duration) {
    let mut machine = world.machines[node].borrow_mut();
    if machine.boot.take().is_none() {
        return;
    }
    machine.processes.drain(..).for_each(|pid| world.executor.kill(pid));
    machine.agent = None;
    machine.kubelet = None;
    machine.is_frozen = false;
    machine.lock_file = None;
    machine.shutdown = Default::default();
    machine.running_pods.clear();
    machine.history.boot_ended_at = world.now();
    drop(machine);
    world.record(node, Event::BootEnded(cause));
    check::reachable::update_peers(world);
    world.after(off_for, move |world| boot(world, node));
}
