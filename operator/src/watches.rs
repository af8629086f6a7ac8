//! The watches that keep the cache up to date, and that wake the controllers after each change.

use crate::cluster::{Cache, Cluster, ConfigView, PowerRecord, is_deleting, lease_duration, renewal};
use crate::cluster::{OPERATOR_SELECTOR, OperatorPod};
use crate::common::{ApiClient, Wakeups};
use crate::{assignment, config, leader_election, remediation};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::rbac::v1::Role;
use kube::{Api, Resource, ResourceExt};
use sbd_api::agent_pods::{self, AgentPod};
use sbd_api::lease::{Annotation, Capabilities, Drained, LastBootReport, NodeLease, ResetNotice, Silences};
use sbd_api::lease::{Report, Stalls};
use sbd_api::node::NodeView;
use sbd_api::peers::{KEY_SECRET, NodePeers};
use sbd_api::{EtcdMembership, SBDConfig, StorageBasedRemediation, names};
use sbd_service::{Change, Lenient, ObjectKey, Watch, clock};
use serde::de::DeserializeOwned;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

/// How late a Lease may reach the cache in a large cluster. Every step of a failover reads the Leases directly.
const KUBELET_LEASE_DELAY: Duration = Duration::from_millis(250);
const AGENT_LEASE_DELAY: Duration = Duration::from_millis(100);

/// Runs all watches until the process exits.
pub async fn run(api: &ApiClient, cache: &Cache, wakeups: &Wakeups<'_>) {
    let ctx = Context { cache, wakeups, lists_pending: 0.into() };
    let agents = || Watch::relaxed().labelled(config::AGENT_SELECTOR);
    // A failover waits on the urgent watches, so each of them has a connection pool of its own.
    let (kubelet_leases, agent_leases) = (&api.with_own_pool(), &api.with_own_pool());
    let watches = FuturesUnordered::from_iter([
        ctx.watch(Watch::urgent(), api.with_own_pool().all(), set_node).boxed_local(),
        ctx.watch(
            Watch::urgent().batched(kubelet_leases, KUBELET_LEASE_DELAY),
            kubelet_leases.namespaced(names::KUBELET_LEASES),
            set_kubelet_lease,
        )
        .boxed_local(),
        ctx.watch(
            Watch::urgent().batched(agent_leases, AGENT_LEASE_DELAY),
            agent_leases.namespaced(&api.namespace),
            set_lease,
        )
        .boxed_local(),
        ctx.watch(Watch::urgent(), api.with_own_pool().all(), set_remediation).boxed_local(),
        ctx.watch(Watch::relaxed(), api.all(), set_config).boxed_local(),
        ctx.watch(Watch::relaxed(), api.all(), set_membership).boxed_local(),
        ctx.watch(Watch::relaxed(), api.ours(), |cluster, key, new| set(&mut cluster.claims, key.name, new))
            .boxed_local(),
        ctx.watch(Watch::relaxed(), api.all(), |cluster, key, new| set(&mut cluster.classes, key.name, new))
            .boxed_local(),
        ctx.watch(agents(), api.ours(), |cluster, key, new| set(&mut cluster.daemon_sets, key.name, new))
            .boxed_local(),
        follow_pod_refusals(api, cache).boxed_local(),
        ctx.watch(agents(), api.ours(), set_agent_pod).boxed_local(),
        ctx.watch(Watch::relaxed().named(assignment::OBSERVER_ROLE), api.ours(), set_observer_role)
            .boxed_local(),
        ctx.watch(Watch::relaxed().labelled(OPERATOR_SELECTOR), api.ours(), set_operator_pod).boxed_local(),
        follow_key_secret(api, cache).boxed_local(),
        follow_attachments(api, cache, wakeups).boxed_local(),
    ]);
    watches.count().await;
}

/// Keeps the VolumeAttachments up to date. Unlike the other watches, it holds up no controller until it has listed.
async fn follow_attachments(api: &ApiClient, cache: &Cache, wakeups: &Wakeups<'_>) {
    let store = |change| {
        let (key, new) = match change {
            Change::Set(key, new) => (key, new),
            // What was known of it stays, so that its volume does not pass for detached.
            Change::Undecodable(_) => return,
            Change::Listed => {
                cache.borrow_mut().attachments.is_listed = true;
                return wakeups.wake_all();
            }
        };
        let node = cache.borrow_mut().attachments.set(key.name, new);
        node.into_iter().for_each(|node| wakeups.remediation.add(&node));
    };
    Watch::relaxed().follow(api.all(), store).await;
}

