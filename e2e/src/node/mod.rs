//! A node from the inside: its namespaces, its filesystem, its guards and its daemons.

mod config;
mod daemons;
mod fake_losetup;
pub(crate) mod guards;
pub(crate) mod images;
pub(crate) mod init;
pub(crate) mod mounts;
pub(crate) mod namespaces;
mod root_filesystem;
pub(crate) mod runc_wrapper;

pub(crate) const PAUSE_IMAGE: &str = "lab.invalid/pause:1";
pub(crate) const SHARED_STORAGE: &str = "/run/lab/shared";
/// Has a device file for each Block volume.
pub(crate) const DISKS: &str = "/run/lab/disks";

/// Lines that a node's init obeys on its standard input.
pub(crate) const START_KUBELET: &str = "start kubelet";
pub(crate) const STOP_KUBELET: &str = "stop kubelet";

/// Exists once the guards have been checked.
const GUARDED: &str = "/run/lab/guarded";
const PATH: &str = "/lab/bin:/usr/sbin:/usr/bin:/sbin:/bin:/lab/busybox";
