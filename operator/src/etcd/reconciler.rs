//! Reconciles one EtcdMembership: it gathers the facts about each member, removes at most one, and
//! writes the status.

use super::problem::{Problem, Result};
use super::retirement::{self, Retirement};
use super::status::{self, Observation};
use super::{identity, probe, secrets};
use crate::cluster::{Cache, EtcdHealth, is_deleting};
use crate::common::{ApiClient, ApiResult, EventType, Events, Leadership};
use crate::metrics::Metrics;
use crate::reasons::Reason;
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Resource, ResourceExt};
use sbd_api::conditions::{self, READY};
use sbd_api::etcd::{EtcdMembership as Membership, Removal};
use sbd_api::node::NodeView;
use sbd_protocol::Time;
use sbd_protocol::membership::{Member, Rules};
use sbd_service::clock;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::sync::Mutex;

/// The inventory is an HTTP service that says which machines are retired. This is how old its answer may be
/// while some member is unreachable.
const URGENT_INVENTORY_AGE: Duration = Duration::from_secs(4);
/// How old it may be otherwise.
const IDLE_INVENTORY_AGE: Duration = Duration::from_secs(60);

/// A longer time between two probes restarts the grace period of every member, which is how long it must be
/// unreachable before it is removed.
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(30);

pub struct Context<'a> {
    pub api: &'a ApiClient,
    pub cache: &'a Cache,
    pub leadership: &'a Leadership,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
}

/// What is remembered about one EtcdMembership between reconciles.
#[derive(Default)]
pub struct Reconciler {
    probed_at: Time,
    /// When each unreachable member was first found so, by its id.
    unreachable_since: BTreeMap<u64, Time>,
    retirement: Retirement,
}

impl Reconciler {
    /// Probes etcd, removes a member if one may go, and writes the status. Two memberships may name the
    /// same etcd, so a removal holds `lock`.
    pub async fn reconcile(
        &mut self,
        ctx: &Context<'_>,
        membership: &Membership,
        lock: &Mutex<()>,
    ) -> ApiResult {
        let wrong_namespace =
            format!("an EtcdMembership works only in {}: create it there", ctx.api.namespace);
        let mut seen = Err(Problem(Reason::WrongNamespace, wrong_namespace));
        if ctx.cache.borrow().is_in_our_namespace(membership) {
            seen = self.observe(ctx, membership, None).await;
            let has_removable = seen.as_ref().is_ok_and(|seen| seen.member_to_remove().is_some());
            if has_removable && !membership.spec.dry_run && ctx.leadership.is_leader() {
                let _lock = lock.lock().await;
                seen = self.remove_member(ctx, membership).await;
            }
            // If etcd could not be read, the empty default tells the brakes that no node can be spared.
            let health = seen.as_ref().map(|seen| seen.health.clone()).unwrap_or_default();
            ctx.cache.borrow_mut().etcd.insert(membership.name_any(), health);
        }
        if seen.is_err() {
            self.unreachable_since.clear();
        }
        if ctx.leadership.is_leader() { self.write_status(ctx, membership, &seen).await } else { Ok(()) }
    }

    /// Decides again, on fresh reads of everything, and removes the member if it may still go.
    async fn remove_member(&mut self, ctx: &Context<'_>, membership: &Membership) -> Result<Observation> {
        // A Node that cannot be decoded must fail the list, or its member would seem to have no Node.
        let nodes = ctx.api.call(ctx.api.all::<Node>().list(&ListParams::default())).await?;
        let nodes: Vec<_> = nodes.into_iter().map(NodeView::from).collect();
        let mut seen = self.observe(ctx, membership, Some(&nodes)).await?;
        let latest = ctx.api.get(ctx.api.api_of(membership), &membership.name_any()).await?;
        let latest = latest.filter(|latest| latest.spec == membership.spec && !is_deleting(latest));
        let client = seen.probes.iter().find_map(|probe| probe.client.as_ref());
        let (Some(latest), Some(member), Some(client)) = (latest, seen.member_to_remove(), client) else {
            return Ok(seen);
        };
        // The cached status may not show that another replica has just used an entry of `spec.retired`.
        if !self.retirement.is_retired(&latest, member) || !ctx.leadership.is_leader() {
            return Ok(seen);
        }
        let removal = self.retirement.removal_of(&latest, member);
        if let Err(problem) = record_intent(ctx.api, latest, &removal).await {
            tracing::warn!(member = removal.id, %problem, "kept an etcd member: cannot record its removal");
            return Ok(Observation { record_problem: Some(problem.to_string()), ..seen });
        }
        // The write above may have taken longer than this replica's leadership lasted.
        if !ctx.leadership.is_leader() {
            return Ok(seen);
        }
        if let Err(error) = client.remove(member.id).await {
            seen.refusal = Some(error.to_string());
            return Ok(seen);
        }
        ctx.metrics.etcd_removals.inc();
        let note = format!("removed etcd member {} ({}), whose machine is retired", removal.name, removal.id);
        ctx.events.emit(
            membership.object_ref(&()),
            EventType::Warning,
            Reason::MemberRemoved.as_str(),
            &note,
        );
        self.retirement.note_removal(removal);
        self.observe(ctx, membership, None).await
    }

