//! The watches that keep the mirror up to date, and wake the controllers.

use super::{Cluster, ConfigView, NodeView, PowerRecord, lease_duration, renewal};
use crate::{Operator, config, leader, remedy, roster};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod};
use k8s_openapi::api::rbac::v1::Role;
use k8s_openapi::api::storage::v1::StorageClass;

use kube::{Api, Resource, ResourceExt};
use sbd_api::lease::{Annotation, NodeLease};
use sbd_api::{EtcdMembership, SBDConfig, StorageBasedRemediation, names};
use sbd_service::{Change, Key, Lenient, Watch, clock};
use serde::de::DeserializeOwned;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

/// Never ends.
pub async fn follow(operator: &Operator) {
    let (api, namespace) = (&operator.api, &*operator.options.namespace);
    let mirror = Mirror { operator, unlisted: 0.into() };
    let agents = || Watch::relaxed().labelled(config::AGENT_SELECTOR);
    tokio::join!(
        mirror.keep(Watch::urgent(), api.separate().all(), set_node),
        mirror.keep(Watch::urgent(), api.separate().namespaced(names::KUBELET_LEASES), set_renewal),
        mirror.keep(Watch::urgent(), api.separate().namespaced(namespace), set_lease),
        mirror.keep(Watch::urgent(), api.separate().all(), set_remediation),
        mirror.keep(Watch::relaxed(), api.all(), set_config),
        mirror.keep(Watch::relaxed(), api.all(), set_membership),
        mirror.keep(Watch::relaxed(), api.namespaced(namespace), set_claim),
        mirror.keep(Watch::relaxed(), api.all(), set_class),
        mirror.keep(agents(), api.namespaced(namespace), set_daemon_set),
        mirror.keep(agents(), api.namespaced(namespace), set_agent),
        mirror.keep(Watch::relaxed().named(roster::OBSERVER_ROLE), api.namespaced(namespace), set_role),
    );
}

/// Who should hear of a change.
enum Wake {
    Upkeep,
    Remedy(String),
    Both(String),
    Notices,
    Everything,
}

struct Mirror<'a> {
    operator: &'a Operator,
    /// How many watches are yet to make their first list.
    unlisted: Cell<usize>,
}

impl Mirror<'_> {
    fn keep<K>(
        &self,
        watch: Watch,
        api: Api<Lenient<K>>,
        set: fn(&mut Cluster, Key, Option<K>) -> Wake,
    ) -> impl Future<Output = ()>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let (operator, mut is_listed) = (self.operator, false);
        self.unlisted.update(|count| count + 1);
        watch.follow(api, move |change| {
            let wake = match change {
                Change::Set(key, object) => set(&mut operator.cluster.borrow_mut(), key, object),
                // Taken for deleted, it would disarm its nodes.
                Change::Undecodable(key) if K::kind(&()) == SBDConfig::kind(&()) => {
                    operator.cluster.borrow_mut().configs.insert(key, None);
                    Wake::Everything
                }
                Change::Undecodable(key) => set(&mut operator.cluster.borrow_mut(), key, None),
                Change::Listed if std::mem::replace(&mut is_listed, true) => return,
                Change::Listed => {
                    self.unlisted.update(|count| count - 1);
                    operator.is_synced.set(self.unlisted.get() == 0);
                    Wake::Everything
                }
            };
            match wake {
                Wake::Upkeep => operator.upkeep_bell.notify_one(),
                Wake::Remedy(node) => operator.queue.add(&node),
                Wake::Both(node) => {
                    operator.upkeep_bell.notify_one();
                    operator.power_bell.notify_one();
                    operator.queue.add(&node);
                }
                Wake::Notices => operator.notice_bell.notify_one(),
                Wake::Everything => operator.look_at_everything(),
            }
        })
    }
}

impl Operator {
    pub fn look_at_everything(&self) {
        let cluster = self.cluster.borrow();
        let targets = cluster.remediations.values().map(StorageBasedRemediation::node_name);
        cluster.nodes.keys().map(String::as_str).chain(targets).for_each(|node| self.queue.add(node));
        [&self.upkeep_bell, &self.power_bell, &self.notice_bell]
            .into_iter()
            .for_each(|bell| bell.notify_one());
    }
}

fn set<T>(map: &mut BTreeMap<String, T>, key: Key, value: Option<T>) -> Wake {
    match value {
        Some(value) => map.insert(key.name, value),
        None => map.remove(&key.name),
    };
    Wake::Upkeep
}

fn set_claim(cluster: &mut Cluster, key: Key, claim: Option<PersistentVolumeClaim>) -> Wake {
    set(&mut cluster.claims, key, claim)
}

