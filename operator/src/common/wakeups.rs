//! The signals by which a change in the cluster wakes the controllers.

use super::queue::Queue;
use crate::cluster::Cache;
use std::time::Duration;
use tokio::sync::Notify;

const RESYNC_INTERVAL: Duration = Duration::from_secs(60);

pub struct Wakeups<'a> {
    cache: &'a Cache,
    /// The nodes that the remediation controller must reconcile.
    pub remediation: Queue,
    /// Wakes the pass over all nodes, which runs the assignment and config controllers.
    pub periodic_pass: Notify,
    pub power: Notify,
    pub degrade: Notify,
    pub workloads: Notify,
    /// The nodes whose pods may have to be marked as not ready.
    pub pod_readiness: Queue,
}

impl<'a> Wakeups<'a> {
    pub fn new(cache: &'a Cache) -> Self {
        let (remediation, periodic_pass, power, degrade, workloads, pod_readiness) = Default::default();
        Self { cache, remediation, periodic_pass, power, degrade, workloads, pod_readiness }
    }

    /// Wakes every controller, for every node.
    pub fn wake_all(&self) {
        self.periodic_pass.notify_one();
        self.wake_all_but_the_periodic_pass();
    }

    fn wake_all_but_the_periodic_pass(&self) {
        let cluster = self.cache.borrow();
        // A remediation may name a node that has no Node object.
        let targets = cluster.remediations.values().map(|remediation| remediation.node_name());
        cluster.nodes.keys().for_each(|node| self.pod_readiness.add(node));
        cluster.nodes.keys().map(String::as_str).chain(targets).for_each(|node| self.remediation.add(node));
        [&self.power, &self.degrade, &self.workloads].into_iter().for_each(Notify::notify_one);
    }

    /// Wakes everything regularly until the process exits, so that a missed wakeup can only delay a release.
    pub async fn resync(&self) {
        loop {
            tokio::time::sleep(RESYNC_INTERVAL).await;
            self.wake_all_but_the_periodic_pass();
        }
    }
}
