//! What the remediation controller shares with the other controllers, and what it remembers itself.

use super::pods::Releases;
use super::refusals::Refusals;
use crate::cluster::Cache;
use crate::common::{ApiClient, Events, FleetMonitor, Leadership, NodeTimers};
use crate::metrics::Metrics;

pub struct Context<'a> {
    pub api: &'a ApiClient,
    pub cache: &'a Cache,
    pub leadership: &'a Leadership,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
    pub fleet: &'a FleetMonitor<'a>,
    pub timers: &'a NodeTimers,
    pub state: State,
}

/// What the controller keeps in memory between reconciles.
#[derive(Default)]
pub struct State {
    pub(super) releases: Releases,
    pub(super) refusals: std::cell::RefCell<Refusals>,
    /// Keeps this replica's own admissions from competing for the admission Lease.
    pub(super) admission_lock: tokio::sync::Mutex<()>,
}
