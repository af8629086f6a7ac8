//! The pods that a release removes (R3).

use super::api_errors::Failure;
use crate::Operator;
use crate::cluster::NodeView;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, Toleration};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, Preconditions};
use sbd_api::names;
use sbd_protocol::remediation::Pods;
use sbd_protocol::{BootId, Time};
use sbd_service::{ApiError, Connection, Lenient, clock};
use serde_json::json;
use std::collections::BTreeSet;
use std::time::Duration;

pub const TAINT_VALUE: &str = "nodeshutdown";

/// Given outright, since a pod's own grace period may be zero, which would force it.
const CONDEMNED_FOR_SECONDS: u32 = 30;

/// While the Node cannot be cordoned, the scheduler may put replacements on it. They are deleted
/// this often, which is seldom enough not to spin with a controller that pins its pods to the node.
const RESELECT_AFTER: Duration = Duration::from_secs(10);

/// For all nodes together. More would only queue in the API server, ahead of the nodes' Leases.
pub const CONCURRENCY: usize = 16;
/// Less, so that one node whose deletions hang leaves room for the others.
const CONCURRENCY_PER_NODE: usize = 12;

/// The pods that were on a dead node when this replica first found it cordoned. Later ones never ran on
/// it, and are left to the taint: a controller that pins its pods to the node would supply them for ever.
pub struct Release {
    boot: Option<BootId>,
    uids: BTreeSet<String>,
    selected_at: Time,
    was_cordoned: bool,
}

pub struct Doomed {
    pod: Pod,
}

impl Doomed {
    /// A pod that was forced and is still listed waits only for someone's finalizer.
    fn state(&self) -> Pods {
        match self.pod.metadata.deletion_grace_period_seconds {
            None => Pods::Bound,
            Some(0) => Pods::Gone,
            Some(_) => Pods::Terminating,
        }
    }

    fn name(&self) -> String {
        format!("{}/{}", self.pod.namespace().unwrap_or_default(), self.pod.name_any())
    }

    /// Why it remains after the release.
    pub fn describe(&self) -> String {
        match self.state() {
            Pods::Gone => format!("pod {}, for its finalizers {}", self.name(), json!(self.pod.finalizers())),
            _ => format!("pod {}, which is not deleted yet", self.name()),
        }
    }
}

/// From the API server's cache, which has an index by node. Some releases answer a quorum read by
/// going through every pod in etcd. A stale list is safe: a pod's deletion never goes back, and one
/// that is missed is left to the taint.
pub async fn list(api: &Connection, node: &str) -> Result<Vec<Pod>, ApiError> {
    let bound = ListParams::default().fields(&format!("spec.nodeName={node}")).match_any();
    let pods = api.call(api.all::<Lenient<Pod>>().list(&bound)).await?;
    Ok(pods.into_iter().filter_map(|pod| pod.object.ok()).filter(|pod| !is_spared(pod)).collect())
}

/// Those of `pods` that the release of the node's boot is about.
pub fn select(operator: &Operator, node: &NodeView, pods: Vec<Pod>) -> Vec<Doomed> {
    let (mut releases, now) = (operator.releases.borrow_mut(), clock::now());
    let is_current = |release: &Release| {
        release.boot == node.boot
            && (release.was_cordoned || !node.is_cordoned && now < release.selected_at + RESELECT_AFTER)
    };
    let release = releases.remove(&node.name).filter(is_current).unwrap_or_else(|| Release {
        boot: node.boot,
        uids: pods.iter().filter_map(ResourceExt::uid).collect(),
        selected_at: now,
        was_cordoned: node.is_cordoned,
    });
    let is_selected = |pod: &Pod| pod.metadata.uid.as_ref().is_some_and(|uid| release.uids.contains(uid));
    let doomed = pods.into_iter().filter(is_selected).map(|pod| Doomed { pod }).collect();
    releases.insert(node.name.clone(), release);
    doomed
}

pub fn progress(pods: &[Doomed]) -> Pods {
    pods.iter().map(Doomed::state).min().unwrap_or(Pods::Gone)
}

/// Moves each pod one step on from where it was listed. It fails only if no pod moved on.
pub async fn advance(operator: &Operator, pods: &[Doomed]) -> Result<(), Failure> {
    let pending = futures::stream::iter(pods.iter().filter(|doomed| doomed.state() != Pods::Gone));
    let deletions = pending.map(|doomed| async move {
        let _turn = operator.deletions.acquire().await;
        delete(&operator.api, doomed).await.map_err(|error| (doomed.name(), error))
    });
    let results: Vec<_> = deletions.buffer_unordered(CONCURRENCY_PER_NODE).collect().await;
    let count = results.len();
    let errors: Option<Vec<_>> = results.into_iter().map(Result::err).collect();
    let Some((name, error)) = errors.into_iter().flatten().min_by_key(|(name, _)| name.clone()) else {
        return Ok(());
    };
    let attempt = if count == 1 {
        format!("delete pod {name}")
    } else {
        format!("delete {count} pods, such as {name}")
    };
    Err(Failure { attempt, error })
}

/// By UID, since a replacement may have the same name.
async fn delete(api: &Connection, doomed: &Doomed) -> Result<(), ApiError> {
    let pod = &doomed.pod;
    let params = DeleteParams::default()
        .grace_period(if doomed.state() == Pods::Bound { CONDEMNED_FOR_SECONDS } else { 0 })
        .preconditions(Preconditions { uid: pod.uid(), resource_version: None });
    let pods = api.namespaced::<Lenient<Pod>>(&pod.namespace().unwrap_or_default());
    match api.call(pods.delete(&pod.name_any(), &params)).await {
        Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
        _ => Ok(()),
    }
}

fn is_spared(pod: &Pod) -> bool {
    let mut tolerations = pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten());
    pod.annotations().contains_key("kubernetes.io/config.mirror")
        || pod.owner_references().iter().any(|it| it.kind == "DaemonSet" && it.controller == Some(true))
        || tolerations.any(tolerates_the_taint)
}

fn tolerates_the_taint(toleration: &Toleration) -> bool {
    let is_blank_or =
        |field: &Option<String>, value| field.as_deref().is_none_or(|it| it.is_empty() || it == value);
    is_blank_or(&toleration.effect, "NoExecute")
        && is_blank_or(&toleration.key, names::OUT_OF_SERVICE)
        && (toleration.operator.as_deref() == Some("Exists")
            || toleration.value.as_deref() == Some(TAINT_VALUE))
}
