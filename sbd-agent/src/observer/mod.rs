//! An observer (O1 to O4, R2): it watches every node of its config, and proves the dead ones dead.
//!
//! Each loop waits on one thing, so hung storage holds up no proof that needs only the Lease, and
//! a held file lock holds up no proof at all.

mod clerk;
mod disk;
mod drill;
mod judge;
mod peer;
mod post;
mod scan;

use crate::agent::Agent;
use crate::watchdog_loop::Input;
use k8s_openapi::api::coordination::v1::Lease;

use peer::Peer;
use sbd_api::config::EffectiveConfig;
use sbd_api::lease::{Finding, NodeLease};
use sbd_api::{StorageBasedRemediation, names};
use sbd_service::{ApiError, Change, Key, Lenient, Watch, clock};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::sync::watch::Receiver;

/// How soon a loop tries again what has failed.
const RETRY: Duration = Duration::from_millis(500);

/// How many requests one loop has in flight.
const CONCURRENCY: usize = 16;

struct Observer<'a> {
    agent: &'a Agent,
    config: Receiver<Option<EffectiveConfig>>,
    peers: RefCell<BTreeMap<String, Peer>>,
    has_all_peers: Cell<bool>,
    /// `None` until they have been listed.
    cases: RefCell<Option<BTreeMap<Key, clerk::Case>>>,
    /// The id of a drill that is asked of us, and not yet answered.
    drill: RefCell<Option<String>>,
    drill_bell: Notify,
    scan_bell: Notify,
    post_bell: Notify,
    judge_bell: Notify,
    clerk_bell: Notify,
}

/// Never ends.
pub async fn observe(agent: &Agent, config: Receiver<Option<EffectiveConfig>>) {
    let observer = Observer {
        agent,
        config,
        peers: RefCell::default(),
        has_all_peers: false.into(),
        cases: None.into(),
        drill: None.into(),
        drill_bell: Notify::new(),
        scan_bell: Notify::new(),
        post_bell: Notify::new(),
        judge_bell: Notify::new(),
        clerk_bell: Notify::new(),
    };
    tokio::join!(
        observer.follow_leases(),
        observer.follow_remediations(),
        scan::run(&observer),
        post::run(&observer),
        judge::run(&observer),
        clerk::run(&observer),
        drill::run(&observer),
    );
}

/// Puts the findings in this agent's next report. `None` says that it cannot observe.
pub fn publish(agent: &Agent, findings: Option<BTreeMap<u16, Finding>>) {
    if *agent.findings.borrow() != findings {
        agent.findings.replace(findings);
        agent.send(Input::FindingsChanged);
    }
}

impl Observer<'_> {
    fn effective(&self) -> Option<EffectiveConfig> {
        self.config.borrow().clone()
    }

    fn with_peer<T>(&self, name: &str, work: impl FnOnce(&mut Peer) -> T) -> Option<T> {
        self.peers.borrow_mut().get_mut(name).map(work)
    }

    async fn read_lease(&self, name: &str) -> Result<NodeLease, ApiError> {
        let lease = self
            .agent
            .api
            .get(self.agent.api.namespaced::<Lease>(&self.agent.options.namespace), name)
            .await?;
        Ok(lease.as_ref().map(NodeLease::from).unwrap_or_default())
    }

    /// O4: an observer that has just started distrusts each slot that another reports as stale.
    fn adopt_stale_findings(&self) {
        let mut peers = self.peers.borrow_mut();
        let stale: BTreeSet<u16> = peers.values().flat_map(|peer| &peer.reported_stale).copied().collect();
        for peer in peers.values_mut() {
            if peer.detector().lease().is_some_and(|lease| stale.contains(&lease.promise.seat.slot)) {
                peer.monitor.distrust_slot();
            }
        }
    }

    async fn follow_leases(&self) {
        let options = &self.agent.options;
        let watch = Watch::urgent().labelled(&format!("{}={}", names::CONFIG, options.config));
        let leases =
            watch.follow::<Lease>(self.agent.api.separate().namespaced(&options.namespace), |change| {
                match change {
                    Change::Set(key, Some(lease)) => {
                        let lease = NodeLease::from(&lease);
                        let mut peers = self.peers.borrow_mut();
                        let peer = peers.entry(key.name).or_default();
                        peer.saw_lease(&lease, clock::now());
                        if peer.is_due_a_look() {
                            self.scan_bell.notify_one();
                        }
                        if lease.order.is_some() {
                            self.post_bell.notify_one();
                            self.judge_bell.notify_one();
                        }
                    }
                    Change::Set(key, None) | Change::Undecodable(key) => {
                        self.peers.borrow_mut().remove(&key.name);
                        self.agent.metrics.peers.remove_label_values(&[&key.name]).ok();
                    }
                    Change::Listed => {
                        if !self.has_all_peers.replace(true) {
                            self.adopt_stale_findings();
                        }
                        self.scan_bell.notify_one();
                    }
                }
            });
        leases.await;
    }

    async fn follow_remediations(&self) {
        let mut listing = BTreeMap::new();
        let remediations = self.agent.api.separate().all::<Lenient<StorageBasedRemediation>>();
        let followed = Watch::urgent().follow(remediations, |change| {
            let mut cases = self.cases.borrow_mut();
            match change {
                Change::Set(key, remediation) => {
                    let cases = cases.as_mut().unwrap_or(&mut listing);
                    match remediation.and_then(|it| clerk::Case::of(&it)) {
                        Some(case) => cases.insert(key, case),
                        None => cases.remove(&key),
                    };
                }
                Change::Undecodable(key) => drop(cases.as_mut().unwrap_or(&mut listing).remove(&key)),
                Change::Listed => drop(cases.get_or_insert_with(|| std::mem::take(&mut listing))),
            }
            self.clerk_bell.notify_one();
        });
        followed.await;
    }
}
