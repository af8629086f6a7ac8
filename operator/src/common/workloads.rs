//! Says which pods are a node's workloads, and lists them.

use super::api_client::{ApiClient, ApiResult};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use sbd_api::node::{OUT_OF_SERVICE_VALUE, tolerates_out_of_service};

/// The value of the out-of-service taint that a release adds.
pub const TAINT_VALUE: &str = OUT_OF_SERVICE_VALUE;

/// How many of a node's workloads are kept by name.
const MAX_NAMED: usize = 20;

/// Lists the node's pods, apart from those that a release spares. `params` says how fresh the list must be.
pub async fn list_releasable(api: &ApiClient, node: &str, params: ListParams) -> ApiResult<Vec<Pod>> {
    let on_the_node = params.fields(&format!("spec.nodeName={node}"));
    Ok(api.list(api.all(), &on_the_node).await?.into_iter().filter(|pod| !is_spared(pod)).collect())
}

/// Returns `namespace/name` of the node's first workloads, which are the pods that a release would delete
/// and that may still run. A terminating pod is one of them, because only its kubelet can end it.
pub async fn list_workloads(api: &ApiClient, node: &str, params: ListParams) -> ApiResult<Vec<String>> {
    let pods = list_releasable(api, node, params).await?;
    let mut names: Vec<_> = pods.iter().filter(|pod| !is_finished(pod)).map(qualified_name).collect();
    names.sort();
    names.truncate(MAX_NAMED);
    Ok(names)
}

fn qualified_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

/// Whether the pod has ended, or was force-deleted and waits only for a finalizer.
fn is_finished(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed")) || pod.metadata.deletion_grace_period_seconds == Some(0)
}

/// A release spares mirror pods, DaemonSet pods, and pods that tolerate the out-of-service taint.
pub fn is_spared(pod: &Pod) -> bool {
    belongs_to_its_node(pod) || tolerates_a_release(pod)
}

/// Whether this is a mirror pod or a DaemonSet's pod, which cannot run on another node.
pub fn belongs_to_its_node(pod: &Pod) -> bool {
    let mut controllers = pod.owner_references().iter().filter(|owner| owner.controller == Some(true));
    pod.annotations().contains_key("kubernetes.io/config.mirror")
        || controllers.any(|owner| owner.kind == "DaemonSet")
}

pub fn tolerates_a_release(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten()).any(tolerates_out_of_service)
}
