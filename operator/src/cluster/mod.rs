//! The operator's cache of the cluster, and what can be worked out from it. Nothing here does I/O.

mod attachments;
mod by_name;
mod cache;
mod etcd_health;
mod facts;
#[cfg(test)]
pub mod fixture;
mod fleet_health;
mod key_secret;
mod peers;
mod power_config;
mod power_record;
mod progress;
mod remediations;
mod requests;
mod vanishing;

pub use attachments::{Attachment, claim_name};
pub use cache::{Cache, Cluster, ConfigView, LeaseView, is_deleting, lease_duration, renewal};
pub use etcd_health::EtcdHealth;
pub use facts::{cached_facts, lease_facts, node_facts, remediation_facts, unhealthy_conditions};
pub use facts::{depends_on_workloads, is_cordoned_by_others};
pub use fleet_health::{FleetHealth, Group, Member, list_names, list_names_with};
pub use key_secret::KeySecret;
pub use peers::{OPERATOR_SELECTOR, OperatorPod};
pub use power_config::PowerMethod;
pub use power_record::PowerRecord;
pub use progress::{BRAKES, EXEMPTIONS, brake_label, exemption_label_and_reason};
pub use progress::{power_status, progress, stage_reason, targets_current_boot};
pub use requests::{MAX_OPEN_PER_NODE, asked_boot};
pub use requests::{is_finished_degrade, is_from_health_check, is_open};
