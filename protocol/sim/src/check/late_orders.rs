//! Checks the part of guarantee A2 that is about withdrawn orders: peers do not pass one on for long.

use crate::violation::Rule;
use crate::world::World;

/// Checks a node that has begun to obey an order which it had from a peer. The peer may pass an order on for
/// half of `sbdTimeoutSeconds` after it last read it, and the node takes it for another third.
pub fn on_order_from_peer(world: &World, node: usize) {
    world.count("orders obeyed through peers");
    let history = &world.machines[node].borrow().history;
    let is_withdrawn = world.objects(node).order() != Some(history.boot);
    let longest_timeout = world.longest_timeout.get();
    if is_withdrawn && world.now() > history.order_withdrawn_at + longest_timeout {
        world.report_violation(Rule::A2, node, "a node obeyed an order long after it was withdrawn");
    }
}
