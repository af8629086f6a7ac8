//! S2: no pod runs at or after its force deletion, nor when the taint takes its volumes away.

use super::Rule;
use crate::platform::api::Objects;
use crate::world::World;
use sbd_protocol::remedy::Step;

pub fn wrote(world: &World, node: usize, read: &Objects, step: &Step) {
    match step {
        Step::ForceDelete => {
            world.machines[node].borrow_mut().history.forced_pods.extend(read.pods.iter().map(|pod| pod.uid));
            pods_started(world, node);
        }
        Step::Taint if !world.machines[node].borrow().running_pods.is_empty() => {
            world.violate(Rule::S2, node, "a node that runs pods was tainted");
        }
        _ => {}
    }
}

pub fn pods_started(world: &World, node: usize) {
    let machine = world.machines[node].borrow();
    if machine.running_pods.iter().any(|pod| machine.history.forced_pods.contains(pod)) {
        world.violate(Rule::S2, node, "a pod that was force-deleted runs");
    }
}