/// The controllers that a change wakes.
enum Wake {
    PeriodicPass,
    /// The remediation controller, for this node.
    Remediation(String),
    /// The remediation controller for this node, the power and workloads controllers, and the periodic pass.
    AllForNode(String),
    /// The same for several nodes.
    AllForNodes(Vec<String>),
    Degrade,
    Everything,
}

/// Stores a changed object in the cache, and returns whom to wake. The object is `None` if it was deleted.
type Store<K> = fn(&mut Cluster, ObjectKey, Option<K>) -> Wake;

struct Context<'a> {
    cache: &'a Cache,
    wakeups: &'a Wakeups<'a>,
    /// How many watches have not finished their first list.
    lists_pending: Cell<usize>,
}

impl Context<'_> {
    /// Returns a future that passes each change to `store`, and then wakes the controllers. This is not an
    /// `async fn`, so that every watch is counted in `lists_pending` before any of them runs.
    fn watch<K>(&self, watch: Watch, api: Api<Lenient<K>>, store: Store<K>) -> impl Future<Output = ()>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let (cache, wakeups, mut is_listed) = (self.cache, self.wakeups, false);
        self.lists_pending.update(|count| count + 1);
        watch.follow(api, move |change| {
            let wake = match change {
                Change::Set(key, object) => store(&mut cache.borrow_mut(), key, object),
                // An object that cannot be decoded counts as deleted. An SBDConfig is the exception,
                // because its nodes would then be disarmed.
                Change::Undecodable(key) if K::kind(&()) == SBDConfig::kind(&()) => {
                    cache.borrow_mut().configs.insert(key, None);
                    Wake::Everything
                }
                Change::Undecodable(key) => store(&mut cache.borrow_mut(), key, None),
                // A watch lists again after an error, and only its first list counts.
                Change::Listed if is_listed => return,
                Change::Listed => {
                    is_listed = true;
                    self.lists_pending.update(|count| count - 1);
                    cache.borrow_mut().is_synced = self.lists_pending.get() == 0;
                    Wake::Everything
                }
            };
            let wake_all_for = |node: &str| {
                wakeups.periodic_pass.notify_one();
                wakeups.power.notify_one();
                wakeups.workloads.notify_one();
                wakeups.pod_readiness.add(node);
                wakeups.remediation.add(node);
            };
            match wake {
                Wake::PeriodicPass => wakeups.periodic_pass.notify_one(),
                Wake::Remediation(node) => wakeups.remediation.add(&node),
                Wake::AllForNode(node) => wake_all_for(&node),
                Wake::AllForNodes(nodes) => nodes.iter().for_each(|node| wake_all_for(node)),
                Wake::Degrade => wakeups.degrade.notify_one(),
                Wake::Everything => wakeups.wake_all(),
            }
        })
    }
}

/// Inserts the value, or removes the key if there is no value. Returns [`Wake::PeriodicPass`], which is all
/// that most changes need.
fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Wake {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    Wake::PeriodicPass
}

fn set_node(cluster: &mut Cluster, ObjectKey { name, .. }: ObjectKey, node: Option<Node>) -> Wake {
    // A deleted Node's Lease is kept for `staleNodeTimeout`, which is counted from this time.
    let deleted_at = (node.is_none() && cluster.leases.contains_key(&name)).then(clock::now);
    set(&mut cluster.node_deleted_at, name.clone(), deleted_at);
    let node = node.map(NodeView::from);
    // Each kubelet posts its Node's status every few minutes, which mostly changes nothing that is cached.
    let is_same = cluster.nodes.get_mut(&name).zip(node.as_ref()).is_some_and(|(old, new)| {
        old.resource_version.clone_from(&new.resource_version);
        old == new
    });
    cluster.nodes.set(&name, node);
    cluster.note_change(&name);
    if is_same { Wake::Remediation(name) } else { Wake::AllForNode(name) }
}

