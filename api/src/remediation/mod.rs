//! The `StorageBasedRemediation` resource, which is a request to fence one boot of one node.

mod spec;
mod status;
mod template;

#[allow(deprecated)]
pub use crate::deprecated::Sequel;
pub use spec::{Action, Reason, RemediationSpec, StorageBasedRemediation};
pub use status::{Evidence, EvidenceKind, FollowUpJob, Outcome, Phase, PowerStatus, RemediationStatus};
pub use template::{StorageBasedRemediationTemplate, Template, TemplateSpec};
