//! L1: if an operator runs and an observer reaches both witnesses, a dead armed node is released
//! within max(1.01·`bound`, the kubelet's wait) + 3 s, on the slowest clock. On storage, that also needs
//! a third node that writes its slot, if there are more than two, and a slot that was never stale.

use super::{Rule, agent_calm_since, observer_calm_since, operator_calm_since};
use crate::platform::clock::Clock;
use crate::secs;
use crate::world::World;
use sbd_protocol::node::DesiredState;
use sbd_protocol::remediation::Step;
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
    let needs_fresh_storage = lease.seat.has_device() && newest.state != State::Dying;
    let observed_since =
        if needs_fresh_storage { fresh_storage_since(world, node) } else { observer_calm_since(world, node) };
    let start = [machine.history.ended_at, machine.history.touched_at, slot.changed_at]
        .into_iter()
        .fold(operator_calm_since(world).max(observed_since), Time::max);
    let wait = (newest.bound * 101 / 100).max(world.setup.kubelet_lease * 3 / 10) + secs(3);
    let wait = if world.setup.has_drift { Clock::SLOWEST.stretch(wait) } else { wait };
    (newest.state != State::Unarmed && start <= world.now()).then_some(start + wait)
}

/// Since when some observer has been calm, and has had the means to show that its reads are fresh.
fn fresh_storage_since(world: &World, node: usize) -> Time {
    let was_stale = |node: usize| world.machines[node].borrow().history.had_late_write;
    let writing_since = |writer: usize| {
        let (objects, history) = (world.stores[writer].read(), &world.machines[writer].borrow().history);
        let is_writing = matches!(objects.goal, DesiredState::Join { .. }) && objects.lease.value.is_some();
        let since =
            agent_calm_since(world, writer).max(history.goal_changed_at).max(history.reach.changed_at);
        if is_writing { since } else { Time::NEVER }
    };
    let since = |observer: usize| {
        let third = world.nodes().filter(|third| ![node, observer].contains(third)).map(writing_since).min();
        let alone = if was_stale(observer) { Time::NEVER } else { Time::default() };
        agent_calm_since(world, observer).max(third.unwrap_or(alone))
    };
    let observers = (0..world.setup.observers).filter(|&observer| observer != node && !was_stale(node));
    observers.map(since).min().unwrap_or(Time::NEVER)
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
