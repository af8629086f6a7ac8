//! Real Kubernetes on one machine, at two levels: a [`ControlPlane`] with no nodes, which needs no
//! root, and a [`Lab`] with three nodes whose power, network, storage and watchdog can fail.

pub mod bmc;
mod child;
mod client;
mod cluster;
mod control_plane;
pub mod demo;
mod ensemble;
mod fault;
mod hardware;
mod internal;
mod kubectl;
mod lab;
mod ledger;
mod metrics;
mod node;
pub mod paths;
mod process;
pub mod product;
mod proxy;
mod release;
mod resources;
pub mod sandbox;
mod time;
mod watch;
mod workload;

pub use child::Process;
pub use client::Cluster;
pub use control_plane::ControlPlane;
pub use ensemble::Ensemble;
pub use fault::{
    ApiAction, Fault, KubeletAction, Node, Nodes, Power, Reset, ResetCause, StorageMode, WatchdogMode,
    Witness,
};
pub use hardware::Board;
#[doc(hidden)]
pub use internal::Internal;
pub use kubectl::Kubectl;
pub use lab::Lab;
pub use ledger::{Ledger, Run};
pub use metrics::metric;
pub use process::{Output, append_to};
pub use release::Release;
pub use resources::{condition, seconds};
pub use time::{holds_for, unix_time, wait_for};
pub use watch::Watch;
pub use workload::Workload;

/// A static busybox, present on every node.
pub const BUSYBOX_IMAGE: &str = "lab.invalid/busybox:1";
/// The storage class whose volumes all nodes share.
pub const STORAGE_CLASS: &str = "shared";
/// On every node, the file that resets it when `b` is written there.
pub const SYSRQ_PATH: &str = "/run/lab/hardware/sysrq-trigger";
