//! A2: an upgrade, an uninstall, maintenance, new settings or one kill of the agent resets nobody.
//! An order resets only the boot that it names, and is given only past the brakes or to a dead boot.

use super::a1::aftermath;
use super::{History, Rule};
use crate::millis;
use crate::world::World;
use sbd_protocol::Time;
use sbd_protocol::node::ArmingStatus;
use sbd_protocol::remediation::Step;
use std::time::Duration;

pub fn excuses(history: &History, now: Time) -> bool {
    let is_recent = |time: Time| now <= time + aftermath(history);
    history.ordered.contains(&history.boot)
        || history.impaired_until.is_some_and(is_recent)
        || history.killed_at.is_some_and(|time| is_recent(time) && !history.reach.is_steady_since(time))
}

/// A kill is no excuse if the agent was serving, and its successor comes in time.
pub fn killed(world: &World, node: usize, standing: ArmingStatus, restart_after: Duration) {
    let mut machine = world.machines[node].borrow_mut();
    if standing == ArmingStatus::Armed && restart_after + millis(200) < machine.watchdog.true_timeout() {
        machine.history.killed_at = Some(world.now());
    } else if machine.watchdog.fires_at != Time::NEVER {
        let fires_by = world.now() + machine.watchdog.true_timeout();
        machine.history.impair(fires_by);
    }
}

/// An agent that has not stopped in its grace period is killed. It must have had a reason.
pub fn grace_ran_out(world: &World, node: usize, asked_at: Time) {
    let history = &mut world.machines[node].borrow_mut().history;
    if history.reach.is_steady_since(asked_at) && history.impaired_until < Some(asked_at) {
        world.violate(Rule::A2, node, "an agent that could reach a witness did not stop");
    }
    history.impair(world.now());
}

pub fn wrote(world: &World, node: usize, step: &Step) {
    let mut machine = world.machines[node].borrow_mut();
    match *step {
        Step::Record(_, record) if record.is_admitted => {
            machine.history.admitted.extend(record.target.map(|target| target.boot));
        }
        Step::Order(Some(boot), _) => {
            if machine.boot == Some(boot) && !machine.history.admitted.contains(&boot) {
                world.violate(Rule::A2, node, "a running boot got an order that never passed the brakes");
            }
            machine.history.ordered.push(boot);
        }
        _ => {}
    }
}