fn set_class(cluster: &mut Cluster, key: Key, class: Option<StorageClass>) -> Wake {
    set(&mut cluster.classes, key, class)
}

fn set_daemon_set(cluster: &mut Cluster, key: Key, daemon_set: Option<DaemonSet>) -> Wake {
    set(&mut cluster.daemon_sets, key, daemon_set)
}

fn set_node(cluster: &mut Cluster, key: Key, node: Option<Node>) -> Wake {
    match node {
        None if cluster.leases.contains_key(&key.name) => {
            cluster.departures.insert(key.name.clone(), clock::now())
        }
        _ => cluster.departures.remove(&key.name),
    };
    set(&mut cluster.nodes, key.clone(), node.map(NodeView::from));
    Wake::Both(key.name)
}

fn set_renewal(cluster: &mut Cluster, key: Key, lease: Option<Lease>) -> Wake {
    let renewed_at = lease.as_ref().and_then(renewal);
    // What is known of the interval outlasts the Lease, which a running kubelet creates again.
    if let Some((lease, renewed_at)) = lease.as_ref().zip(renewed_at) {
        let known = cluster.kubelet_leases.entry(key.name.clone()).or_default();
        known.observe(lease_duration(lease), Duration::from_micros(renewed_at));
    } else if !cluster.nodes.contains_key(&key.name) {
        cluster.kubelet_leases.remove(&key.name);
    }
    set(&mut cluster.renewals, key.clone(), renewed_at);
    Wake::Remedy(key.name)
}

fn set_lease(cluster: &mut Cluster, key: Key, lease: Option<Lease>) -> Wake {
    let Some(lease) = lease.filter(|_| ![leader::LEASE, remedy::ADMISSION_LEASE].contains(&&*key.name))
    else {
        cluster.departures.remove(&key.name);
        let was_known = cluster.leases.remove(&key.name).is_some();
        return if was_known { Wake::Both(key.name) } else { Wake::Remedy(key.name) };
    };
    let view = cluster.leases.entry(key.name.clone()).or_default();
    view.power_record = PowerRecord::read(&lease);
    let (lease, label) = (NodeLease::from(&lease), lease.labels().get(names::CONFIG).cloned());
    // Most changes are only a new stamp.
    let gist = |it: &NodeLease| {
        (it.assignment.clone(), it.promise.as_ref().map(|it| it.promise.state), it.report.clone())
    };
    let is_news = gist(&lease) != gist(&view.lease);
    view.see(lease, label, clock::now());
    if is_news { Wake::Both(key.name) } else { Wake::Remedy(key.name) }
}

fn set_remediation(cluster: &mut Cluster, key: Key, new: Option<StorageBasedRemediation>) -> Wake {
    let old = cluster.remediations.remove(&key);
    cluster.notices.remove(&key);
    let node = new.as_ref().filter(|it| it.is_fence()).or(old.as_ref()).map(|it| it.node_name().into());
    match new {
        Some(new) if new.is_fence() => cluster.remediations.insert(key, new),
        Some(new) => cluster.notices.insert(key, new),
        None => None,
    };
    node.map_or(Wake::Notices, Wake::Both)
}

fn set_membership(cluster: &mut Cluster, key: Key, membership: Option<EtcdMembership>) -> Wake {
    match membership.filter(|it| it.meta().deletion_timestamp.is_none()) {
        Some(membership) => cluster.memberships.insert(key, membership),
        None => cluster.memberships.remove(&key),
    };
    Wake::Upkeep
}

fn set_config(cluster: &mut Cluster, key: Key, config: Option<SBDConfig>) -> Wake {
    let generation = |cluster: &Cluster| {
        cluster.configs.get(&key).map(|it| it.as_ref().map(|it| it.config.metadata.generation))
    };
    let before = generation(cluster);
    match config.filter(|it| it.meta().deletion_timestamp.is_none()) {
        Some(config) => cluster.configs.insert(key.clone(), Some(ConfigView::new(config))),
        None => cluster.configs.remove(&key),
    };
    if generation(cluster) == before { Wake::Upkeep } else { Wake::Everything }
}

fn set_agent(cluster: &mut Cluster, key: Key, pod: Option<Pod>) -> Wake {
    let stuck = pod.and_then(|pod| {
        let state = pod.status?.container_statuses?.into_iter().next()?.state?;
        Some((pod.spec?.node_name?, state.waiting?.reason?))
    });
    set(&mut cluster.stuck_agents, key, stuck)
}

fn set_role(cluster: &mut Cluster, _: Key, role: Option<Role>) -> Wake {
    let names = |role: Role| {
        role.rules.into_iter().flatten().flat_map(|it| it.resource_names.unwrap_or_default()).collect()
    };
    cluster.licensed = role.map(names);
    Wake::Upkeep
}
