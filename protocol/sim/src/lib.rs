//! Checks of `sbd_protocol` that run its real code. `docs/verification.md` describes them.
//!
//! A [`Cluster`] is a whole cluster in virtual time, and [`run_seed`] gives one a schedule of faults.
//! [`model`] searches every behaviour of one node within small limits. Nothing here touches a real
//! device, watchdog or network.

mod actors;
mod check;
mod cluster;
mod executor;
mod fault;
mod journal;
pub mod model;
mod platform;
mod schedule;
mod setup;
mod world;

pub use check::{Rule, Violation};
pub use cluster::Cluster;
pub use fault::{Fault, Hazards};
pub use journal::{Cause, Entry, Event, Tally};
pub use platform::api::Objects;
pub use platform::link::Health;
pub use platform::watchdog::Hardware;
pub use schedule::{run_seed, run_seeds};
pub use setup::Setup;

use std::time::Duration;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}
