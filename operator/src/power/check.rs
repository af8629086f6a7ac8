//! Asks each running node's fence agent for its power state now and then, so that a wrong password
//! shows before it matters. The result goes on the node's Lease.

use super::hosts::Hosts;
use super::job::{self, CHECK, Order};
use super::run::{self, Progress, Run, Runs};
use crate::Operator;
use crate::cluster::{Cluster, Means, PowerRecord, Wiring};
use crate::origin::Origin;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use sbd_api::lease::{Annotation, PowerCheck};
use sbd_api::names::kube_fencing;
use sbd_protocol::Time;
use sbd_service::{ApiError, clock};
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

const CONCURRENCY: usize = 4;
const AFTER_FAILURE: Duration = Duration::from_secs(60);

/// What `sbd-power check` exits with when the power is off.
const FOUND_OFF: i32 = 3;

/// Annotation on the Job: the digest of what it tries.
const TRIED: &str = PowerCheck::KEY;
/// Annotation on the Job: the digest of what says which machine it asks.
const MACHINE: &str = "storage-based-remediation.medik8s.io/machine-digest";

pub struct Due<'a> {
    node: &'a str,
    means: Means<'a>,
    timeout: Duration,
}

/// Nothing rests on this schedule, so it may go by the wall clock.
pub fn due(cluster: &Cluster) -> impl Iterator<Item = Due<'_>> {
    let now = Timestamp::now().as_second();
    let running = cluster
        .nodes
        .values()
        .filter(|it| it.has_condition("Ready", "True") && !it.is_our_cordon && it.fenced.is_none());
    running.filter_map(move |node| {
        let config = cluster.view_of(node)?;
        let limits = config.effective.as_ref().ok()?.power?;
        let means = Wiring::of(cluster, Some(config), node).means?.ok()?;
        let tried = means.digests()?.tried;
        let is_recent = cluster.lease(&node.name)?.power_check.as_ref().is_some_and(|last| {
            let interval = if last.problem.is_some() {
                AFTER_FAILURE.min(limits.check_interval)
            } else {
                limits.check_interval
            };
            last.tried == tried && now.abs_diff(last.unix_seconds) < interval.as_secs()
        });
        (!is_recent && !node.is_in_maintenance()).then_some(Due {
            node: &node.name,
            means,
            timeout: limits.timeout,
        })
    })
}

/// By Job: the kubelet's renewal when its check was seen to find the power off, and when that was.
#[derive(Default)]
pub struct Doubts(BTreeMap<String, (Option<u64>, Time)>);

impl Doubts {
    /// Whether the node ran after that check, or `None` if that is not known yet. It may simply
    /// have died, and must not then lose its fencing.
    fn ran_on(&mut self, cluster: &Cluster, job: &Job) -> Option<bool> {
        let node = annotation(job, kube_fencing::NODE);
        let renewal = cluster.renewals.get(&node).copied();
        let (before, since) = *self.0.entry(job.uid()?).or_insert((renewal, clock::now()));
        (renewal != before || clock::now() > since + cluster.kubelet_wait(&node)).then_some(renewal != before)
    }
}

fn annotation(job: &Job, key: &str) -> String {
    job.annotations().get(key).cloned().unwrap_or_default()
}

