//! What can go wrong, and what people do.

use crate::actors::{kubelet, operator};
use crate::journal::{Cause, Event};
use crate::platform::api::{Lease, Objects};
use crate::platform::link::Health;
use crate::platform::{machine, storage};
use crate::world::World;
use crate::{check, millis, secs};
use sbd_protocol::Time;
use sbd_protocol::node::DesiredState;
use sbd_protocol::remediation::{
    AfterFencing, Origin, Power, PowerControl, RETRY_REFUSED, Stage, WriteTarget,
};
use std::rc::Rc;
use std::time::Duration;

/// Risks run at each step of a process, in thousandths. A routine ping runs a twentieth of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hazards {
    pub stall: u16,
    pub kill: u16,
    pub failed_call: u16,
    pub stale_watch: u16,
    pub operator_crash: u16,
}

/// Each befalls one node, except those that name the operator or the hazards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    PowerOff {
        off_for: Duration,
    },
    /// The kernel hangs. Pods still count as running.
    Freeze,
    Storage(Health),
    Api(Health),
    CorruptSlot,
    /// Breaks an assumption: the node's writes succeed, and no other node sees them.
    UnshareStorage,
    /// The node's reads go on returning what the storage holds now, apart from its own promises.
    CacheReads,
    /// Ends the two faults above.
    ShareStorage,
    /// Every write to the API, by anyone, takes `delay`.
    SlowWrites {
        delay: Duration,
        duration: Duration,
    },
    /// The API server refuses the operator's writes to one of the node's objects.
    Refuse {
        object: WriteTarget,
        duration: Duration,
    },
    /// The API server refuses the kubelet's writes. A new kubelet still reads and starts its pods.
    RefuseKubelet {
        duration: Duration,
    },
    /// The Node is Ready and has an unhealthy condition of this type, or none.
    Condition(Option<&'static str>),
    KillAgent {
        restart_after: Duration,
    },
    /// Kills it a millisecond before its watchdog would fire, unless that is fed first.
    KillAgentLate {
        restart_after: Duration,
    },
    StallAgent(Duration),
    /// A clean stop, as in an upgrade.
    StopAgent {
        replaced_after: Duration,
    },
    StopKubelet,
    StartKubelet,
    Maintenance(bool),
    /// Gives the node a config with this `T`, on device 0 or 1.
    Configure {
        timeout: Duration,
        device: u8,
    },
    Uninstall,
    Exclude(bool),
    /// Gives the node a way to cut its power, and says what follows its end.
    Equip(PowerControl, AfterFencing),
    /// What the Job of each remediation that is cutting the power says, truly or not.
    ReportPower(Power),
    /// A person cordons or uncordons the Node.
    Cordon(bool),
    Request,
    /// A request from Node Health Check.
    HealthCheckRequest,
    DeleteRemediations,
    DeleteOldestRemediation,
    /// A person says, or no longer says, that the machine is off.
    Confirm(bool),
    DeleteLease {
        restored_after: Duration,
    },
    DeleteNode,
    OperatorApi(Health),
    CrashLeader {
        down_for: Duration,
    },
    CrashOperators {
        down_for: Duration,
    },
    /// Both replicas crash after this many more writes.
    CrashOperatorsAfter {
        writes: usize,
    },
    StallLeader(Duration),
    Hazards(Hazards),
}

pub fn inflict(world: &Rc<World>, node: usize, fault: Fault) {
    world.record(node, Event::Fault(fault));
    let (now, machine) = (world.now(), &world.machines[node]);
    let agent = machine.borrow().agent.clone().filter(|_| !machine.borrow().is_frozen);
    match (fault, agent) {
        (Fault::PowerOff { off_for }, _) => machine::end_boot(world, node, Cause::Power, off_for),
        (Fault::Freeze, _) => freeze(world, node),
        (Fault::Storage(health), _) => machine.borrow().storage.set(world, health),
        (Fault::Api(health), _) => machine.borrow().api.set(world, health),
        (Fault::UnshareStorage, _) => machine.borrow_mut().has_own_copy = true,
        (Fault::CacheReads, _) => {
            machine.borrow_mut().read_cache.get_or_insert_with(|| world.disks.clone());
            world.count("cached reads");
            // An observer may never again trust the slot of a node that dies meanwhile.
            check::disturb(world, Time::NEVER);
        }
        (Fault::ShareStorage, _) => {
            let machine = &mut *machine.borrow_mut();
            (machine.has_own_copy, machine.read_cache) = (false, None);
        }
        (Fault::SlowWrites { delay, duration }, _) => {
            world.write_delay.set(delay);
            world.after(duration, |world| world.write_delay.set(Duration::ZERO));
            check::disturb(world, now + duration + delay);
        }
        (Fault::Refuse { object, duration }, _) => {
            machine.borrow_mut().refused_until.insert(object, now + duration);
            check::disturb(world, now + duration + RETRY_REFUSED + secs(2));
        }
        (Fault::RefuseKubelet { duration }, _) => machine.borrow_mut().kubelet_refused_until = now + duration,
        (Fault::CorruptSlot, _) => {
            (0..2).for_each(|device| storage::corrupt(world, storage::seat(device, node)))
        }
        (Fault::KillAgent { restart_after }, Some(agent)) => agent.kill(restart_after),
        (Fault::KillAgentLate { restart_after }, Some(agent)) => {
            let fires_at = machine.borrow().watchdog.fires_at;
            world.after(fires_at.since(now).saturating_sub(millis(1)), move |world| {
                if world.machines[node].borrow().watchdog.fires_at == fires_at {
                    agent.kill(restart_after);
                }
            });
        }
        (Fault::StallAgent(duration), Some(agent)) => agent.stall(now + duration),
        (Fault::StopAgent { replaced_after }, Some(agent)) => agent.stop(replaced_after),
        (
            Fault::KillAgent { .. }
            | Fault::KillAgentLate { .. }
            | Fault::StallAgent(_)
            | Fault::StopAgent { .. },
            None,
        ) => {}
        (Fault::StopKubelet, _) => kubelet::stop(world, node),
        (Fault::StartKubelet, _) => kubelet::restart(world, node),
        (Fault::OperatorApi(health), _) => {
            world.operators.borrow().api.set(world, health);
            world.stores.iter().for_each(|store| store.wake_watchers(world));
        }
        (Fault::CrashLeader { down_for }, _) => operator::crash_leader(world, down_for),
        (Fault::CrashOperators { down_for }, _) => operator::crash_both(world, down_for),
        (Fault::CrashOperatorsAfter { writes }, _) => {
            let mut operators = world.operators.borrow_mut();
            operators.crash_at = Some(operators.writes + writes);
        }
        (Fault::StallLeader(duration), _) => operator::stall_leader(world, now + duration),
        (Fault::Hazards(hazards), _) => world.hazards.set(hazards),
        _ => {
            machine.borrow_mut().history.touch(now);
            world.stores[node].write(world, |objects| edit(world, node, objects, fault));
        }
    }
    note_reach(world, node);
}

