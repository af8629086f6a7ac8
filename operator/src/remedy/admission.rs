//! Lets one remediation past the brakes at a time, even while two replicas both think that they lead.
//!
//! An admission is a write to a remediation's status, and the API server may hold that write for half
//! a minute. So each one is first announced on a Lease, by compare-and-swap. Whoever admits next makes
//! sure that the announced write has landed or never can, and only then counts the nodes that are out.

use super::sight::Sight;
use super::{POLL, act, decide, reasons};
use crate::Operator;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use sbd_api::StorageBasedRemediation as Remediation;
use sbd_api::lease::{Admission, Annotation};
use sbd_protocol::remediation::Step;
use sbd_service::{ApiError, Lenient};
use serde_json::json;
use std::collections::BTreeSet;
use tokio::sync::Mutex;

pub const LEASE: &str = "sbd-operator-admission";

/// `turn` keeps this replica's own admissions from competing for the Lease.
pub async fn admit(operator: &Operator, turn: &Mutex<()>, sight: &Sight) -> Result<(), ApiError> {
    let (_turn, api) = (turn.lock().await, &operator.api);
    let lease = api.get(api.namespaced::<Lease>(&operator.options.namespace), LEASE).await?;
    if let Some(last) = lease.as_ref().and_then(Admission::read) {
        settle(operator, &last).await?;
    }
    let admitted = list_admitted(operator).await?;
    let step = decide(operator, sight, &operator.take_census(), &admitted);
    match step {
        Step::Record(id, record) if operator.leadership.is_ours() => {
            if let Some(remediation) = sight.remediation(id).filter(|_| record.is_admitted) {
                announce(operator, lease, remediation).await?;
            }
            act::take(operator, sight, &step).await
        }
        // The mirror is behind that list, and would only bring us here again.
        _ => {
            tokio::time::sleep(POLL / 4).await;
            Ok(())
        }
    }
}

/// If the announced write has not landed, this changes the remediation so that it no longer can.
async fn settle(operator: &Operator, last: &Admission) -> Result<(), ApiError> {
    let (api, version) = (&operator.api, &last.resource_version);
    let remediations = api.namespaced::<Lenient<Remediation>>(&last.namespace);
    let found = api.call(remediations.get_opt(&last.name)).await?;
    if found.is_none_or(|found| found.resource_version().as_ref() != Some(version)) {
        return Ok(());
    }
    let message = format!("checking the brakes again, as the admission of version {version} did not finish");
    let patch = json!({ "metadata": { "resourceVersion": version }, "status": { "message": message } });
    api.call(remediations.patch_status(&last.name, &PatchParams::default(), &Patch::Merge(patch)))
        .await
        .map(drop)
}

/// The nodes whose remediations have passed the brakes and are still under way.
async fn list_admitted(operator: &Operator) -> Result<BTreeSet<String>, ApiError> {
    let listed =
        operator.api.call(operator.api.all::<Lenient<Remediation>>().list(&ListParams::default())).await?;
    let under_way = listed.into_iter().filter_map(|entry| entry.object.ok()).filter(|remediation| {
        let record = reasons::record(remediation);
        record.is_admitted && !record.stage.is_final() && !record.has_succeeded()
    });
    Ok(under_way.map(|remediation| remediation.node_name().into()).collect())
}

/// Fails with a conflict if another replica has announced an admission since `lease` was read.
async fn announce(
    operator: &Operator,
    lease: Option<Lease>,
    remediation: &Remediation,
) -> Result<(), ApiError> {
    let admission = Admission {
        namespace: remediation.namespace().unwrap_or_default(),
        name: remediation.name_any(),
        resource_version: remediation.resource_version().unwrap_or_default(),
    };
    let metadata = ObjectMeta {
        name: Some(LEASE.into()),
        resource_version: lease.as_ref().and_then(ResourceExt::resource_version),
        annotations: Some([(Admission::KEY.into(), admission.encode())].into()),
        ..ObjectMeta::default()
    };
    let (leases, new) =
        (operator.api.namespaced::<Lease>(&operator.options.namespace), Lease { metadata, spec: None });
    match lease {
        Some(_) => operator.api.call(leases.replace(LEASE, &PostParams::default(), &new)).await.map(drop),
        None => operator.api.call(leases.create(&PostParams::default(), &new)).await.map(drop),
    }
}
