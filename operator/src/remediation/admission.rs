//! The API calls with which [`remediation::admit`] lets one remediation past the brakes at a time.

use super::context::Context;
use super::snapshot::Snapshot;
use super::steps;
use crate::cluster::progress;
use crate::common::{ApiResult, Queue};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use sbd_api::StorageBasedRemediation as Remediation;
use sbd_api::lease::{Admission, Annotation};
use sbd_protocol::remediation::{self, AdmissionApi, RemediationId, Step};
use sbd_service::{ApiError, Lenient, clock};
use serde_json::json;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::sync::MutexGuard;

/// The Lease on which each admission is announced first, so that two replicas cannot admit at once.
pub const LEASE: &str = "sbd-operator-admission";

/// How long to wait for the cache when it is behind the API.
const CACHE_WAIT: Duration = Duration::from_millis(250);

/// How often a node that waits for its turn is checked for new evidence. After such a wait, it is read again.
const LONG_WAIT: Duration = Duration::from_secs(1);

/// Checks the brakes again against a fresh list of remediations, and records the result.
pub async fn admit(ctx: &Context<'_>, queue: &Queue, snapshot: &Snapshot) -> ApiResult {
    // Hundreds of requests may wait here, and the release of a dead node must not wait behind them.
    let begun = clock::now();
    let Some(_lock) = queue.step_aside(wait_for_turn(ctx, snapshot)).await else { return Ok(()) };
    let mut reread = None;
    if clock::now() > begun + LONG_WAIT {
        let fresh = reread.insert(Snapshot::fresh(ctx, &snapshot.name, false).await?);
        super::update_timers(ctx, fresh);
        if !fresh.next_step(ctx, &ctx.fleet.recent(), &BTreeSet::new()).is_admission(&fresh.facts) {
            return Ok(());
        }
    }
    let snapshot = reread.as_ref().unwrap_or(snapshot);
    let has_written = remediation::admit(&Calls { ctx, snapshot }).await?;
    if !has_written {
        // The cache is behind the fresh list. Without a pause, the same admission would be tried at once.
        tokio::time::sleep(CACHE_WAIT).await;
    }
    Ok(())
}

/// Waits for the lock. Returns `None` if evidence comes meanwhile, since a dead node needs no admission.
async fn wait_for_turn<'a>(ctx: &'a Context<'_>, snapshot: &Snapshot) -> Option<MutexGuard<'a, ()>> {
    let has_evidence =
        |request: &Remediation| request.status.as_ref().is_some_and(|status| status.evidence.is_some());
    let known = snapshot.remediations.iter().filter(|request| has_evidence(request)).count();
    let mut lock = std::pin::pin!(ctx.state.admission_lock.lock());
    loop {
        if let Ok(guard) = tokio::time::timeout(LONG_WAIT, &mut lock).await {
            return Some(guard);
        }
        if ctx
            .cache
            .borrow()
            .served(&snapshot.name)
            .into_iter()
            .filter(|request| has_evidence(request))
            .count()
            > known
        {
            return None;
        }
    }
}

/// The API calls for one node's admission. [`AdmissionApi`] says what each must do.
struct Calls<'a> {
    ctx: &'a Context<'a>,
    snapshot: &'a Snapshot,
}

impl AdmissionApi for Calls<'_> {
    type Error = ApiError;
    /// This is `None` if the Lease does not exist yet.
    type Version = Option<String>;

    async fn settle_last(&self) -> ApiResult<Option<String>> {
        let api = self.ctx.api;
        let Some(lease) = api.get(api.ours::<Lease>(), LEASE).await? else { return Ok(None) };
        // If the announced remediation is unchanged, its write may still be on its way. Any change of the
        // status gives it a new version, so that the write fails.
        if let Some(Admission { namespace, name, resource_version: version }) = Admission::read(&lease)
            && let all = api.namespaced::<Lenient<Remediation>>(&namespace)
            && let Some(found) = api.call(all.get_opt(&name)).await?
            && found.resource_version().as_ref() == Some(&version)
        {
            let message =
                format!("checking the brakes again, because the check of version {version} did not finish");
            let patch =
                json!({ "metadata": { "resourceVersion": version }, "status": { "message": message } });
            api.call(all.patch_status(&name, &PatchParams::default(), &Patch::Merge(patch))).await?;
        }
        Ok(lease.metadata.resource_version)
    }

    async fn plan_with_fresh_list(&self) -> ApiResult<Step> {
        let listed = self.ctx.api.list::<Remediation>(self.ctx.api.all(), &ListParams::default()).await?;
        let admitted = listed.iter().filter(|remediation| progress(remediation).is_being_carried_out());
        let also_out = admitted.map(|remediation| remediation.node_name().into()).collect();
        Ok(self.snapshot.next_step(self.ctx, &self.ctx.fleet.refresh(), &also_out))
    }

    fn is_leader(&self) -> bool {
        self.ctx.leadership.is_leader()
    }

    async fn announce(&self, resource_version: Option<String>, id: RemediationId) -> ApiResult {
        let (api, Some(remediation)) = (self.ctx.api, self.snapshot.remediation(id)) else { return Ok(()) };
        let admission = Admission {
            namespace: remediation.namespace().unwrap_or_default(),
            name: remediation.name_any(),
            resource_version: remediation.resource_version().unwrap_or_default(),
        };
        let annotations = Some([(Admission::KEY.into(), admission.encode())].into());
        let metadata =
            ObjectMeta { name: Some(LEASE.into()), resource_version, annotations, ..ObjectMeta::default() };
        let lease = Lease { metadata, spec: None };
        match lease.metadata.resource_version {
            Some(_) => api.call(api.ours().replace(LEASE, &PostParams::default(), &lease)).await.map(drop),
            None => api.create(api.ours(), &lease).await.map(drop),
        }
    }

    async fn write(&self, step: Step) -> ApiResult {
        steps::take(self.ctx, self.snapshot, &step).await.map(drop)
    }
}
