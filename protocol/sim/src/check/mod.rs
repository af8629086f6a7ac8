//! The checkers, one for each guarantee, and the hooks that call more than one of them.
//!
//! A checker decides from what really happened in the simulation, and uses none of the code that it checks.

pub mod exempt_nodes;
mod false_alarms;
pub mod fenced_boot_ended;
pub mod late_orders;
pub mod outage_resets;
mod progress;
pub mod reachable;
pub mod release_deadline;
pub mod released_pods_stopped;
pub mod routine_resets;
pub mod stays_armed;
mod stranded_workloads;
mod undisturbed;

pub use undisturbed::{allow_delay_until, observer_undisturbed_since, prover_undisturbed_since};

use crate::journal::EndCause;
use crate::secs;
use crate::state::api_objects::ApiObjects;
use crate::violation::Rule;
use crate::world::World;
use sbd_protocol::remediation::Step;
use std::rc::Rc;

/// Checks that a reset by the watchdog or the agent, which is about to happen, has an allowed cause.
pub fn on_reset(world: &World, node: usize, cause: EndCause) {
    let (history, now) = (&world.machines[node].borrow().history, world.now());
    if routine_resets::allows_reset(history, now) || outage_resets::allows_reset(history, now) {
        return;
    }
    // A needless reset breaks the guarantee about outages (A1) if there was one, and else the one about
    // routine operations (A2).
    let had_no_outage = history.reachability.has_both_for(history.max_reset_delay(), now);
    let rule = if had_no_outage { Rule::A2 } else { Rule::A1 };
    let by = if cause == EndCause::Sysrq { "sysrq" } else { "its watchdog" };
    world.report_violation(rule, node, format!("the node was needlessly reset by {by}"));
}

/// Checks a write of the operator that is about to land. The step was planned from `planned_from`.
pub fn on_operator_write(world: &World, node: usize, planned_from: &ApiObjects, step: &Step) {
    routine_resets::on_operator_write(world, node, step);
    exempt_nodes::on_operator_write(world, node, planned_from, step);
    false_alarms::on_operator_write(world, node, planned_from, step);
    fenced_boot_ended::on_operator_write(world, node, step);
    released_pods_stopped::on_operator_write(world, node, planned_from, step);
    release_deadline::on_operator_write(world, node, step);
}

/// Every two seconds, runs the checkers that look for something that is overdue.
pub async fn run_periodic_checks(world: Rc<World>) {
    loop {
        world.executor.sleep(secs(2)).await;
        for node in world.nodes() {
            release_deadline::check(&world, node);
            progress::check(&world, node);
            progress::check_witnesses(&world, node);
            exempt_nodes::note_shutdown(&world, node);
            stranded_workloads::check(&world, node);
        }
    }
}
