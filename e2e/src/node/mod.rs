//! The code that runs inside a node, or enters one: it sets up the node's namespaces, filesystem, guards and
//! daemons.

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
/// Where a node mounts the shared storage.
pub(crate) const SHARED_STORAGE: &str = "/run/lab/shared";
/// The directory on a node that has a device file for each Block volume.
pub(crate) const DISKS: &str = "/run/lab/disks";

/// This and [`STOP_KUBELET`] are the commands that a node's init reads from its standard input.
pub(crate) const START_KUBELET: &str = "start kubelet";
pub(crate) const STOP_KUBELET: &str = "stop kubelet";

/// A file that a node's init creates once the guards have passed their check. `lab exec` enters no node
/// without it.
const GUARDED: &str = "/run/lab/guarded";
/// The `PATH` of the node's processes.
const PATH: &str = "/lab/bin:/usr/sbin:/usr/bin:/sbin:/bin:/lab/busybox";