fn set_kubelet_lease(cluster: &mut Cluster, ObjectKey { name, .. }: ObjectKey, lease: Option<Lease>) -> Wake {
    let renewed_at = lease.as_ref().and_then(renewal);
    // The measured interval is kept when the Lease is deleted, because a running kubelet creates it again.
    if let Some((lease, renewed_at)) = lease.as_ref().zip(renewed_at) {
        let known = cluster.kubelet_leases.get_or_default(&name);
        known.observe(lease_duration(lease), Duration::from_micros(renewed_at));
    } else if !cluster.nodes.contains_key(&name) {
        cluster.kubelet_leases.remove(&name);
    }
    cluster.renewals.set(&name, renewed_at);
    cluster.note_change(&name);
    Wake::Remediation(name)
}

/// Stores a Lease of the operator's namespace. The operator's own two Leases belong to no node, and are
/// left out.
fn set_lease(cluster: &mut Cluster, ObjectKey { name, .. }: ObjectKey, lease: Option<Lease>) -> Wake {
    cluster.note_change(&name);
    let is_node_lease = ![leader_election::LEASE, remediation::ADMISSION_LEASE].contains(&&*name);
    let Some(lease) = lease.filter(|_| is_node_lease) else {
        cluster.node_deleted_at.remove(&name);
        let was_known = cluster.leases.remove(&name).is_some();
        return if was_known { Wake::AllForNode(name) } else { Wake::Remediation(name) };
    };
    let view = cluster.leases.get_or_default(&name);
    view.power_record = PowerRecord::read(&lease);
    view.can_hand_over = Capabilities::read(&lease).is_some_and(|agent| agent.can_hand_over);
    view.silences = Silences::read(&lease);
    view.last_boot = LastBootReport::read(&lease).and_then(|report| report.last_boot);
    let (new, old) = (NodeLease::from(&lease), &view.lease);
    // Most changes are plain heartbeats, which only the remediation controller needs to see.
    let state = |lease: &NodeLease| Some(lease.promise.as_ref()?.promise.state);
    // Among many nodes, one or another always has a new longest stall. The next pass is soon enough for that.
    let without_stalls =
        |lease: &NodeLease| Some(Report { stalls: Stalls::default(), ..lease.report.clone()? });
    let is_news = state(&new) != state(old)
        || new.assignment != old.assignment
        || new.report != old.report && without_stalls(&new) != without_stalls(old)
        || Drained::read(&lease) != view.drained;
    view.drained = Drained::read(&lease);
    view.is_resetting = state(&new) == Some(sbd_protocol::State::Dying) && ResetNotice::is_on(&lease);
    view.update(new, lease.labels().get(names::CONFIG).cloned(), clock::now());
    if let Some(wake) = set_peers(&mut view.peers, &name, NodePeers::read(&lease)) {
        return wake;
    }
    if is_news { Wake::AllForNode(name) } else { Wake::Remediation(name) }
}

/// Stores what a node's Lease says about peers. If that has changed, it wakes the node, and those that it
/// reports or reported as unproven, since their remediations say why they wait.
fn set_peers(known: &mut NodePeers, name: &str, new: NodePeers) -> Option<Wake> {
    if *known == new {
        return None;
    }
    let old = std::mem::replace(known, new);
    let unproven = old.report.iter().chain(&known.report).flat_map(|report| report.unproven.keys().cloned());
    Some(Wake::AllForNodes(unproven.chain([name.into()]).collect()))
}

/// Stores a remediation in one of two maps, by whether its action is Fence.
fn set_remediation(cluster: &mut Cluster, key: ObjectKey, new: Option<StorageBasedRemediation>) -> Wake {
    let old = cluster.remediations.remove(&key);
    cluster.degrade_requests.remove(&key);
    if let (Some(deleted), None) = (&old, &new) {
        cluster.vanishing.get_mut().add_remediation(deleted);
    }
    let fencing = new.as_ref().filter(|new| new.is_fence()).or(old.as_ref());
    let wake = fencing.map_or(Wake::Degrade, |remediation| Wake::AllForNode(remediation.node_name().into()));
    match new {
        Some(new) if new.is_fence() => cluster.remediations.insert(key, new),
        new => drop(set(&mut cluster.degrade_requests, key, new)),
    }
    wake
}

