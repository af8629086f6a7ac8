//! Checks guarantee S2: no pod runs at or after its force deletion, or when the taint frees its volumes.

use crate::state::api_objects::ApiObjects;
use crate::violation::Rule;
use crate::world::World;
use sbd_protocol::remediation::{Step, WriteTarget};
use uuid::Uuid;

/// Checks that none of the pods that the operator has just removed from the API is running.
pub fn on_force_deleted(world: &World, node: usize, uids: impl Iterator<Item = Uuid>) {
    world.machines[node].borrow_mut().history.force_deleted_pods.extend(uids);
    check_running_pods(world, node);
}

/// Checks a taint. The step was planned from `planned_from`.
pub fn on_operator_write(world: &World, node: usize, planned_from: &ApiObjects, step: &Step) {
    if *step == Step::Taint {
        let machine = world.machines[node].borrow();
        // The guarantee does not cover a pod whose deletion the API server refused, as the manual states.
        let deletion_was_refused = planned_from.pods.iter().any(|pod| !pod.is_terminating)
            && machine.operator_refused_until.contains_key(&WriteTarget::Pods);
        if !deletion_was_refused && !machine.running_pods.is_empty() {
            world.report_violation(Rule::S2, node, "a node that runs pods was tainted");
        }
    }
}

/// Reports a violation if the node runs a pod that was ever force-deleted.
pub fn check_running_pods(world: &World, node: usize) {
    let machine = world.machines[node].borrow();
    if machine.running_pods.iter().any(|pod| machine.history.force_deleted_pods.contains(pod)) {
        world.report_violation(Rule::S2, node, "a pod that was force-deleted is running");
    }
}
