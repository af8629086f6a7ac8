//! The promise that a node writes with each heartbeat, and the witnesses that it writes it to.

use crate::time::{Time, millis};
use alloc::string::String;
use core::time::Duration;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The kernel's `boot_id`, which the kubelet reports as `bootID`. Boot ids have no order.
pub type BootId = Uuid;

/// The UUID in a device's header.
pub type DeviceId = Uuid;

/// A witness that stores a node's promise. The third kind, the [peers](crate::peer), only remember when they
/// last heard the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Witness {
    Device,
    Lease,
}

impl Witness {
    pub const ALL: [Self; 2] = [Self::Device, Self::Lease];
}

/// Where a node writes on the storage: one slot of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Seat {
    pub device: DeviceId,
    pub slot: u16,
}

impl Seat {
    /// Stands in place of a device in a diskless config, where the Lease is the only witness.
    pub const NO_DEVICE: DeviceId = Uuid::nil();

    pub fn has_device(self) -> bool {
        self.device != Self::NO_DEVICE
    }

    /// Whether a node with this seat sends heartbeats to `witness`.
    pub fn relies_on(self, witness: Witness) -> bool {
        match witness {
            Witness::Device => self.has_device(),
            Witness::Lease => true,
        }
    }
}

/// What a node's watchdog is doing, and so what its silence would mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum State {
    /// The node promises nothing: it may run on for ever without a heartbeat.
    Unarmed,
    /// The watchdog runs, and is fed only while a witness hears the node.
    Armed,
    /// The watchdog runs, and will not be fed again.
    Dying,
}

/// "Unless you hear from me again, this boot ends within `bound` of `stamp`."
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Promise {
    pub node: String,
    pub boot: BootId,
    pub seat: Seat,
    /// When the heartbeat began, on the node's clock. It rises strictly within a boot, across all witnesses.
    #[serde(rename = "stampNs")]
    pub stamp: Time,
    pub state: State,
    #[serde(rename = "boundMs", with = "millis")]
    pub bound: Duration,
}

impl Promise {
    /// Whether both promises were made by the same boot of the same node, on the same seat.
    pub(crate) fn is_same_writer(&self, other: &Self) -> bool {
        (&self.node, self.boot, self.seat) == (&other.node, other.boot, other.seat)
    }
}

/// How long a promise must stand unchanged to prove its boot dead. The margin over `bound` covers
/// clocks whose rates differ by 1%, and has a fixed 250 ms on top.
pub fn required_silence(bound: Duration) -> Duration {
    bound + bound / 100 + Duration::from_millis(250)
}

/// A promise as the Lease holds it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LeasePromise {
    #[serde(flatten)]
    pub promise: Promise,
    /// The stamp of the node's last successful heartbeat on the device, which the Lease is said to quote.
    /// A slot that is older shows that the reader does not see the storage that the node writes.
    #[serde(rename = "deviceStampNs")]
    pub device_stamp: Option<Time>,
}
