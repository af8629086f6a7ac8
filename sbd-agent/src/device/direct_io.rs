//! Direct I/O on a file or a block device.
//!
//! On NFS and CephFS, a buffered read or a shared mapping can return stale data for ever. So the file is
//! always opened with `O_DIRECT`, and the only mappings are the anonymous, aligned buffers that this needs.

use super::file_system::{FileId, FileSystem};
use crate::sys;
use memmap2::MmapMut;
use sbd_protocol::device::{RECORD_BYTES, Record};
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

/// What opening a file does if the file does not exist.
#[derive(PartialEq)]
pub(super) enum IfMissing {
    Create,
    Fail,
}

/// Opens a file so that reads and writes bypass the page cache, and writes are synchronous.
pub(super) fn open_direct(path: &Path, if_missing: IfMissing) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).truncate(false).mode(0o600).custom_flags(libc::O_DIRECT | libc::O_DSYNC);
    // The first try does not create, because such an open locks the whole directory, even if the file exists.
    // It may then wait for a dead node, and the lookups of this node's heartbeats would wait for it.
    match options.open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && if_missing == IfMissing::Create => {
            options.create(true).open(path)
        }
        result => result,
    }
}

/// A file or block device that is open for direct I/O, with an aligned buffer.
pub(super) struct DirectFile {
    pub inner: File,
    pub id: FileId,
    pub is_block: bool,
    pub sector_bytes: usize,
    file_system: FileSystem,
    buffer: MmapMut,
}

impl DirectFile {
    pub fn open(path: &Path, if_missing: IfMissing) -> io::Result<Self> {
        let file_system = FileSystem::of(path)?;
        file_system.revalidate(path)?;
        let file = open_direct(path, if_missing)?;
        let attributes = file_system.attributes(&file)?;
        let is_block = attributes.block_device.is_some();
        let sector_bytes = if is_block {
            usize::try_from(sys::sector_bytes(&file)?).map_err(io::Error::other)?
        } else {
            RECORD_BYTES
        };
        let buffer = MmapMut::map_anon(sector_bytes)?;
        Ok(Self { inner: file, id: attributes.id, is_block, sector_bytes, file_system, buffer })
    }

    /// Returns the size in bytes. It seeks, because a block device's metadata gives a size of zero.
    ///
    /// On CephFS this stalls every node's heartbeats if one has just died. So do not call it on a working device.
    pub fn len(&mut self) -> io::Result<usize> {
        usize::try_from(self.inner.seek(SeekFrom::End(0))?).map_err(io::Error::other)
    }

    /// Whether the file has at least `length` bytes. It calls [`Self::len`] only if the file seems too short.
    pub fn has_length(&mut self, length: usize) -> io::Result<bool> {
        Ok(self.file_system.attributes(&self.inner)?.size >= length as u64 || self.len()? >= length)
    }

    /// Whether `path` still names this file, and the file still has at least `length` bytes.
    pub fn is_intact(&self, path: &Path, length: usize) -> io::Result<bool> {
        if self.is_block {
            return Ok(true);
        }
        let found = self.file_system.look_up(path)?;
        Ok(found.id == self.id && found.size >= length as u64)
    }

    /// Reads `length` bytes at `offset`. Returns fewer only at the end of the file.
    pub fn read(&mut self, offset: usize, length: usize) -> io::Result<&[u8]> {
        if self.buffer.len() < length {
            self.buffer = MmapMut::map_anon(length.next_power_of_two())?;
        }
        let mut filled = 0;
        while let Some(unfilled) = self.buffer.get_mut(filled..length).filter(|rest| !rest.is_empty()) {
            let count = self.inner.read_at(unfilled, (offset + filled) as u64)?;
            filled += count;
            // Direct I/O returns whole sectors, except at the end of the file.
            if count == 0 || count % self.sector_bytes != 0 {
                break;
            }
        }
        Ok(self.last_read(filled))
    }

    /// Returns the first `length` bytes that were last read. A write overwrites them.
    pub fn last_read(&self, length: usize) -> &[u8] {
        self.buffer.get(..length).unwrap_or_default()
    }

    /// Writes `record`, padded with zeros to one sector, in a single system call.
    pub fn write_sector(&mut self, offset: usize, record: &Record) -> io::Result<()> {
        let sector = self.buffer.get_mut(..self.sector_bytes).ok_or(ErrorKind::InvalidInput)?;
        let (head, tail) = sector.split_first_chunk_mut().ok_or(ErrorKind::InvalidInput)?;
        *head = *record;
        tail.fill(0);
        let written = self.inner.write_at(sector, offset as u64)?;
        if written == sector.len() { Ok(()) } else { Err(ErrorKind::WriteZero.into()) }
    }
}
