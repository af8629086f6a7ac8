//! The contents of two simulated SBD devices. There are two so that a node can move from one to the other.

use sbd_protocol::device::{self, RECORD_BYTES, Record};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::observer::SlotReading;
use sbd_protocol::{Seat, Time};
use std::cell::RefCell;

/// A node's promise sector and its mailbox. Each is decoded once, when a write lands, and not at every read.
#[derive(Clone)]
pub struct Slot {
    /// The bytes that `promise` was decoded from.
    pub sector: Record,
    pub promise: SlotReading,
    pub mail: Option<Mail>,
    /// Whether the sector was corrupted, or a late write has put an older promise over a newer one.
    pub is_damaged: bool,
    /// When a promise last landed.
    pub changed_at: Time,
}

/// The slots of each device, indexed by its UUID. Index 0 is [`Seat::NO_DEVICE`], and stays blank.
#[derive(Clone)]
pub struct Disks([Vec<RefCell<Slot>>; 3]);

impl Disks {
    pub fn new(nodes: usize) -> Self {
        let sector = [0; RECORD_BYTES];
        let promise = device::decode_promise(&sector);
        let blank = Slot { sector, promise, mail: None, is_damaged: false, changed_at: Time(0) };
        Self(std::array::from_fn(|_| vec![RefCell::new(blank.clone()); nodes]))
    }

    pub fn slot(&self, seat: Seat) -> &RefCell<Slot> {
        &self.0[seat.device.as_u128() as usize][usize::from(seat.slot)]
    }
}
