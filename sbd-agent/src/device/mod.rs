//! Reads and writes the slots of the SBD device. Any call here may hang for as long as the storage does.

mod direct_io;
mod error;
mod file_lock;
mod file_system;
mod format;
mod growth;
pub(crate) mod heartbeat;
mod rbd;

pub use error::DeviceError;
pub use file_lock::FileLock;
pub use file_system::FileId;
pub use format::format;
pub use growth::Growth;

use direct_io::{DirectFile, IfMissing};
use sbd_protocol::DeviceId;
use sbd_protocol::device::{Header, Record};
use std::path::Path;

/// An open SBD device whose header has the expected UUID. Drop it after any failure.
pub struct Device {
    file: DirectFile,
    pub header: Header,
}

impl Device {
    pub fn open(path: &Path, id: DeviceId) -> Result<Self, DeviceError> {
        let mut file = DirectFile::open(path, IfMissing::Fail)?;
        let header =
            format::read_header(&mut file, id, format::is_blank_cached)?.ok_or(DeviceError::Blank)?;
        Ok(Self { file, header })
    }

    /// Runs `work` on the device in `cache`, and opens the device first if it is not there. After any
    /// failure the device is closed, so that the next call opens it again.
    pub fn with_cached<T>(
        cache: &mut Option<Self>,
        path: &Path,
        id: DeviceId,
        work: impl FnOnce(&mut Self) -> Result<T, DeviceError>,
    ) -> Result<T, DeviceError> {
        Self::try_with_cached(cache, path, id, work).map_err(|error| match error {
            DeviceError::Io(error) => DeviceError::Io(file_system::explain(error, path)),
            other => other,
        })
    }

    fn try_with_cached<T>(
        cache: &mut Option<Self>,
        path: &Path,
        id: DeviceId,
        work: impl FnOnce(&mut Self) -> Result<T, DeviceError>,
    ) -> Result<T, DeviceError> {
        let cached = cache.take().filter(|device| device.header.device == id);
        let mut device = cached.map_or_else(|| Self::open(path, id), Ok)?;
        let value = work(&mut device)?;
        // If the path now names another file, no other node has seen this work, so it does not count (N1).
        if !device.file.is_intact(path, device.header.device_bytes())? {
            return Err(DeviceError::Replaced);
        }
        *cache = Some(device);
        Ok(value)
    }

    pub fn file_id(&self) -> FileId {
        self.file.id
    }

    pub fn write_promise(&mut self, slot: u16, record: &Record) -> Result<(), DeviceError> {
        self.check_slot(slot)?;
        Ok(self.file.write_sector(self.header.slot_offset(slot), record)?)
    }

    pub fn write_mailbox(&mut self, slot: u16, record: &Record) -> Result<(), DeviceError> {
        self.check_slot(slot)?;
        Ok(self.file.write_sector(self.header.mailbox_offset(slot), record)?)
    }

    pub fn read_mailbox(&mut self, slot: u16) -> Result<&[u8], DeviceError> {
        self.check_slot(slot)?;
        self.read_exact(self.header.mailbox_offset(slot), self.header.sector_bytes.into())
    }

    /// Returns the header and the first `count` slots, from one read. Fails if the header has changed, unless the
    /// device has only grown. Its new slots can be used from the next call on.
    pub fn read_slots(&mut self, count: u16) -> Result<&[u8], DeviceError> {
        let (known, length) = (self.header, self.header.slot_offset(count.min(self.header.slots)));
        match Header::decode(self.read_exact(0, length)?) {
            Ok(found) if found == known => {}
            Ok(found) if found.has_grown_from(&known) && self.file.has_length(found.device_bytes())? => {
                self.header = found;
            }
            // This node does not see the new size of an expanded block device yet, and keeps the slots that it has.
            Ok(found) if found.has_grown_from(&known) && self.file.is_block => {}
            _ => return Err(DeviceError::Replaced),
        }
        Ok(self.file.last_read(length))
    }

    /// Fails if the file ends too soon, which means that it was truncated after it was opened.
    fn read_exact(&mut self, offset: usize, length: usize) -> Result<&[u8], DeviceError> {
        let bytes = self.file.read(offset, length)?;
        if bytes.len() == length { Ok(bytes) } else { Err(DeviceError::Replaced) }
    }

    fn check_slot(&self, slot: u16) -> Result<(), DeviceError> {
        if slot < self.header.slots { Ok(()) } else { Err(DeviceError::Full(self.header.slots)) }
    }
}

#[cfg(test)]
mod tests;
