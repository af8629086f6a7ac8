//! Lists, selects and deletes the pods of a fenced node (rule R3 in docs/protocol.md). Each pod is deleted
//! twice: first gracefully, and then by force.

use super::deletion_queue::DeletionQueue;
use super::release_order::{Importance, Rank, Replacement};
use crate::common::{ApiClient, ApiResult, TAINT_VALUE, delete_if, list_releasable};
use futures::future::OptionFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{Pod, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::ResourceExt;
use kube::api::ListParams;
use sbd_api::names;
use sbd_api::node::NodeView;
use sbd_protocol::remediation::{Pods, Step};
use sbd_protocol::{BootId, Seen, Time};
use sbd_service::{ApiError, Lenient, clock};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

/// An entry of `status.remaining` starts with this if it is about a pod.
pub const ENTRY_PREFIX: &str = "pod ";

/// The grace period of the first deletion. The pod's own may be zero, which would force the deletion.
const GRACE_SECONDS: u32 = 30;

/// While the Node cannot be cordoned, the scheduler may put replacement pods on it. They are deleted
/// this often, which is too seldom to make a busy loop with a controller that pins its pods to the node.
const RESELECT_AFTER: Duration = Duration::from_secs(10);

/// The most deletions at once for one node. It leaves room for the others if that node's deletions hang.
const CONCURRENCY_PER_NODE: usize = 12;

/// How often deletions that wait for their turns are checked for being wanted still.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A list that still shows a pod as it was this long after its deletion comes from a cache that has stalled.
const STALLED_AFTER: Duration = Duration::from_secs(2);

/// What a release needs of a pod. In a mass release, thousands of these are in memory at once.
pub struct PodToRelease {
    namespace: String,
    name: String,
    uid: Option<String>,
    finalizers: Vec<String>,
    state: Pods,
    importance: Importance,
}

impl PodToRelease {
    pub fn new(pod: Pod) -> Self {
        let (importance, name, metadata) = (Importance::of(&pod), pod.name_any(), pod.metadata);
        // A pod that was force-deleted and is still listed waits only for a finalizer, and counts as gone.
        let state = match metadata.deletion_grace_period_seconds {
            None => Pods::Bound,
            Some(0) => Pods::Gone,
            Some(_) => Pods::Terminating,
        };
        let (namespace, finalizers) =
            (metadata.namespace.unwrap_or_default(), metadata.finalizers.unwrap_or_default());
        Self { namespace, name, uid: metadata.uid, finalizers, state, importance }
    }

    fn qualified_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// The pod's entry in `status.remaining`, which says why it is still there.
    pub fn describe(&self) -> String {
        let (name, finalizers) = (self.qualified_name(), self.finalizers.join(", "));
        match self.state {
            Pods::Gone => format!("{ENTRY_PREFIX}{name} has a finalizer ({finalizers})"),
            Pods::Bound | Pods::Terminating => format!("{ENTRY_PREFIX}{name} is not deleted yet"),
        }
    }

    /// Deletes the pod gracefully or, if that was done, by force. The request names the pod's UID, because
    /// a replacement may have the same name.
    async fn delete(&self, api: &ApiClient) -> ApiResult {
        let grace = if Step::to_delete(self.state) == Some(Step::ForceDelete) { 0 } else { GRACE_SECONDS };
        let pods = api.namespaced::<Lenient<Pod>>(&self.namespace);
        match api.delete(pods, &self.name, &delete_if(self.uid.clone(), None).grace_period(grace)).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
            // Not found, or a conflict on the UID, means that the pod is already gone.
            _ => Ok(()),
        }
    }
}

/// The pods that were on a dead node when this replica first found it cordoned. Later pods never ran there,
/// and are left to the taint: a controller that pins its pods to the node would create new ones for ever.
struct Selection {
    boot: Option<BootId>,
    uids: BTreeSet<String>,
    selected_at: Time,
    was_cordoned: bool,
    /// The highest priority of those that have volumes. It is kept because they are the first to go.
    volume_priority: Option<i32>,
    /// The UID and the listed state of the most urgent pod that was last deleted.
    last_urgent: Seen<(Option<String>, Pods)>,
}

/// The releases that are under way.
#[derive(Default)]
pub struct Releases {
    by_node: RefCell<BTreeMap<String, Selection>>,
    pub queue: DeletionQueue,
}

impl Releases {
    /// Returns those of `pods` that the release of the node's current boot must delete. It remembers them
    /// as a [`Selection`], so that later calls leave newer pods out.
    pub fn select(&self, node: &NodeView, pods: Vec<Pod>) -> Vec<Pod> {
        let (mut by_node, now) = (self.by_node.borrow_mut(), clock::now());
        let is_current = |last: &Selection| {
            last.boot == node.boot
                && (last.was_cordoned || !node.is_cordoned && now < last.selected_at + RESELECT_AFTER)
        };
        let selection = by_node.remove(&node.name).filter(is_current).unwrap_or_else(|| {
            let uids = pods.iter().filter_map(ResourceExt::uid).collect();
            let volume_priority = pods.iter().filter_map(|pod| Importance::of(pod).volume_priority()).max();
            Selection {
                boot: node.boot,
                uids,
                selected_at: now,
                was_cordoned: node.is_cordoned,
                volume_priority,
                last_urgent: Seen::default(),
            }
        });
        let uids = &by_node.entry(node.name.clone()).or_insert(selection).uids;
        let is_selected = |pod: &Pod| pod.metadata.uid.as_ref().is_some_and(|uid| uids.contains(uid));
        pods.into_iter().filter(is_selected).collect()
    }