pub async fn tend(
    operator: &Operator,
    runs: &Runs,
    hosts: &Hosts,
    doubts: &mut Doubts,
) -> Result<(), ApiError> {
    let namespace = &operator.options.namespace;
    let (mut is_free, current): (_, Vec<&Run>) = (runs.within(namespace).is_some(), runs.of(CHECK).collect());
    doubts.0.retain(|uid, _| current.iter().any(|run| run.job.metadata.uid.as_ref() == Some(uid)));
    for run in &current {
        let problem = match &run.progress {
            Progress::Succeeded => None,
            Progress::Failed(None) => Some("its Job did not finish in time".into()),
            Progress::Failed(problem @ Some(_)) | Progress::Waiting(problem @ Some(_)) => problem.clone(),
            Progress::Waiting(None) | Progress::Running => continue,
        };
        let ran_on =
            (run.exit_code == Some(FOUND_OFF)).then(|| doubts.ran_on(&operator.cluster.borrow(), &run.job));
        match ran_on {
            Some(None) => continue,
            Some(Some(false)) => record(operator, &run.job, Some("its power is off".into()), false).await?,
            _ => record(operator, &run.job, problem, ran_on.is_some()).await?,
        }
        run.delete(operator).await?;
        // The mirror does not have that result yet.
        is_free = false;
    }
    if !is_free {
        return Ok(());
    }
    let origin = operator.origin().await?;
    let jobs: Vec<_> = due(&operator.cluster.borrow())
        .filter(|due| current.iter().all(|run| annotation(&run.job, kube_fencing::NODE) != due.node))
        .take(CONCURRENCY.saturating_sub(current.len()))
        .filter_map(|due| render(&due, origin, hosts))
        .collect();
    for job in jobs {
        if let Some(problem) = run::create(operator, namespace, Ok(job.clone())).await? {
            record(operator, &job, Some(problem), false).await?;
        }
    }
    Ok(())
}

fn render(due: &Due, origin: &Origin, hosts: &Hosts) -> Option<Job> {
    let (Means::Agent(fencing, machine), digests) = (&due.means, due.means.digests()?) else { return None };
    let name = job::name(CHECK, due.node, digests.tried.get(..8)?);
    let order = Order {
        errand: CHECK,
        name,
        node: due.node,
        silent_nodes: hosts.silent(),
        remediation: None,
        timeout: due.timeout,
        retries: 0,
    };
    let mut job = order.for_agent(fencing, machine, origin).ok()?;
    job.annotations_mut().extend([(TRIED.into(), digests.tried), (MACHINE.into(), digests.machine)]);
    Some(job)
}

async fn record(
    operator: &Operator,
    job: &Job,
    problem: Option<String>,
    is_miswired: bool,
) -> Result<(), ApiError> {
    let (node, tried) = (annotation(job, kube_fencing::NODE), annotation(job, TRIED));
    let Some(last) = operator.cluster.borrow().leases.get(&node).map(|view| view.power_record.clone()) else {
        return Ok(());
    };
    let check = PowerCheck { tried, unix_seconds: Timestamp::now().as_second(), problem, is_miswired };
    let new = PowerRecord { check, machine: job.annotations().get(MACHINE).cloned() };
    let record = match last {
        Some(last) => last.followed_by(new),
        None => new,
    };
    store(operator, &node, &record, None).await
}

/// Adds the machine's digest to each finding of miswiring that an older operator stored, so that it
/// outlasts a new image too. This does not wait for a check, since a node that is down gets none.
pub async fn complete_old_records(operator: &Operator) -> Result<(), ApiError> {
    let completed: Vec<_> = {
        let cluster = operator.cluster.borrow();
        let each = cluster.leases.iter().filter_map(|(node, view)| {
            let old =
                view.power_record.as_ref().filter(|old| old.check.is_miswired && old.machine.is_none())?;
            let digests = cluster.wiring(cluster.nodes.get(node)?).means?.ok()?.digests()?;
            let record = old
                .is_miswired(&digests)
                .then(|| PowerRecord { machine: Some(digests.machine), ..old.clone() })?;
            Some((node.clone(), record, view.lease.resource_version.clone()))
        });
        each.collect()
    };
    for (node, record, version) in completed {
        store(operator, &node, &record, Some(&version)).await?;
    }
    Ok(())
}

/// With a `resource_version`, it writes only if the Lease is unchanged.
async fn store(
    operator: &Operator,
    node: &str,
    record: &PowerRecord,
    resource_version: Option<&str>,
) -> Result<(), ApiError> {
    let metadata = ObjectMeta {
        annotations: Some([(PowerRecord::KEY.into(), record.encode())].into()),
        resource_version: resource_version.map(Into::into),
        ..ObjectMeta::default()
    };
    let leases = operator.api.namespaced::<Lease>(&operator.options.namespace);
    operator.api.merge(leases, node, json!({ "metadata": metadata })).await.map(drop)
}
