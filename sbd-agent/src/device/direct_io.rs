//! Direct I/O on a file or a block device.
//!
//! On NFS and CephFS a buffered read or a shared mapping can stay stale without end, so every
//! opener uses `O_DIRECT`, and the only mappings are the anonymous, aligned buffers that it needs.

use crate::sys;
use memmap2::MmapMut;
use sbd_protocol::device::{RECORD_BYTES, Record};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

/// Tells a file from one that took its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId(u64, u64);

impl FileId {
    fn of(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }
}

pub(super) fn open_direct(path: &Path, create: bool) -> io::Result<File> {
    let flags = libc::O_DIRECT | libc::O_DSYNC;
    File::options()
        .read(true)
        .write(true)
        .create(create)
        .truncate(false)
        .mode(0o600)
        .custom_flags(flags)
        .open(path)
}

pub(super) struct DirectFile {
    pub file: File,
    pub identity: FileId,
    pub is_block: bool,
    pub sector_bytes: usize,
    buffer: MmapMut,
}

impl DirectFile {
    pub fn open(path: &Path, create: bool) -> io::Result<Self> {
        revalidate(path)?;
        let file = open_direct(path, create)?;
        let metadata = file.metadata()?;
        let is_block = metadata.file_type().is_block_device();
        let sector_bytes = match is_block {
            true => usize::try_from(sys::sector_bytes(&file)?).map_err(io::Error::other)?,
            false => RECORD_BYTES,
        };
        Ok(Self {
            file,
            identity: FileId::of(&metadata),
            is_block,
            sector_bytes,
            buffer: MmapMut::map_anon(sector_bytes)?,
        })
    }

    pub fn len(&mut self) -> io::Result<usize> {
        usize::try_from(self.file.seek(SeekFrom::End(0))?).map_err(io::Error::other)
    }

    /// Whether `path` still names this file, and it still has `length` bytes.
    pub fn is_intact(&self, path: &Path, length: usize) -> io::Result<bool> {
        if self.is_block {
            return Ok(true);
        }
        revalidate(path)?;
        let metadata = path.metadata()?;
        Ok(FileId::of(&metadata) == self.identity && metadata.len() >= length as u64)
    }

    /// Returns fewer bytes only at the end of the file.
    pub fn read(&mut self, offset: usize, length: usize) -> io::Result<&[u8]> {
        if self.buffer.len() < length {
            self.buffer = MmapMut::map_anon(length.next_power_of_two())?;
        }
        let mut filled = 0;
        while let Some(rest @ [_, ..]) = self.buffer.get_mut(filled..length) {
            let count = self.file.read_at(rest, (offset + filled) as u64)?;
            filled += count;
            if count == 0 || count % self.sector_bytes != 0 {
                break;
            }
        }
        Ok(self.buffer.get(..filled).unwrap_or_default())
    }

    /// One sector, in one system call.
    pub fn write(&mut self, offset: usize, record: &Record) -> io::Result<()> {
        let sector = self.buffer.get_mut(..self.sector_bytes).ok_or(ErrorKind::InvalidInput)?;
        let (head, tail) = sector.split_first_chunk_mut().ok_or(ErrorKind::InvalidInput)?;
        *head = *record;
        tail.fill(0);
        match self.file.write_at(sector, offset as u64)? == sector.len() {
            true => Ok(()),
            false => Err(ErrorKind::WriteZero.into()),
        }
    }
}

fn revalidate(path: &Path) -> io::Result<()> {
    sys::revalidate(path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new(".")))
}
