//! The pods that a release removes (R3).

use crate::Operator;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, Toleration};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, Preconditions};
use sbd_api::names;
use sbd_protocol::BootId;
use sbd_protocol::remedy::Pods;
use sbd_service::{ApiError, Connection, Lenient};
use std::collections::BTreeMap;

pub const TAINT_VALUE: &str = "nodeshutdown";

/// Given outright, since a pod's own grace period may be zero, which would force it.
const CONDEMNED_FOR_SECONDS: u32 = 30;

/// A pod that a webhook guards must not hold up the rest for good. Once the node is tainted,
/// Kubernetes goes on trying to delete it.
const MAX_FAILURES: u8 = 3;

/// For all nodes together. More would only queue in the API server, ahead of the nodes' Leases.
pub const CONCURRENCY: usize = 16;
/// Less, so that one node whose deletions hang leaves room for the others.
const CONCURRENCY_PER_NODE: usize = 12;

/// The pods that were on a fenced node when this replica first looked. Later ones never ran on it,
/// and are left to the taint: a controller that pins its pods to the node would supply them for ever.
pub struct Release {
    boot: BootId,
    /// By UID.
    failures: BTreeMap<String, u8>,
}

pub struct Doomed {
    pod: Pod,
    is_given_up: bool,
}

impl Doomed {
    /// A pod that was forced and is still listed waits only for someone's finalizer.
    fn state(&self) -> Pods {
        match self.pod.metadata.deletion_grace_period_seconds {
            _ if self.is_given_up => Pods::Gone,
            None => Pods::Bound,
            Some(0) => Pods::Gone,
            Some(_) => Pods::Condemned,
        }
    }

    /// Why it remains after the release.
    pub fn describe(&self) -> String {
        let (namespace, name) = (self.pod.namespace().unwrap_or_default(), self.pod.name_any());
        match self.is_given_up {
            true => format!("pod {namespace}/{name}, whose deletion was refused"),
            false => format!("pod {namespace}/{name}, for its finalizers {:?}", self.pod.finalizers()),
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

/// Those of `pods` that the release of the `fenced` boot is about.
pub fn select(operator: &Operator, node: &str, fenced: BootId, pods: Vec<Pod>) -> Vec<Doomed> {
    let mut releases = operator.releases.borrow_mut();
    let release = releases.remove(node).filter(|release| release.boot == fenced).unwrap_or_else(|| Release {
        boot: fenced,
        failures: pods.iter().filter_map(|pod| Some((pod.uid()?, 0))).collect(),
    });
    let doomed = pods.into_iter().filter_map(|pod| {
        let failures = *release.failures.get(pod.metadata.uid.as_ref()?)?;
        Some(Doomed { pod, is_given_up: failures >= MAX_FAILURES })
    });
    let doomed = doomed.collect();
    releases.insert(node.into(), release);
    doomed
}

pub fn progress(pods: &[Doomed]) -> Pods {
    pods.iter().map(Doomed::state).min().unwrap_or(Pods::Gone)
}

/// Moves each pod one step on from where it was listed.
pub async fn advance(operator: &Operator, node: &str, pods: &[Doomed]) -> Result<(), ApiError> {
    let pending = futures::stream::iter(pods.iter().filter(|doomed| doomed.state() != Pods::Gone));
    let deletions = pending.map(|doomed| async move {
        let _turn = operator.deletions.acquire().await;
        delete(&operator.api, doomed).await.inspect_err(|error| {
            if error.is_overload() {
                return;
            }
            let mut releases = operator.releases.borrow_mut();
            let failures =
                releases.get_mut(node).zip(doomed.pod.uid()).and_then(|(it, uid)| it.failures.get_mut(&uid));
            failures.into_iter().for_each(|count| *count = count.saturating_add(1));
        })
    });
    deletions.buffer_unordered(CONCURRENCY_PER_NODE).collect::<Vec<_>>().await.into_iter().collect()
}

/// By UID, since a replacement may have the same name.
async fn delete(api: &Connection, doomed: &Doomed) -> Result<(), ApiError> {
    let pod = &doomed.pod;
    let params = DeleteParams::default()
        .grace_period(if doomed.state() == Pods::Bound { CONDEMNED_FOR_SECONDS } else { 0 })
        .preconditions(Preconditions { uid: pod.uid(), resource_version: None });
    let pods = api.within::<Lenient<Pod>>(&pod.namespace().unwrap_or_default());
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
