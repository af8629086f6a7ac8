//! Works out how long a kubelet's Lease must go without a renewal before the kubelet counts as stopped.

use core::time::Duration;

/// The shortest wait for a kubelet's Lease, which suits the default `nodeLeaseDurationSeconds`.
pub const MIN_KUBELET_WAIT: Duration = Duration::from_secs(12);

/// A longer gap between two renewals is taken for an outage, and not for the kubelet's interval.
const LONGEST_INTERVAL: Duration = Duration::from_secs(300);

/// What one kubelet's Lease has shown of how often it is renewed.
///
/// A kubelet renews after a quarter of `nodeLeaseDurationSeconds`. Some versions write that duration
/// only when they create the Lease, so the real interval is measured too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KubeletLease {
    /// The Lease's `leaseDurationSeconds`.
    duration: Duration,
    /// Its last `renewTime`, as a time since the Unix epoch.
    renewed_at: Option<Duration>,
    /// The time between its last two renewals.
    last_gap: Duration,
    /// The last gap between renewals that was seen twice in a row, give or take a tenth.
    interval: Duration,
}

impl KubeletLease {
    /// The wait for a Lease with this `leaseDurationSeconds`: its renewal interval and a fifth more.
    pub fn wait_for(duration: Duration) -> Duration {
        (duration / 10 * 3).max(MIN_KUBELET_WAIT)
    }

    /// Takes note of one version of the Lease. `renewed_at` is its `renewTime`, on the node's wall
    /// clock. A step of that clock, like an outage, gives one odd gap and so changes nothing.
    pub fn observe(&mut self, duration: Duration, renewed_at: Duration) {
        self.duration = duration;
        let Some(before) = self.renewed_at.replace(renewed_at).filter(|&before| before != renewed_at) else {
            return;
        };
        let gap = renewed_at.saturating_sub(before);
        if gap <= LONGEST_INTERVAL && gap.abs_diff(self.last_gap) <= gap / 10 {
            self.interval = gap.min(self.last_gap);
        }
        self.last_gap = gap;
    }

    /// The wait for this kubelet, by its Lease's duration or its measured interval, whichever is longer.
    pub fn wait(&self) -> Duration {
        // The kubelet adds up to 4% to each interval, which must not lengthen the usual wait. So the
        // interval is divided by 1.05, and multiplied by 4 to give the duration that it stands for.
        Self::wait_for(self.duration.max(self.interval / 21 * 80))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_in_seconds(duration: u64, renewals_ms: &[u64]) -> u64 {
        let mut lease = KubeletLease::default();
        for &renewal in renewals_ms {
            lease.observe(Duration::from_secs(duration), Duration::from_millis(renewal));
        }
        lease.wait().as_secs()
    }

    #[test]
    fn the_wait_follows_the_duration_and_is_never_under_twelve_seconds() {
        assert_eq!([0, 10, 40, 120].map(|duration| wait_in_seconds(duration, &[0])), [12, 12, 12, 36]);
        assert_eq!(wait_in_seconds(40, &[0, 10_400, 20_800]), 12);
    }

    #[test]
    fn a_kubelet_that_renews_less_often_than_its_lease_says_gets_a_longer_wait() {
        assert_eq!(wait_in_seconds(40, &[0, 30_000, 61_000]), 34);
        assert_eq!(wait_in_seconds(40, &[0, 30_000, 61_000, 71_000, 81_000]), 12);
    }

    #[test]
    fn an_outage_or_a_step_of_the_clock_does_not_change_the_wait() {
        assert_eq!(wait_in_seconds(40, &[0, 10_000, 20_000, 95_000, 105_000]), 12);
        assert_eq!(wait_in_seconds(40, &[3_600_000, 3_630_000, 3_660_000, 90_000]), 34);
    }
}
