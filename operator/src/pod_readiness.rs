//! Marks the pods of a dead node as not ready, so that Services stop sending traffic to them.
//!
//! Kubernetes' node controller does that only when it marks a Node NotReady itself. A release marks the Node
//! sooner, so without this controller the pods that the release spares would stay ready for ever. It runs
//! beside the release, and never delays it.

use crate::cluster::{Cache, cached_facts, is_deleting};
use crate::common::{ApiClient, ApiResult, Leadership, Queue, Task, is_spared};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::api::{ListParams, Patch, PatchParams};
use sbd_api::node::NodeView;
use sbd_protocol::{BootId, Time};
use sbd_service::{Connection, Lenient, clock};
use serde_json::json;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::sync::Semaphore;

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// A pod that is being deleted needs no mark, and a mark costs as much as a deletion. So a release gets this long
/// to delete the pods first.
const RELEASE_WAIT: Duration = Duration::from_secs(1);
/// The same in a mass release, which the marks would only slow. Kubernetes' node controller marks pods meanwhile.
const MASS_RELEASE_WAIT: Duration = Duration::from_secs(60);

/// The most nodes at once, and the most writes at once for each. With few, the deletions of a mass failure go
/// ahead, and leave fewer pods to mark.
const NODES_AT_ONCE: usize = 4;
const PODS_AT_ONCE: usize = 2;

pub struct Context<'a> {
    pub api: &'a ApiClient,
    pub cache: &'a Cache,
    pub leadership: &'a Leadership,
}

/// A node's pods are marked when its boot is known to have ended, and again at its taint, in case a kubelet
/// made them ready in between.
#[derive(Clone, Copy, PartialEq)]
struct Occasion {
    boot: BootId,
    is_tainted: bool,
}

/// Reconciles queued nodes until the process exits.
pub async fn run(ctx: &Context<'_>, queue: &Queue) {
    // Slow writes lengthen the timeouts of their connection, and must not lengthen those of the release.
    let connection = ctx.api.with_own_pool();
    let (finished, permits) = (RefCell::new(BTreeMap::new()), Semaphore::new(NODES_AT_ONCE));
    let down_since = RefCell::new(BTreeMap::new());
    let reconcile = async |node: &str| {
        let Some(occasion) = occasion(ctx, node) else {
            finished.borrow_mut().remove(node);
            down_since.borrow_mut().remove(node);
            return Time::NEVER;
        };
        if finished.borrow().get(node) == Some(&occasion) {
            return Time::NEVER;
        }
        let since = *down_since.borrow_mut().entry(node.to_owned()).or_insert_with(clock::now);
        let wait = if ctx.cache.borrow().is_mass_release() { MASS_RELEASE_WAIT } else { RELEASE_WAIT };
        if !occasion.is_tainted && clock::now() < since + wait {
            return (since + wait).min(clock::now() + RELEASE_WAIT);
        }
        let _permit = permits.acquire().await;
        let work = mark_pods(&connection, node, occasion.boot);
        if ctx.api.reconcile(Task::PodReadiness, node, work).await.is_none() {
            return clock::now() + RETRY_INTERVAL;
        }
        finished.borrow_mut().insert(node.to_owned(), occasion);
        Time::NEVER
    };
    queue.run(reconcile).await;
}

/// Returns `None` unless this replica leads, and the node is known to be down.
fn occasion(ctx: &Context, name: &str) -> Option<Occasion> {
    let cluster = ctx.cache.borrow();
    let node = cluster.nodes.get(name).filter(|_| cluster.is_synced && ctx.leadership.is_leader())?;
    let is_down = cached_facts(&cluster, name, &cluster.served(name)).is_known_down();
    is_down.then_some(Occasion { boot: node.boot?, is_tainted: node.is_our_taint.is_some() })
}

/// The Node is read after the pods, and each write is a compare-and-swap. So a status that a kubelet writes
/// after it has posted a new boot id is never overwritten, however long the operator stalls.
async fn mark_pods(api: &Connection, node: &str, boot: BootId) -> ApiResult {
    let on_the_node = ListParams::default().match_any().fields(&format!("spec.nodeName={node}"));
    let listed = api.call(api.all::<Lenient<Pod>>().list(&on_the_node)).await?;
    let mut pods: Vec<_> =
        listed.into_iter().filter_map(|entry| entry.object.ok()).filter(receives_traffic).collect();
    if pods.is_empty() {
        return Ok(());
    }
    // The release is about to delete the others.
    pods.sort_by_key(|pod| !is_spared(pod));
    let current = api.get(api.all::<Node>(), node).await?;
    if current.and_then(|node| NodeView::from(node).boot) != Some(boot) {
        return Ok(());
    }
    let writes = futures::stream::iter(&pods).map(|pod| mark_not_ready(api, pod, node));
    let results: Vec<_> = writes.buffer_unordered(PODS_AT_ONCE).collect().await;
    results.into_iter().collect()
}

/// Services already leave out a pod that is terminating.
fn receives_traffic(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    !is_deleting(pod) && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

async fn mark_not_ready(api: &Connection, pod: &Pod, node: &str) -> ApiResult {
    let condition = json!({
        "type": "Ready", "status": "False", "reason": "NodeDown", "message": format!("its node {node} is down"),
        "lastTransitionTime": jiff::Timestamp::now(),
    });
    let patch = json!({ "metadata": { "resourceVersion": pod.resource_version() }, "status": { "conditions": [condition] } });
    let pods = api.namespaced::<Lenient<Pod>>(&pod.namespace().unwrap_or_default());
    api.call(pods.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Strategic(patch)))
        .await
        .map(drop)
}
