//! The API writes that the assignment controller makes.

use crate::cluster::Cache;
use crate::common::{ApiClient, ApiResult, delete_if};
use crate::reasons::Reason;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::rbac::v1::Role;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use kube::api::{ObjectMeta, Patch, PatchParams};
use sbd_api::lease::{Annotation, Assignment};
use sbd_api::{SBDConfig, names};
use sbd_service::clock;
use serde_json::{Value, json};
use std::collections::BTreeSet;

#[derive(Debug, PartialEq)]
pub enum Write {
    /// Creates a node's Lease with this assignment: its config, slot and roles.
    CreateLease(Assignment),
    /// Changes the assignment, if the Lease still has this resource version.
    UpdateLease(Assignment, String),
    /// Deletes the Lease, if it still has this resource version.
    DeleteLease(String),
    /// A merge patch of the Node.
    PatchNode(Value),
    /// Sets the Node's SBRStorageUnhealthy condition to this status and message.
    StorageUnhealthy(bool, String),
    /// Removes the Node's SBRStorageUnhealthy condition.
    RemoveStorageCondition,
    /// Sets the nodes that the observers' Role names.
    AuthorizeObservers(BTreeSet<String>),
}

impl Write {
    /// Makes the write. `name` is that of the Lease, the Node or the Role.
    pub async fn apply(self, api: &ApiClient, cache: &Cache, name: &str) -> ApiResult {
        let (leases, nodes) = (api.ours::<Lease>(), api.all::<Node>());
        match self {
            // The Lease has no owner, because it must outlive the config for as long as the agent is armed.
            Self::CreateLease(assignment) => {
                let metadata = ObjectMeta { name: Some(name.into()), ..lease_metadata(&assignment) };
                let lease = api.create(leases, &Lease { metadata, spec: None }).await?;
                // The next pass must not give this slot out again, even if the watch is behind.
                let mut cluster = cache.borrow_mut();
                let view = cluster.leases.get_or_default(name);
                // If the watch has already brought the Lease, its version may be newer, and stays.
                if view.lease.resource_version.is_empty() {
                    view.update((&lease).into(), assignment.config, clock::now());
                }
                Ok(())
            }
            Self::UpdateLease(assignment, version) => {
                let metadata = ObjectMeta { resource_version: Some(version), ..lease_metadata(&assignment) };
                api.merge(leases, name, json!({ "metadata": metadata })).await.map(drop)
            }
            Self::DeleteLease(version) => api.delete(leases, name, &delete_if(None, Some(version))).await,
            Self::PatchNode(patch) => api.merge(nodes, name, patch).await.map(drop),
            Self::StorageUnhealthy(is_lost, message) => {
                let now = Time(jiff::Timestamp::now());
                let reason = if is_lost { Reason::DeviceLost } else { Reason::DeviceNotLost };
                let condition = json!({
                    "type": names::STORAGE_UNHEALTHY, "status": if is_lost { "True" } else { "False" },
                    "reason": reason.as_str(), "message": message,
                    "lastHeartbeatTime": now, "lastTransitionTime": now,
                });
                let patch = Patch::Strategic(json!({ "status": { "conditions": [condition] } }));
                api.call(nodes.patch_status(name, &PatchParams::default(), &patch)).await.map(drop)
            }
            Self::RemoveStorageCondition => {
                let patch = Patch::Strategic(sbd_api::node::remove_storage_condition());
                api.call(nodes.patch_status(name, &PatchParams::default(), &patch)).await.map(drop)
            }
            Self::AuthorizeObservers(observers) => {
                let rule = json!({
                    "apiGroups": [SBDConfig::group(&())], "resources": ["observers"], "verbs": ["act"], "resourceNames": observers,
                });
                // A rule with no resource names would authorize every node.
                let rules = if observers.is_empty() { vec![] } else { vec![rule] };
                api.merge(api.ours::<Role>(), name, json!({ "rules": rules })).await.map(drop)
            }
        }
    }
}

/// The label and the annotation that hold an assignment. The config label is never removed, so that the
/// observers still watch a node that is leaving its config.
fn lease_metadata(assignment: &Assignment) -> ObjectMeta {
    let labels = assignment.config.clone().map(|config| [(names::CONFIG.into(), config)].into());
    let annotations = Some([(Assignment::KEY.into(), assignment.encode())].into());
    ObjectMeta { labels, annotations, ..ObjectMeta::default() }
}
