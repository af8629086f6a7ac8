//! Applies a [`Fault`] to a running simulation.

mod shutdown;

use crate::actors::agent::Agent;
use crate::actors::{kubelet, machine, operator};
use crate::check::reachable;
use crate::fault::Fault;
use crate::io::storage;
use crate::journal::{EndCause, Event};
use crate::setup::seat_on_device;
use crate::state::api_objects::{ApiObjects, Lease};
use crate::world::World;
use crate::{check, millis, secs};
use sbd_protocol::Time;
use sbd_protocol::node::DesiredState;
use sbd_protocol::remediation::{NodeFacts, Origin, RETRY_REFUSED, Stage};
use std::rc::Rc;
use std::time::Duration;

/// Records the fault in the journal and applies it. A fault of the agent does nothing if no agent runs.
pub fn inject(world: &Rc<World>, node: usize, fault: Fault) {
    world.record(node, Event::Fault(fault));
    let (now, machine) = (world.now(), &world.machines[node]);
    match fault {
        Fault::PowerOff { off_for } => machine::end_boot(world, node, EndCause::Power, off_for),
        Fault::Freeze => freeze(world, node),
        Fault::Storage(health) => machine.borrow().storage.set(&world.executor, health),
        Fault::Api(health) => machine.borrow().api.set(&world.executor, health),
        Fault::RoutesTo(others, health) => {
            let others = world.nodes().filter(|&other| others.contains(other));
            others.for_each(|other| world.network.set(node, other, health, now));
        }
        Fault::Peers(health) => {
            for other in world.nodes() {
                world.network.set(node, other, health, now);
                world.network.set(other, node, health, now);
            }
        }
        Fault::CorruptSlot => (0..2).for_each(|device| storage::corrupt(world, seat_on_device(device, node))),
        Fault::LoseWrites => machine.borrow_mut().loses_writes = true,
        Fault::ServeStaleReads => {
            machine.borrow_mut().read_cache.get_or_insert_with(|| world.disks.clone());
            world.count("cached reads");
            // An observer may never again trust the slot of a node that dies meanwhile.
            check::allow_delay_until(world, Time::NEVER);
        }
        Fault::RepairStorage => {
            let machine = &mut *machine.borrow_mut();
            (machine.loses_writes, machine.read_cache) = (false, None);
        }
        Fault::SlowWrites { delay, duration } => {
            world.write_delay.set(delay);
            world.after(duration, |world| world.write_delay.set(Duration::ZERO));
            check::allow_delay_until(world, now + duration + delay);
        }
        Fault::RefuseOperator { object, duration } => {
            machine.borrow_mut().operator_refused_until.insert(object, now + duration);
            check::allow_delay_until(world, now + duration + RETRY_REFUSED + secs(2));
        }
        Fault::RefuseKubelet { duration } => machine.borrow_mut().kubelet_refused_until = now + duration,
        Fault::SetRates(rates) => world.fault_rates.set(rates),

        Fault::KillAgent { restart_after } => with_agent(world, node, |agent| agent.kill(restart_after)),
        Fault::KillAgentLate { restart_after } => with_agent(world, node, |agent| {
            let fires_at = machine.borrow().watchdog.fires_at;
            world.after(fires_at.since(now).saturating_sub(millis(1)), move |world| {
                if world.machines[node].borrow().watchdog.fires_at == fires_at {
                    agent.kill(restart_after);
                }
            });
        }),
        Fault::FailLockFile(fails) => machine.borrow_mut().is_lock_file_failing = fails,
        Fault::StallAgent(duration) => with_agent(world, node, |agent| agent.stall(now + duration)),
        Fault::StopAgent { replaced_after } => with_agent(world, node, |agent| agent.stop(replaced_after)),
        Fault::HandOver { replaced_after } => {
            with_agent(world, node, |agent| agent.hand_over(replaced_after))
        }
        Fault::UseFirstRelease(is_first) => machine.borrow_mut().uses_first_release = is_first,
        Fault::ShutDown(plan) => shutdown::begin(world, node, plan),
        Fault::CancelShutdown => shutdown::cancel(world, node),
        Fault::StopKubelet => kubelet::stop(world, node),
        Fault::StartKubelet => kubelet::start_if_stopped(world, node),

        Fault::OperatorApi(health) => {
            world.operator.borrow().api.set(&world.executor, health);
            world.wake_all_watchers();
        }
        Fault::ConfigurePeers(config) => {
            world.peer_config.set(config);
            world.operator.borrow_mut().offered_peers_at = now;
        }
        Fault::CrashLeader { down_for } => operator::crash_leader(world, down_for),
        Fault::CrashOperators { down_for } => operator::crash_both(world, down_for),
        Fault::CrashOperatorsAfter { writes } => {
            let mut operator = world.operator.borrow_mut();
            operator.crash_at_write = Some(operator.writes + writes);
        }
        Fault::StallLeader(duration) => operator::stall_leader(world, now + duration),

        Fault::Maintenance(is_on) => admin_edit(world, node, |objects| {
            objects.edit_node(|facts| facts.is_resting = is_on);
            if let DesiredState::Join { arm, .. } = &mut objects.desired_state {
                *arm = !is_on;
            }
        }),
        Fault::Configure { timeout, device } => {
            world.longest_timeout.update(|longest| longest.max(timeout));
            change_device(world, device);
            admin_edit(world, node, |objects| {
                objects.desired_state = DesiredState::Join {
                    seat: world.setup.seat(device, node),
                    settings: world.setup.settings(timeout),
                    arm: objects.node.value.as_ref().is_none_or(|facts| !facts.is_resting),
                };
            })
        }
        Fault::Uninstall => admin_edit(world, node, |objects| objects.desired_state = DesiredState::Leave),
        Fault::Exclude(is_excluded) => admin_edit_node(world, node, |facts| facts.is_excluded = is_excluded),
        Fault::Cordon(is_cordoned) => admin_edit_node(world, node, |facts| facts.is_cordoned = is_cordoned),
        Fault::Drain => admin_edit(world, node, |objects| {
            objects.edit_node(|facts| facts.is_cordoned = true);
            objects.pods.iter_mut().for_each(|pod| pod.is_terminating = true);
        }),
        Fault::ForceDeletePods => admin_edit(world, node, |objects| objects.pods.clear()),
        Fault::HangInShutdown => {
            let boot = machine.borrow().boot;
            admin_edit(world, node, |objects| {
                objects.stuck_in_shutdown = boot.or(objects.stuck_in_shutdown);
                objects.lease.edit();
            })
        }
        Fault::SetFenceAgent(has_one) => admin_edit(world, node, |objects| objects.has_fence_agent = has_one),
        Fault::SetVolumeAttached(has_one) => {
            admin_edit_node(world, node, |facts| facts.has_volumes = has_one)
        }
        Fault::SetPowerFencing(power_control, after_fencing) => admin_edit_node(world, node, |facts| {
            (facts.switch, facts.aftermath) = (power_control, after_fencing);
        }),
        Fault::SetUnhealthyCondition(condition) => admin_edit(world, node, |objects| {
            objects.condition = condition.unwrap_or("Ready");
            let tolerated_for = if condition.is_some() { vec![world.setup.unhealthy_after] } else { vec![] };
            objects.edit_node(|facts| (facts.is_ready, facts.symptoms) = (true, tolerated_for));
        }),
        Fault::RequestRemediation => admin_edit(world, node, |objects| {
            // A request names no boot, so the operator takes the Node's current one.
            objects.create_remediation(world.new_id(), Origin::Request, None);
        }),
        Fault::RequestByHealthCheck => admin_edit(world, node, |objects| {
            let id = world.new_id();
            objects.create_remediation(id, Origin::Request, None);
            objects.health_check_requests.push(id);
        }),
        Fault::ReportPower(power) => admin_edit(world, node, |objects| {
            for remediation in &mut objects.remediations {
                if remediation.value.record.stage == Stage::PoweringOff {
                    remediation.edit().power = power;
                }
            }
        }),
        Fault::ConfirmPoweredOff(is_off) => admin_edit(world, node, |objects| {
            let boot = objects.target().map(|target| target.boot).filter(|_| is_off);
            objects.remediations.iter_mut().for_each(|remediation| remediation.edit().confirmation = boot);
        }),
        Fault::DeleteRemediations => admin_edit(world, node, |objects| objects.remediations.clear()),
        Fault::DeleteOldestRemediation => admin_edit(world, node, |objects| {
            if !objects.remediations.is_empty() {
                objects.remediations.remove(0);
            }
        }),
        Fault::DeleteLease { restored_after } => {
            machine.borrow_mut().history.order_withdrawn_at = now;
            admin_edit(world, node, |objects| *objects.lease.edit() = None);
            world.after(restored_after, move |world| restore_lease(world, node));
        }
        Fault::DeleteNode => admin_edit(world, node, |objects| *objects.node.edit() = None),
    }
    reachable::update(world, node);
    reachable::update_peers(world);
}

