//! Real Kubernetes on one machine, at two levels: a [`ControlPlane`] with no nodes, which needs no
//! root, and a `Lab` with three nodes whose power, network, storage and watchdog can fail.

#![allow(dead_code)]

mod control_plane;
mod fault;
mod hardware;
mod kubectl;
pub mod paths;
mod process;
mod time;

pub use control_plane::ControlPlane;
pub use fault::{
    ApiAction, Fault, KubeletAction, Node, Nodes, Power, Reset, ResetCause, StorageMode, WatchdogMode,
    Witness,
};
pub use kubectl::Kubectl;
pub use process::Output;
pub use time::{holds_for, unix_time, wait_for};
