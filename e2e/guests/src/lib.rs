//! The shipped agent on real kernels: QEMU guests with real watchdog drivers and a shared disk or
//! kernel NFS, against a real control plane and the shipped operator.
//!
//! QEMU's own events are the truth about when a guest ended.

mod guest;
mod hardware;
mod image;
mod nfs;
mod pod;
mod process;
mod product;
mod qmp;
mod shell;
mod site;

use std::time::Duration;

pub use guest::Guest;
pub use hardware::{Storage, Watchdog};
pub use product::Product;
pub use qmp::Reset;
pub use site::Site;

/// `sbdTimeoutSeconds`. Its quarter is how long an emulated guest may stall on a busy machine.
pub const TIMEOUT: Duration = Duration::from_secs(12);

/// How long to wait for anything that must happen.
pub const PATIENCE: Duration = Duration::from_secs(120);
