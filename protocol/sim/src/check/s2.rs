//! S2: no pod runs at or after its force deletion, nor when the taint takes its volumes away.

use super::Rule;
use crate::platform::api::Objects;
use crate::world::World;
use sbd_protocol::remediation::{Step, WriteTarget};

pub fn wrote(world: &World, node: usize, read: &Objects, step: &Step) {
    match step {
        Step::ForceDelete => {
            world.machines[node].borrow_mut().history.forced_pods.extend(read.pods.iter().map(|pod| pod.uid));
            pods_started(world, node);
        }
        // A pod that could not be deleted is an exception, which the manual states.
        Step::Taint if read.pods.iter().any(|pod| !pod.is_condemned) && was_refused(world, node) => {}
        Step::Taint if !world.machines[node].borrow().running_pods.is_empty() => {
            world.violate(Rule::S2, node, "a node that runs pods was tainted");
        }
        _ => {}
    }
}

fn was_refused(world: &World, node: usize) -> bool {
    world.machines[node].borrow().refused_until.contains_key(&WriteTarget::Pods)
}

pub fn pods_started(world: &World, node: usize) {
    let machine = world.machines[node].borrow();
    if machine.running_pods.iter().any(|pod| machine.history.forced_pods.contains(pod)) {
        world.violate(Rule::S2, node, "a pod that was force-deleted runs");
    }
}
