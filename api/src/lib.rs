//! The Kubernetes resources of sbd-operator, and the records that it stores on Leases and Nodes. This crate
//! has only types and names: it makes no API calls.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their types")]

pub mod agent_pods;
mod boot_history;
pub mod conditions;
pub mod config;
pub mod crd;
mod deprecated;
mod duration;
pub mod etcd;
pub mod incident;
pub mod lease;
pub mod names;
pub mod node;
mod node_peers;
pub mod peers;
pub mod protection;
mod reasons;
pub mod remediation;
mod text;
mod validation;

pub use config::SBDConfig;
#[allow(deprecated)]
pub use deprecated::show;
pub use duration::{GoDuration, format_duration};
pub use etcd::EtcdMembership;
pub use incident::SBDIncident;
pub use reasons::AgentReason;
pub use remediation::{StorageBasedRemediation, StorageBasedRemediationTemplate};
pub use text::{MAX_MESSAGE_CHARS, shorten};