    /// Probes etcd, and matches its members with Nodes and with the retired machines. `fresh_nodes` is
    /// given just before a removal, and then the inventory is asked again too.
    async fn observe(
        &mut self,
        ctx: &Context<'_>,
        membership @ Membership { spec, .. }: &Membership,
        fresh_nodes: Option<&[NodeView]>,
    ) -> Result<Observation> {
        let invalid = |hint| Problem(Reason::Invalid, format!("spec.gracePeriod {hint}"));
        let grace = spec.grace_period.parse().map_err(invalid)?;
        let credentials = secrets::credentials(ctx.api, &spec.secret_name).await?;
        let max_age = match fresh_nodes {
            Some(_) => Duration::ZERO,
            None if self.unreachable_since.is_empty() => IDLE_INVENTORY_AGE,
            None => URGENT_INVENTORY_AGE,
        };
        self.retirement.refresh_inventory(ctx.api, spec.inventory.as_ref(), max_age).await;
        let begun = clock::now();
        let probes = probe::probe_all(&spec.endpoints, &credentials).await?;
        let now = clock::now();
        let is_continuous = now < self.probed_at + MAX_PROBE_INTERVAL;
        self.probed_at = now;
        let unreachable = probes.iter().filter(|probe| !probe.is_reachable).map(|probe| probe.member.id);
        let since = |id| self.unreachable_since.get(&id).copied().filter(|_| is_continuous).unwrap_or(now);
        self.unreachable_since = unreachable.map(|id| (id, since(id))).collect();

        let running = probes.iter().filter(|probe| probe.client.is_some()).map(|probe| &probe.member);
        let inventory_problem = self.retirement.inventory_problem(running);
        let (cluster, mut health) = (ctx.cache.borrow(), EtcdHealth { seen_at: begun, ..Default::default() });
        for probe::Probed { member, client, .. } in &probes {
            let aliases = identity::aliases(member);
            let known = cluster.nodes.values().chain(fresh_nodes.unwrap_or_default());
            let matching = known.filter(|node| identity::runs_on(&aliases, node, spec.node_label.as_ref()));
            let nodes: Vec<_> = matching.map(|node| node.name.clone()).collect();
            health.members.push(Member {
                id: member.id,
                is_learner: member.is_learner,
                has_started: !member.name.is_empty(),
                has_node: !nodes.is_empty(),
                is_healthy: client.is_some(),
                unreachable_for: self.unreachable_since.get(&member.id).map(|&since| begun.since(since)),
                is_retired: inventory_problem
                    .is_none()
                    .then(|| self.retirement.is_retired(membership, member)),
            });
            health.nodes.push(nodes);
        }
        // The CRD allows no minimum below 2, and this holds even if that validation was bypassed.
        let rules = Rules { grace, minimum: spec.minimum_members.max(2).into() };
        Ok(Observation { probes, health, rules, inventory_problem, refusal: None, record_problem: None })
    }

    /// Writes the status if it has changed, and emits an Event if Ready has a new reason.
    async fn write_status(
        &mut self,
        ctx: &Context<'_>,
        membership: &Membership,
        seen: &Result<Observation>,
    ) -> ApiResult {
        let (old, mut new) =
            (membership.status.clone().unwrap_or_default(), status::render(membership, seen));
        retirement::finish_removals(&mut new, &membership.spec.retired);
        self.retirement.update_removed_list(&membership.spec.retired, &mut new.removed);
        if new == old {
            return Ok(());
        }
        ctx.api.replace_status(&Membership { status: Some(new.clone()), ..membership.clone() }).await?;
        let [before, ready] = [&old, &new].map(|status| conditions::find(&status.conditions, READY));
        if let Some(ready) = ready.filter(|ready| before.is_none_or(|before| before.reason != ready.reason)) {
            let type_ = if ready.status == "True" { EventType::Normal } else { EventType::Warning };
            ctx.events.emit(membership.object_ref(&()), type_, &ready.reason, &ready.message);
        }
        Ok(())
    }
}

/// Records which entries of `spec.retired` a removal uses, before etcd is asked. They then retire no
/// other member, even if the operator stops just after the removal.
async fn record_intent(api: &ApiClient, mut membership: Membership, removal: &Removal) -> anyhow::Result<()> {
    let is_recorded = |membership: &Membership| {
        let mut begun = membership.status.iter().flat_map(|status| &status.removing);
        begun.any(|listed| listed.id == removal.id && listed.spent == removal.spent)
    };
    // A removal that an inventory allows uses no entries.
    if removal.spent.is_empty() || is_recorded(&membership) {
        return Ok(());
    }
    let removing = &mut membership.status.get_or_insert_default().removing;
    removing.retain(|listed| listed.id != removal.id);
    removing.push(removal.clone());
    let stored = api.replace_status(&membership).await?;
    anyhow::ensure!(
        is_recorded(&stored),
        "the API server drops status.removing: apply the CRDs of this release"
    );
    Ok(())
}
