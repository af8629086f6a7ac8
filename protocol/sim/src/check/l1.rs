//! L1: if an operator runs and an observer reaches both witnesses, a dead armed node is released
//! within max(1.01·`bound`, 12 s) + 3 s, on the slowest clock.

use super::{Rule, observer_calm_since, operator_calm_since};
use crate::platform::clock::Clock;
use crate::secs;
use crate::world::World;
use sbd_protocol::remedy::Step;
use sbd_protocol::{State, Time};

/// When the node must have been released, if L1 applies to it now.
fn deadline(world: &World, node: usize) -> Option<Time> {
    let machine = world.machines[node].borrow();
    let boot = machine.boot.is_none().then_some(machine.history.boot)?;
    let objects = world.stores[node].read();
    let facts = objects.node.value.as_ref().filter(|facts| facts.boot == Some(boot) && !facts.is_tainted)?;
    if !world.setup.is_automatic || facts.is_resting || facts.is_excluded {
        return None;
    }
    let lease = objects.promise().filter(|lease| lease.promise.boot == boot)?.promise;
    let slot = world.disks.slot(lease.seat).borrow();
    let on_device = slot.promise.as_ref().ok().filter(|promise| promise.boot == boot && !slot.is_spoiled);
    let on_device = if lease.seat.has_device() { on_device? } else { &lease };
    let newest = if on_device.stamp > lease.stamp { on_device } else { &lease };
    let start = [machine.history.ended_at, machine.history.touched_at, slot.changed_at]
        .into_iter()
        .fold(operator_calm_since(world).max(observer_calm_since(world, node)), Time::max);
    let wait = (newest.bound * 101 / 100).max(secs(12)) + secs(3);
    let wait = if world.setup.has_drift { Clock::SLOWEST.stretch(wait) } else { wait };
    (newest.state != State::Unarmed && start <= world.now()).then_some(start + wait)
}

pub fn check(world: &World, node: usize) {
    if deadline(world, node).is_some_and(|deadline| world.now() > deadline) {
        world.violate(Rule::L1, node, "a dead armed node has not been released in time");
    }
}

pub fn wrote(world: &World, node: usize, step: &Step) {
    if *step == Step::Taint && deadline(world, node).is_some() {
        world.count("deadlines of L1 met");
    }
}
