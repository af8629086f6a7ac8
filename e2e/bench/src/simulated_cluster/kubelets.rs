//! Starts the threads that act as the kubelets of the simulated nodes.

use std::sync::Arc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use super::{ApiClient, Machine, api_client};

const INTERVAL: Duration = Duration::from_secs(10);

/// Syncs each node's kubelet once in every interval, with the nodes spread evenly over it. The threads run
/// until the process exits.
pub fn start(api: &ApiClient, machines: &Arc<[Machine]>) {
    let (workers, step) =
        (machines.len().min(4 * api_client::WORKERS), INTERVAL.div_f64(machines.len() as f64));
    for worker in 0..workers {
        let (api, machines) = (api.clone(), machines.clone());
        thread::spawn(move || {
            loop {
                let begun = Instant::now();
                for (number, machine) in (0..).zip(machines.iter()).skip(worker).step_by(workers) {
                    sleep((step * number).saturating_sub(begun.elapsed()));
                    machine.run_kubelet_sync(&api).ok();
                }
                sleep(INTERVAL.saturating_sub(begun.elapsed()));
            }
        });
    }
}
