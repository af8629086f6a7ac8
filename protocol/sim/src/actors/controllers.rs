//! Kubernetes' own controllers: a silent Node turns NotReady, and a usable one is given pods.

use crate::platform::api::Pod;
use crate::secs;
use crate::world::World;
use std::rc::Rc;

const PODS_PER_NODE: usize = 2;

pub async fn run(world: Rc<World>) {
    loop {
        world.executor.sleep(secs(2)).await;
        for (node, store) in world.stores.iter().enumerate() {
            let objects = store.read();
            let Some(facts) = objects.node.value.as_ref().filter(|facts| facts.is_ready) else { continue };
            if world.now().since(world.machines[node].borrow().history.renewed_at)
                > world.setup.not_ready_after
            {
                world.detail(node, || "NotReady".into());
                store.write(&world, |objects| {
                    objects.condition = "Ready";
                    objects.edit_node(|it| {
                        (it.is_ready, it.symptoms) = (false, vec![world.setup.unhealthy_after])
                    });
                });
            } else if !facts.is_cordoned && !facts.is_tainted && objects.pods.len() < PODS_PER_NODE {
                let new = || Pod { uid: world.new_id(), is_condemned: false };
                store.write(&world, |objects| objects.pods.resize_with(PODS_PER_NODE, new));
            }
        }
    }
}
