//! Starts the threads that act as the kubelets of the simulated nodes.

use std::sync::Arc;
use std::time::Instant;

use super::{ApiClient, Layout, Machine, schedule};

/// Syncs each node's kubelet once in every interval, with the nodes spread evenly over it.
pub fn start(api: &ApiClient, machines: &Arc<[Machine]>, layout: Layout) {
    let (api, machines, begun) = (api.clone(), machines.clone(), Instant::now());
    let first_sync = move |number| begun + layout.turn(number, layout.kubelet_interval(number));
    schedule::start((0..layout.nodes).map(|number| (first_sync(number), number)).collect(), move |number| {
        machines[number].run_kubelet_sync(&api).ok();
        schedule::next_turn(first_sync(number), layout.kubelet_interval(number))
    });
}
