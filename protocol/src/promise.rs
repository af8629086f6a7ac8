//! What a node tells its witnesses.

use crate::time::{Time, millis};
use alloc::string::String;
use core::time::Duration;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The kernel's `boot_id`, which the kubelet reports as `bootID`. Boot ids have no order.
pub type BootId = Uuid;

/// The UUID in a device's header.
pub type DeviceId = Uuid;

/// Where a node writes: one slot of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Seat {
    pub device: DeviceId,
    pub slot: u16,
}

impl Seat {
    /// In place of a device: the Lease is the node's only witness.
    pub const NO_DEVICE: DeviceId = Uuid::nil();

    pub fn has_device(self) -> bool {
        self.device != Self::NO_DEVICE
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum State {
    /// Promises nothing: the boot may go on for ever in silence.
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
    /// When the round began. Strictly increasing within a boot, across both witnesses.
    #[serde(rename = "stampNs")]
    pub stamp: Time,
    pub state: State,
    #[serde(rename = "boundMs", with = "millis")]
    pub bound: Duration,
}

/// A promise as the Lease holds it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LeasePromise {
    #[serde(flatten)]
    pub promise: Promise,
    /// The stamp of the last clean device round. A slot that is older shows that the reader does
    /// not see the storage that the node writes.
    #[serde(rename = "deviceStampNs")]
    pub device_stamp: Option<Time>,
}
