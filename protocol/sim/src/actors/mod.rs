//! The simulated machines, and the programs that run in a cluster.
//!
//! The agent, the observer and the operator call `sbd_protocol` for their decisions, as the real binaries do.
//! The loops around those calls are the simulator's own.

pub mod agent;
pub mod kube_controllers;
pub mod kubelet;
pub mod machine;
mod observer;
pub mod operator;
pub mod operator_writes;
pub mod peer_offers;
