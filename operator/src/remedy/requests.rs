//! Guards against requests that must not be served: too many for one node, or restored from a backup.

use super::{outcome, reasons};
use crate::cluster::Cluster;
use crate::{Operator, notice};
use futures::StreamExt;
use kube::ResourceExt;
use sbd_api::conditions::ConditionUpdate;
use sbd_api::remediation::Phase;
use sbd_api::{StorageBasedRemediation as Remediation, names};
use sbd_protocol::BootId;
use sbd_service::ApiError;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

/// Each step of a failover reads all of its node's open remediations, so their number is limited.
const MAX_OPEN_PER_NODE: usize = 10;

/// The value of [`names::ACCEPTED_BOOT`] once a remediation may start nothing more.
const NO_BOOT: &str = "none";

const INTERVAL: Duration = Duration::from_millis(500);
const CONCURRENCY: usize = 4;

/// A remediation that only someone's finalizer keeps counts as deleted.
pub fn is_open(remediation: &Remediation) -> bool {
    remediation.is_fence()
        && remediation.metadata.deletion_timestamp.is_none()
        && !remediation.status.as_ref().is_some_and(|status| reasons::stage(status).is_final())
}

/// The node's open remediations that are worked on.
pub fn served<'a>(cluster: &'a Cluster, node: &'a str) -> Vec<&'a Remediation> {
    let open = cluster.remediations_of(node).filter(|remediation| is_open(remediation));
    split(cluster, open.collect()).0
}

/// Divides one node's open remediations into those that are served and the surplus. One that was
/// accepted is always served, and so is our own, or a flood of requests could block a failover.
fn split<'a>(cluster: &Cluster, open: Vec<&'a Remediation>) -> (Vec<&'a Remediation>, Vec<&'a Remediation>) {
    if open.len() <= MAX_OPEN_PER_NODE {
        return (open, Vec::new());
    }
    let (mut served, mut waiting): (Vec<_>, Vec<_>) = open.into_iter().partition(|remediation| {
        let trigger = remediation.labels().get(names::TRIGGER).map(String::as_str);
        let is_ours = matches!(trigger, Some(names::TRIGGER_PROOF | names::TRIGGER_UNHEALTHY))
            && remediation.metadata.namespace.as_ref() == Some(&cluster.namespace);
        is_ours || reasons::record(remediation).target.is_some()
    });
    waiting.sort_by_key(|remediation| remediation.creation_timestamp());
    let room = MAX_OPEN_PER_NODE.saturating_sub(served.len()).min(waiting.len());
    served.extend(waiting.drain(..room));
    (served, waiting)
}

/// The only boot that the remediation may be accepted for. Text that is no boot id matches no boot.
pub fn asked_boot(remediation: &Remediation) -> Option<BootId> {
    let text = remediation.annotations().get(names::ACCEPTED_BOOT).or(remediation.spec.boot_id.as_ref())?;
    Some(text.parse().unwrap_or_default())
}

pub fn wrong_boot_message(remediation: &Remediation) -> &'static str {
    if remediation.annotations().contains_key(names::ACCEPTED_BOOT) {
        "this is a copy of an earlier remediation, such as one restored from a backup, so nothing was done: create a new one to fence the node"
    } else {
        "spec.bootID is not the Node's current boot, so nothing was done"
    }
}

/// The value to give [`names::ACCEPTED_BOOT`], if that must change.
fn boot_to_record(remediation: &Remediation) -> Option<&str> {
    let status = remediation.status.as_ref().filter(|_| remediation.metadata.deletion_timestamp.is_none())?;
    let recorded = remediation.annotations().get(names::ACCEPTED_BOOT).map(String::as_str);
    if status.phase == Some(Phase::Failed) || notice::is_over(remediation) {
        Some(NO_BOOT).filter(|_| recorded != Some(NO_BOOT))
    } else {
        status.boot_id.as_deref().filter(|_| recorded.is_none() && remediation.spec.boot_id.is_none())
    }
}

enum Task {
    Refuse,
    RecordBoot(String),
}

/// Runs until the process exits. It is apart from the failover, which never waits for these writes.
pub async fn guard_requests(operator: &Operator) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        if !operator.is_synced.get() || !operator.leadership.is_ours() {
            continue;
        }
        let tasks = tasks(&operator.cluster.borrow());
        let run = async |(remediation, task): (Remediation, Task)| {
            let result = match task {
                Task::Refuse => refuse(operator, &remediation).await,
                Task::RecordBoot(boot) => record_boot(operator, &remediation, &boot).await,
            };
            result.unwrap_or_else(|error| operator.note_failure("remedy", &remediation.name_any(), &error));
        };
        futures::stream::iter(tasks).for_each_concurrent(CONCURRENCY, run).await;
    }
}

fn tasks(cluster: &Cluster) -> Vec<(Remediation, Task)> {
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for remediation in cluster.remediations.values().filter(|remediation| is_open(remediation)) {
        by_node.entry(remediation.node_name()).or_default().push(remediation);
    }
    let surplus = by_node.into_values().flat_map(|open| split(cluster, open).1);
    let unrecorded = (cluster.remediations.values().chain(cluster.notices.values()))
        .filter_map(|remediation| Some((remediation, Task::RecordBoot(boot_to_record(remediation)?.into()))));
    let all = surplus.map(|remediation| (remediation, Task::Refuse)).chain(unrecorded);
    all.map(|(remediation, task)| (remediation.clone(), task)).collect()
}

async fn refuse(operator: &Operator, remediation: &Remediation) -> Result<(), ApiError> {
    let mut refused = remediation.clone();
    // After a rollback, an operator that does not know this reason can then act on no later boot.
    if let Some(node) = operator.cluster.borrow().nodes.get(remediation.node_name()) {
        let status = refused.status.get_or_insert_default();
        (status.node_uid, status.boot_id) =
            (Some(node.uid.to_string()), node.boot.map(|boot| boot.to_string()));
    }
    let message = format!(
        "the node already has {MAX_OPEN_PER_NODE} open remediations, so nothing was done: follow one of those, or delete some and create this again"
    );
    let verdict = ConditionUpdate::new(None, reasons::TOO_MANY, message);
    if outcome::write(operator, &refused, Phase::Failed, verdict).await? {
        operator.metrics.outcomes.with_label_values(&["failed"]).inc();
    }
    Ok(())
}

async fn record_boot(operator: &Operator, remediation: &Remediation, boot: &str) -> Result<(), ApiError> {
    let api = operator.api.namespaced::<Remediation>(&remediation.namespace().unwrap_or_default());
    let metadata = json!({ "uid": remediation.uid(), "annotations": { names::ACCEPTED_BOOT: boot } });
    operator.api.merge(api, &remediation.name_any(), json!({ "metadata": metadata })).await.map(drop)
}
