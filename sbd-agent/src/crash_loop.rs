//! Keeps an agent that crashes whenever it is armed from resetting its node for ever.
//!
//! Nothing on the node outlives a reset, so the count is kept in the report on its Lease.

use sbd_api::lease::{Crashes, NodeLease};
use sbd_protocol::{BootId, State};
use std::cell::OnceCell;

const MAX_BOOTS: u8 = 3;

pub struct CrashLoopDetector {
    pod: String,
    boots: OnceCell<u8>,
}

impl CrashLoopDetector {
    pub fn new(pod: String) -> Self {
        Self { pod, boots: OnceCell::new() }
    }

    /// Only the first Lease counts: it is the one that this process has not written.
    pub fn learn(&self, lease: &NodeLease, boot: BootId) {
        self.boots.get_or_init(|| {
            match (&lease.promise, lease.report.as_ref().map(|report| &report.crashes)) {
                (Some(last), Some(crashes)) if crashes.pod == self.pod => match last.promise.boot == boot {
                    true => crashes.boots,
                    false if crashes.shaky && last.promise.state != State::Dying => {
                        crashes.boots.saturating_add(1)
                    }
                    false => 0,
                },
                _ => 0,
            }
        });
    }

    pub fn is_too_many(&self) -> bool {
        self.boots.get().is_some_and(|&boots| boots >= MAX_BOOTS)
    }

    pub fn report(&self, shaky: bool) -> Crashes {
        Crashes { pod: self.pod.clone(), boots: self.boots.get().copied().unwrap_or(0), shaky }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sbd_api::lease::Report;
    use sbd_protocol::{LeasePromise, Promise, Seat, Time};

    /// Whether each of these boots may arm. Each is its pod, and whether it ends while shaky.
    fn may_arm(boots: &[(&str, bool)]) -> Vec<bool> {
        let mut lease = NodeLease::default();
        let each = boots.iter().zip(1..).map(|(&(pod, shaky), number)| {
            let (count, boot) = (CrashLoopDetector::new(pod.into()), BootId::from_u128(number));
            count.learn(&lease, boot);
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
            lease.report = Some(Report { crashes: count.report(shaky), ..Report::default() });
            !count.is_too_many()
        });
        each.collect()
    }

    #[test]
    fn after_three_shaky_boots_only_a_new_pod_arms() {
        let boots = [("a", true), ("a", true), ("a", true), ("a", true), ("b", true)];
        assert_eq!(may_arm(&boots), [true, true, true, false, true]);
    }

    #[test]
    fn one_steady_boot_clears_the_count() {
        assert_eq!(may_arm(&[("a", true), ("a", true), ("a", false), ("a", true), ("a", true)]), [true; 5]);
    }
}
