//! One node's objects at one time, from the cache or from the API, and the step that they call for.

use super::context::Context;
use super::pods::{self, PodToRelease};
use crate::cluster::{self, Cluster, FleetHealth, Group, is_from_health_check, is_open, progress};
use crate::common::{ApiResult, Task, list_workloads};
use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::ListParams;
use sbd_api::lease::{NodeLease, ResetNotice};
use sbd_api::node::NodeView;
use sbd_api::{StorageBasedRemediation as Remediation, names, protection};
use sbd_protocol::remediation::{AfterFencing, Brake, Exemption, NodeFacts, RemediationFacts};
use sbd_protocol::remediation::{ExtraFacts, Facts, KubeletLease, Policy, RemediationId, Stage, Step, plan};
use sbd_protocol::{State, Time};
use sbd_service::{ObjectKey, clock};
use std::collections::BTreeSet;
use std::time::Duration;

pub struct Snapshot {
    /// The node's name. It comes from a remediation if there is no such Node, and may then be any text.
    pub name: String,
    pub node: Option<NodeView>,
    pub lease: Option<NodeLease>,
    /// The open remediations, in the same order as `facts.cases`.
    pub remediations: Vec<Remediation>,
    /// `None` unless the node is being released and its pods were listed.
    pub pods: Option<Vec<PodToRelease>>,
    /// The first of the node's workloads. `None` unless a decision depends on them, and they were listed.
    pub workloads: Option<Vec<String>>,
    /// The same objects, in the form that the protocol's rules take.
    pub facts: Facts,
    /// The `leaseDurationSeconds` of the kubelet's Lease, or zero in a snapshot from the cache.
    kubelet_lease_duration: Duration,
    /// The Lease has the agent's announcement that it is resetting the node.
    pub is_resetting: bool,
}

/// An object as the API server returned it after a step's write.
pub enum Written {
    Remediation(Box<Remediation>),
    Node(Box<Node>),
    Lease(Box<Lease>),
}

/// How long one fresh read may serve the steps that lead up to a release.
const MAX_AGE: Duration = Duration::from_secs(2);

impl Snapshot {
    pub fn cached(cluster: &Cluster, name: &str) -> Self {
        let remediations = cluster.served(name);
        Self {
            name: name.into(),
            node: cluster.nodes.get(name).cloned(),
            lease: cluster.lease(name).cloned(),
            facts: cluster::cached_facts(cluster, name, &remediations),
            remediations: remediations.into_iter().cloned().collect(),
            pods: None,
            workloads: cluster.workloads.get(name).cloned(),
            kubelet_lease_duration: Duration::ZERO,
            is_resetting: cluster.leases.get(name).is_some_and(|view| view.is_resetting),
        }
    }

