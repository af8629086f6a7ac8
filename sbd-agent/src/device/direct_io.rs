//! Direct I/O on a file or a block device.
//!
//! On NFS and CephFS, a buffered read or a shared mapping can return stale data for ever. So the file is
//! always opened with `O_DIRECT`, and the only mappings are the anonymous, aligned buffers that this needs.

use crate::sys;
use memmap2::MmapMut;
use sbd_protocol::device::{RECORD_BYTES, Record};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

/// A file's device and inode numbers, which tell it from another file that later has the same path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId(u64, u64);

impl FileId {
    fn of(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }
}

/// What opening a file does if the file does not exist.
#[derive(PartialEq)]
pub(super) enum IfMissing {
    Create,
    Fail,
}

/// Opens a file so that reads and writes bypass the page cache, and writes are synchronous.
pub(super) fn open_direct(path: &Path, if_missing: IfMissing) -> io::Result<File> {
    let (mut options, create) = (File::options(), if_missing == IfMissing::Create);
    options.read(true).write(true).create(create).truncate(false).mode(0o600);
    options.custom_flags(libc::O_DIRECT | libc::O_DSYNC).open(path)
}

/// A file or block device that is open for direct I/O, with an aligned buffer.
pub(super) struct DirectFile {
    pub inner: File,
    pub id: FileId,
    pub is_block: bool,
    pub sector_bytes: usize,
    buffer: MmapMut,
}

impl DirectFile {
    pub fn open(path: &Path, if_missing: IfMissing) -> io::Result<Self> {
        revalidate_parent(path)?;
        let file = open_direct(path, if_missing)?;
        let metadata = file.metadata()?;
        let is_block = metadata.file_type().is_block_device();
        let sector_bytes = if is_block {
            usize::try_from(sys::sector_bytes(&file)?).map_err(io::Error::other)?
        } else {
            RECORD_BYTES
        };
        let buffer = MmapMut::map_anon(sector_bytes)?;
        Ok(Self { inner: file, id: FileId::of(&metadata), is_block, sector_bytes, buffer })
    }

    /// Returns the size in bytes. It seeks, because a block device's metadata gives a size of zero.
    pub fn len(&mut self) -> io::Result<usize> {
        usize::try_from(self.inner.seek(SeekFrom::End(0))?).map_err(io::Error::other)
    }

    /// Whether `path` still names this file, and the file still has at least `length` bytes.
    pub fn is_intact(&self, path: &Path, length: usize) -> io::Result<bool> {
        if self.is_block {
            return Ok(true);
        }
        revalidate_parent(path)?;
        let metadata = path.metadata()?;
        Ok(FileId::of(&metadata) == self.id && metadata.len() >= length as u64)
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
        Ok(self.buffer.get(..filled).unwrap_or_default())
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

/// Makes a network file system look `path` up on its server again, instead of in its cache.
fn revalidate_parent(path: &Path) -> io::Result<()> {
    // A bare file name has an empty parent, which means the current directory.
    sys::revalidate(path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")))
}
