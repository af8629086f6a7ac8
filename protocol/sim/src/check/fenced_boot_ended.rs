//! Checks guarantee S1: a boot that is proven dead, marked as fenced or reported as remediated has ended.

use crate::violation::Rule;
use crate::world::World;
use sbd_protocol::BootId;
use sbd_protocol::remediation::Step;

/// Checks a boot that an observer has just proven dead.
pub fn on_proof(world: &World, node: usize, boot: BootId) {
    must_have_ended(world, node, boot, "an observer proved a running boot dead");
}

/// Checks a write that marks a boot as fenced, or reports that its remediation succeeded.
pub fn on_operator_write(world: &World, node: usize, step: &Step) {
    if let Step::MarkFenced(boot) = step {
        must_have_ended(world, node, *boot, "a running boot was marked as fenced");
    }
    if let Step::Record(_, progress) = step
        && progress.has_succeeded()
    {
        let boot = progress.target.expect("a remediation that succeeds has a target").boot;
        must_have_ended(world, node, boot, "the remediation of a running boot succeeded");
    }
}

fn must_have_ended(world: &World, node: usize, boot: BootId, message: &str) {
    if world.machines[node].borrow().boot == Some(boot) {
        world.report_violation(Rule::S1, node, message);
    }
}
