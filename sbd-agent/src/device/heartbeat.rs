//! The thread that makes this node's device rounds (N1): one write, then one read.

use super::{Device, DeviceError};
use crate::watchdog_loop::Input;
use sbd_protocol::device::{self, Command, RECORD_BYTES};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::{Promise, Seat};
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};

/// The header is read again after this many rounds, and whenever the mailbox changes.
const ROUNDS_PER_CHECK: u32 = 60;

/// `resumed` is the seat on which an earlier agent of this boot was armed.
pub fn start(
    path: PathBuf,
    resumed: Option<Seat>,
    watchdog_loop: Sender<Input>,
) -> io::Result<Sender<Promise>> {
    let (promises, inbox) = mpsc::channel::<Promise>();
    std::thread::Builder::new().name("device".into()).spawn(move || {
        // A node that cannot get the CPU to write is as silent as a dead one.
        crate::sys::raise_priority().ok();
        let (mut kept, mut rounds) = (None, Rounds::new(resumed));
        for promise in inbox {
            let result = Device::with_cached(&mut kept, &path, promise.seat.device, |device| {
                rounds.make(device, &promise)
            });
            watchdog_loop.send(Input::DeviceRound(result)).ok();
        }
    })?;
    Ok(promises)
}

pub(super) struct Rounds {
    mailbox: Vec<u8>,
    since_check: u32,
    /// This boot has read this seat's mailbox before, so a command that is there now is new.
    watched: Option<Seat>,
}

impl Rounds {
    pub fn new(watched: Option<Seat>) -> Self {
        Self { mailbox: Vec::new(), since_check: 0, watched }
    }

    pub fn make(&mut self, device: &mut Device, promise: &Promise) -> Result<Option<Mail>, DeviceError> {
        let seat = promise.seat;
        device.write_promise(seat.slot, &device::encode_promise(promise))?;
        let mailbox = device.read_mailbox(seat.slot)?;
        self.since_check += 1;
        if mailbox != self.mailbox || self.since_check >= ROUNDS_PER_CHECK {
            let mailbox = mailbox.into();
            device.read_slots(0)?;
            (self.mailbox, self.since_check) = (mailbox, 0);
        }
        match device::decode_command(&self.mailbox) {
            Some(Command::Reset) if self.watched == Some(seat) => return Ok(Some(Mail::Order(promise.boot))),
            // That answers a test, and voids a reset that was meant for an earlier boot.
            Some(_) => device.write_mailbox(seat.slot, &[0; RECORD_BYTES])?,
            None => {}
        }
        self.watched = Some(seat);
        Ok(device::decode_mail(&self.mailbox, seat.device))
    }
}
