//! The parameters of a simulated cluster: its size, its hardware and its configuration.

use crate::{millis, secs};
use sbd_protocol::remediation::Brakes;
use sbd_protocol::{Intervals, Seat, Settings};
use std::time::Duration;
use uuid::Uuid;

/// How a node's watchdog and its driver behave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchdogKind {
    /// It accepts any timeout, and fires on time.
    Exact,
    /// It rounds a timeout up to a multiple of this many seconds.
    Rounding(u16),
    /// Its timeout is this many seconds, and cannot be set.
    Fixed(u16),
    /// It is `iTCO_wdt` on a chipset that resets at the second expiry.
    LateTco,
    /// It is `iTCO_wdt` on a chipset that resets at the first expiry.
    PromptTco,
    /// It is a BMC's watchdog, for which the agent asks for no less than 5 s.
    Ipmi,
    /// It accepts pings, and never resets the machine. This breaks an assumption of the protocol.
    NeverFires,
}

/// Some of a cluster's nodes, by their numbers.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct NodeSet(u8);

impl NodeSet {
    pub fn of(nodes: impl IntoIterator<Item = usize>) -> Self {
        Self(nodes.into_iter().fold(0, |bits, node| bits | 1 << node))
    }

    pub fn contains(self, node: usize) -> bool {
        node < 8 && self.0 & 1 << node != 0
    }
}

impl std::fmt::Debug for NodeSet {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_set().entries((0..8).filter(|&node| self.contains(node))).finish()
    }
}

/// What the config and the operator say about peers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerConfig {
    /// The nodes that are offered as peers. There are none while `peerWitness` is off.
    pub peers: NodeSet,
    pub is_hyperconverged: bool,
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub nodes: usize,
    /// How many nodes are observers, counted from the first node.
    pub observers: usize,
    /// How many nodes are control-plane nodes, counted from the last node.
    pub control_plane: usize,
    /// A node's name is this prefix followed by its number.
    pub name_prefix: String,
    /// The config's `sbdTimeoutSeconds`, which the manual calls `T`.
    pub timeout: Duration,
    pub pings_per_timeout: u8,
    /// Whether an agent may reset its node by sysrq, without waiting for the watchdog.
    pub reset_at_once: bool,
    /// Whether a write to `sysrq-trigger` resets the machine.
    pub has_sysrq: bool,
    /// Whether the operator acts as in a mass release, with volumes that wait for each taint, and other pods that
    /// are replaced as soon as they are terminating.
    pub is_mass_release: bool,
    pub watchdog: WatchdogKind,
    /// Whether clocks run at different rates.
    pub has_drift: bool,
    /// The time from a reset to the next boot.
    pub reboot_duration: Duration,
    /// How long a rebooted kubelet may run pods and renew its Lease before it posts its boot id.
    pub boot_id_lag: Duration,
    /// Whether a kubelet can lose the API during `boot_id_lag`. The guarantee that no running pod is
    /// force-deleted (S2) assumes that it cannot.
    pub lagging_kubelet_can_fail: bool,
    /// The kubelets' `nodeLeaseDurationSeconds`.
    pub kubelet_lease: Duration,
    /// How long a silent kubelet's Node stays Ready.
    pub not_ready_after: Duration,
    /// How long the operator tolerates NotReady.
    pub unhealthy_after: Duration,
    /// The operator's `shutdownTimeoutSeconds`: how long it leaves a node alone that reports a shutdown. The
    /// agent's bound is part of each shutdown's plan, so that the two can differ.
    pub shutdown_hold: Duration,
    /// The config's `uncordonUnarmedAfterSeconds`.
    pub arming_wait: Duration,
    /// Whether automatic remediation is on.
    pub is_automatic: bool,
    pub is_diskless: bool,
    /// The peers at the start. With `None`, no agent listens for datagrams, and no peer is ever offered.
    pub peers: Option<PeerConfig>,
    pub brakes: Brakes,
    /// Whether the journal also records details, such as each ping and heartbeat.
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
            has_sysrq: true,
            is_mass_release: false,
            watchdog: WatchdogKind::Exact,
            has_drift: false,
            reboot_duration: secs(60),
            boot_id_lag: Duration::ZERO,
            lagging_kubelet_can_fail: false,
            kubelet_lease: secs(40),
            not_ready_after: secs(50),
            unhealthy_after: secs(60),
            shutdown_hold: secs(285),
            arming_wait: secs(360),
            is_automatic: true,
            is_diskless: false,
            peers: None,
            brakes: Brakes::default(),
            is_traced: false,
        }
    }
}

/// Returns the node's seat on SBD device 0 or 1. Node `n` has slot `n` on both.
pub fn seat_on_device(device: u8, node: usize) -> Seat {
    Seat { device: Uuid::from_u128(u128::from(device) + 1), slot: node as u16 }
}

impl Setup {
    pub fn node_name(&self, node: usize) -> String {
        format!("{}{node}", self.name_prefix)
    }

    /// Returns the node's seat on `device`, or a seat without a device if the cluster is diskless.
    pub fn seat(&self, device: u8, node: usize) -> Seat {
        let seat = seat_on_device(device, node);
        if self.is_diskless { Seat { device: Seat::NO_DEVICE, ..seat } } else { seat }
    }

    pub fn kubelet_renewal_interval(&self) -> Duration {
        self.kubelet_lease / 4
    }

    /// Returns the agent's settings for a config whose `sbdTimeoutSeconds` is `timeout`.
    pub fn settings(&self, timeout: Duration) -> Settings {
        // The lock file stores whole milliseconds, so the interval is rounded down to match.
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
