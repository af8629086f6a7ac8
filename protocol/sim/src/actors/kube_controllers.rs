//! A much simplified model of Kubernetes' own node lifecycle controller and scheduler.

use crate::secs;
use crate::state::api_objects::Pod;
use crate::world::World;
use std::rc::Rc;

const PODS_PER_NODE: usize = 2;

/// Every two seconds, marks each Node with a silent kubelet as NotReady, and gives pods to schedulable Nodes.
pub async fn run(world: Rc<World>) {
    loop {
        world.executor.sleep(secs(2)).await;
        for node in world.nodes() {
            let objects = world.objects(node);
            let Some(facts) = objects.node.value.as_ref().filter(|facts| facts.is_ready) else { continue };
            let silent_for = world.now().since(world.machines[node].borrow().history.kubelet_renewed_at);
            if silent_for > world.setup.not_ready_after {
                world.trace(node, || "NotReady".into());
                world.edit_objects(node, |objects| {
                    // The type of the condition that is now unhealthy is `Ready`.
                    objects.condition = "Ready";
                    objects.edit_node(|facts| {
                        (facts.is_ready, facts.symptoms) = (false, vec![world.setup.unhealthy_after])
                    });
                });
            } else if !facts.is_cordoned && !facts.is_tainted && objects.pods.len() < PODS_PER_NODE {
                let new_pod = || Pod { uid: world.new_id(), is_terminating: false };
                world.edit_objects(node, |objects| objects.pods.resize_with(PODS_PER_NODE, new_pod));
            }
        }
    }
}
