//! Decides when the pass over all nodes runs. A pass costs more in a larger cluster, so it runs less often there.
//!
//! No failover waits for a pass, and the brakes never use an assessment that is older than a second. What can be
//! late is what time alone changes in a quiet cluster, such as the replacement of an observer that has gone silent.

use sbd_protocol::Time;
use sbd_service::clock;
use std::time::Duration;
use tokio::sync::Notify;

/// The interval between passes in a small cluster, and in any cluster for [`SETTLE_TIME`] after a change.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
const INTERVAL_PER_NODE: Duration = Duration::from_millis(5);

/// Several timers of 5 s start at a change, and this covers them.
const SETTLE_TIME: Duration = Duration::from_secs(6);

/// Minimum pause between passes, so that a burst of events cannot spin the loop.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const PAUSE_PER_NODE: Duration = Duration::from_micros(200);

#[derive(Default)]
pub struct PassPacing {
    woken_at: Time,
}

impl PassPacing {
    /// Waits until the next pass is due, or until a change asks for one.
    pub async fn wait(&mut self, wakeup: &Notify, nodes: usize) {
        let interval = interval(nodes, clock::now().since(self.woken_at));
        if tokio::time::timeout(interval, wakeup.notified()).await.is_ok() {
            self.woken_at = clock::now();
        }
    }

    /// Pauses after a pass.
    pub async fn pause(&self, nodes: usize) {
        tokio::time::sleep(PAUSE_PER_NODE.mul_f64(nodes as f64).max(SHORTEST_PAUSE)).await;
    }
}

fn interval(nodes: usize, quiet_for: Duration) -> Duration {
    if quiet_for < SETTLE_TIME {
        return SHORTEST_INTERVAL;
    }
    INTERVAL_PER_NODE.mul_f64(nodes as f64).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_cluster_in_which_nothing_has_changed_waits_for_over_a_second() {
        let seconds = |(nodes, quiet_for)| interval(nodes, Duration::from_secs(quiet_for)).as_secs();
        assert_eq!([(3, 600), (200, 600), (5000, 5), (1000, 6), (5000, 600)].map(seconds), [1, 1, 1, 5, 5]);
    }
}
