//! Guards against remediations that must not be carried out. It refuses those over the limit for one node.
//! It also records each remediation's boot in an annotation. A backup keeps that but drops the status, so a
//! restored copy resets no later boot.

use super::context::Context;
use super::non_fencing_status;
use crate::cluster::{Cluster, MAX_OPEN_PER_NODE, is_deleting, is_finished_degrade, is_open};
use crate::common::{ApiResult, Task};
use crate::metrics::Outcome;
use crate::reasons::Reason;
use futures::StreamExt;
use kube::ResourceExt;
use sbd_api::remediation::Phase;
use sbd_api::{StorageBasedRemediation as Remediation, names};
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

/// The value of [`names::ACCEPTED_BOOT`] once a remediation may start nothing more.
const NO_BOOT: &str = "none";

const INTERVAL: Duration = Duration::from_millis(500);
const CONCURRENCY: usize = 4;

enum Write {
    /// Fails the remediation, because its node has too many open ones.
    Refuse,
    /// Sets [`names::ACCEPTED_BOOT`] to this value.
    RecordBoot(String),
}

/// Runs until the process exits. It is a separate task, so that no failover waits for these writes.
pub async fn guard_requests(ctx: &Context<'_>) {
    let reconcile = async |(request, write): (Remediation, Write)| {
        ctx.api.reconcile(Task::Remediation, &request.name_any(), apply(ctx, request, write)).await;
    };
    loop {
        tokio::time::sleep(INTERVAL).await;
        if ctx.cache.borrow().is_synced && ctx.leadership.is_leader() {
            let writes = plan(&ctx.cache.borrow());
            futures::stream::iter(writes).for_each_concurrent(CONCURRENCY, reconcile).await;
        }
    }
}

fn plan(cluster: &Cluster) -> Vec<(Remediation, Write)> {
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for request in cluster.remediations.values().filter(|request| is_open(request)) {
        by_node.entry(request.node_name()).or_default().push(request);
    }
    let surplus = by_node.values_mut().flat_map(|open| cluster.split_off_surplus(open));
    let unrecorded = (cluster.remediations.values().chain(cluster.degrade_requests.values()))
        .filter_map(|request| Some((request, Write::RecordBoot(boot_to_record(request)?.into()))));
    let all = surplus.map(|request| (request, Write::Refuse)).chain(unrecorded);
    all.map(|(request, write)| (request.clone(), write)).collect()
}

/// The value to give [`names::ACCEPTED_BOOT`], if that annotation must change.
fn boot_to_record(request: &Remediation) -> Option<&str> {
    let status = request.status.as_ref().filter(|_| !is_deleting(request))?;
    let recorded = request.annotations().get(names::ACCEPTED_BOOT).map(String::as_str);
    if status.phase == Some(Phase::Failed) || is_finished_degrade(request) {
        return if recorded == Some(NO_BOOT) { None } else { Some(NO_BOOT) };
    }
    // A remediation that names its boot in its spec needs no annotation.
    status.boot_id.as_deref().filter(|_| recorded.is_none() && request.spec.boot_id.is_none())
}

async fn apply(ctx: &Context<'_>, mut request: Remediation, write: Write) -> ApiResult {
    if let Write::RecordBoot(boot) = write {
        let patch =
            json!({ "metadata": { "uid": request.uid(), "annotations": { names::ACCEPTED_BOOT: boot } } });
        return ctx.api.merge(ctx.api.api_of(&request), &request.name_any(), patch).await.map(drop);
    }
    // The refusal names the current boot. After a rollback, an operator that does not know this
    // reason can then act on no later boot.
    if let Some(node) = ctx.cache.borrow().nodes.get(request.node_name()) {
        let status = request.status.get_or_insert_default();
        status.node_uid = Some(node.uid.to_string());
        status.boot_id = node.boot.map(|boot| boot.to_string());
    }
    let message = format!(
        "nothing was done, because the node already has {MAX_OPEN_PER_NODE} open remediations: watch one of those, or delete some and create this one again"
    );
    let update = Reason::TooManyRemediations.condition(None, message);
    if non_fencing_status::write(ctx.api, &request, Phase::Failed, &update).await? {
        ctx.metrics.count_outcome(Outcome::Failed);
    }
    Ok(())
}
