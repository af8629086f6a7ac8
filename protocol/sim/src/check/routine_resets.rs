//! Checks guarantee A2: routine operations reset no node.
//!
//! Those are an upgrade, an uninstall, maintenance, new settings, and one kill of the agent. Also, an order
//! resets only the boot that it names, and a running boot gets an order only after passing the brakes.

use crate::millis;
use crate::state::history::History;
use crate::violation::Rule;
use crate::world::World;
use sbd_protocol::Time;
use sbd_protocol::node::ArmingStatus;
use sbd_protocol::remediation::Step;
use std::time::Duration;

/// Returns whether a reset at `now` is explained by an order, by an agent that could not feed the watchdog,
/// or by a kill of the agent while no witness was steadily reachable.
pub fn allows_reset(history: &History, now: Time) -> bool {
    let is_recent = |time: Time| now <= time + history.max_reset_delay();
    history.ordered_boots.contains(&history.boot)
        || history.impaired_until.is_some_and(is_recent)
        || history
            .killed_at
            .is_some_and(|time| is_recent(time) && !history.reachability.is_stable_since(time))
}

/// Records a kill of the agent. The node must survive it if it was armed and the next agent starts in time.
pub fn on_agent_killed(world: &World, node: usize, arming_status: ArmingStatus, restart_after: Duration) {
    let mut machine = world.machines[node].borrow_mut();
    let timeout = machine.watchdog.true_timeout();
    // The next agent is allowed 200 ms for the heartbeat that it needs before it takes over the watchdog.
    if arming_status == ArmingStatus::Armed && restart_after + millis(200) < timeout {
        machine.history.killed_at = Some(world.now());
    } else if machine.watchdog.fires_at != Time::NEVER {
        machine.history.impair_until(world.now() + timeout);
    }
}

/// Checks that an agent had a reason not to stop within its grace period. It is about to be killed.
pub fn on_grace_period_expired(world: &World, node: usize, asked_at: Time) {
    let history = &mut world.machines[node].borrow_mut().history;
    if history.reachability.is_stable_since(asked_at) && history.impaired_until < Some(asked_at) {
        world.report_violation(Rule::A2, node, "an agent that could reach a witness did not stop");
    }
    history.impair_until(world.now());
}

/// Records which boots have passed the brakes and which have been ordered to end, and checks that a running
/// boot passes the brakes first.
pub fn on_operator_write(world: &World, node: usize, step: &Step) {
    let mut machine = world.machines[node].borrow_mut();
    if let Step::Record(_, progress) = *step
        && progress.is_admitted
    {
        machine.history.admitted_boots.extend(progress.target.map(|target| target.boot));
    }
    if let Step::Order(Some(boot), _) = *step {
        if machine.boot == Some(boot) && !machine.history.admitted_boots.contains(&boot) {
            world.report_violation(
                Rule::A2,
                node,
                "a running boot got an order that never passed the brakes",
            );
        }
        machine.history.ordered_boots.push(boot);
    }
}
