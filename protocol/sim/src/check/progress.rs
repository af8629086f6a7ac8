//! Checks that nothing stays stuck after the faults have ended.
//!
//! Without this checker, a node that never armed would satisfy all the others.

use super::reachable::listener_reachable_since;
use super::undisturbed::{agent_undisturbed_since, observer_undisturbed_since, operator_undisturbed_since};
use crate::secs;
use crate::state::network::node_of;
use crate::violation::Rule;
use crate::world::World;
use sbd_protocol::Time;
use sbd_protocol::node::{ArmingStatus, DesiredState};

/// Checks that an undisturbed node has armed or disarmed and taken its settings as told, and is not still
/// fenced after a reboot.
pub fn check(world: &World, node: usize) {
    let machine = world.machines[node].borrow();
    // An agent that has been asked to stop is not checked here.
    let Some(agent) = machine.agent.as_ref().filter(|agent| agent.replaced_after.get().is_none()) else {
        return;
    };
    let (history, objects) = (&machine.history, world.objects(node));
    let undisturbed_since = operator_undisturbed_since(world)
        .max(agent_undisturbed_since(world, node))
        .max(observer_undisturbed_since(world, node))
        .max(history.reachability.changed_at)
        .max(history.desired_state_changed_at);
    // A slot that was found stale is greeted only after three more heartbeats on the Lease.
    let allowed = secs(if history.had_late_write { 85 } else { 25 });
    if world.now() < undisturbed_since + allowed || objects.lease.value.is_none() {
        return;
    }
    let is_ordered = history.ordered_boots.contains(&history.boot);
    let should_arm = matches!(objects.desired_state, DesiredState::Join { arm: true, .. });
    let arming_status = agent.arming_status.get();
    if !is_ordered && should_arm != (arming_status == ArmingStatus::Armed) {
        let expected = if should_arm { "armed" } else { "disarmed" };
        let message = format!("the agent should have {expected}, but its status stays {arming_status:?}");
        world.report_violation(Rule::Progress, node, message);
    }
    if let (DesiredState::Join { settings, .. }, Some(terms)) = (&objects.desired_state, &history.terms)
        && !is_ordered
        && arming_status == ArmingStatus::Armed
        && terms.settings != *settings
    {
        world.report_violation(Rule::Progress, node, "the agent has not taken its new settings");
    }
    let is_fenced =
        objects.node.value.as_ref().is_some_and(|facts| facts.boot == machine.boot && facts.fenced.is_some());
    if is_fenced && world.now() > history.status_posted_at + secs(2) {
        world.report_violation(Rule::Progress, node, "a node that has rebooted is still marked as fenced");
    }
}

/// Checks that an armed node names the peers that are offered, once it has reached them all for a while. It must
/// also have dropped the device if the cluster is hyperconverged.
pub fn check_witnesses(world: &World, node: usize) {
    let (machine, config) = (world.machines[node].borrow(), world.peer_config.get());
    let (history, objects) = (&machine.history, world.objects(node));
    let is_armed = machine
        .agent
        .as_ref()
        .is_some_and(|agent| agent.listener.is_some() && agent.arming_status.get() == ArmingStatus::Armed);
    let (Some(armed_since), true, Some(_)) = (history.armed_since, is_armed, &objects.lease.value) else {
        return;
    };
    let offered: Vec<_> = world.nodes().filter(|&peer| config.peers.contains(peer)).collect();
    let is_listed = |&peer: &usize| {
        world.objects(peer).promise().map(|lease| lease.promise.boot) == world.machines[peer].borrow().boot
    };
    // A peer's new boot is offered only once it has reached the API.
    let usable_since = |&peer: &usize| {
        listener_reachable_since(world, node, peer)
            .max(world.machines[peer].borrow().history.reachability.changed_at)
    };
    let undisturbed_since = (offered.iter().map(usable_since))
        .fold(armed_since, Time::max)
        .max(agent_undisturbed_since(world, node))
        .max(operator_undisturbed_since(world))
        .max(world.operator.borrow().offered_peers_at)
        .max(history.reachability.changed_at);
    // A change of the peers and the device together takes two steps, and each may wait for the Lease's interval.
    let allowed = secs(45);
    if world.now() < undisturbed_since + allowed || !offered.iter().all(is_listed) {
        return;
    }
    let (named, has_peers) = (objects.witnesses(), offered.len() >= 2);
    let must_drop_device = has_peers && config.is_hyperconverged && !world.setup.is_diskless;
    let names_offer = named.peers.iter().map(node_of).eq(offered.into_iter().filter(|_| has_peers));
    if !names_offer || must_drop_device && !named.drops_device {
        world.report_violation(Rule::Progress, node, "the node does not name the witnesses that are offered");
    }
}
