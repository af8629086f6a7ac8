//! The pods that a release removes (R3).

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Pod, Toleration};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, Preconditions};
use sbd_api::names;
use sbd_protocol::remedy::Pods;
use sbd_service::{ApiError, Connection};

pub const TAINT_VALUE: &str = "nodeshutdown";

/// Given outright, since a pod's own grace period may be zero, which would force it.
const CONDEMNED_FOR_SECONDS: u32 = 30;

const CONCURRENCY: usize = 16;

pub async fn list(api: &Connection, node: &str) -> Result<Vec<Pod>, ApiError> {
    let bound = ListParams::default().fields(&format!("spec.nodeName={node}"));
    Ok(api.call(api.all::<Pod>().list(&bound)).await?.into_iter().filter(|pod| !is_spared(pod)).collect())
}

pub fn progress(pods: &[Pod]) -> Pods {
    pods.iter().map(state).min().unwrap_or(Pods::Gone)
}

/// Moves the pods that are at `from` one step on. By UID, since a replacement may have the same name.
pub async fn advance(api: &Connection, pods: &[Pod], from: Pods) -> Result<(), ApiError> {
    let grace = if from == Pods::Bound { CONDEMNED_FOR_SECONDS } else { 0 };
    let deletions =
        futures::stream::iter(pods.iter().filter(|pod| state(pod) == from)).map(|pod| async move {
            let params = DeleteParams::default()
                .grace_period(grace)
                .preconditions(Preconditions { uid: pod.uid(), resource_version: None });
            match api
                .call(
                    api.within::<Pod>(&pod.namespace().unwrap_or_default()).delete(&pod.name_any(), &params),
                )
                .await
            {
                Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
                _ => Ok(()),
            }
        });
    // One pod that a webhook guards must not keep the others from this step.
    let results: Vec<_> = deletions.buffer_unordered(CONCURRENCY).collect().await;
    futures::stream::iter(results).try_collect().await
}

/// A pod that was forced and is still listed waits only for someone's finalizer.
fn state(pod: &Pod) -> Pods {
    match pod.metadata.deletion_grace_period_seconds {
        None => Pods::Bound,
        Some(0) => Pods::Gone,
        Some(_) => Pods::Condemned,
    }
}

fn is_spared(pod: &Pod) -> bool {
    let mut tolerations = pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten());
    pod.annotations().contains_key("kubernetes.io/config.mirror")
        || pod
            .owner_references()
            .iter()
            .any(|owner| owner.kind == "DaemonSet" && owner.controller == Some(true))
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
