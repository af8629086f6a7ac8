//! Lets one remediation past the brakes at a time, even while two replicas both think that they lead.
//!
//! An admission is a write to a remediation's status, and the API server may hold that write for half
//! a minute. So each admission is first announced on a Lease, by compare-and-swap. The next admission makes
//! sure that the announced write has landed or never can, and only then counts the nodes that are out.

use super::context::Context;
use super::snapshot::Snapshot;
use super::steps;
use crate::cluster::progress;
use crate::common::{ApiClient, ApiResult};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use sbd_api::StorageBasedRemediation as Remediation;
use sbd_api::lease::{Admission, Annotation};
use sbd_protocol::remediation::Step;
use sbd_service::Lenient;
use serde_json::json;
use std::collections::BTreeSet;
use std::time::Duration;

pub const LEASE: &str = "sbd-operator-admission";

/// How long to wait for the cache when it is behind the API.
const CACHE_WAIT: Duration = Duration::from_millis(250);

/// Checks the brakes again against a fresh list of remediations, and records the result.
pub async fn admit(ctx: &Context<'_>, snapshot: &Snapshot) -> ApiResult {
    let (_lock, api) = (ctx.state.admission_lock.lock().await, ctx.api);
    let lease = api.get(api.ours::<Lease>(), LEASE).await?;
    if let Some(last) = lease.as_ref().and_then(Admission::read) {
        cancel_if_pending(api, &last).await?;
    }
    let admitted = list_admitted(api).await?;
    let step = snapshot.next_step(ctx, &ctx.fleet.refresh(), &admitted);
    if let Step::Record(id, progress) = step
        && ctx.leadership.is_leader()
    {
        if let Some(remediation) = snapshot.remediation(id).filter(|_| progress.is_admitted) {
            announce(api, lease, remediation).await?;
        }
        return steps::take(ctx, snapshot, &step).await;
    }
    // The cache is behind that list. Without a pause, it would lead here again at once.
    tokio::time::sleep(CACHE_WAIT).await;
    Ok(())
}

/// If the announced write has not landed, this changes the remediation so that it no longer can.
async fn cancel_if_pending(api: &ApiClient, last: &Admission) -> ApiResult {
    let (all, version) = (api.namespaced::<Lenient<Remediation>>(&last.namespace), &last.resource_version);
    let found = api.call(all.get_opt(&last.name)).await?;
    if found.is_none_or(|found| found.resource_version().as_ref() != Some(version)) {
        return Ok(());
    }
    let message = format!("checking the brakes again, because the check of version {version} did not finish");
    let patch = json!({ "metadata": { "resourceVersion": version }, "status": { "message": message } });
    api.call(all.patch_status(&last.name, &PatchParams::default(), &Patch::Merge(patch))).await.map(drop)
}

/// The nodes whose remediations have passed the brakes and are still under way.
async fn list_admitted(api: &ApiClient) -> ApiResult<BTreeSet<String>> {
    let listed = api.list::<Remediation>(api.all(), &ListParams::default()).await?;
    let under_way = listed.into_iter().filter(|remediation| {
        let progress = progress(remediation);
        progress.is_admitted && !progress.stage.is_final() && !progress.has_succeeded()
    });
    Ok(under_way.map(|remediation| remediation.node_name().into()).collect())
}

/// Writes the coming admission on the Lease. It fails with a conflict if another replica has announced
/// one since `lease` was read.
async fn announce(api: &ApiClient, lease: Option<Lease>, remediation: &Remediation) -> ApiResult {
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
    let new = Lease { metadata, spec: None };
    match lease {
        Some(_) => api.call(api.ours().replace(LEASE, &PostParams::default(), &new)).await.map(drop),
        None => api.create(api.ours(), &new).await.map(drop),
    }
}
