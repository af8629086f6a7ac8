//! Looks after one EtcdMembership: gathers the facts, and makes at most one removal.

use super::retirement::{self, Retirement};
use super::{Health, Look, Problem, identity, secrets, status, survey};
use crate::Operator;
use crate::cluster::NodeView;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, PostParams};
use kube::{Resource, ResourceExt};
use kube_runtime::events::EventType;
use sbd_api::EtcdMembership;
use sbd_api::conditions::{self, READY};
use sbd_api::etcd::{EtcdMembershipStatus, Removal};
use sbd_protocol::Time;
use sbd_protocol::membership::{Member, Rules};
use sbd_service::{ApiError, clock};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::sync::Mutex;

/// How old the inventory's answer may be: while some member is stale, and otherwise.
const ASK_SOON: Duration = Duration::from_secs(4);
const ASK_SELDOM: Duration = Duration::from_secs(60);

/// A longer gap between two looks restarts every wait.
const MAX_GAP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Warden {
    looked: Time,
    /// By member id.
    unreachable_since: BTreeMap<u64, Time>,
    retirement: Retirement,
}

impl Warden {
    /// Two memberships may name one etcd, so they take turns to remove.
    pub async fn tend(&mut self, operator: &Operator, membership: &EtcdMembership, turn: &Mutex<()>) {
        let (name, home) = (membership.name_any(), &operator.options.namespace);
        let mut look =
            Err(Problem::new("WrongNamespace", format!("it is honoured only in {home}: create it there")));
        if membership.metadata.namespace.as_ref() == Some(home) {
            look = self.look(operator, membership, None).await;
            if look.as_ref().is_ok_and(|it| it.doomed().is_some())
                && !membership.spec.dry_run
                && operator.leadership.is_ours()
            {
                let _turn = turn.lock().await;
                look = self.remove(operator, membership).await;
            }
            let health = look.as_ref().map(|it| it.health.clone()).unwrap_or_default();
            operator.cluster.borrow_mut().etcd.insert(name.clone(), health);
        }
        if look.is_err() {
            self.unreachable_since.clear();
        }
        if operator.leadership.is_ours()
            && let Err(error) =
                self.write(operator, membership, status::render(membership, look.as_ref())).await
        {
            operator.note_failure("etcd", &name, &error);
        }
    }

    /// Decides again, on fresh reads of everything.
    async fn remove(&mut self, operator: &Operator, membership: &EtcdMembership) -> Result<Look, Problem> {
        let api = &operator.api;
        let nodes = api.call(api.all::<Node>().list(&ListParams::default())).await?;
        let nodes: Vec<_> = nodes.into_iter().map(NodeView::from).collect();
        let mut look = self.look(operator, membership, Some(&nodes)).await?;
        let latest = api
            .get(api.namespaced::<EtcdMembership>(&operator.options.namespace), &membership.name_any())
            .await;
        let latest = latest?
            .filter(|latest| latest.spec == membership.spec && latest.meta().deletion_timestamp.is_none());
        let healthy = look.surveyed.iter().find_map(|surveyed| surveyed.client.as_ref());
        let (Some(latest), Some(member), Some(client)) = (latest, look.doomed(), healthy) else {
            return Ok(look);
        };
        // The cached status may lack an entry that another replica has just spent.
        if !self.retirement.is_retired(&latest, member) || !operator.leadership.is_ours() {
            return Ok(look);
        }
        let removal = self.retirement.removal_of(&latest, member);
        if let Err(problem) = record_intent(operator, latest, &removal).await {
            tracing::warn!(
                member = removal.id,
                problem,
                "kept a member, since its removal could not be recorded"
            );
            look.record_problem = Some(problem);
            return Ok(look);
        }
        if !operator.leadership.is_ours() {
            return Ok(look);
        }
        if let Err(error) = client.remove(member.id).await {
            look.refusal = Some(error.to_string());
            return Ok(look);
        }
        operator.metrics.etcd_removals.inc();
        let note = format!("removed the member {} ({}), whose machine is retired", removal.name, removal.id);
        operator.events.emit(membership.object_ref(&()), EventType::Warning, "MemberRemoved", &note);
        self.retirement.note_removal(removal);
        self.look(operator, membership, None).await
    }

