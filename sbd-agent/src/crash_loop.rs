//! Detects an agent that crashes whenever it is armed, so that it does not reset its node for ever.
//!
//! The agent stores nothing on the node that survives a reset, so the count of such boots is kept in
//! the report: the annotation on the node's Lease in which the agent gives its own status.

use sbd_api::lease::{Crashes, NodeLease};
use sbd_protocol::{BootId, State};
use std::cell::OnceCell;

/// The agent stops arming after this many crashed boots in a row.
const MAX_CRASHED_BOOTS: u8 = 3;

pub struct CrashLoopDetector {
    pod_uid: String,
    /// How many boots in a row ended, without an order, soon after the agent armed or restarted.
    crashed_boots: OnceCell<u8>,
}

impl CrashLoopDetector {
    pub fn new(pod_uid: String) -> Self {
        Self { pod_uid, crashed_boots: OnceCell::new() }
    }

    /// Takes the count from the node's Lease. Only the first call has an effect, because that is the
    /// only version of the Lease that this process cannot have written.
    pub fn init_from(&self, lease: &NodeLease, boot: BootId) {
        self.crashed_boots.get_or_init(|| {
            let (Some(last), Some(report)) = (&lease.promise, &lease.report) else { return 0 };
            // Deleting the agent's pod is how an admin clears the count.
            if report.crashes.pod != self.pod_uid {
                return 0;
            }
            // Only the agent has restarted, so no further boot has ended.
            if last.promise.boot == boot {
                return report.crashes.boots;
            }
            // The last boot ended on probation (see `report`), and not because it was obeying an order.
            let has_crashed = report.crashes.shaky && last.promise.state != State::Dying;
            if has_crashed { report.crashes.boots.saturating_add(1) } else { 0 }
        });
    }

    pub fn is_crash_looping(&self) -> bool {
        self.crashed_boots.get().is_some_and(|&boots| boots >= MAX_CRASHED_BOOTS)
    }

    /// Returns the count for the report. `on_probation` means that the agent has recently armed or
    /// restarted, so a reset now would count as a crash. It is stored as `shaky`.
    pub fn report(&self, on_probation: bool) -> Crashes {
        let boots = self.crashed_boots.get().copied().unwrap_or(0);
        Crashes { pod: self.pod_uid.clone(), boots, shaky: on_probation }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sbd_api::lease::Report;
    use sbd_protocol::{LeasePromise, Promise, Seat, Time};

    /// Returns whether each boot may arm. A boot is given as its pod's UID, and whether it ends on probation.
    fn may_arm(boots: &[(&str, bool)]) -> Vec<bool> {
        let mut lease = NodeLease::default();
        let results = boots.iter().zip(1..).map(|(&(pod, on_probation), number)| {
            let (detector, boot) = (CrashLoopDetector::new(pod.into()), BootId::from_u128(number));
            detector.init_from(&lease, boot);
            let seat = Seat { device: boot, slot: 0 };
            let promise = Promise {
                node: "n".into(),
                boot,
                seat,
                stamp: Time(0),
                state: State::Armed,
                bound: Default::default(),
            };
            lease.promise = Some(LeasePromise { promise, device_stamp: None });
            lease.report = Some(Report { crashes: detector.report(on_probation), ..Report::default() });
            !detector.is_crash_looping()
        });
        results.collect()
    }

    #[test]
    fn after_three_crashed_boots_only_a_new_pod_arms() {
        let boots = [("a", true), ("a", true), ("a", true), ("a", true), ("b", true)];
        assert_eq!(may_arm(&boots), [true, true, true, false, true]);
    }

    #[test]
    fn one_stable_boot_clears_the_count() {
        assert_eq!(may_arm(&[("a", true), ("a", true), ("a", false), ("a", true), ("a", true)]), [true; 5]);
    }
}
