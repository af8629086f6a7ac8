//! A deterministic simulator and a model checker that run the real code of `sbd_protocol`.
//! `docs/verification.md` describes them. Nothing here touches a real device, watchdog or network.
//!
//! A [`Cluster`] is a whole cluster in virtual time, and [`run_seed`] runs one with random faults.
//! [`model`] searches every behaviour of one node, and of the operator towards one node, within small limits.
//!
//! The simulator has these layers. Each imports only from the ones before it.
//!
//! 1. `state` has the parts of a cluster as plain data, and `world` holds them together.
//! 2. `check` decides whether a guarantee was violated.
//! 3. `io` makes calls to the API and the storage and sends datagrams, all of which can be slow or fail.
//! 4. `actors` has the programs: the agent, the observer, the operator and the kubelet.
//! 5. `inject` applies one fault, and `schedule` chooses the faults for a seed.

mod actors;
mod check;
mod cluster;
mod executor;
mod fault;
mod inject;
mod io;
mod journal;
pub mod model;
mod random;
mod schedule;
mod setup;
mod state;
mod violation;
mod world;

pub use cluster::Cluster;
pub use fault::{Fault, FaultRates, KUBELET_SHUTDOWN};
pub use journal::{EndCause, Entry, Event, EventCounts};
pub use schedule::{run_seed, run_seeds};
pub use setup::{NodeSet, PeerConfig, Setup, WatchdogKind};
pub use state::api_objects::ApiObjects;
pub use state::link::Health;
pub use state::network::RouteHealth;
pub use state::shutdown::{ShutdownEnd, ShutdownPlan};
pub use violation::{Rule, Violation};

use std::time::Duration;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}
