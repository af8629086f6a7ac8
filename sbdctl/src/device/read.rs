//! Reads the bytes of an SBD device, without writing to it or blocking the agents.

use super::file_info::FileInfo;
use anyhow::{Context, Result, bail, ensure};
use memmap2::MmapMut;
use sbd_protocol::device::MAX_SLOTS;
use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

const CHUNK_BYTES: usize = 1 << 20;
/// The size of the largest possible device: a header sector, and a slot and a mailbox for each node, in
/// sectors of 4096 bytes. Bytes after that are not read.
const MAX_BYTES: usize = (1 + 2 * MAX_SLOTS as usize) * 4096;
const TIMEOUT: Duration = Duration::from_secs(20);

/// The bytes that could be read from a device.
pub struct Image {
    pub bytes: Vec<u8>,
    /// The error that stopped the read early, if any.
    pub problem: Option<String>,
}

/// Reads the device on another thread, and gives up after `TIMEOUT`, because a read from hung storage
/// never returns.
pub fn read(path: &Path) -> Result<Image> {
    let (sender, receiver) = mpsc::channel();
    let owned = path.to_owned();
    std::thread::spawn(move || sender.send(read_all(&owned)).ok());
    let result =
        receiver.recv_timeout(TIMEOUT).unwrap_or_else(|_| bail!("the storage hangs: try on another node"));
    result.with_context(|| format!("cannot read {}", path.display()))
}

fn read_all(path: &Path) -> Result<Image> {
    // Check the type before opening: if the path is a watchdog device, opening it would start the timer.
    let info = FileInfo::read(path)?;
    ensure!(!info.is_directory, "it is a directory: name the file sbd-device in it");
    ensure!(info.is_file_or_disk, "it is neither a file nor a block device");
    let end = info.read_limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(usize::MAX));
    // Direct I/O needs an aligned buffer, and a memory map is aligned to a page.
    let (file, mut buffer) = (open(path)?, MmapMut::map_anon(CHUNK_BYTES)?);
    let mut image = Image { bytes: Vec::new(), problem: None };
    while image.bytes.len() < MAX_BYTES.min(end) {
        let wanted = CHUNK_BYTES.min(end - image.bytes.len());
        match file.read_at(buffer.get_mut(..wanted).unwrap_or_default(), image.bytes.len() as u64) {
            Ok(count) => {
                image.bytes.extend_from_slice(buffer.get(..count).unwrap_or_default());
                // Part of a sector means the end of the file, and direct I/O could not continue from there.
                if count == 0 || count % 512 != 0 {
                    break;
                }
            }
            Err(error) if image.bytes.is_empty() => return Err(error.into()),
            Err(error) => {
                image.problem = Some(format!("it cannot be read past byte {}: {error}", image.bytes.len()));
                break;
            }
        }
    }
    image.bytes.truncate(MAX_BYTES);
    Ok(image)
}

fn open(path: &Path) -> Result<File> {
    match File::options().read(true).custom_flags(DIRECT_IO).open(path) {
        // A copy of the device may be on a file system without direct I/O.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(File::open(path)?),
        result => Ok(result?),
    }
}

/// The flag for direct I/O. On NFS a buffered read may be stale, and a process that dies with the file open
/// for buffered I/O blocks the agents.
#[cfg(target_os = "linux")]
const DIRECT_IO: i32 = libc::O_DIRECT;
#[cfg(not(target_os = "linux"))]
const DIRECT_IO: i32 = 0;
