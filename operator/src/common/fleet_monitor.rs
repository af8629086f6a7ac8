//! Keeps the latest [`FleetHealth`], so that each reconcile need not assess every node again.

use super::leadership::Leadership;
use crate::cluster::{Cache, FleetHealth};
use sbd_service::clock;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

pub struct FleetMonitor<'a> {
    cache: &'a Cache,
    leadership: &'a Leadership,
    last: RefCell<Rc<FleetHealth>>,
}

impl<'a> FleetMonitor<'a> {
    /// How long an assessment is trusted.
    const MAX_AGE: Duration = Duration::from_secs(1);

    pub fn new(cache: &'a Cache, leadership: &'a Leadership) -> Self {
        Self { cache, leadership, last: RefCell::default() }
    }

    /// The last assessment, however old it is.
    pub fn last(&self) -> Rc<FleetHealth> {
        self.last.borrow().clone()
    }

    /// An assessment that is no older than [`Self::MAX_AGE`].
    pub fn recent(&self) -> Rc<FleetHealth> {
        if clock::now() < self.last().assessed_at + Self::MAX_AGE { self.last() } else { self.refresh() }
    }

    /// Runs `work`, and assesses the fleet meanwhile, so that writes that hang cannot hide a mass failure.
    pub async fn keep_assessing_during(&self, work: impl Future<Output = ()>) {
        let mut work = std::pin::pin!(work);
        while tokio::time::timeout(2 * Self::MAX_AGE, &mut work).await.is_err() {
            self.recent();
        }
    }

    /// Assesses every node now.
    pub fn refresh(&self) -> Rc<FleetHealth> {
        let (cluster, api_since) = (self.cache.borrow(), self.leadership.api_since());
        self.last.replace(FleetHealth::assess(&cluster, &self.last(), api_since, clock::now()).into());
        self.last()
    }
}