    pub fn forget(&self, node: &str) {
        self.by_node.borrow_mut().remove(node);
    }

    /// Whether volumes wait for the node's taint, while other nodes' deletions wait for their turns.
    pub fn is_taint_urgent(&self, node: &NodeView) -> bool {
        self.queue.has_waiting() && self.taint_priority(node).is_some()
    }

    /// The highest priority of the pods whose volumes wait for the node's taint.
    fn taint_priority(&self, node: &NodeView) -> Option<i32> {
        self.by_node.borrow().get(&node.name)?.volume_priority.filter(|_| node.is_our_taint.is_none())
    }

    /// Notes that `pod` has been deleted, and returns whether the lists have long failed to show that.
    fn is_list_stalled(&self, node: &NodeView, pod: &PodToRelease) -> bool {
        self.by_node.borrow_mut().get_mut(&node.name).is_some_and(|Selection { last_urgent, .. }| {
            last_urgent.see((pod.uid.clone(), pod.state), clock::now());
            clock::now() > last_urgent.since() + STALLED_AFTER
        })
    }

    /// Takes the next step in the deletion of each pod, when its turn comes. It starts no more deletions once
    /// `is_wanted` is false, or those with the most urgent purpose are done, since their next step is more urgent
    /// than the rest. `is_retry` says that the node's last deletions all failed.
    ///
    /// Returns `None` if any deletion succeeds. If all fail, it returns what was tried, as words that can follow
    /// "cannot", and one of the errors.
    pub async fn delete(
        &self,
        api: &ApiClient,
        node: &NodeView,
        pods: &[PodToRelease],
        is_retry: bool,
        is_wanted: impl Fn() -> bool,
    ) -> Option<(String, ApiError)> {
        let (batch, taint_priority) = (self.queue.new_batch(), self.taint_priority(node));
        let pending = pods.iter().filter(|pod| pod.state != Pods::Gone);
        let mut pending: Vec<_> =
            pending.map(|pod| (pod.importance.rank(pod.state, taint_priority), pod)).collect();
        pending.sort_by_key(|(rank, _)| *rank);
        let (most_urgent, first_pod) = *pending.first()?;
        let is_urgent = |rank: Rank| rank.purpose == most_urgent.purpose;
        let mut urgent_left = pending.iter().filter(|(rank, _)| is_urgent(*rank)).count();
        let (mut pending, mut running) = (VecDeque::from(pending), FuturesUnordered::new());
        let (mut errors, mut has_deleted, mut has_deleted_urgent) = (Vec::new(), false, false);
        loop {
            let next = pending.front().copied().filter(|_| running.len() < CONCURRENCY_PER_NODE);
            let turn = next.map(|(rank, pod)| {
                self.queue.turn(rank.retried_if(is_retry), batch).map(move |turn| (rank, pod, turn))
            });
            tokio::select! {
                Some((rank, pod, turn)) = OptionFuture::from(turn) => {
                    pending.pop_front();
                    if is_wanted() {
                        running.push(async move { (rank, pod, pod.delete(api).await, turn) });
                    } else {
                        pending.clear();
                    }
                }
                Some((rank, pod, result, _turn)) = running.next() => {
                    urgent_left -= usize::from(is_urgent(rank));
                    has_deleted |= result.is_ok();
                    has_deleted_urgent |= result.is_ok() && is_urgent(rank);
                    errors.extend(result.err().map(|error| (pod.qualified_name(), error)));
                    // If all of the urgent ones are refused, they must not keep the others from being deleted.
                    if urgent_left == 0 && has_deleted_urgent && !self.is_list_stalled(node, first_pod) {
                        pending.clear();
                    }
                }
                () = tokio::time::sleep(RECHECK_INTERVAL), if !pending.is_empty() => {
                    if !is_wanted() {
                        pending.clear();
                    }
                }
                else => break,
            }
        }
        if has_deleted {
            return None;
        }
        let what = if errors.len() == 1 {
            "delete pod".into()
        } else {
            format!("delete {} pods, such as", errors.len())
        };
        let (name, error) = errors.into_iter().min_by_key(|(name, _)| name.clone())?;
        Some((format!("{what} {name}"), error))
    }
}

/// Lists the node's pods, apart from those that a release spares.
///
/// The list comes from the API server's cache, which has an index by node. Some Kubernetes versions answer
/// a quorum read by going through every pod in etcd. A stale list is safe: a pod's deletion is never
/// undone, and a pod that is missed is left to the taint.
pub async fn list(api: &ApiClient, node: &str) -> ApiResult<Vec<Pod>> {
    list_releasable(api, node, ListParams::default().match_any()).await
}

/// The state of the pod whose deletion has made the least progress.
pub fn least_advanced(pods: &[PodToRelease]) -> Pods {
    pods.iter().map(|pod| pod.state).min().unwrap_or(Pods::Gone)
}

/// Whether each pod that is not gone gets its replacement as soon as it is terminating.
pub fn are_all_replaceable(pods: &[PodToRelease]) -> bool {
    pods.iter().all(|pod| pod.state == Pods::Gone || pod.importance.replacement == Replacement::Immediate)
}

pub fn out_of_service_taint() -> Taint {
    let (value, time_added) = (Some(TAINT_VALUE.into()), Some(meta::Time(jiff::Timestamp::now())));
    Taint { key: names::OUT_OF_SERVICE.into(), value, effect: "NoExecute".into(), time_added }
}