    /// Reads from the API: first the remediations, then the pods if `wants_pods`, and last the Node and the
    /// Leases.
    ///
    /// Safety depends on that order. The kubelet's Lease is read after the evidence, so it shows whether
    /// the kubelet has run since. The Node is read after the pods, so if it still shows the fenced boot,
    /// none of those pods belongs to a later boot.
    pub async fn fresh(ctx: &Context<'_>, name: &str, wants_pods: bool) -> ApiResult<Self> {
        let (api, begun) = (ctx.api, clock::now());
        let keys: Vec<_> = ctx.cache.borrow().served(name).into_iter().map(ObjectKey::of).collect();
        let reads = keys.iter().map(|key| api.get(api.namespaced::<Remediation>(&key.namespace), &key.name));
        let mut remediations: Vec<_> = try_join_all(reads).await?.into_iter().flatten().collect();
        remediations.retain(|remediation| remediation.node_name() == name && is_open(remediation));
        let pods = if wants_pods { Some(pods::list(api, name).await?) } else { None };
        // The name may come from an annotation, and only a valid name may go into a URL.
        let (node, kubelet, lease) = if names::is_name(name) {
            let kubelet = api.get(api.namespaced::<Lease>(names::KUBELET_LEASES), name);
            tokio::try_join!(api.get(api.all::<Node>(), name), kubelet, api.get(api.ours::<Lease>(), name))?
        } else {
            (None, None, None)
        };
        let is_resetting = lease.as_ref().is_some_and(ResetNotice::is_on);
        let (node, lease) = (node.map(NodeView::from), lease.as_ref().map(NodeLease::from));
        let workloads = match &node {
            Some(node) => read_workloads(ctx, node, lease.as_ref(), &remediations).await?,
            None => None,
        };
        let has_uncached_volume = match &node {
            Some(node) => has_uncached_volume(ctx, node, &remediations).await?,
            None => false,
        };
        let cached = ctx.cache.borrow();
        let node_facts = node.as_ref().map(|node| cluster::node_facts(&cached, node));
        let facts = Facts {
            is_fresh: true,
            begun,
            cases: remediations.iter().map(|request| cluster::remediation_facts(&cached, request)).collect(),
            pods: None,
            node: node_facts
                .map(|node| NodeFacts { has_volumes: node.has_volumes || has_uncached_volume, ..node }),
            renewal: kubelet.as_ref().and_then(cluster::renewal),
            lease: lease.as_ref().map(cluster::lease_facts),
        };
        let kubelet_lease_duration = kubelet.as_ref().map(cluster::lease_duration).unwrap_or_default();
        let mut snapshot = Self {
            name: name.into(),
            node,
            lease,
            remediations,
            pods: None,
            workloads,
            facts,
            kubelet_lease_duration,
            is_resetting,
        };
        let dead_node = snapshot.node.as_ref().filter(|_| snapshot.is_releasing());
        snapshot.pods = dead_node.zip(pods).map(|(node, pods)| {
            let pods = ctx.state.releases.select(node, pods);
            cached.vanishing.borrow_mut().add_pods(node, pods.iter());
            pods.into_iter().map(PodToRelease::new).collect()
        });
        snapshot.facts.pods = snapshot.pods.as_deref().map(pods::least_advanced);
        Ok(snapshot)
    }

    /// Returns the snapshot after `step`, without another read, if that step only leads up to the release of a node
    /// with a proof. This halves the requests that come before the first deletion.
    ///
    /// It is as good as a fresh read that took longer. The write was a compare-and-swap, so the object differs from
    /// the one that was read only by that write. The pods are dropped, so that no deletion or taint is planned on it.
    pub fn after_write(mut self, ctx: &Context, step: &Step, written: Written) -> Option<Self> {
        let is_early = |stage| matches!(stage, Stage::New | Stage::AwaitingKubelet | Stage::Releasing);
        let leads_to_release = matches!(step, Step::Cordon | Step::Order(Some(_), _))
            || matches!(step, Step::Record(_, progress) if is_early(progress.stage));
        let has_proof = self.facts.cases.iter().any(|case| case.proof.is_some());
        if !leads_to_release
            || !has_proof
            || self.facts.is_fenced()
            || clock::now() > self.facts.begun + MAX_AGE
        {
            return None;
        }
        let cached = ctx.cache.borrow();
        match written {
            Written::Remediation(new) => {
                let facts = cluster::remediation_facts(&cached, &new);
                let index = self.facts.cases.iter().position(|old| old.id == facts.id)?;
                (*self.facts.cases.get_mut(index)?, *self.remediations.get_mut(index)?) = (facts, *new);
            }
            Written::Node(new) => {
                self.facts.node = Some(cluster::node_facts(&cached, self.node.insert((*new).into())));
            }
            Written::Lease(new) => {
                self.facts.lease = Some(cluster::lease_facts(self.lease.insert((&*new).into())))
            }
        }
        (self.pods, self.facts.pods) = (None, None);
        Some(self)
    }

    /// Asks the protocol what to do next. The brakes count `also_out` as out of service.
    pub fn next_step(&self, ctx: &Context, health: &FleetHealth, also_out: &BTreeSet<String>) -> Step {
        let (cluster, timers) = (ctx.cache.borrow(), ctx.timers.borrow());
        let effective = self.node.as_ref().and_then(|node| cluster.effective_of(node));
        let fleet = (!self.remediations.is_empty()).then(|| health.fleet_for_brakes(&self.name, also_out));
        let policy = Policy {
            is_automatic: effective.is_some_and(|effective| effective.is_automatic),
            brakes: effective.map(|effective| effective.brakes).unwrap_or_default(),
            fleet: fleet.unwrap_or_default(),
            api_since: ctx.leadership.api_since(),
        };
        timers.get(&self.name).map_or(Step::Wait(Time::NEVER), |timers| plan(&self.facts, timers, &policy))
    }

