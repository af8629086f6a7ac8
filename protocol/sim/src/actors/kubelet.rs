//! A kubelet: it renews its Lease, posts its Node's status, and runs its pods.

use crate::check;
use crate::platform::api::{self, Objects};
use crate::platform::machine;
use crate::secs;
use crate::world::{Process, World};
use sbd_protocol::remediation::NodeFacts;
use std::rc::Rc;
use std::time::Duration;

pub fn start(world: &Rc<World>, node: usize) {
    let has_node = world.stores[node].read().node.value.is_some();
    launch(world, node, if has_node { world.setup.boot_id_lag } else { Duration::ZERO });
}

/// Its pods run on.
pub fn stop(world: &World, node: usize) {
    world.machines[node].borrow().kubelet.into_iter().for_each(|pid| world.executor.kill(pid));
}

pub fn restart(world: &Rc<World>, node: usize) {
    let mut machine = world.machines[node].borrow_mut();
    let may_start = !machine.is_frozen;
    if machine.kubelet.take_if(|pid| may_start && !world.executor.is_alive(*pid)).is_some() {
        drop(machine);
        launch(world, node, Duration::ZERO);
    }
}

fn launch(world: &Rc<World>, node: usize, lag: Duration) {
    let process = machine::start_process(world, node);
    process.clone().spawn(async move {
        process.executor.sleep(process.up_to(secs(1))).await;
        if lag.is_zero() {
            process.machines[node].borrow_mut().kubelet = Some(process.pid);
            while !renew(&process, node, true) {
                process.executor.sleep(secs(1)).await;
            }
            run_pods(&process, node);
        } else {
            lag_behind(&process, node, lag).await;
            process.machines[node].borrow_mut().kubelet = Some(process.pid);
        }
        let mut pause = process.setup.kubelet_renewal();
        loop {
            process.executor.sleep(pause + process.up_to(pause / 25)).await;
            pause = if renew(&process, node, true) { process.setup.kubelet_renewal() } else { secs(2) };
        }
    });
}

/// Runs pods before the boot id is posted. S2 assumes that nothing interrupts this.
async fn lag_behind(process: &Process, node: usize, lag: Duration) {
    while !renew(process, node, false) {
        process.executor.sleep(secs(1)).await;
    }
    run_pods(process, node);
    let posts_at = process.now() + lag;
    while process.now() < posts_at {
        process.executor.sleep_until(posts_at.min(process.now() + process.setup.kubelet_renewal())).await;
        if process.api.is_up() || !process.setup.lagging_kubelet_can_fail {
            write_status(process, node, process.now() >= posts_at);
        }
    }
}

fn renew(process: &Process, node: usize, posts_status: bool) -> bool {
    if process.api.is_up() {
        write_status(process, node, posts_status);
    }
    process.api.is_up()
}

fn write_status(world: &World, node: usize, posts_status: bool) {
    if world.now() < world.machines[node].borrow().kubelet_refused_until {
        return;
    }
    let boot = world.machines[node].borrow().boot;
    world.machines[node].borrow_mut().history.renewed_at = world.now();
    world.detail(node, || format!("the kubelet renews, and posts its status: {posts_status}"));
    world.stores[node].write(world, |objects| {
        objects.renewal += 1;
        let is_current = objects.node.value.as_ref().is_some_and(|it| it.boot == boot && it.is_ready);
        if posts_status && !is_current {
            let facts = objects
                .node
                .edit()
                .get_or_insert_with(|| NodeFacts { uid: world.new_id(), ..Default::default() });
            (facts.boot, facts.is_ready) = (boot, true);
            facts.symptoms.clear();
            world.machines[node].borrow_mut().history.posted_at = world.now();
        }
    });
}

fn run_pods(process: &Process, node: usize) {
    let kubelet = process.clone();
    api::watch(process, node, move |objects| sync(&kubelet, node, &objects));
}

fn sync(process: &Process, node: usize, objects: &Objects) {
    let wanted = objects.pods.iter().filter(|pod| !pod.is_condemned).map(|pod| pod.uid);
    process.machines[node].borrow_mut().running_pods = wanted.collect();
    check::s2::pods_started(process, node);
    let stopped: Vec<_> = objects.pods.iter().filter(|pod| pod.is_condemned).map(|pod| pod.uid).collect();
    let is_refused = process.now() < process.machines[node].borrow().kubelet_refused_until;
    if !stopped.is_empty() && process.api.is_up() && !is_refused {
        process.stores[node].write(process, |objects| objects.pods.retain(|pod| !stopped.contains(&pod.uid)));
    }
}
