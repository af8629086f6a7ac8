//! The operator. This file builds the shared parts and gives each controller the ones that it needs.
//! All controllers read one cache of the [`cluster`], and only the leader writes to the API.
//!
//! - [`config`] makes each SBDConfig's PersistentVolumeClaim and DaemonSet, and writes its status.
//! - [`assignment`] gives each node its Lease, its slot on the SBD device, and any role such as observer.
//! - [`remediation`] fences nodes, by the rules in [`sbd_protocol::remediation`].
//! - [`pod_readiness`] takes the pods of a dead node out of their Services.
//! - [`power`] runs the Jobs that cut a node's power, and records their results.
//! - [`workloads`] follows the workloads of nodes that are cordoned or down, and marks the drained ones.
//! - [`degrade`] serves the remediations that only cordon or report a node, and fence nothing.
//! - [`incidents`] keeps a record of each time that a node goes down.
//! - [`etcd`] removes the etcd members of retired machines.

mod assignment;
mod cluster;
mod common;
mod config;
mod degrade;
mod etcd;
mod incidents;
mod leader_election;
mod metrics;
mod options;
mod pod_readiness;
mod power;
mod reasons;
mod remediation;
mod watches;
mod workloads;

pub use options::Options;

use cluster::{Cache, Cluster};
use common::{ApiClient, Events, FleetMonitor, Leadership, NodeTimers, OwnPod, PassPacing, Wakeups};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use metrics::Metrics;
use sbd_service::http::{self, Probe};
use std::cell::RefCell;

/// Runs all controllers until the process is told to stop.
pub async fn run(options: &Options) -> anyhow::Result<()> {
    let stop_signal = sbd_service::termination()?;
    let listener = http::listen(options.listen).await?;
    let metrics = &Metrics::new()?;
    let api = &ApiClient::connect(&options.namespace, &metrics.errors).await?;
    let cache = &Cache::new(Cluster::new(&options.namespace));
    let leadership = &Leadership::new(options.pod_name.as_deref());
    let (fleet, wakeups) = (&FleetMonitor::new(cache, leadership), &Wakeups::new(cache));
    let (own_pod, timers) = (&OwnPod::new(options), &NodeTimers::default());
    let (ref events, event_publisher) = Events::start(api, options.pod_name.clone());

    let election = leader_election::Context { api, cache, leadership, wakeups };
    let assignment = assignment::Context { api, cache, leadership };
    let config = config::Context { api, cache, leadership, events, options, own_pod, timers };
    let state = remediation::State::default();
    let remediation = remediation::Context { api, cache, leadership, events, metrics, fleet, timers, state };
    let pod_readiness = pod_readiness::Context { api, cache, leadership };
    let power = power::Context { api, cache, leadership, events, own_pod, wakeups };
    let workloads = workloads::Context { api, cache, leadership, wakeups };
    let degrade = degrade::Context { api, cache, leadership, events, metrics, wakeups };
    let etcd = etcd::Context { api, cache, leadership, events, metrics };
    let (incidents_api, tracker) = (&api.independent(), &RefCell::default());
    let (ref owner_events, owner_event_publisher) = Events::start(incidents_api, options.pod_name.clone());
    let incidents =
        incidents::Context { api: incidents_api, cache, leadership, fleet, events: owner_events, tracker };
    let endpoints = HttpEndpoints { cache, leadership, fleet, metrics, tracker };

    // These controllers work on all nodes at once, and share one view of the fleet's health.
    let periodic_pass = async {
        let (mut assignment_controller, mut config_controller) =
            (assignment::Controller::default(), config::Controller::default());
        let mut pacing = PassPacing::default();
        loop {
            let nodes = cache.borrow().nodes.len();
            pacing.wait(&wakeups.periodic_pass, nodes).await;
            if !cache.borrow().is_synced {
                continue;
            }
            // A standby replica assesses the fleet too, so that it knows when a mass failure ended.
            let health = fleet.refresh();
            if leadership.is_leader() {
                let writes = async {
                    assignment_controller.reconcile(&assignment, &health).await;
                    config_controller.reconcile(&config, &health).await;
                    remediation::prune_history(api, cache).await;
                };
                fleet.keep_assessing_during(writes).await;
            } else {
                cache.borrow_mut().key_secret.trust_stored();
            }
            pacing.pause(nodes).await;
        }
    };

    tracing::info!(namespace = options.namespace, version = env!("CARGO_PKG_VERSION"), "started");
    // Unlike `join!`, this polls only the controller that has been woken.
    let controllers = FuturesUnordered::from_iter([
        http::serve(listener, &endpoints).boxed_local(),
        api.follow_servers(|_| {}).boxed_local(),
        watches::run(api, cache, wakeups).boxed_local(),
        leader_election::run(&election).boxed_local(),
        event_publisher.boxed_local(),
        remediation::run(&remediation, &wakeups.remediation).boxed_local(),
        remediation::guard_requests(&remediation).boxed_local(),
        pod_readiness::run(&pod_readiness, &wakeups.pod_readiness).boxed_local(),
        power::run(&power).boxed_local(),
        workloads::run(&workloads).boxed_local(),
        degrade::run(&degrade).boxed_local(),
        etcd::run(&etcd).boxed_local(),
        incidents::run(&incidents).boxed_local(),
        owner_event_publisher.boxed_local(),
        periodic_pass.boxed_local(),
        wakeups.resync().boxed_local(),
    ]);
    // The controllers never finish, so this waits for the signal to stop.
    tokio::select! {
        _ = controllers.count() => {}
        () = stop_signal => {}
    }
    leader_election::resign(&election).await;
    Ok(())
}

/// Answers `/readyz` and `/metrics`.
struct HttpEndpoints<'a> {
    cache: &'a Cache,
    leadership: &'a Leadership,
    fleet: &'a FleetMonitor<'a>,
    metrics: &'a Metrics,
    tracker: &'a RefCell<incidents::Tracker>,
}

impl Probe for HttpEndpoints<'_> {
    fn is_ready(&self) -> bool {
        self.cache.borrow().is_synced
    }

    fn metrics(&self) -> String {
        let cluster = self.leadership.is_leader().then(|| self.cache.borrow());
        let incidents = cluster.as_ref().and_then(|_| self.tracker.borrow().render_metrics().ok());
        self.metrics.render(cluster.as_deref(), &self.fleet.last()).unwrap_or_default()
            + &incidents.unwrap_or_default()
    }
}
