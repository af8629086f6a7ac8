//! The simulated kubelet. It renews its Lease, posts its Node's status, and runs its pods.

use crate::check::released_pods_stopped;
use crate::io::api;
use crate::secs;
use crate::state::api_objects::ApiObjects;
use crate::world::{Process, World};
use sbd_protocol::remediation::NodeFacts;
use std::rc::Rc;
use std::time::Duration;

/// What a kubelet writes when it renews its Lease.
#[derive(Clone, Copy, PartialEq)]
enum Renewal {
    LeaseOnly,
    /// It also creates or updates the Node, as Ready and with the current boot id.
    WithNodeStatus,
}

/// Starts the kubelet of a new boot. If its Node already exists, it posts its boot id only after a lag.
pub fn start_at_boot(world: &Rc<World>, node: usize) {
    let has_node = world.objects(node).node.value.is_some();
    start(world, node, if has_node { world.setup.boot_id_lag } else { Duration::ZERO });
}

/// Kills the kubelet. Its pods keep running.
pub fn stop(world: &World, node: usize) {
    if let Some(pid) = world.machines[node].borrow().kubelet {
        world.executor.kill(pid);
    }
}

/// Starts a kubelet that was stopped, unless the kernel is frozen.
pub fn start_if_stopped(world: &Rc<World>, node: usize) {
    let mut machine = world.machines[node].borrow_mut();
    if !machine.is_frozen && machine.kubelet.is_some_and(|pid| !world.executor.is_alive(pid)) {
        machine.kubelet = None;
        drop(machine);
        start(world, node, Duration::ZERO);
    }
}

/// Starts a kubelet, which renews its Lease at each interval plus up to 4%, and every 2 s while the API is down.
fn start(world: &Rc<World>, node: usize, boot_id_lag: Duration) {
    let process = Process::start_on_node(world, node);
    process.clone().spawn(async move {
        process.executor.sleep(process.random.up_to(secs(1))).await;
        if boot_id_lag.is_zero() {
            process.machines[node].borrow_mut().kubelet = Some(process.pid);
            while !renew_if_api_is_up(&process, node, Renewal::WithNodeStatus) {
                process.executor.sleep(secs(1)).await;
            }
            watch_pods(&process, node);
        } else {
            run_before_posting_boot_id(&process, node, boot_id_lag).await;
            // No fault can stop the kubelet until its pid is stored, and S2 assumes that none does before now.
            process.machines[node].borrow_mut().kubelet = Some(process.pid);
        }
        let interval = process.setup.kubelet_renewal_interval();
        let mut pause = interval;
        loop {
            process.executor.sleep(pause + process.random.up_to(pause / 25)).await;
            pause =
                if renew_if_api_is_up(&process, node, Renewal::WithNodeStatus) { interval } else { secs(2) };
        }
    });
}

/// Runs pods and renews the Lease for `lag`, and only then posts the boot id.
/// Guarantee S2 in docs/protocol.md, that no running pod is force-deleted, assumes that nothing interrupts
/// this. So these renewals succeed even while the API is down, unless `lagging_kubelet_can_fail` is set.
async fn run_before_posting_boot_id(process: &Process, node: usize, lag: Duration) {
    while !renew_if_api_is_up(process, node, Renewal::LeaseOnly) {
        process.executor.sleep(secs(1)).await;
    }
    watch_pods(process, node);
    let posts_at = process.now() + lag;
    while process.now() < posts_at {
        let next_renewal = process.now() + process.setup.kubelet_renewal_interval();
        process.executor.sleep_until(posts_at.min(next_renewal)).await;
        if process.api.is_up() || !process.setup.lagging_kubelet_can_fail {
            let renewal =
                if process.now() >= posts_at { Renewal::WithNodeStatus } else { Renewal::LeaseOnly };
            renew(process, node, renewal);
        }
    }
}

/// Calls [`renew`] if the API is reachable, and returns whether it is.
fn renew_if_api_is_up(process: &Process, node: usize, renewal: Renewal) -> bool {
    if process.api.is_up() {
        renew(process, node, renewal);
    }
    process.api.is_up()
}

/// Renews the kubelet's Lease, unless the API server refuses the kubelet's writes.
fn renew(world: &World, node: usize, renewal: Renewal) {
    let posts_status = renewal == Renewal::WithNodeStatus;
    let mut machine = world.machines[node].borrow_mut();
    if world.now() < machine.kubelet_refused_until {
        return;
    }
    machine.history.kubelet_renewed_at = world.now();
    world.trace(node, || format!("the kubelet renews, and posts its status: {posts_status}"));
    world.edit_objects(node, |objects| {
        objects.kubelet_renewals += 1;
        let is_current =
            objects.node.value.as_ref().is_some_and(|facts| facts.boot == machine.boot && facts.is_ready);
        if posts_status && !is_current {
            let new_node = || NodeFacts { uid: world.new_id(), ..Default::default() };
            let facts = objects.node.edit().get_or_insert_with(new_node);
            (facts.boot, facts.is_ready) = (machine.boot, true);
            // The Node no longer has any unhealthy condition.
            facts.symptoms.clear();
            machine.history.status_posted_at = world.now();
        }
    });
}

fn watch_pods(process: &Process, node: usize) {
    let kubelet = process.clone();
    api::watch(process, node, move |objects| sync_pods(&kubelet, node, &objects));
}

/// Runs the pods that are not terminating. Stops the others, and removes them from the API if it can.
/// It also checks that none of the pods that it runs has been force-deleted.
fn sync_pods(process: &Process, node: usize, objects: &ApiObjects) {
    let wanted = objects.pods.iter().filter(|pod| !pod.is_terminating).map(|pod| pod.uid);
    process.machines[node].borrow_mut().running_pods = wanted.collect();
    released_pods_stopped::check_running_pods(process, node);
    let stopped: Vec<_> = objects.pods.iter().filter(|pod| pod.is_terminating).map(|pod| pod.uid).collect();
    let is_refused = process.now() < process.machines[node].borrow().kubelet_refused_until;
    if !stopped.is_empty() && process.api.is_up() && !is_refused {
        process.edit_objects(node, |objects| objects.pods.retain(|pod| !stopped.contains(&pod.uid)));
    }
}
