//! Checks guarantee L1: a dead armed node is released in time.
//!
//! If an operator runs and an observer reaches both witnesses, the release takes at most
//! max(1.01·`bound`, the kubelet's wait) + 3 s, on the slowest clock. With an SBD device, that also needs a
//! slot that was never stale and, in a cluster of more than two, a third node that writes its own slot.
//!
//! If the node has peers, the observer must also reach enough of them, and the factor is 1.021, since it allows
//! for the drift of their clocks too. If the node has dropped the device, the storage does not matter.

use super::undisturbed::{agent_undisturbed_since, operator_undisturbed_since};
use super::undisturbed::{prover_undisturbed_since, reads_witnesses_since};
use crate::state::clock::Clock;
use crate::violation::Rule;
use crate::world::World;
use crate::{millis, secs};
use sbd_protocol::node::DesiredState;
use sbd_protocol::remediation::{Step, WriteTarget};
use sbd_protocol::{State, Time};

/// Reports a violation if the node is past its deadline and has not been released.
pub fn check(world: &World, node: usize) {
    if deadline(world, node).is_some_and(|deadline| world.now() > deadline) {
        world.report_violation(Rule::L1, node, "a dead armed node has not been released in time");
    }
}

/// Counts the releases that had a deadline, to show that this checker was exercised.
///
/// It also notes the first write that succeeds after a refusal. Only that write can show the operator that
/// the refusals have ended, so the deadline counts from it.
pub fn on_operator_write(world: &World, node: usize, step: &Step) {
    if let Some(object @ (WriteTarget::Node | WriteTarget::Pods)) = step.object()
        && let history = &mut world.machines[node].borrow_mut().history
        && history.refused_objects.remove(&object)
    {
        history.refusal_ended_at = world.now();
    }
    if *step == Step::Taint && deadline(world, node).is_some() {
        world.count("deadlines of L1 met");
        let witnesses = world.objects(node).witnesses();
        if !witnesses.peers.is_empty() {
            world.count("deadlines of L1 met with peers");
        }
        if witnesses.drops_device {
            world.count("deadlines of L1 met without the device");
        }
    }
}

/// Returns when the node must have been released, or `None` if the guarantee does not apply to it now.
fn deadline(world: &World, node: usize) -> Option<Time> {
    let machine = world.machines[node].borrow();
    if machine.boot.is_some() {
        return None;
    }
    let (boot, objects) = (machine.history.boot, world.objects(node));
    let facts = objects.node.value.as_ref().filter(|facts| facts.boot == Some(boot) && !facts.is_tainted)?;
    if !world.setup.is_automatic || facts.is_resting || facts.is_excluded {
        return None;
    }
    let on_lease = objects.promise().filter(|lease| lease.promise.boot == boot)?.promise;
    // Observers read only the current device, so they cannot prove a death on one that was replaced.
    if on_lease.seat != world.setup.seat(world.device.get(), node) {
        return None;
    }
    let slot = world.disks.slot(on_lease.seat).borrow();
    let witnesses = objects.witnesses();
    let relies_on_device = on_lease.seat.has_device() && !witnesses.drops_device;
    let newest = if relies_on_device {
        let on_device =
            slot.promise.as_ref().ok().filter(|promise| promise.boot == boot && !slot.is_damaged)?;
        if on_device.stamp > on_lease.stamp { on_device } else { &on_lease }
    } else {
        &on_lease
    };
    let observed_since = if relies_on_device && newest.state != State::Dying {
        fresh_storage_since(world, node)
    } else {
        prover_undisturbed_since(world, node)
    };
    // The wait counts from the last disturbance or change, and not only from the death.
    let start = operator_undisturbed_since(world)
        .max(observed_since)
        .max(machine.history.boot_ended_at)
        .max(machine.history.objects_changed_at)
        .max(machine.history.refusal_ended_at)
        .max(machine.history.heard_by_peer_at)
        .max(slot.changed_at);
    let per_mille = if witnesses.peers.is_empty() { 1010 } else { 1021 };
    // An agent that has resumed with peers pads the bound in its slot, and a Lease with peers undoes that.
    let unpadded = newest.bound.checked_sub(millis(1 << 31)).filter(|_| !witnesses.peers.is_empty());
    let wait = (unpadded.unwrap_or(newest.bound) * per_mille / 1000).max(world.setup.kubelet_lease * 3 / 10)
        + secs(3);
    let wait = if world.setup.has_drift { Clock::SLOWEST.true_duration(wait) } else { wait };
    (newest.state != State::Unarmed && start <= world.now()).then_some(start + wait)
}

/// Returns since when some undisturbed observer has been able to show that its reads of the node's slot are
/// fresh. That takes a third node that writes its slot or, in a cluster of two, that the observer's own slot
/// was never stale.
fn fresh_storage_since(world: &World, node: usize) -> Time {
    let was_stale = |node: usize| world.machines[node].borrow().history.had_late_write;
    if was_stale(node) {
        return Time::NEVER;
    }
    let fresh_since = |observer: usize| {
        let third_nodes = world.nodes().filter(|third| ![node, observer].contains(third));
        let with_third = third_nodes.map(|third| writing_slot_since(world, third)).min();
        let without_third = if was_stale(observer) { Time::NEVER } else { Time::default() };
        reads_witnesses_since(world, observer, node).max(with_third.unwrap_or(without_third))
    };
    let observers = (0..world.setup.observers).filter(|&observer| observer != node);
    observers.map(fresh_since).min().unwrap_or(Time::NEVER)
}

/// Returns since when the node has written its slot without a disturbance, or [`Time::NEVER`].
fn writing_slot_since(world: &World, node: usize) -> Time {
    let (objects, history) = (world.objects(node), &world.machines[node].borrow().history);
    if !matches!(objects.desired_state, DesiredState::Join { .. }) || objects.lease.value.is_none() {
        return Time::NEVER;
    }
    agent_undisturbed_since(world, node)
        .max(history.desired_state_changed_at)
        .max(history.reachability.changed_at)
}
