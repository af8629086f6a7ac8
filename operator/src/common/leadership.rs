//! What leader election has found out: whether this replica leads, and how well it reaches the API.

use sbd_protocol::Time;
use sbd_service::clock;
use std::cell::Cell;
use std::time::Duration;

#[derive(Default)]
pub struct Leadership {
    /// This replica's `holderIdentity`, which is new at each start.
    pub identity: String,
    leads_until: Cell<Time>,
    /// When the API began to answer, and when it counts as lost if it does not answer again.
    api_reachable: Cell<(Time, Time)>,
    /// How long the last two writes of the leader's Lease took.
    latencies: Cell<[Duration; 2]>,
}

impl Leadership {
    pub fn new(pod_name: Option<&str>) -> Self {
        let identity = format!("{}_{}", pod_name.unwrap_or("operator"), uuid::Uuid::new_v4());
        Self { identity, ..Self::default() }
    }

    pub fn is_leader(&self) -> bool {
        clock::now() < self.leads_until.get()
    }

    /// Records that this replica leads until `until`, and returns whether it has just become the leader.
    /// Even the shortest lapse counts, because the controllers drop their work during it.
    pub fn lead_until(&self, until: Time) -> bool {
        let (before, now) = (self.leads_until.replace(until), clock::now());
        before <= now && now < until
    }

    /// Since when the API has answered without a break. [`Time::NEVER`] while it does not answer.
    pub fn api_since(&self) -> Time {
        let (since, until) = self.api_reachable.get();
        if clock::now() < until { since } else { Time::NEVER }
    }

    /// Records that the API has just answered. It counts as lost after `lost_after` without another answer.
    pub fn note_answer(&self, lost_after: Duration) {
        let now = clock::now();
        self.api_reachable.set((self.api_since().min(now), now + lost_after));
    }

    /// How long a write takes at present: the slower of the last two, rounded down to whole seconds.
    pub fn write_latency(&self) -> Duration {
        Duration::from_secs(self.latencies.get().into_iter().max().unwrap_or_default().as_secs())
    }

    pub fn note_write_latency(&self, latency: Duration) {
        self.latencies.update(|[_, last]| [last, latency]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_that_comes_late_begins_a_new_term() {
        let leading = |until| Leadership { leads_until: Cell::new(until), ..Leadership::default() };
        let (now, next) = (clock::now(), clock::now() + Duration::from_secs(800));
        assert!(leading(now).lead_until(next));
        assert!(!leading(next).lead_until(next));
        assert!(!leading(now).lead_until(Time::default()));
    }
}