fn set_membership(cluster: &mut Cluster, key: ObjectKey, membership: Option<EtcdMembership>) -> Wake {
    set(&mut cluster.memberships, key, membership.filter(|membership| !is_deleting(membership)))
}

/// A change of the spec wakes every controller. A change of only the status does not.
fn set_config(cluster: &mut Cluster, key: ObjectKey, config: Option<SBDConfig>) -> Wake {
    let new = config.filter(|config| !is_deleting(config)).map(|config| Some(ConfigView::new(config)));
    let generation = |entry: &Option<ConfigView>| entry.as_ref().map(|view| view.config.metadata.generation);
    let is_same_spec = cluster.configs.get(&key).map(generation) == new.as_ref().map(generation);
    set(&mut cluster.configs, key, new);
    if is_same_spec { Wake::PeriodicPass } else { Wake::Everything }
}

fn set_agent_pod(cluster: &mut Cluster, key: ObjectKey, pod: Option<Pod>) -> Wake {
    set(&mut cluster.agent_pods, key.name, pod.as_ref().and_then(AgentPod::of))
}

fn set_operator_pod(cluster: &mut Cluster, key: ObjectKey, pod: Option<Pod>) -> Wake {
    set(&mut cluster.operator_pods, key.name, pod.and_then(OperatorPod::of))
}

/// Follows the Secret with the peers' keys. It is read directly before each write, so no controller waits for
/// its first list.
async fn follow_key_secret(api: &ApiClient, cache: &Cache) {
    let store = |change| {
        if let Change::Set(_, secret) = change {
            cache.borrow_mut().key_secret.see(Option::as_ref(&secret));
        }
    };
    Watch::relaxed().named(KEY_SECRET).follow(api.ours(), store).await;
}

/// Follows the Events that say why a DaemonSet has no pods. Only messages use them, so no controller waits for
/// their first list, and the next periodic pass is soon enough.
async fn follow_pod_refusals(api: &ApiClient, cache: &Cache) {
    let store = |change| {
        if let Change::Set(key, event) = change {
            set(&mut cache.borrow_mut().pod_refusals, key.name, event);
        }
    };
    Watch::relaxed().with_fields(agent_pods::REFUSAL_SELECTOR).follow(api.ours(), store).await;
}

/// Stores the nodes that the Role authorizes as observers, which are its rules' `resourceNames`.
fn set_observer_role(cluster: &mut Cluster, _: ObjectKey, role: Option<Role>) -> Wake {
    let rules = role.map(|role| role.rules.into_iter().flatten());
    cluster.observer_role = rules.map(|rules| rules.flat_map(|rule| rule.resource_names).flatten().collect());
    Wake::PeriodicPass
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_nodes_status_starts_a_pass_over_all_nodes_only_if_something_that_is_cached_has_changed() {
        let mut cluster = Cluster::new("ns");
        let mut post = |version: &str, ready: &str| {
            let node: Node = serde_json::from_value(json!({
                "metadata": {"name": "a", "resourceVersion": version},
                "status": {"conditions": [{"type": "Ready", "status": ready}]},
            }))
            .unwrap();
            let wake = set_node(&mut cluster, ObjectKey::of(&node), Some(node));
            assert_eq!(cluster.nodes["a"].resource_version, version);
            matches!(wake, Wake::AllForNode(_))
        };
        assert_eq!([post("1", "True"), post("2", "True"), post("3", "False")], [true, false, true]);
    }

    #[test]
    fn an_agents_report_starts_a_pass_over_all_nodes_unless_only_its_stalls_have_changed() {
        let mut cluster = Cluster::new("ns");
        let mut post = |reason: &str, api_ms| {
            let stalls = Stalls { api_ms, ..Stalls::default() };
            let report = Report { reason: reason.into(), stalls, ..Report::default() };
            let lease = json!({"metadata": {"name": "a", "annotations": {Report::KEY: report.encode()}}});
            let lease: Lease = serde_json::from_value(lease).unwrap();
            let wake = set_lease(&mut cluster, ObjectKey::of(&lease), Some(lease));
            assert_eq!(cluster.report("a"), Some(&report));
            matches!(wake, Wake::AllForNode(_))
        };
        assert_eq!([post("Armed", 1), post("Armed", 2), post("Stopped", 2)], [true, false, true]);
    }
}
