//! One look at all the nodes: who belongs where, who is protected, and who is out.

use super::{Cluster, ConfigView, Gap, NodeView, Wiring, protection};
use crate::etcd;
use crate::remedy::cached_facts;
use sbd_api::conditions::{self, STORM};
use sbd_api::lease::DeviceState;
use sbd_protocol::node::LEASE_INTERVAL;
use sbd_protocol::observer::required_silence;
use sbd_protocol::remediation::{ControlPlane, Fleet, MIN_KUBELET_WAIT, Storm};
use sbd_protocol::{State, Time};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// An agent that has not renewed its Lease for this long is given no duties, and its report is not believed.
const LAPSE: Duration = LEASE_INTERVAL.saturating_add(Duration::from_secs(5));

#[derive(Default)]
pub struct Census {
    pub taken: Time,
    /// By config.
    pub groups: BTreeMap<String, Group>,
    out: BTreeSet<String>,
    /// Those of them that are on their way down or back.
    in_hand: BTreeSet<String>,
    control_plane: BTreeSet<String>,
    /// Where an EtcdMembership is configured: the control-plane nodes that etcd could do without.
    spare: Option<BTreeSet<String>>,
}

#[derive(Default)]
pub struct Group {
    pub members: BTreeMap<String, Member>,
    /// Those that are heard from, and can read the device.
    pub working_observers: Vec<String>,
    pub unhealthy: usize,
    pub storm: Storm,
    pub failover: Duration,
}

#[derive(Default)]
pub struct Member {
    /// What its agent says of the config's device, and since when. `None` if it is not heard from,
    /// or is on another device.
    pub device: Option<(DeviceState, Time)>,
    pub is_armed: bool,
    /// Why it is not protected.
    pub gap: Option<Gap>,
    /// Why its power could not be cut, though its config has `powerFencing`.
    pub power_gap: Option<Gap>,
}

impl Census {
    pub fn take(cluster: &Cluster, last: &Self, api_since: Time, now: Time) -> Self {
        let mut census = Self { taken: now, ..Self::default() };
        for name in cluster.valid_configs().filter_map(|view| view.config.metadata.name.clone()) {
            census.groups.insert(name, Group::default());
        }
        let targets: BTreeSet<_> = cluster.remediations.values().map(|it| it.node_name()).collect();
        for (name, node) in &cluster.nodes {
            let facts = cached_facts(cluster, name, targets.contains(&**name));
            if facts.is_out() {
                census.out.insert(name.clone());
            }
            if facts.is_being_remediated() {
                census.in_hand.insert(name.clone());
            }
            if node.is_control_plane() || cluster.etcd.values().any(|health| health.is_on(name)) {
                census.control_plane.insert(name.clone());
            }
            if let Some(config) = cluster.config_of(node) {
                let group = census.groups.entry(config.into()).or_default();
                group.unhealthy +=
                    usize::from(facts.node.is_some_and(|it| !it.is_ready || !it.symptoms.is_empty()));
                group.enrol(cluster, cluster.config(config), node, api_since, now);
            }
        }
        census.spare = etcd::spare(cluster, &census.control_plane, now);
        for (name, group) in &mut census.groups {
            group.conclude(cluster, name, last.groups.get(name), now);
        }
        census
    }

    pub fn group_of(&self, node: &str) -> Option<&Group> {
        self.groups.values().find(|group| group.members.contains_key(node))
    }

    /// The rest of the cluster as the brakes see it, with `also_out` counted as out.
    pub fn fleet(&self, node: &str, also_out: &BTreeSet<String>) -> Fleet {
        let Some(group) = self.group_of(node) else { return Fleet::default() };
        let others_out = || self.out.union(also_out).filter(|other| *other != node);
        Fleet {
            others: group.members.len() - 1,
            others_out: others_out().filter(|other| group.members.contains_key(*other)).count(),
            storm: group.storm,
            control_plane: self
                .control_plane
                .contains(node)
                .then(|| self.control_plane_without(node, also_out)),
        }
    }

    /// Where etcd itself is asked, a Node that is merely NotReady says nothing of its member.
    fn control_plane_without(&self, node: &str, also_out: &BTreeSet<String>) -> ControlPlane {
        let out = if self.spare.is_some() { &self.in_hand } else { &self.out };
        let others_out =
            out.union(also_out).filter(|other| *other != node && self.control_plane.contains(*other));
        let counted = ControlPlane::by_count(self.control_plane.len() - 1, others_out.count());
        let serves_the_api = |other: &String| other != node && !self.out.contains(other);
        let by_etcd =
            |spare: &BTreeSet<String>| spare.contains(node) && self.control_plane.iter().any(serves_the_api);
        ControlPlane { is_spare: self.spare.as_ref().map_or(counted.is_spare, by_etcd), ..counted }
    }
}

impl Group {
    fn enrol(
        &mut self,
        cluster: &Cluster,
        config: Option<&ConfigView>,
        node: &NodeView,
        api_since: Time,
        now: Time,
    ) {
        self.failover = self.failover.max(cluster.kubelet_wait(&node.name));
        let member = self.members.entry(node.name.clone()).or_default();
        let Some(view) = cluster.leases.get(&node.name) else { return };
        let Some((promise, report)) =
            view.heard.value().and_then(Option::as_ref).zip(view.lease.report.as_ref())
        else {
            return;
        };
        if promise.state == State::Armed {
            self.failover = self.failover.max(required_silence(promise.bound));
        }
        let is_heard = now < view.heard.since().max(api_since) + LAPSE;
        if is_heard && config.and_then(ConfigView::device) == Some(promise.seat.device) {
            member.device = Some((report.device, view.device.since()));
            if report.findings.is_some() && view.lease.assignment.as_ref().is_some_and(|it| it.observer) {
                self.working_observers.push(node.name.clone());
            }
        }
    }

    fn conclude(&mut self, cluster: &Cluster, name: &str, last: Option<&Self>, now: Time) {
        let (config, effective) = (cluster.config(name), cluster.effective(name));
        // A replica that has just started cannot know when a storm ended, so it waits in full.
        let status = config.and_then(|view| view.config.status.as_ref());
        let was_stormy = status.is_some_and(|it| conditions::is_true(&it.conditions, STORM));
        self.storm = last.map_or(if was_stormy { Storm::Active } else { Storm::Never }, |last| last.storm);
        let budget = effective.map(|it| it.brakes).unwrap_or_default().budget;
        self.storm.observe(self.unhealthy, budget.of(self.members.len()), now);
        let ideal = effective.map(|it| required_silence(it.ideal_bound())).unwrap_or_default();
        self.failover = self.failover.max(ideal).max(MIN_KUBELET_WAIT);
        for (name, member) in &mut self.members {
            if let Some(node) = cluster.nodes.get(name) {
                (member.is_armed, member.gap) =
                    protection::assess(cluster, config, node, &self.working_observers);
                member.power_gap = Wiring::of(cluster, config, node).gap(cluster, node);
            }
        }
    }
}