    /// Whether the pods of the Node's current boot are to be deleted.
    pub fn is_releasing(&self) -> bool {
        let mut releasing = self.facts.cases.iter().filter(|facts| facts.record.stage == Stage::Releasing);
        self.facts.is_fenced() || releasing.any(|facts| facts.record.target == self.facts.target())
    }

    /// How long the kubelet must go without renewing its Lease to count as stopped. A slow API delays
    /// a live kubelet's renewals, so this includes the time that a write takes.
    pub fn kubelet_wait(&self, ctx: &Context) -> Duration {
        let measured = ctx.cache.borrow().kubelet_wait(&self.name);
        measured.max(KubeletLease::wait_for(self.kubelet_lease_duration)) + ctx.leadership.write_latency()
    }

    /// What the node's timers need to know beyond `facts`.
    pub fn extra_facts(&self, ctx: &Context) -> ExtraFacts {
        let (mut extra, cached) = (ExtraFacts::default(), ctx.cache.borrow());
        extra.kubelet_wait = self.kubelet_wait(ctx);
        let unhealthy = self.node.iter().flat_map(|node| cluster::unhealthy_conditions(&cached, node));
        extra.symptom_conditions = unhealthy.map(|(kind, _)| kind.into()).collect();
        extra.is_observed = !self.remediations.is_empty()
            && ctx.fleet.recent().member(&self.name).is_some_and(|member| member.unprotected.is_none());
        let requests = self.remediations.iter().zip(&self.facts.cases);
        let from_health_checks = requests.filter(|(remediation, _)| is_from_health_check(remediation));
        extra.health_check_requests = from_health_checks.map(|(_, facts)| facts.id).collect();
        extra.has_workloads = self.workloads.as_ref().map(|workloads| !workloads.is_empty());
        extra.is_resetting = self.is_resetting;
        extra.has_only_replaceable_pods = self.pods.as_deref().is_some_and(pods::are_all_replaceable);
        if let Some(node) = &self.node {
            extra.is_taint_urgent = ctx.state.releases.is_taint_urgent(node);
            extra.is_shutting_down = self.lease.iter().any(|lease| protection::is_shutting_down(node, lease));
            extra.is_status_unknown = node.has_condition("Ready", "Unknown");
            extra.is_kubelet_shutting_down = node.is_shutting_down;
            extra.shutdown_timeout = cached.shutdown_timeout(node);
            extra.has_fence_agent = cached.power_config(node).has_fence_agent();
        }
        extra.arming_wait = self.arming_wait(ctx);
        // A node arms only once an observer has greeted it on the device.
        let can_greet = |name: &String| {
            let view = cached.leases.get(name).filter(|_| *name != self.name);
            view.is_some_and(|view| protection::reads_device(&view.lease, &view.peers.witnesses))
        };
        let is_unobserved = |group: &Group| !group.working_observers.iter().any(can_greet);
        extra.has_no_observer =
            !extra.arming_wait.is_zero() && ctx.fleet.recent().group_of(&self.name).is_none_or(is_unobserved);
        extra
    }

    /// Why the node is not armed, if its config and its maintenance allow it to be.
    pub fn why_not_armed(&self, ctx: &Context) -> Option<String> {
        let has_watchdog = ctx.cache.borrow().config_of(self.node.as_ref()?)?.config.spec.has_watchdog();
        let should_arm = has_watchdog && !self.facts.node.as_ref()?.is_resting;
        (should_arm && self.facts.state() != Some(State::Armed)).then(|| {
            let health = ctx.fleet.recent();
            let cause = health.member(&self.name).and_then(|member| member.unprotected.as_ref());
            let cause = cause.filter(|cause| !cause.is_down());
            cause.map_or("its agent has not armed the watchdog".into(), |cause| cause.message.clone())
        })
    }

    /// How long our cordon waits for the node to arm. It is zero if there is nothing to wait for.
    pub fn arming_wait(&self, ctx: &Context) -> Duration {
        let waiting =
            self.node.as_ref().filter(|node| node.is_our_cordon && self.why_not_armed(ctx).is_some());
        let configured = |node| ctx.cache.borrow().config_of(node)?.config.spec.arming_wait().ok();
        waiting.and_then(configured).unwrap_or_default()
    }

