//! I/O on the SBD device. Any call here may hang for as long as the storage does.

mod format;
mod lock;
mod raw;
pub(crate) mod rounds;

pub use format::format;
pub use lock::FileLock;
pub use raw::Identity;

use raw::Raw;
use sbd_api::lease::DeviceState;
use sbd_protocol::DeviceId;
use sbd_protocol::device::{self, Header, Record};
use std::io::{self, ErrorKind};
use std::path::Path;

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("the device is not formatted")]
    Blank,
    #[error("the device {0}, and is left alone: give the SBDConfig an empty volume, or wipe this one")]
    Occupied(String),
    #[error(
        "the device has the UUID {0}, so it belongs to another claim: give the SBDConfig an empty volume, or wipe this one"
    )]
    OtherDevice(DeviceId),
    #[error("the device has room for only {0} nodes: give the SBDConfig a larger volume")]
    Full(u16),
    #[error("the device's file was replaced or cut short")]
    Replaced,
    #[error("I/O on the device failed: {0}")]
    Io(io::Error),
}

impl Problem {
    pub fn state(&self) -> DeviceState {
        match self {
            Self::Blank => DeviceState::Blank,
            Self::Occupied(_) | Self::OtherDevice(_) | Self::Full(_) => DeviceState::Refused,
            Self::Replaced | Self::Io(_) => DeviceState::Failing,
        }
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::NotFound { Self::Blank } else { Self::Io(error) }
    }
}

/// An open device whose header is the expected one. Drop it after any failure.
pub struct Device {
    raw: Raw,
    pub header: Header,
}

impl Device {
    pub fn open(path: &Path, id: DeviceId) -> Result<Self, Problem> {
        let mut raw = Raw::open(path, false)?;
        let header = format::examine(&mut raw, id)?.ok_or(Problem::Blank)?;
        Ok(Self { raw, header })
    }

    /// Runs `work` on the device in `kept`, opening it if need be, and closes it if that fails.
    pub fn with<T>(
        kept: &mut Option<Self>,
        path: &Path,
        id: DeviceId,
        work: impl FnOnce(&mut Self) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let mut device =
            kept.take().filter(|it| it.header.device == id).map_or_else(|| Self::open(path, id), Ok)?;
        let value = work(&mut device)?;
        // N1: what was done to a file that the path no longer names was seen by nobody.
        if !device.raw.is_intact(path, device.header.device_bytes())? {
            return Err(Problem::Replaced);
        }
        *kept = Some(device);
        Ok(value)
    }

    pub fn identity(&self) -> Identity {
        self.raw.identity
    }

    pub fn write_promise(&mut self, slot: u16, record: &Record) -> Result<(), Problem> {
        self.check_slot(slot)?;
        Ok(self.raw.write(self.header.slot_offset(slot), record)?)
    }

    pub fn write_mailbox(&mut self, slot: u16, record: &Record) -> Result<(), Problem> {
        self.check_slot(slot)?;
        Ok(self.raw.write(self.header.mailbox_offset(slot), record)?)
    }

    pub fn read_mailbox(&mut self, slot: u16) -> Result<&[u8], Problem> {
        self.check_slot(slot)?;
        self.read(self.header.mailbox_offset(slot), self.header.sector_bytes.into())
    }

    /// The header, which must be unchanged, and the first `slots` slots, in one read.
    pub fn read_slots(&mut self, slots: u16) -> Result<&[u8], Problem> {
        let header = self.header;
        let bytes = self.read(0, header.slot_offset(slots.min(header.slots)))?;
        if device::Header::decode(bytes) == Ok(header) { Ok(bytes) } else { Err(Problem::Replaced) }
    }

    fn read(&mut self, offset: usize, length: usize) -> Result<&[u8], Problem> {
        let bytes = self.raw.read(offset, length)?;
        if bytes.len() == length { Ok(bytes) } else { Err(Problem::Replaced) }
    }

    fn check_slot(&self, slot: u16) -> Result<(), Problem> {
        if slot < self.header.slots { Ok(()) } else { Err(Problem::Full(self.header.slots)) }
    }
}

#[cfg(test)]
mod tests;
