//! Records which of its witnesses each node can really reach. The checkers of resets judge by that record.

use crate::state::network::node_of;
use crate::world::World;
use sbd_protocol::{Peer, Time, WitnessSet};

/// Notes which witnesses the node can reach now. One counts only if the node relies on it.
pub fn update(world: &World, node: usize) {
    let has_peers = {
        let sets = &world.machines[node].borrow().history.witness_sets;
        !sets.is_empty() && sets.iter().all(|set| reaches_majority(world, node, set))
    };
    let machine = &mut *world.machines[node].borrow_mut();
    let has_storage =
        machine.storage.is_up() && !world.setup.is_diskless && machine.history.relies_on_device();
    let has_lease = machine.api.is_up() && world.objects(node).lease.value.is_some();
    machine.history.reachability.update(has_storage, has_lease, has_peers, world.now());
}

/// Calls [`update`] for every node, after a change that may concern a peer.
pub fn update_peers(world: &World) {
    if world.setup.peers.is_some() {
        world.nodes().for_each(|node| update(world, node));
    }
}

fn reaches_majority(world: &World, node: usize, set: &WitnessSet) -> bool {
    let acknowledges = |peer: &&Peer| {
        let host = node_of(peer);
        let is_named_boot = world.machines[host].borrow().boot == Some(peer.boot);
        host == node || is_named_boot && listener_reachable_since(world, node, host) <= world.now()
    };
    2 * set.peers.iter().filter(acknowledges).count() > set.peers.len()
}

/// Returns since when an agent on `host` has replied in time to the datagrams of `node`. That is a time in the
/// future if none does.
pub fn listener_reachable_since(world: &World, node: usize, host: usize) -> Time {
    let machine = world.machines[host].borrow();
    let agent = machine.agent.as_ref().filter(|agent| agent.listener.is_some() && !machine.is_frozen);
    let listens_since = agent.map_or(Time::NEVER, |agent| agent.started_at.max(agent.stalled_until.get()));
    listens_since.max(world.network.up_since(node, host))
}
