//! Looks after one EtcdMembership: gathers the facts, and makes at most one removal.

use super::inventory::{self, Machines};
use super::{Credentials, Health, Look, Problem, client, identity, status, survey};
use crate::Operator;
use crate::cluster::NodeView;
use k8s_openapi::api::core::v1::{Node, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time as Date;
use kube::api::{ListParams, PostParams};
use kube::{Resource, ResourceExt};
use kube_runtime::events::EventType;
use sbd_api::EtcdMembership;
use sbd_api::conditions::{self, READY};
use sbd_api::etcd::{EtcdMembershipStatus, Inventory, Removal};
use sbd_protocol::Time;
use sbd_protocol::membership::{Member, Rules};
use sbd_service::{ApiError, clock};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::sync::Mutex;

const MAX_REMOVALS: usize = 20;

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
    answer: Option<(Inventory, Time, Result<Machines, String>)>,
    /// Those that the status does not hold yet.
    removed: Vec<Removal>,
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
        let nodes = api.call(api.all::<Node>().list(&ListParams::default())).await.map_err(api_failed)?;
        let nodes: Vec<_> = nodes.into_iter().map(NodeView::from).collect();
        self.answer = None;
        let mut look = self.look(operator, membership, Some(&nodes)).await?;
        let latest =
            api.get(api.within::<EtcdMembership>(&operator.options.namespace), &membership.name_any()).await;
        let is_unchanged = latest
            .map_err(api_failed)?
            .is_some_and(|it| it.spec == membership.spec && it.meta().deletion_timestamp.is_none());
        let healthy = look.surveyed.iter().find_map(|it| it.client.as_ref());
        let Some((member, client)) =
            look.doomed().zip(healthy).filter(|_| is_unchanged && operator.leadership.is_ours())
        else {
            return Ok(look);
        };
        let (id, name) = (identity::id(member), member.name.clone());
        if let Err(error) = client.remove(member.id).await {
            look.refusal = Some(error.to_string());
            return Ok(look);
        }
        operator.metrics.etcd_removals.inc();
        let note = format!("removed the member {name} ({id}), whose machine is retired");
        operator.events.emit(membership.object_ref(&()), EventType::Warning, "MemberRemoved", &note);
        let spent = self.entries(membership, &identity::aliases(member));
        self.removed.push(Removal { id, name, spent, at: Date(jiff::Timestamp::now()) });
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
        let credentials = credentials(operator, &spec.secret_name).await?;
        self.ask(operator, spec.inventory.as_ref()).await;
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
        let source_problem = self.doubt(running.map(|(it, aliases)| (&it.member, aliases)));
        let members = surveyed.iter().zip(&aliases).zip(&nodes).map(|((it, aliases), nodes)| Member {
            id: it.member.id,
            is_learner: it.member.is_learner,
            has_started: !it.member.name.is_empty(),
            has_node: !nodes.is_empty(),
            is_healthy: it.client.is_some(),
            unreachable_for: self.unreachable_since.get(&it.member.id).map(|&since| begun.since(since)),
            is_retired: source_problem.is_none().then(|| self.is_retired(membership, aliases)),
        });
        let (members, rules) =
            (members.collect(), Rules { grace, minimum: spec.minimum_members.max(2).into() });
        Ok(Look {
            surveyed,
            health: Health { seen: begun, members, nodes },
            rules,
            source_problem,
            refusal: None,
        })
    }

    async fn ask(&mut self, operator: &Operator, inventory: Option<&Inventory>) {
        let max_age = if self.unreachable_since.is_empty() { ASK_SELDOM } else { ASK_SOON };
        self.answer.take_if(|(asked, time, _)| Some(&*asked) != inventory || clock::now() > *time + max_age);
        let Some(inventory) = inventory.filter(|_| self.answer.is_none()) else { return };
        let answer = async {
            let secret = match &inventory.secret_name {
                Some(name) => read_secret(operator, name).await.map_err(|it| it.message)?,
                None => BTreeMap::new(),
            };
            inventory::fetch(inventory, &secret).await.map_err(|error| format!("{error:#}"))
        };
        self.answer = Some((inventory.clone(), clock::now(), answer.await));
    }

    /// An inventory that is wrong about a member that runs may be wrong about one that does not.
    fn doubt<'a>(
        &self,
        mut running: impl Iterator<Item = (&'a client::Member, &'a Vec<String>)>,
    ) -> Option<String> {
        let machines = match &self.answer.as_ref()?.2 {
            Ok(machines) => machines,
            Err(problem) => return Some(problem.clone()),
        };
        let (missed, _) =
            running.find(|(_, aliases)| inventory::says_retired(machines, aliases).is_none())?;
        Some(format!(
            "it does not list {}, which runs, so it is partial or names machines otherwise",
            missed.name
        ))
    }

    fn is_retired(&self, membership: &EtcdMembership, aliases: &[String]) -> bool {
        match &self.answer {
            Some((inventory, _, Ok(machines))) => {
                inventory::says_retired(machines, aliases).unwrap_or(inventory.absent_means_retired)
            }
            Some(_) => false,
            None => !self.entries(membership, aliases).is_empty(),
        }
    }

    /// Those of `spec.retired` that name a member. A replacement may take its predecessor's name
    /// or address, so each serves once.
    fn entries(&self, membership: &EtcdMembership, aliases: &[String]) -> Vec<String> {
        let removals = || membership.status.iter().flat_map(|it| &it.removed).chain(&self.removed);
        let entries = membership.spec.retired.iter().map(|entry| entry.trim().to_ascii_lowercase());
        entries
            .filter(|entry| aliases.contains(entry) && removals().all(|it| !it.spent.contains(entry)))
            .collect()
    }

    async fn write(
        &mut self,
        operator: &Operator,
        membership: &EtcdMembership,
        mut new: EtcdMembershipStatus,
    ) -> Result<(), ApiError> {
        // They are kept until the mirror has them too.
        self.removed.retain(|removal| new.removed.iter().all(|it| it.id != removal.id));
        new.removed.extend(self.removed.iter().cloned());
        new.removed.drain(..new.removed.len().saturating_sub(MAX_REMOVALS));
        let old = membership.status.clone().unwrap_or_default();
        if new == old {
            return Ok(());
        }
        let changed = EtcdMembership { status: Some(new.clone()), ..membership.clone() };
        let api = operator.api.within::<EtcdMembership>(&membership.namespace().unwrap_or_default());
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

fn api_failed(error: ApiError) -> Problem {
    Problem::new("ApiFailed", error.to_string())
}

async fn credentials(operator: &Operator, name: &str) -> Result<Credentials, Problem> {
    let mut secret = read_secret(operator, name).await?;
    let mut take = |key| {
        secret
            .remove(key)
            .ok_or_else(|| Problem::new("BadSecret", format!("the Secret {name} has no {key}: add it")))
    };
    Ok(Credentials { ca: take("ca.crt")?, certificate: take("tls.crt")?, key: take("tls.key")? })
}

async fn read_secret(operator: &Operator, name: &str) -> Result<BTreeMap<String, Vec<u8>>, Problem> {
    let namespace = &operator.options.namespace;
    match operator.api.get(operator.api.within::<Secret>(namespace), name).await {
        Ok(Some(secret)) => {
            Ok(secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect())
        }
        Ok(None) => Err(Problem::new(
            "BadSecret",
            format!("the Secret {name} does not exist in {namespace}: create it"),
        )),
        Err(ApiError::Refused(status)) if status.code == 403 => Err(Problem::new(
            "BadSecret",
            format!(
                "the operator may not read the Secret {name}: name it sbd-etcd or sbd-inventory, or grant that"
            ),
        )),
        Err(error) => Err(api_failed(error)),
    }
}
