//! I/O on the SBD device. Any call here may hang for as long as the storage does.

mod direct_io;
mod file_lock;
mod format;
pub(crate) mod heartbeat;

pub use direct_io::FileId;
pub use file_lock::FileLock;
pub use format::format;

use direct_io::DirectFile;
use sbd_api::lease::DeviceState;
use sbd_protocol::DeviceId;
use sbd_protocol::device::{self, Header, Record};
use std::io::{self, ErrorKind};
use std::path::Path;

#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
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

impl DeviceError {
    pub fn state(&self) -> DeviceState {
        match self {
            Self::Blank => DeviceState::Blank,
            Self::Occupied(_) | Self::OtherDevice(_) | Self::Full(_) => DeviceState::Refused,
            Self::Replaced | Self::Io(_) => DeviceState::Failing,
        }
    }
}

impl From<io::Error> for DeviceError {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::NotFound { Self::Blank } else { Self::Io(error) }
    }
}

/// An open device whose header is the expected one. Drop it after any failure.
pub struct Device {
    raw: DirectFile,
    pub header: Header,
}

impl Device {
    pub fn open(path: &Path, id: DeviceId) -> Result<Self, DeviceError> {
        let mut raw = DirectFile::open(path, false)?;
        let header = format::examine(&mut raw, id)?.ok_or(DeviceError::Blank)?;
        Ok(Self { raw, header })
    }

    /// Runs `work` on the device in `kept`, opening it if need be, and closes it if that fails.
    pub fn with_cached<T>(
        kept: &mut Option<Self>,
        path: &Path,
        id: DeviceId,
        work: impl FnOnce(&mut Self) -> Result<T, DeviceError>,
    ) -> Result<T, DeviceError> {
        let mut device =
            kept.take().filter(|it| it.header.device == id).map_or_else(|| Self::open(path, id), Ok)?;
        let value = work(&mut device)?;
        // N1: what was done to a file that the path no longer names was seen by nobody.
        if !device.raw.is_intact(path, device.header.device_bytes())? {
            return Err(DeviceError::Replaced);
        }
        *kept = Some(device);
        Ok(value)
    }

    pub fn identity(&self) -> FileId {
        self.raw.identity
    }

    pub fn write_promise(&mut self, slot: u16, record: &Record) -> Result<(), DeviceError> {
        self.check_slot(slot)?;
        Ok(self.raw.write(self.header.slot_offset(slot), record)?)
    }

    pub fn write_mailbox(&mut self, slot: u16, record: &Record) -> Result<(), DeviceError> {
        self.check_slot(slot)?;
        Ok(self.raw.write(self.header.mailbox_offset(slot), record)?)
    }

    pub fn read_mailbox(&mut self, slot: u16) -> Result<&[u8], DeviceError> {
        self.check_slot(slot)?;
        self.read(self.header.mailbox_offset(slot), self.header.sector_bytes.into())
    }

    /// The header, which must be unchanged, and the first `slots` slots, in one read.
    pub fn read_slots(&mut self, slots: u16) -> Result<&[u8], DeviceError> {
        let header = self.header;
        let bytes = self.read(0, header.slot_offset(slots.min(header.slots)))?;
        if device::Header::decode(bytes) == Ok(header) { Ok(bytes) } else { Err(DeviceError::Replaced) }
    }

    fn read(&mut self, offset: usize, length: usize) -> Result<&[u8], DeviceError> {
        let bytes = self.raw.read(offset, length)?;
        if bytes.len() == length { Ok(bytes) } else { Err(DeviceError::Replaced) }
    }

    fn check_slot(&self, slot: u16) -> Result<(), DeviceError> {
        if slot < self.header.slots { Ok(()) } else { Err(DeviceError::Full(self.header.slots)) }
    }
}

#[cfg(test)]
mod tests;
