//! The failure scenarios that a seed chooses from. Each injects one fault, or several that belong together.

use super::server_life::{change_agent, shut_down};
use crate::check::outage_resets::{tolerated_outage, tolerated_outage_after_overload};
use crate::fault::Fault;
use crate::inject::inject;
use crate::state::link::Health;
use crate::world::World;
use crate::{millis, secs};
use sbd_protocol::remediation::WriteTarget;
use std::rc::Rc;
use std::time::Duration;

/// Scenarios begin after this time, so that every node can arm first.
pub const WARM_UP: Duration = Duration::from_secs(5);

/// Starts a scenario on a node, now. One that is listed twice in a set is chosen twice as often.
pub type Scenario = fn(&Rc<World>, usize);

/// A node is guaranteed to survive each of these (A1 and A2).
pub const SURVIVABLE: &[Scenario] = &[
    storage_outage,
    api_outage,
    short_outage_of_both,
    short_outage_of_both,
    storage_outage_overloads_api,
    routine_operation,
    routine_operation,
    kill_agent,
    change_agent,
    change_agent,
    change_agent,
    shut_down,
];

/// These lead to a remediation, or get in the way of one.
pub const NODE_FAILURES: &[Scenario] = &[
    node_dies,
    node_dies,
    request_remediation,
    request_remediation,
    tamper_with_state,
    operator_failure,
    stop_kubelet,
    webhook_dies_with_node,
    planned_work,
    unarmed_node_dies,
];

/// These overlap hand-overs, new timeouts and shutdowns with each other, and with what disturbs them.
pub const SERVER_LIFE: &[Scenario] = &[
    change_agent,
    change_agent,
    change_agent,
    shut_down,
    shut_down,
    storage_outage,
    api_outage,
    short_outage_of_both,
    long_outage_of_both,
    request_remediation,
];

pub const STORAGE_OUTAGES: &[Scenario] = &[storage_outage];

/// These must cause no needless reset (A1), even while every write to the API is slow.
pub const WITH_SLOW_WRITES: &[Scenario] = &[storage_outage, storage_outage, node_dies, request_remediation];

/// These mix outages of any length with routine operations and node failures.
pub const MIXED: &[Scenario] = &[
    storage_outage,
    api_outage,
    api_overload,
    long_outage_of_both,
    long_outage_of_both,
    routine_operation,
    kill_agent,
    change_agent,
    change_agent,
    shut_down,
    stall_agent,
    node_dies,
    request_remediation,
    tamper_with_state,
    operator_failure,
];

pub fn inject_after(world: &Rc<World>, delay: Duration, node: usize, fault: Fault) {
    world.after(delay, move |world| inject(world, node, fault));
}

/// Injects `begin` now, and `end` after `duration`.
pub fn inject_for(world: &Rc<World>, node: usize, duration: Duration, [begin, end]: [Fault; 2]) {
    inject(world, node, begin);
    inject_after(world, duration, node, end);
}

/// Returns a duration of up to `sbdTimeoutSeconds` or, half of the time, of up to four times that.
pub fn random_duration(world: &World) -> Duration {
    world.random.up_to(world.setup.timeout * world.random.pick(&[1, 4]))
}

/// Breaks a link in a random way for `duration`. `link` is the variant of [`Fault`] that sets its health.
pub fn break_link(world: &Rc<World>, node: usize, duration: Duration, link: fn(Health) -> Fault) {
    let health = world.random.pick(&[Health::Refusing, Health::Hung, Health::Flaky]);
    inject_for(world, node, duration, [link(health), link(Health::Up)]);
}

/// The node loses the storage, or sometimes every node does.
pub fn storage_outage(world: &Rc<World>, node: usize) {
    let (duration, is_everywhere) = (random_duration(world), world.random.chance(300));
    for node in world.nodes().filter(|&other| is_everywhere || other == node) {
        break_link(world, node, duration, Fault::Storage);
    }
}

/// The node loses the API, or sometimes every node and the operator do.
pub fn api_outage(world: &Rc<World>, node: usize) {
    let (duration, is_everywhere) = (random_duration(world), world.random.chance(300));
    for node in world.nodes().filter(|&other| is_everywhere || other == node) {
        break_link(world, node, duration, Fault::Api);
    }
    if is_everywhere {
        break_link(world, node, duration, Fault::OperatorApi);
    }
}

/// The storage fails, and the API is overloaded twice, each time for the longest that a node must survive.
fn storage_outage_overloads_api(world: &Rc<World>, node: usize) {
    let (start, timeout) = (world.random.up_to(secs(4)), world.setup.timeout);
    let overload = tolerated_outage_after_overload(timeout).saturating_sub(millis(1));
    break_link(world, node, start + timeout + random_duration(world), Fault::Storage);
    for start in [start, start + timeout + random_duration(world)] {
        inject_after(world, start, node, Fault::Api(Health::Overloaded));
        inject_after(world, start + overload, node, Fault::Api(Health::Up));
    }
}

fn api_overload(world: &Rc<World>, node: usize) {
    inject_for(world, node, random_duration(world), [Fault::Api(Health::Overloaded), Fault::Api(Health::Up)]);
}