    /// `nodes` is a fresh list, if there is one.
    async fn look(
        &mut self,
        operator: &Operator,
        membership: &EtcdMembership,
        nodes: Option<&[NodeView]>,
    ) -> Result<Look, Problem> {
        let spec = &membership.spec;
        let grace = spec
            .grace_period
            .parse()
            .map_err(|hint| Problem::new("Invalid", format!("spec.gracePeriod {hint}")))?;
        let credentials = secrets::credentials(operator, &spec.secret_name).await?;
        let max_age = match nodes {
            Some(_) => Duration::ZERO,
            None if self.unreachable_since.is_empty() => ASK_SELDOM,
            None => ASK_SOON,
        };
        self.retirement.ask(operator, spec.inventory.as_ref(), max_age).await;
        let begun = clock::now();
        let surveyed = survey::take(&spec.endpoints, &credentials).await?;
        let now = clock::now();
        let is_continuous = now < std::mem::replace(&mut self.looked, now) + MAX_GAP;
        let unreachable = surveyed.iter().filter(|it| !it.is_reachable).map(|it| it.member.id);
        let since = |id| self.unreachable_since.get(&id).copied().filter(|_| is_continuous).unwrap_or(now);
        self.unreachable_since = unreachable.map(|id| (id, since(id))).collect();

        let cluster = operator.cluster.borrow();
        let aliases: Vec<_> = surveyed.iter().map(|it| identity::aliases(&it.member)).collect();
        let matching = |aliases: &Vec<String>| {
            let known = cluster.nodes.values().chain(nodes.unwrap_or_default());
            known
                .filter(|node| identity::is_on(aliases, node, spec.node_label.as_ref()))
                .map(|it| it.name.clone())
                .collect()
        };
        let nodes: Vec<Vec<String>> = aliases.iter().map(matching).collect();
        let running = surveyed.iter().zip(&aliases).filter(|(it, _)| it.client.is_some());
        let source_problem = self.retirement.doubt(running.map(|(it, aliases)| (&it.member, aliases)));
        let members = surveyed.iter().zip(&nodes).map(|(surveyed, nodes)| Member {
            id: surveyed.member.id,
            is_learner: surveyed.member.is_learner,
            has_started: !surveyed.member.name.is_empty(),
            has_node: !nodes.is_empty(),
            is_healthy: surveyed.client.is_some(),
            unreachable_for: self.unreachable_since.get(&surveyed.member.id).map(|&since| begun.since(since)),
            is_retired: source_problem
                .is_none()
                .then(|| self.retirement.is_retired(membership, &surveyed.member)),
        });
        let (members, rules) =
            (members.collect(), Rules { grace, minimum: spec.minimum_members.max(2).into() });
        Ok(Look {
            surveyed,
            health: Health { seen: begun, members, nodes },
            rules,
            source_problem,
            refusal: None,
            record_problem: None,
        })
    }

    async fn write(
        &mut self,
        operator: &Operator,
        membership: &EtcdMembership,
        mut new: EtcdMembershipStatus,
    ) -> Result<(), ApiError> {
        retirement::settle_removals(&mut new, &membership.spec.retired);
        self.retirement.list_removals(&membership.spec.retired, &mut new.removed);
        let old = membership.status.clone().unwrap_or_default();
        if new == old {
            return Ok(());
        }
        let changed = EtcdMembership { status: Some(new.clone()), ..membership.clone() };
        let api = operator.api.namespaced::<EtcdMembership>(&membership.namespace().unwrap_or_default());
        operator
            .api
            .call(api.replace_status(&membership.name_any(), &PostParams::default(), &changed))
            .await?;
        let [before, ready] = [&old, &new].map(|status| conditions::find(&status.conditions, READY));
        if let Some(ready) = ready.filter(|it| before.is_none_or(|before| before.reason != it.reason)) {
            let type_ = if ready.status == "True" { EventType::Normal } else { EventType::Warning };
            operator.events.emit(membership.object_ref(&()), type_, &ready.reason, &ready.message);
        }
        Ok(())
    }
}

/// Ties the removal's entries of `spec.retired` to its member before etcd is asked, so that they
/// retire no other member if the operator stops just after the removal.
async fn record_intent(
    operator: &Operator,
    mut membership: EtcdMembership,
    removal: &Removal,
) -> Result<(), String> {
    let is_recorded = |membership: &EtcdMembership| {
        let mut begun = membership.status.iter().flat_map(|status| &status.removing);
        begun.any(|listed| listed.id == removal.id && listed.spent == removal.spent)
    };
    // An inventory spends no entries.
    if removal.spent.is_empty() || is_recorded(&membership) {
        return Ok(());
    }
    let removing = &mut membership.status.get_or_insert_default().removing;
    removing.retain(|listed| listed.id != removal.id);
    removing.push(removal.clone());
    let (api, name) =
        (operator.api.namespaced::<EtcdMembership>(&operator.options.namespace), membership.name_any());
    match operator.api.call(api.replace_status(&name, &PostParams::default(), &membership)).await {
        Ok(stored) if is_recorded(&stored) => Ok(()),
        Ok(_) => Err("the API server drops status.removing, so apply the CRDs of this release".into()),
        Err(error) => Err(error.to_string()),
    }
}
