//! Gives each node its Lease, its slot and its duties, and shows on the Node how it stands.

mod duties;
mod marks;
mod plan;

use crate::Operator;
use crate::cluster::Census;
use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::rbac::v1::Role;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::{Resource, ResourceExt};
use plan::Write;
use sbd_api::lease::{Annotation, Assignment, NodeLease};
use sbd_api::{SBDConfig, names};
use sbd_service::{ApiError, clock};
use serde_json::json;

/// The admission policy asks this Role which agents may write evidence.
pub const OBSERVER_ROLE: &str = "sbd-observers";

const CONCURRENCY: usize = 16;

pub async fn reconcile(operator: &Operator, census: &Census) {
    let writes = plan::plan(&operator.cluster.borrow(), census);
    let each = futures::stream::iter(writes).for_each_concurrent(CONCURRENCY, |(name, write)| async move {
        if operator.leadership.is_ours()
            && let Err(error) = apply(operator, &name, write).await
        {
            operator.note_failure("roster", &name, &error);
        }
    });
    each.await;
}

async fn apply(operator: &Operator, name: &str, write: Write) -> Result<(), ApiError> {
    let (api, namespace) = (&operator.api, &operator.options.namespace);
    let leases = api.namespaced::<Lease>(namespace);
    match write {
        Write::CreateLease(assignment) => create_lease(operator, name, &assignment).await,
        Write::Assign { version, assignment } => {
            let mut patch = json!({ "metadata": metadata(&assignment) });
            if let Some(metadata) = patch.get_mut("metadata").and_then(|it| it.as_object_mut()) {
                metadata.insert("resourceVersion".into(), version.into());
            }
            api.merge(leases, name, patch).await.map(drop)
        }
        Write::DeleteLease { version } => {
            let unchanged = DeleteParams::default()
                .preconditions(Preconditions { resource_version: Some(version), uid: None });
            api.call(leases.delete(name, &unchanged)).await.map(drop)
        }
        Write::Mark(metadata) => {
            api.merge(api.all::<Node>(), name, json!({ "metadata": metadata })).await.map(drop)
        }
        Write::StorageUnhealthy(problem) => set_storage_condition(operator, name, problem).await,
        Write::License(observers) => {
            // A rule that names nobody would be for everybody.
            let rule = json!({
                "apiGroups": [SBDConfig::group(&())], "resources": ["observers"], "verbs": ["act"], "resourceNames": observers,
            });
            let rules = if observers.is_empty() { vec![] } else { vec![rule] };
            api.merge(api.namespaced::<Role>(namespace), name, json!({ "rules": rules })).await.map(drop)
        }
    }
}

/// A Lease keeps its last config label, so that the observers still watch a node that is leaving.
fn metadata(assignment: &Assignment) -> ObjectMeta {
    ObjectMeta {
        labels: assignment.config.clone().map(|config| [(names::CONFIG.into(), config)].into()),
        annotations: Some([(Assignment::KEY.into(), assignment.encode())].into()),
        ..ObjectMeta::default()
    }
}

/// It has no owner, since it must outlive the config for as long as the agent is armed.
async fn create_lease(operator: &Operator, name: &str, assignment: &Assignment) -> Result<(), ApiError> {
    let lease =
        Lease { metadata: ObjectMeta { name: Some(name.into()), ..metadata(assignment) }, spec: None };
    let leases = operator.api.namespaced::<Lease>(&operator.options.namespace);
    let lease = operator.api.call(leases.create(&PostParams::default(), &lease)).await?;
    // The next pass must not give this slot out again, even if the watch is behind.
    let mut cluster = operator.cluster.borrow_mut();
    let view = cluster.leases.entry(lease.name_any()).or_default();
    if view.lease.resource_version.is_empty() {
        view.see(NodeLease::from(&lease), assignment.config.clone(), clock::now());
    }
    Ok(())
}

async fn set_storage_condition(
    operator: &Operator,
    name: &str,
    problem: Option<String>,
) -> Result<(), ApiError> {
    let now = Time(jiff::Timestamp::now());
    let (status, reason) =
        if problem.is_some() { ("True", "DeviceLost") } else { ("False", "DeviceNotLost") };
    let condition = json!({
        "type": names::STORAGE_UNHEALTHY, "status": status, "reason": reason,
        "message": problem.as_deref().unwrap_or("the node does not lack an SBD device that others have"),
        "lastHeartbeatTime": now, "lastTransitionTime": now,
    });
    let patch = Patch::Strategic(json!({ "status": { "conditions": [condition] } }));
    operator
        .api
        .call(operator.api.all::<Node>().patch_status(name, &PatchParams::default(), &patch))
        .await
        .map(drop)
}
