//! A node's timing: the settings that it is given, the timeouts that its watchdog grants, and the
//! terms that combine the two while it is armed.

use crate::promise::{BootId, Seat};
use crate::time::millis;
use alloc::string::String;
use core::time::Duration;
use serde::{Deserialize, Serialize};

/// How often a node sends heartbeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Intervals {
    /// The time between heartbeats on the device.
    #[serde(rename = "deviceMs", with = "millis")]
    pub device: Duration,
    /// How long a heartbeat on the device may take before the device counts as late.
    #[serde(rename = "lateMs", with = "millis")]
    pub late: Duration,
    /// The time between heartbeats on the Lease while it is the only witness, because the device is late or
    /// there is none. It is normally a sixth of [`Settings::timeout`].
    #[serde(rename = "leaseAloneMs", with = "millis")]
    pub lease_alone: Duration,
}

/// The settings from the SBDConfig that a node arms with.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// How long a node lives while it reaches no witness: `sbdTimeoutSeconds`, or `T` in the manual.
    #[serde(rename = "timeoutMs", with = "millis")]
    pub timeout: Duration,
    /// The most that the everyday watchdog timeout should be.
    #[serde(rename = "longMs", with = "millis")]
    pub long: Duration,
    /// How many times the watchdog is pinged within its own timeout.
    pub pings_per_timeout: u8,
    /// How often heartbeats are sent.
    pub pace: Intervals,
    pub watchdog_path: String,
    pub allow_softdog: bool,
    /// Whether to reset through sysrq, rather than wait for the watchdog.
    pub reset_at_once: bool,
}

/// The two timeouts that the watchdog's driver granted. A node uses `long`, and `short` near its deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeouts {
    /// The smallest timeout, as the driver reports it.
    pub short_seconds: u16,
    /// The everyday timeout, as the driver reports it.
    pub long_seconds: u16,
    /// How many real seconds one of the driver's seconds can last. Some watchdogs fire only at the second expiry.
    pub factor: u8,
}

impl Timeouts {
    /// The timeouts that a driver with one-second steps would grant.
    pub fn ideal(settings: &Settings) -> Self {
        let long_seconds = u16::try_from(settings.long.as_secs()).unwrap_or(u16::MAX).max(1);
        Self { short_seconds: 1, long_seconds, factor: 1 }
    }

    /// The longest that the timer can run when the driver reports `seconds`.
    pub fn real(self, seconds: u16) -> Duration {
        Duration::from_secs(u64::from(seconds) * u64::from(self.factor))
    }

    /// The longest that the timer can run on the smallest timeout.
    pub fn short(self) -> Duration {
        self.real(self.short_seconds)
    }

    /// The longest that the timer can run on the everyday timeout.
    pub fn long(self) -> Duration {
        self.real(self.long_seconds)
    }

    /// The bound that a node with this watchdog promises for `timeout`.
    ///
    /// It is at least `3·long` and some slack, or the feed rule would refuse `long` even right
    /// after a successful heartbeat. A driver that may fire late may also fire on time, and the node must
    /// live for `timeout` then too.
    pub fn bound(self, timeout: Duration) -> Duration {
        let lateness = self.short().saturating_sub(Duration::from_secs(self.short_seconds.into()));
        (timeout + 2 * self.short() + lateness).max(3 * self.long() + Duration::from_secs(3))
    }
}

/// The seat, settings and timeouts that a boot armed with. They are kept in the node's lock file, and every
/// later agent of that boot keeps to them until it disarms.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Terms {
    pub boot: BootId,
    pub seat: Seat,
    pub settings: Settings,
    pub timeouts: Timeouts,
}

impl Terms {
    pub fn bound(&self) -> Duration {
        self.timeouts.bound(self.settings.timeout)
    }
}
