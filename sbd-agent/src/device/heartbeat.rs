//! The thread that writes this node's heartbeats to the SBD device (N1). Each heartbeat writes the
//! promise to the node's slot, and then reads the node's mailbox.

use super::{Device, DeviceError, rbd};
use sbd_protocol::device::{self, Command, RECORD_BYTES};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::{Promise, Seat};
use std::path::PathBuf;
use std::sync::mpsc::Receiver;

/// The header is read again after this many heartbeats, and whenever the mailbox changes, to notice a device
/// that has been wiped or formatted for another cluster.
const HEARTBEATS_PER_HEADER_CHECK: u32 = 60;

/// Starts the thread. It writes each promise from `inbox`, and then calls `on_result`.
/// `resumed_seat` is the seat on which an earlier agent of this boot was armed. `on_warning` is called first, if
/// the device is of a kind that works badly.
pub fn start(
    path: PathBuf,
    resumed_seat: Option<Seat>,
    inbox: Receiver<Promise>,
    on_result: impl Fn(Result<Option<Mail>, DeviceError>) + Send + 'static,
    on_warning: impl FnOnce(&'static str) + Send + 'static,
) -> std::io::Result<()> {
    std::thread::Builder::new().name("device".into()).spawn(move || {
        // A node that cannot get the CPU to write its heartbeat looks the same as a dead one.
        crate::sys::raise_priority(crate::sys::Priority::Watchdog).ok();
        if let Some(warning) = rbd::warning(&path) {
            on_warning(warning);
        }
        let (mut cache, mut writer) = (None, HeartbeatWriter::new(resumed_seat));
        for promise in inbox {
            let heartbeat = |device: &mut Device| writer.write(device, &promise);
            on_result(Device::with_cached(&mut cache, &path, promise.seat.device, heartbeat));
        }
    })?;
    Ok(())
}

/// What the thread remembers from one heartbeat to the next.
pub(super) struct HeartbeatWriter {
    /// The bytes of the mailbox at the last read.
    mailbox: Vec<u8>,
    since_header_check: u32,
    /// The seat whose mailbox this boot has read before. A command that is there now must be new.
    last_seat: Option<Seat>,
}

impl HeartbeatWriter {
    pub fn new(last_seat: Option<Seat>) -> Self {
        Self { mailbox: Vec::new(), since_header_check: 0, last_seat }
    }

    /// Writes one heartbeat, and returns the order or greeting that the mailbox holds.
    pub fn write(&mut self, device: &mut Device, promise: &Promise) -> Result<Option<Mail>, DeviceError> {
        let seat = promise.seat;
        device.write_promise(seat.slot, &device::encode_promise(promise))?;
        let mailbox = device.read_mailbox(seat.slot)?;
        self.since_header_check += 1;
        if mailbox != self.mailbox || self.since_header_check >= HEARTBEATS_PER_HEADER_CHECK {
            let mailbox = mailbox.into();
            // A read of zero slots checks only the header.
            device.read_slots(0)?;
            (self.mailbox, self.since_header_check) = (mailbox, 0);
        }
        // A command in the format of ClusterLabs `sbd` names no boot. So a reset is obeyed only if it has
        // appeared since this boot last read the mailbox.
        match device::decode_command(&self.mailbox) {
            Some(Command::Reset) if self.last_seat == Some(seat) => {
                return Ok(Some(Mail::Order(promise.boot)));
            }
            // Clearing the mailbox answers a test, and cancels a reset that was meant for an earlier boot.
            Some(Command::Test | Command::Reset) => device.write_mailbox(seat.slot, &[0; RECORD_BYTES])?,
            None => {}
        }
        self.last_seat = Some(seat);
        Ok(device::decode_mail(&self.mailbox, seat.device))
    }
}
