//! Every decision of the fencing protocol, without any I/O. `docs/protocol.md` states the rules that
//! the names N1 to N9, O1 to O4, W1 to W6 and R1 to R9 refer to.
//!
//! Each heartbeat carries a [`Promise`]: unless you hear from me again, this boot ends within `bound`.
//! [`node`] keeps that promise, [`observer`] turns silence into a proof of death, and [`remediation`]
//! turns a proof into a release of the node's workloads. [`peer`] lets a few agents act as a third
//! witness for the others. [`membership`] says when a member may be removed from etcd.
//!
//! Time is an argument and actions are return values. The crate is `no_std`, so it cannot read a
//! clock or do I/O by accident. The program that passes in events and carries out the actions, such as
//! the agent or the simulator, is called the driver. The module [`driver`] is not about that program, but
//! about the kernel's watchdog drivers.

#![no_std]

extern crate alloc;

mod deprecated;
pub mod device;
pub mod driver;
pub mod mailbox;
pub mod membership;
pub mod node;
pub mod observer;
pub mod peer;
mod promise;
pub mod record;
pub mod remediation;
mod terms;
mod time;
mod witness_set;

pub use deprecated::root::*;
pub use promise::{BootId, DeviceId, LeasePromise, Promise, Seat, State};
pub use terms::{Intervals, Settings, Terms, Timeouts};
pub use time::{Seen, Time};
pub use witness_set::{LeaseRecord, MAX_PEERS, Peer, WitnessSet};