/// Calls `action` if an agent runs on the node and its kernel is not frozen.
fn with_agent(world: &Rc<World>, node: usize, action: impl FnOnce(Agent)) {
    if let Some(agent) = Agent::on_node(world, node).filter(|_| !world.machines[node].borrow().is_frozen) {
        action(agent);
    }
}

/// Stalls the kubelet and the agent for the rest of this boot. The watchdog keeps running.
fn freeze(world: &World, node: usize) {
    let mut machine = world.machines[node].borrow_mut();
    // The guarantee that no running pod is force-deleted (S2) assumes that a kubelet is not cut off before it
    // has posted its boot id. So skip the fault until then.
    let Some(kubelet) = machine.kubelet else { return };
    machine.is_frozen = true;
    machine.history.impair_until(Time::NEVER);
    world.executor.stall(kubelet, Time::NEVER);
    if let Some(agent) = &machine.agent {
        world.executor.stall(agent.pid, Time::NEVER);
    }
    drop(machine);
    reachable::update_peers(world);
}

fn restore_lease(world: &World, node: usize) {
    world.edit_objects(node, |objects| {
        objects.lease.edit().get_or_insert_with(Lease::default);
    });
    reachable::update(world, node);
}

/// Changes the node's objects as an admin or another controller would, and tells the checkers.
fn admin_edit(world: &World, node: usize, edit: impl FnOnce(&mut ApiObjects)) {
    let old_desired_state = world.objects(node).desired_state.clone();
    world.edit_objects(node, edit);
    let history = &mut world.machines[node].borrow_mut().history;
    history.objects_changed_at = world.now();
    if world.objects(node).desired_state != old_desired_state {
        history.desired_state_changed_at = world.now();
    }
}

fn admin_edit_node(world: &World, node: usize, edit: impl FnOnce(&mut NodeFacts)) {
    admin_edit(world, node, |objects| objects.edit_node(edit));
}

/// Moves the config to `device`, unless it uses that one already. A move replaces every agent's pod.
fn change_device(world: &Rc<World>, device: u8) {
    if world.setup.is_diskless || world.device.replace(device) == device {
        return;
    }
    for node in world.nodes() {
        admin_edit(world, node, |objects| {
            if let DesiredState::Join { seat, .. } = &mut objects.desired_state {
                *seat = world.setup.seat(device, node);
            }
        });
        with_agent(world, node, |agent| agent.stop(secs(1)));
    }
}
