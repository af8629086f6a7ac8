//! The operator. Its controllers read one mirror of the [`cluster`], and only the leader writes.
//!
//! - [`config`]: each SBDConfig's claim, DaemonSet and status.
//! - [`roster`]: each node's Lease, slot and duties.
//! - [`remedy`]: remediations, by the rules in [`sbd_protocol::remediation`].
//! - [`power`]: the Jobs that cut a node's power, and their results.
//! - [`notice`]: remediations that only degrade or report.
//! - [`etcd`]: the members of etcd.

mod cluster;
mod config;
mod etcd;
mod events;
mod leader;
mod metrics;
mod notice;
mod options;
mod origin;
mod power;
mod queue;
mod remedy;
mod roster;

pub use options::Options;

use cluster::{Census, Cluster};
use events::Events;
use leader::Leadership;
use metrics::Metrics;
use queue::Queue;
use sbd_protocol::remediation::Timers;
use sbd_service::http::{self, Probe};
use sbd_service::{ApiError, Connection, clock};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::{Notify, OnceCell, Semaphore};

/// A pass over all nodes is made at least this often, and a census is trusted for this long.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// However much changes.
const UPKEEP_PAUSE: Duration = Duration::from_millis(200);
/// Every node is looked at this often, so that a missed wake-up can only delay its release.
const RESYNC_INTERVAL: Duration = Duration::from_secs(60);

struct Operator {
    options: Options,
    api: Connection,
    cluster: RefCell<Cluster>,
    /// Every watch has made its first list.
    is_synced: Cell<bool>,
    census: RefCell<Rc<Census>>,
    timers: RefCell<BTreeMap<String, Timers>>,
    releases: RefCell<BTreeMap<String, remedy::Release>>,
    api_errors: RefCell<remedy::ApiErrors>,
    deletions: Semaphore,
    /// The nodes that [`remedy`] should look at.
    queue: Queue,
    upkeep_bell: Notify,
    power_bell: Notify,
    notice_bell: Notify,
    origin: OnceCell<origin::Origin>,
    leadership: Leadership,
    events: Events,
    metrics: Metrics,
}

/// Returns when the process is told to stop.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let termination = sbd_service::termination()?;
    let listener = http::listen(options.listen).await?;
    let (events, outbox) = Events::new();
    let operator = Operator {
        api: Connection::infer().await?,
        cluster: Cluster::new(&options.namespace).into(),
        is_synced: false.into(),
        census: RefCell::default(),
        timers: RefCell::default(),
        releases: RefCell::default(),
        api_errors: RefCell::default(),
        deletions: Semaphore::new(remedy::DELETIONS),
        queue: Queue::default(),
        upkeep_bell: Notify::new(),
        power_bell: Notify::new(),
        notice_bell: Notify::new(),
        origin: OnceCell::new(),
        leadership: Leadership::new(&options),
        events,
        metrics: Metrics::new()?,
        options,
    };
    tracing::info!(namespace = operator.options.namespace, version = env!("CARGO_PKG_VERSION"), "started");
    let forever = async {
        tokio::join!(
            http::serve(listener, &operator),
            cluster::follow(&operator),
            leader::campaign(&operator),
            events::publish(&operator, outbox),
            remedy::run(&operator),
            remedy::guard_requests(&operator),
            power::run(&operator),
            notice::run(&operator),
            etcd::run(&operator),
            operator.upkeep(),
            operator.resync(),
        )
    };
    tokio::select! {
        _ = forever => {}
        () = termination => {}
    }
    leader::resign(&operator).await;
    Ok(())
}

impl Operator {
    async fn upkeep(&self) {
        let mut configs = config::Controller::default();
        loop {
            clock::sleep_until_or_woken(&self.upkeep_bell, clock::now() + UPKEEP_INTERVAL).await;
            if !self.is_synced.get() {
                continue;
            }
            // Every replica takes the census, which times storms.
            let census = self.take_census();
            if self.leadership.is_ours() {
                roster::reconcile(self, &census).await;
                configs.reconcile(self, &census).await;
                remedy::prune(self).await;
            }
            tokio::time::sleep(UPKEEP_PAUSE).await;
        }
    }

    async fn resync(&self) {
        loop {
            tokio::time::sleep(RESYNC_INTERVAL).await;
            self.look_at_everything();
        }
    }

    fn take_census(&self) -> Rc<Census> {
        let census = Census::take(
            &self.cluster.borrow(),
            &self.census.borrow(),
            self.leadership.api_since(),
            clock::now(),
        );
        self.census.replace(census.into());
        self.census.borrow().clone()
    }

    fn recent_census(&self) -> Rc<Census> {
        let census = self.census.borrow().clone();
        if clock::now() < census.taken + UPKEEP_INTERVAL { census } else { self.take_census() }
    }

    /// A conflict only means that the mirror is behind, and its catching up brings another try.
    fn note_failure(&self, task: &'static str, object: &str, error: &ApiError) {
        if !error.is_conflict() && !error.is_not_found() {
            self.metrics.errors.with_label_values(&[task]).inc();
            tracing::warn!(task, object, %error, "a request failed, and will be tried again");
        }
    }
}

impl Probe for Operator {
    fn is_ready(&self) -> bool {
        self.is_synced.get()
    }

    fn metrics(&self) -> String {
        let cluster = self.leadership.is_ours().then(|| self.cluster.borrow());
        self.metrics.show(cluster.as_deref(), &self.census.borrow());
        self.metrics.render()
    }
}
