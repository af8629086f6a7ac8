//! Nothing stays stuck once the faults have passed. Without this, a node that never armed would
//! satisfy every other checker.

use super::{Rule, agent_calm_since, observer_calm_since, operator_calm_since};
use crate::secs;
use crate::world::World;
use sbd_protocol::Time;
use sbd_protocol::node::{ArmingStatus, DesiredState};

pub fn check(world: &World, node: usize) {
    let machine = world.machines[node].borrow();
    let Some(agent) = machine.agent.as_ref().filter(|agent| agent.replaced_after.get().is_none()) else {
        return;
    };
    let calm_since =
        [agent_calm_since(world, node), observer_calm_since(world, node), machine.history.reach.changed_at]
            .into_iter()
            .fold(operator_calm_since(world), Time::max);
    let objects = world.stores[node].read();
    // A slot that was found stale is greeted only after three more Lease rounds.
    let allowed = secs(if machine.history.had_late_write { 85 } else { 25 });
    if world.now() < calm_since.max(machine.history.goal_changed_at) + allowed
        || objects.lease.value.is_none()
    {
        return;
    }
    let is_ordered = machine.history.ordered.contains(&machine.history.boot);
    let should_arm = matches!(objects.goal, DesiredState::Join { arm: true, .. });
    if !is_ordered && should_arm != (agent.standing.get() == ArmingStatus::Armed) {
        world.violate(Rule::Progress, node, format!("the agent stays {:?}", agent.standing.get()));
    }
    let is_fenced =
        objects.node.value.as_ref().is_some_and(|it| it.boot == machine.boot && it.fenced.is_some());
    if is_fenced && world.now() > machine.history.posted_at + secs(2) {
        world.violate(Rule::Progress, node, "a node that is back stays fenced");
    }
}