    /// The exemption that blocks the remediation's order, if one does.
    pub fn exemption(&self, ctx: &Context, remediation: &RemediationFacts) -> Option<Exemption> {
        let is_held = remediation.record.stage == Stage::Held(Brake::Excluded);
        let is_automatic = ctx.cache.borrow().is_automatic(self.remediation(remediation.id)?);
        let (exemption, _) =
            ctx.timers.borrow().get(&self.name)?.exemption(&self.facts, remediation.origin)?;
        (is_held && is_automatic).then_some(exemption)
    }

    pub fn remediation(&self, id: RemediationId) -> Option<&Remediation> {
        self.remediations.get(self.facts.cases.iter().position(|facts| facts.id == id)?)
    }

    /// Whether a status lists pods that the release could not remove.
    pub fn has_remaining_pods(&self) -> bool {
        let released = self.remediations.iter().filter(|request| progress(request).stage == Stage::Released);
        let mut remaining = released.flat_map(|request| &request.status).flat_map(|status| &status.remaining);
        self.facts.is_fenced() && remaining.any(|entry| entry.starts_with(pods::ENTRY_PREFIX))
    }
}

/// Whether the API server has a VolumeAttachment for a Node that the cache would let the operator delete. The
/// watch may have stalled when the node died. No selector finds one node's attachments, so this lists them all.
async fn has_uncached_volume(
    ctx: &Context<'_>,
    node: &NodeView,
    remediations: &[Remediation],
) -> ApiResult<bool> {
    let is_released =
        node.is_fenced() && remediations.iter().any(|request| progress(request).stage == Stage::Released);
    let facts = cluster::node_facts(&ctx.cache.borrow(), node);
    if !is_released || facts.aftermath != AfterFencing::DeleteNode || facts.has_volumes {
        return Ok(false);
    }
    let all: Vec<VolumeAttachment> = ctx.api.list(ctx.api.all(), &ListParams::default().match_any()).await?;
    let mut volumes =
        all.into_iter().filter(|entry| entry.spec.node_name == node.name).map(|entry| entry.spec.source);
    let cached = ctx.cache.borrow();
    Ok(volumes
        .any(|source| !source.persistent_volume_name.is_some_and(|name| cached.is_agents_volume(&name))))
}

/// Lists the node's workloads for a fresh read, if a decision depends on them.
async fn read_workloads(
    ctx: &Context<'_>,
    node: &NodeView,
    lease: Option<&NodeLease>,
    remediations: &[Remediation],
) -> ApiResult<Option<Vec<String>>> {
    if !cluster::depends_on_workloads(node, lease) {
        return Ok(None);
    }
    let of_this_boot = || remediations.iter().filter(|request| cluster::targets_current_boot(request, node));
    // A release does not depend on the answer, and must not wait for it.
    let is_ending = |stage| matches!(stage, Stage::AwaitingKubelet | Stage::Releasing);
    let has_evidence = |request: &Remediation| {
        request.spec.confirm_powered_off.is_some()
            || request.status.iter().any(|status| status.evidence.is_some())
    };
    if of_this_boot().any(|request| has_evidence(request) || is_ending(progress(request).stage)) {
        return Ok(ctx.cache.borrow().workloads.get(&node.name).cloned());
    }
    // An automatic order for a cordoned node needs a quorum read, because the API server's cache may still
    // hold the last pod of a drain. If that read is too much for the server, its cache has to do.
    let awaits_order = |request: &Remediation| {
        ctx.cache.borrow().is_automatic(request) && lease.is_none_or(|lease| lease.order != node.boot)
    };
    if cluster::is_cordoned_by_others(node) && of_this_boot().any(awaits_order) {
        let exact = list_workloads(ctx.api, &node.name, ListParams::default());
        if let Some(workloads) = ctx.api.reconcile(Task::Remediation, &node.name, exact).await {
            return Ok(Some(workloads));
        }
    }
    list_workloads(ctx.api, &node.name, ListParams::default().match_any()).await.map(Some)
}
