//! The incidents controller. It keeps one SBDIncident for each time that a node goes down, and reports the
//! workloads that are stuck. It only records: no other controller reads its state or waits for it.
//!
//! One loop follows the cache and makes no requests, so its times do not depend on a slow API. Two more make
//! a limited number of requests, over connections of its own.
//!
//! | Module | Job |
//! |---|---|
//! | [`node_history`] | When each node was last heard, and whether it is down |
//! | [`tracker`] | When an incident begins |
//! | [`incident`] | Its times, and when it ends |
//! | [`cause`], [`requests`], [`waits`] | Why the node went down, who asked, and what fencing waits for |
//! | [`workloads`], [`replacements`] | What became of each pod |
//! | [`store`] | Reading, writing and pruning the records |
//! | [`metrics`] | The gauges |

mod cause;
mod incident;
mod metrics;
mod node_history;
mod replacements;
mod requests;
mod store;
mod tracker;
mod waits;
mod workloads;

pub use tracker::Tracker;

use crate::cluster::Cache;
use crate::common::{ApiClient, Events, FleetMonitor, Leadership};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use sbd_api::incident::MAX_TEXT_CHARS;
use sbd_protocol::Time;
use sbd_service::clock;
use std::cell::RefCell;
use std::time::Duration;

/// The pause between two passes of each loop.
const PAUSE: Duration = Duration::from_millis(500);
const PAUSES_IN_MASS_RELEASE: usize = 20;

/// The most requests of each kind in one pass. The others wait for a later pass.
const MAX_PER_PASS: usize = 8;
const CONCURRENCY: usize = 2;

pub struct Context<'a> {
    /// A client with its own connections and timeout.
    pub api: &'a ApiClient,
    pub cache: &'a Cache,
    pub leadership: &'a Leadership,
    pub fleet: &'a FleetMonitor<'a>,
    /// A queue of its own, so that the Events of many pods cannot crowd out those of a failover.
    pub events: &'a Events,
    /// Never hold a borrow of it across an `await`.
    pub tracker: &'a RefCell<Tracker>,
}

/// Runs the controller until the process exits.
pub async fn run(ctx: &Context<'_>) {
    let follow_cache = async {
        loop {
            let begun = Now::read();
            ctx.tracker.borrow_mut().observe(ctx, begun);
            // With thousands of open incidents a pass takes long, and the releases need the thread more.
            tokio::time::sleep(PAUSE.max(10 * clock::now().since(begun.monotonic))).await;
        }
    };
    // Records are written in a loop of their own, so that a webhook that hangs them does not stop the alerts.
    let write_records = async {
        let mut store = store::Store::default();
        loop {
            store.sync(ctx).await;
            pause_requests(ctx).await;
        }
    };
    let read_pods = async {
        let mut searches = replacements::Searches::default();
        loop {
            if ctx.leadership.is_leader() {
                workloads::list_due(ctx).await;
                requests::read_field_managers(ctx).await;
                searches.run_due(ctx).await;
            }
            pause_requests(ctx).await;
        }
    };
    tokio::join!(follow_cache, write_records, read_pods);
}

/// Pauses between two passes of requests. A mass release needs the API server more, so the pause is longer then.
async fn pause_requests(ctx: &Context<'_>) {
    for _ in 0..PAUSES_IN_MASS_RELEASE {
        tokio::time::sleep(PAUSE).await;
        if !ctx.cache.borrow().is_mass_release() {
            return;
        }
    }
}

/// One reading of both clocks. Timers use the monotonic one, and records the wall clock.
#[derive(Clone, Copy)]
struct Now {
    monotonic: Time,
    wall: Timestamp,
}

impl Now {
    /// The wall clock is cut to milliseconds, so that a time is the same after it has been stored.
    fn read() -> Self {
        let wall = Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default();
        Self { monotonic: clock::now(), wall }
    }

    fn micro(self) -> MicroTime {
        MicroTime(self.wall)
    }

    /// The time that has passed since `earlier`, or zero if that is later.
    fn since(self, earlier: Timestamp) -> Duration {
        self.wall.duration_since(earlier).try_into().unwrap_or_default()
    }
}

/// Works on the first [`MAX_PER_PASS`] of `items`.
async fn for_first<T, F: Future<Output = ()>>(items: Vec<T>, work: impl FnMut(T) -> F) {
    futures::stream::iter(items).take(MAX_PER_PASS).for_each_concurrent(CONCURRENCY, work).await;
}

/// How long to wait before asking again about something that has not changed for `idle`.
fn poll_interval(idle: Duration) -> Duration {
    (idle / 10).clamp(Duration::from_secs(1), Duration::from_secs(30))
}

/// Cuts text to the length that a record allows.
fn short(text: &str) -> String {
    sbd_api::shorten(text, MAX_TEXT_CHARS)
}
