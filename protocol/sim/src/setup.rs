//! What a simulated cluster is made of.

use crate::platform::storage;
use crate::platform::watchdog::Hardware;
use crate::{millis, secs};
use sbd_protocol::remediation::Brakes;
use sbd_protocol::{Intervals, Seat, Settings};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Setup {
    pub nodes: usize,
    /// The first so many nodes are observers.
    pub observers: usize,
    /// The last so many nodes are control-plane nodes.
    pub control_plane: usize,
    /// A node's name is this, then its number.
    pub name_prefix: String,
    /// `T`.
    pub timeout: Duration,
    pub pings_per_timeout: u8,
    pub reset_at_once: bool,
    pub hardware: Hardware,
    pub has_drift: bool,
    /// From a reset to the next boot.
    pub boot_takes: Duration,
    /// How long a rebooted kubelet may run pods and renew its Lease before it posts its boot id.
    pub boot_id_lag: Duration,
    /// Breaks the assumption of S2: a kubelet can lose the API during `boot_id_lag`.
    pub lagging_kubelet_can_fail: bool,
    /// The kubelets' `nodeLeaseDurationSeconds`.
    pub kubelet_lease: Duration,
    /// How long a silent kubelet's Node stays Ready.
    pub not_ready_after: Duration,
    /// How long the operator tolerates NotReady.
    pub unhealthy_after: Duration,
    pub is_automatic: bool,
    pub is_diskless: bool,
    pub brakes: Brakes,
    pub is_traced: bool,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            nodes: 3,
            observers: 3,
            control_plane: 0,
            name_prefix: "node-".into(),
            timeout: secs(30),
            pings_per_timeout: 4,
            reset_at_once: true,
            hardware: Hardware::Exact,
            has_drift: false,
            boot_takes: secs(60),
            boot_id_lag: Duration::ZERO,
            lagging_kubelet_can_fail: false,
            kubelet_lease: secs(40),
            not_ready_after: secs(50),
            unhealthy_after: secs(60),
            is_automatic: true,
            is_diskless: false,
            brakes: Brakes::default(),
            is_traced: false,
        }
    }
}

impl Setup {
    pub fn seat(&self, device: u8, node: usize) -> Seat {
        let seat = storage::seat(device, node);
        if self.is_diskless { Seat { device: Seat::NO_DEVICE, ..seat } } else { seat }
    }

    pub fn kubelet_renewal(&self) -> Duration {
        self.kubelet_lease / 4
    }

    pub fn settings(&self, timeout: Duration) -> Settings {
        // Whole milliseconds, as the lock file keeps them.
        let sixth = millis(timeout.as_millis() as u64 / 6);
        Settings {
            timeout,
            long: secs((timeout.as_secs() / 4).max(1)),
            pings_per_timeout: self.pings_per_timeout,
            pace: Intervals { device: secs(1).min(sixth), late: secs(2).min(sixth), lease_alone: sixth },
            watchdog_path: String::new(),
            allow_softdog: false,
            reset_at_once: self.reset_at_once,
        }
    }
}
