//! The scenarios for a cluster whose nodes have peers.

use super::scenarios::{Scenario, api_outage, break_link, inject_after, inject_for, kill_agent};
use super::scenarios::{long_outage_of_both, node_dies, random_duration, request_remediation};
use super::scenarios::{
    routine_operation, short_outage_of_both, stall_agent, storage_outage, tamper_with_state,
};
use super::server_life::{change_agent, change_release, shut_down};
use crate::check::outage_resets::tolerated_outage;
use crate::fault::Fault;
use crate::inject::inject;
use crate::setup::NodeSet;
use crate::state::link::Health;
use crate::state::network::RouteHealth;
use crate::world::World;
use crate::{millis, secs};
use std::rc::Rc;
use std::time::Duration;

/// These leave a node only its peers, and meanwhile disturb those peers or change them.
pub const PEER_FAILURES: &[Scenario] = &[
    only_peers_are_left,
    only_peers_are_left,
    change_is_interrupted,
    change_is_interrupted,
    break_routes,
    break_routes,
    firewall,
    reconfigure_peers,
    another_node_fails,
    change_agent,
    request_remediation,
    node_dies,
];

/// These mix the failures of peers with everything else.
pub const MIXED_WITH_PEERS: &[Scenario] = &[
    only_peers_are_left,
    change_is_interrupted,
    short_outage_of_all,
    break_routes,
    firewall,
    firewall,
    reconfigure_peers,
    another_node_fails,
    storage_outage,
    api_outage,
    long_outage_of_both,
    routine_operation,
    change_agent,
    shut_down,
    node_dies,
    request_remediation,
    tamper_with_state,
];

/// Returns a duration that is long enough for a proof.
fn long_duration(world: &World) -> Duration {
    world.setup.timeout * 3 / 2 + random_duration(world)
}

/// Returns a set that has each node with a probability of `per_mille` in 1,000.
fn some_nodes(world: &World, per_mille: u16) -> NodeSet {
    NodeSet::of(world.nodes().filter(|_| world.random.chance(per_mille)))
}

fn bad_route(world: &World) -> RouteHealth {
    use RouteHealth::*;
    let slow = Slow(world.random.up_to(world.setup.timeout).as_millis() as u32);
    world.random.pick(&[Blocked, Blocked, Blocked, Flaky, Flaky, Replayed, slow])
}

/// The node loses the API and the storage for a long time, or sometimes every node does.
fn only_peers_are_left(world: &Rc<World>, node: usize) {
    let (duration, is_everywhere) = (long_duration(world), world.random.chance(200));
    for node in world.nodes().filter(|&other| is_everywhere || other == node) {
        break_link(world, node, duration, Fault::Api);
        break_link(world, node, duration, Fault::Storage);
    }
}

/// The node loses every witness for the longest that it must survive.
fn short_outage_of_all(world: &Rc<World>, node: usize) {
    let storage_was_out = false;
    let duration = tolerated_outage(world.setup.timeout, storage_was_out) - millis(1);
    short_outage_of_both(world, node);
    inject_for(world, node, duration, [RouteHealth::Blocked, RouteHealth::Up].map(Fault::Peers));
}

/// The routes from the node to some others fail, or those from some others to the node.
fn break_routes(world: &Rc<World>, node: usize) {
    let (others, healths) = (some_nodes(world, 500), [bad_route(world), RouteHealth::Up]);
    let duration = long_duration(world);
    if world.random.chance(600) {
        return inject_for(world, node, duration, healths.map(|health| Fault::RoutesTo(others, health)));
    }
    for other in world.nodes().filter(|&other| others.contains(other)) {
        inject_for(
            world,
            other,
            duration,
            healths.map(|health| Fault::RoutesTo(NodeSet::of([node]), health)),
        );
    }
}

/// All the routes of the node fail, or sometimes those of every node.
fn firewall(world: &Rc<World>, node: usize) {
    let (duration, is_everywhere) = (long_duration(world), world.random.chance(300));
    let faults = [bad_route(world), RouteHealth::Up].map(Fault::Peers);
    for node in world.nodes().filter(|&other| is_everywhere || other == node) {
        inject_for(world, node, duration, faults);
    }
}

/// The operator offers other peers, or an admin switches `peerWitness` or `hyperconverged` on or off.
fn reconfigure_peers(world: &Rc<World>, node: usize) {
    let (random, mut config) = (&world.random, world.peer_config.get());
    match random.below(5) {
        0 if config.peers == NodeSet::default() => config.peers = NodeSet::of(0..world.setup.observers),
        0 => config.peers = NodeSet::default(),
        1 => config.is_hyperconverged ^= true,
        _ => config.peers = some_nodes(world, 650),
    }
    inject(world, node, Fault::ConfigurePeers(config));
}

/// The witnesses change, and the node loses the API at about the time of its write, which may land unacknowledged.
/// It may then lose the storage, some of its peers, and its agent too.
fn change_is_interrupted(world: &Rc<World>, node: usize) {
    let random = &world.random;
    reconfigure_peers(world, node);
    let flaky_from = random.up_to(world.setup.timeout * 2 / 3);
    let lost_at = flaky_from + random.up_to(secs(6));
    inject_after(
        world,
        flaky_from,
        node,
        Fault::Api(random.pick(&[Health::Flaky, Health::Flaky, Health::LosesReplies])),
    );
    inject_after(world, lost_at, node, Fault::Api(Health::Refusing));
    inject_after(world, lost_at + long_duration(world), node, Fault::Api(Health::Up));
    let aftermath: [Scenario; 3] = [lose_storage, break_routes, kill_agent];
    for scenario in aftermath.into_iter().filter(|_| random.chance(600)) {
        world.after(lost_at + random.up_to(secs(2)), move |world| scenario(world, node));
    }
}

fn lose_storage(world: &Rc<World>, node: usize) {
    break_link(world, node, long_duration(world), Fault::Storage);
}

/// Another node, which is often a peer, dies, stalls, or has its agent replaced or rolled back.
fn another_node_fails(world: &Rc<World>, node: usize) {
    let other = (node + 1 + world.random.below(world.setup.nodes - 1)) % world.setup.nodes;
    let scenarios: [Scenario; 5] = [node_dies, stall_agent, kill_agent, change_agent, change_release];
    world.random.pick(&scenarios)(world, other);
}
