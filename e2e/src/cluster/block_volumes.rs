//! Block volumes: a loop device over a file, which every node is given by one device file.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, SFlag, mknod};

use crate::paths::LabDir;
use crate::process::{CommandExt, tool};

/// Whatever the claim asks for. The file is sparse.
const BYTES: u64 = 64 << 20;

/// Holds the device files.
pub fn directory(dir: &LabDir) -> PathBuf {
    dir.join("disks")
}

/// The kernel frees the loop device when this process has ended and no pod has it open. Until
/// then its number cannot pass to another user of the machine.
pub struct BlockVolume {
    _open: File,
}

impl BlockVolume {
    /// Makes the file `backing`, and the device file `device`.
    pub fn create(backing: &Path, sector_bytes: u16, device: &Path) -> Result<Self> {
        File::create_new(backing)?.set_len(BYTES)?;
        let name = tool("losetup")?
            .args(["--find", "--show", "--sector-size", &sector_bytes.to_string()])
            .arg(backing)
            .run()
            .context("a Block volume needs a loop device: try `modprobe loop`")?;
        let open = File::open(name.trim());
        // For a device that is open, this takes effect at the last close.
        tool("losetup")?.args(["--detach", name.trim()]).run()?;
        let open = open?;
        fs::remove_file(device).ok();
        mknod(device, SFlag::S_IFBLK, Mode::from_bits_truncate(0o600), open.metadata()?.rdev())?;
        Ok(Self { _open: open })
    }
}