pub fn note_reach(world: &World, node: usize) {
    let machine = &mut *world.machines[node].borrow_mut();
    let has_lease = machine.api.is_up() && world.stores[node].read().lease.value.is_some();
    machine.history.reach.note(machine.storage.is_up() && !world.setup.is_diskless, has_lease, world.now());
}

fn freeze(world: &World, node: usize) {
    let mut machine = world.machines[node].borrow_mut();
    // S2 assumes that a kubelet is not cut off before it has posted its boot id.
    let Some(kubelet) = machine.kubelet else { return };
    machine.is_frozen = true;
    machine.history.impair(Time::NEVER);
    world.executor.stall(kubelet, Time::NEVER);
    machine.agent.iter().for_each(|agent| world.executor.stall(agent.process.pid, Time::NEVER));
}

/// What a person does through the API.
fn edit(world: &Rc<World>, node: usize, objects: &mut Objects, fault: Fault) {
    let old_goal = objects.goal.clone();
    match fault {
        Fault::Maintenance(is_resting) => {
            objects.edit_node(|facts| facts.is_resting = is_resting);
            if let DesiredState::Join { arm, .. } = &mut objects.goal {
                *arm = !is_resting;
            }
        }
        Fault::Configure { timeout, device } => {
            let arm = objects.node.value.as_ref().is_none_or(|facts| !facts.is_resting);
            objects.goal = DesiredState::Join {
                seat: world.setup.seat(device, node),
                settings: world.setup.settings(timeout),
                arm,
            };
        }
        Fault::Uninstall => objects.goal = DesiredState::Leave,
        Fault::Exclude(is_excluded) => objects.edit_node(|facts| facts.is_excluded = is_excluded),
        Fault::Equip(switch, aftermath) => {
            objects.edit_node(|facts| (facts.switch, facts.aftermath) = (switch, aftermath));
        }
        Fault::ReportPower(power) => {
            let cases = objects.cases.iter_mut().filter(|case| case.value.record.stage == Stage::PoweringOff);
            cases.for_each(|case| case.edit().power = power);
        }
        Fault::Cordon(is_cordoned) => objects.edit_node(|facts| facts.is_cordoned = is_cordoned),
        Fault::Request => drop(objects.open(world.new_id(), Origin::Request, None)),
        Fault::HealthCheckRequest => {
            let id = world.new_id();
            objects.open(id, Origin::Request, None);
            objects.health_check_requests.push(id);
        }
        Fault::Condition(condition) => {
            objects.condition = condition.unwrap_or("Ready");
            let symptoms = condition.map(|_| world.setup.unhealthy_after).into_iter().collect();
            objects.edit_node(|facts| (facts.is_ready, facts.symptoms) = (true, symptoms));
        }
        Fault::DeleteRemediations => objects.cases.clear(),
        Fault::DeleteOldestRemediation => drop(objects.cases.drain(..objects.cases.len().min(1))),
        Fault::Confirm(is_off) => {
            let boot = objects.target().map(|target| target.boot).filter(|_| is_off);
            objects.cases.iter_mut().for_each(|case| case.edit().confirmation = boot);
        }
        Fault::DeleteLease { restored_after } => {
            *objects.lease.edit() = None;
            world.after(restored_after, move |world| {
                world.stores[node]
                    .write(world, |objects| _ = objects.lease.edit().get_or_insert_with(Lease::default));
                note_reach(world, node);
            });
        }
        Fault::DeleteNode => *objects.node.edit() = None,
        _ => panic!("{fault:?} is not done through the API"),
    }
    if objects.goal != old_goal {
        world.machines[node].borrow_mut().history.goal_changed_at = world.now();
    }
}