/// The node loses both witnesses for the longest that it must survive. One of them may stay out for longer.
pub fn short_outage_of_both(world: &Rc<World>, node: usize) {
    let storage_was_out = !world.machines[node].borrow().storage.is_up();
    let duration = tolerated_outage(world.setup.timeout, storage_was_out) - millis(1);
    let (more_storage, more_api) = world.random.pick(&[(0, 0), (1, 0), (0, 1)]);
    break_link(world, node, duration + random_duration(world) * more_storage, Fault::Storage);
    break_link(world, node, duration + random_duration(world) * more_api, Fault::Api);
    world.count("outages near the limit of A1");
}

/// The node loses both witnesses for at least half of the timeout, and its agent may be killed too.
pub fn long_outage_of_both(world: &Rc<World>, node: usize) {
    break_link(world, node, world.setup.timeout / 2 + random_duration(world), Fault::Storage);
    break_link(world, node, world.setup.timeout / 2 + random_duration(world), Fault::Api);
    if world.random.chance(500) {
        let delay = random_duration(world);
        inject_after(world, delay, node, Fault::KillAgentLate { restart_after: world.random.up_to(secs(1)) });
    }
}

/// An admin upgrades the agent, does maintenance, reinstalls, or changes the config.
pub fn routine_operation(world: &Rc<World>, node: usize) {
    let random = &world.random;
    let configure =
        Fault::Configure { timeout: secs(random.pick(&[10, 14, 30])), device: random.below(2) as u8 };
    let maintenance = [Fault::Maintenance(true), Fault::Maintenance(false)];
    match random.below(4) {
        0 => {
            let replaced_after = random_duration(world) / random.pick(&[1, 50]);
            inject(world, node, Fault::StopAgent { replaced_after });
        }
        1 => inject_for(world, node, random_duration(world), maintenance),
        2 => inject_for(world, node, random_duration(world), [Fault::Uninstall, configure]),
        _ => inject(world, node, configure),
    }
}

pub fn kill_agent(world: &Rc<World>, node: usize) {
    inject(world, node, Fault::KillAgent { restart_after: world.random.up_to(world.setup.timeout / 5) });
}

pub fn stall_agent(world: &Rc<World>, node: usize) {
    inject(world, node, Fault::StallAgent(random_duration(world) / world.random.pick(&[1, 10])));
}

/// The node loses power, or its kernel freezes.
pub fn node_dies(world: &Rc<World>, node: usize) {
    let off_for = world.random.up_to(world.setup.timeout * 2 + secs(40));
    inject(world, node, if world.random.chance(750) { Fault::PowerOff { off_for } } else { Fault::Freeze });
}

/// An admin or Node Health Check creates a remediation, and sometimes deletes it soon afterwards.
pub fn request_remediation(world: &Rc<World>, node: usize) {
    let random = &world.random;
    inject(
        world,
        node,
        random.pick(&[Fault::RequestRemediation, Fault::RequestRemediation, Fault::RequestByHealthCheck]),
    );
    if random.chance(300) {
        let delay = random.up_to(random.pick(&[millis(300), secs(20)]));
        inject_after(world, delay, node, Fault::DeleteRemediations);
    }
}

/// The node dies, and so does an admission webhook that ran on it. The API server then refuses some writes.
fn webhook_dies_with_node(world: &Rc<World>, node: usize) {
    let object = world.random.pick(&[WriteTarget::Pods, WriteTarget::Node, WriteTarget::Lease]);
    let duration = world.setup.timeout + random_duration(world);
    inject(world, node, Fault::RefuseOperator { object, duration });
    node_dies(world, node);
}

/// The node is drained or begins to shut down, and then its kubelet stops. Node Health Check may notice.
fn planned_work(world: &Rc<World>, node: usize) {
    let random = &world.random;
    inject(world, node, random.pick(&[Fault::Drain, Fault::HangInShutdown]));
    inject_after(world, random.up_to(secs(2)), node, Fault::StopKubelet);
    if random.chance(500) {
        inject_after(world, random.up_to(secs(30)), node, Fault::RequestByHealthCheck);
    }
}

fn unarmed_node_dies(world: &Rc<World>, node: usize) {
    inject(world, node, Fault::StopAgent { replaced_after: secs(60) });
    let off_for = secs(40) + world.random.up_to(secs(80));
    inject_after(world, secs(2), node, Fault::PowerOff { off_for });
}

fn stop_kubelet(world: &Rc<World>, node: usize) {
    inject_for(world, node, world.random.up_to(secs(90)), [Fault::StopKubelet, Fault::StartKubelet]);
}

/// The slot is corrupted, or an admin deletes or edits one of the node's objects. The admin confirms that the
/// machine is off only if it really is.
pub fn tamper_with_state(world: &Rc<World>, node: usize) {
    let is_off = world.machines[node].borrow().boot.is_none();
    let faults = [
        Fault::CorruptSlot,
        Fault::DeleteOldestRemediation,
        Fault::DeleteLease { restored_after: world.random.up_to(secs(5)) },
        Fault::DeleteNode,
        Fault::Cordon(world.random.chance(500)),
        Fault::Exclude(world.random.chance(500)),
        Fault::ConfirmPoweredOff(is_off),
    ];
    inject(world, node, world.random.pick(&faults));
}

/// The operator crashes, stalls or loses the API, for up to 20 s.
fn operator_failure(world: &Rc<World>, node: usize) {
    let down_for = world.random.up_to(secs(20));
    match world.random.below(4) {
        0 => inject(world, node, Fault::CrashLeader { down_for }),
        1 => inject(world, node, Fault::CrashOperators { down_for }),
        2 => inject(world, node, Fault::StallLeader(down_for)),
        _ => break_link(world, node, down_for, Fault::OperatorApi),
    }
}
