//! A node's emulated hardware: its watchdog, its `sysrq-trigger` and its shared storage. The supervisor
//! serves them over FUSE from outside the node, and creates new ones for each boot.
//!
//! [`ResetDevices`] holds the two devices that can reset a node. The BMC is in `bmc.rs`, as it outlives a boot.

mod reset_devices;
mod storage;
mod watchdog;

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result};
use fuser::{Config, Filesystem, Session, SessionACL};
use nix::mount::{MntFlags, MsFlags, mount, umount2};

pub use reset_devices::ResetDevices;
pub(crate) use storage::{Locks, PrivateCopies, StorageConnection};

/// A mounted FUSE filesystem. Its own thread serves it until no node has it mounted any more.
///
/// The supervisor must never access a file inside one. It would be waiting for itself, and nothing could kill
/// it.
struct Mount(PathBuf);

impl Mount {
    fn new(filesystem: impl Filesystem, path: &Path) -> Result<Self> {
        fs::create_dir_all(path)?;
        let fuse = File::options().read(true).write(true).open("/dev/fuse")?;
        let fd = fuse.as_raw_fd();
        let options = format!("fd={fd},rootmode=40000,user_id=0,group_id=0,allow_other");
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
        mount(Some("lab"), path, Some("fuse"), flags, Some(&*options))
            .with_context(|| format!("cannot mount FUSE on {}", path.display()))?;
        let mounted = Self(path.to_owned());
        let session = Session::from_fd(filesystem, fuse.into(), SessionACL::All, Config::default())?;
        thread::spawn(move || session.run());
        Ok(mounted)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if let Err(error) = umount2(&self.0, MntFlags::MNT_DETACH) {
            eprintln!("cannot unmount {}: {error}", self.0.display());
        }
    }
}
