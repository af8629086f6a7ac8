//! Since when each program has run without a fault that delays it. The checkers' deadlines count from then.
//!
//! These functions return [`Time::NEVER`], or another time in the future, while such a fault lasts.

use super::reachable::listener_reachable_since;
use crate::state::network::node_of;
use crate::world::World;
use sbd_protocol::Time;

/// Tells the checkers that a fault delays the operator or an observer, so no deadline starts before `until`.
pub fn allow_delay_until(world: &World, until: Time) {
    let mut operator = world.operator.borrow_mut();
    operator.delayed_until = operator.delayed_until.max(until);
}

/// Returns since when the operator has run and reached the API without a delay.
pub fn operator_undisturbed_since(world: &World) -> Time {
    let operator = world.operator.borrow();
    operator.delayed_until.max(operator.api.up_since())
}

/// Returns since when the node's agent has run and reached the storage and the API without a delay.
pub fn agent_undisturbed_since(world: &World, node: usize) -> Time {
    agent_has_api_since(world, node).max(world.machines[node].borrow().storage.up_since())
}

/// Returns since when the node's agent has run and reached the API without a delay.
fn agent_has_api_since(world: &World, node: usize) -> Time {
    let machine = world.machines[node].borrow();
    let started_at = machine.agent.as_ref().map_or(Time::NEVER, |agent| agent.started_at);
    let impaired_until = machine.history.impaired_until.unwrap_or_default();
    let running_since = started_at.max(impaired_until).max(machine.shutdown.over_since());
    running_since.max(machine.api.up_since())
}

/// Returns the earliest [`agent_undisturbed_since`] of the observers on nodes other than `node`.
pub fn observer_undisturbed_since(world: &World, node: usize) -> Time {
    let observers = (0..world.setup.observers).filter(|&observer| observer != node);
    observers.map(|observer| agent_undisturbed_since(world, observer)).min().unwrap_or(Time::NEVER)
}

/// Returns the earliest [`reads_witnesses_since`] of the observers on nodes other than `node`.
pub fn prover_undisturbed_since(world: &World, node: usize) -> Time {
    let observers = (0..world.setup.observers).filter(|&observer| observer != node);
    observers.map(|observer| reads_witnesses_since(world, observer, node)).min().unwrap_or(Time::NEVER)
}

/// Returns since when `observer` has been able to read, without a delay, the witnesses that the Lease of `node`
/// names. Of the peers it needs so many that the others are no majority.
pub fn reads_witnesses_since(world: &World, observer: usize, node: usize) -> Time {
    let set = world.objects(node).witnesses();
    if set.peers.is_empty() {
        return agent_undisturbed_since(world, observer);
    }
    if world.machines[observer].borrow().agent.as_ref().is_none_or(|agent| agent.is_first_release) {
        return Time::NEVER;
    }
    let others = set.peers.iter().map(node_of).filter(|&host| host != node);
    let mut answering: Vec<_> = others.map(|host| listener_reachable_since(world, observer, host)).collect();
    answering.sort_unstable();
    let has_peers_since = answering.get(set.peers.len().div_ceil(2) - 1).copied().unwrap_or(Time::NEVER);
    let has_the_rest_since = if set.drops_device { agent_has_api_since } else { agent_undisturbed_since };
    has_peers_since.max(has_the_rest_since(world, observer))
}
