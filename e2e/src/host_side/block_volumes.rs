//! Creates Block volumes. Each is a loop device over a file, with one device file that all nodes share.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, SFlag, mknod};

use crate::process::{CommandExt, tool};

/// The size of every Block volume, whatever its claim asks for. The backing file is sparse.
const VOLUME_BYTES: u64 = 64 << 20;

/// An open loop device. The kernel frees it when this process has ended and no pod has it open. Until then,
/// the kernel cannot give its number to another user of this machine.
pub struct BlockVolume {
    _open: File,
}

impl BlockVolume {
    /// Creates the file `backing`, a loop device over it, and the device file `device`.
    pub fn create(backing: &Path, sector_bytes: u16, device: &Path) -> Result<Self> {
        File::create_new(backing)?.set_len(VOLUME_BYTES)?;
        let name = tool("losetup")?
            .args(["--find", "--show", "--sector-size", &sector_bytes.to_string()])
            .arg(backing)
            .run()
            .context("a Block volume needs a loop device: try `modprobe loop`")?;
        // Check this result only after the detach, so that a failure leaves no loop device behind.
        let open = File::open(name.trim());
        // Because the device is open, the kernel delays the detach until the last close.
        tool("losetup")?.args(["--detach", name.trim()]).run()?;
        let open = open?;
        fs::remove_file(device).ok();
        mknod(device, SFlag::S_IFBLK, Mode::from_bits_truncate(0o600), open.metadata()?.rdev())?;
        Ok(Self { _open: open })
    }
}
