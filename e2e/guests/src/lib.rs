//! The shipped agent on real kernels: QEMU guests with real watchdog drivers and a shared disk or
//! kernel NFS, against a real control plane and the shipped operator.
//!
//! QEMU's own events are the truth about when a guest ended.

mod agent_pod;
mod cluster;
mod guest;
mod hardware;
mod image;
mod nfs;
mod process;
mod product;
mod qmp;
mod shell;

use std::time::Duration;

pub use cluster::GuestCluster;
pub use guest::Guest;
pub use hardware::{Storage, Watchdog};
pub use product::Product;
pub use qmp::Reset;

/// `sbdTimeoutSeconds`. Its quarter is how long an emulated guest may stall on a busy machine.
pub const TIMEOUT: Duration = Duration::from_secs(12);

/// How long to wait for anything that must happen.
pub const WAIT_LIMIT: Duration = Duration::from_secs(120);
