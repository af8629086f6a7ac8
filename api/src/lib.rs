//! The Kubernetes resources of sbd-operator, and what it keeps on Leases and Nodes. No client.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their types")]

pub mod conditions;
pub mod config;
pub mod crd;
mod duration;
pub mod etcd;
pub mod lease;
pub mod names;
pub mod node;
pub mod protection;
mod reasons;
pub mod remediation;
mod text;

pub use config::SBDConfig;
pub use duration::{GoDuration, format_duration};
pub use etcd::EtcdMembership;
pub use reasons::AgentReason;
pub use remediation::{StorageBasedRemediation, StorageBasedRemediationTemplate};
pub use text::{MAX_MESSAGE_CHARS, shorten};
