//! S1: a boot that is called dead has ended.

use super::Rule;
use crate::world::World;
use sbd_protocol::BootId;
use sbd_protocol::remediation::Step;

pub fn proved(world: &World, node: usize, boot: BootId) {
    must_have_ended(world, node, boot, "an observer proved a running boot dead");
}

pub fn wrote(world: &World, node: usize, step: &Step) {
    match step {
        Step::MarkFenced(boot) => must_have_ended(world, node, *boot, "a running boot was marked fenced"),
        Step::Record(_, record) if record.has_succeeded() => {
            let boot = record.target.expect("a remediation that succeeds has a target").boot;
            must_have_ended(world, node, boot, "the remediation of a running boot succeeded");
        }
        _ => {}
    }
}

fn must_have_ended(world: &World, node: usize, boot: BootId, what: &str) {
    if world.machines[node].borrow().boot == Some(boot) {
        world.violate(Rule::S1, node, what);
    }
}
