//! Reads a device without changing it, and without getting in the agents' way.

use anyhow::{Context, Result, bail, ensure};
use memmap2::MmapMut;
use sbd_protocol::device::SLOTS;
use std::fs::File;
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

const CHUNK_BYTES: usize = 1 << 20;
/// The largest device that there can be. Whatever follows is not read.
const MAX_BYTES: usize = (1 + 2 * SLOTS as usize) * 4096;
const DEADLINE: Duration = Duration::from_secs(20);

pub struct Image {
    pub bytes: Vec<u8>,
    /// What ended the reading early.
    pub problem: Option<String>,
}

/// Hung storage never returns, so this waits on a thread.
pub fn read(path: &Path) -> Result<Image> {
    let (sender, receiver) = mpsc::channel();
    let owned = path.to_owned();
    std::thread::spawn(move || sender.send(read_all(&owned)).ok());
    let result =
        receiver.recv_timeout(DEADLINE).unwrap_or_else(|_| bail!("its storage hangs: try from another node"));
    result.with_context(|| format!("cannot read {}", path.display()))
}

fn read_all(path: &Path) -> Result<Image> {
    let (file, mut buffer) = (open(path)?, MmapMut::map_anon(CHUNK_BYTES)?);
    let mut image = Image { bytes: Vec::new(), problem: None };
    while image.bytes.len() < MAX_BYTES {
        match file.read_at(&mut buffer, image.bytes.len() as u64) {
            Ok(count) => {
                image.bytes.extend_from_slice(buffer.get(..count).unwrap_or_default());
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
    // Before opening it, since that would start a watchdog.
    let kind = path.metadata()?.file_type();
    ensure!(!kind.is_dir(), "it is a directory: name the file sbd-device in it");
    ensure!(kind.is_file() || kind.is_block_device(), "it is neither a file nor a block device");
    match File::options().read(true).custom_flags(DIRECT).open(path) {
        // A copy may lie on a file system without direct I/O.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(File::open(path)?),
        result => Ok(result?),
    }
}

/// On NFS a buffered read may be stale, and a buffered opener that dies blocks the agents.
#[cfg(target_os = "linux")]
const DIRECT: i32 = libc::O_DIRECT;
#[cfg(not(target_os = "linux"))]
const DIRECT: i32 = 0;
