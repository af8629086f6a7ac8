//! Regularly asks each running node's fence agent for the power state, so that a wrong password shows
//! before it matters. The result is stored on the node's Lease. A node is *miswired* if the answer is "off"
//! while its kubelet runs, because the parameters must then name another machine.

use super::context::Context;
use super::job_spec::{self, JobRequest, PowerAction};
use super::job_status::{self, JobState, Jobs};
use super::placement::Placement;
use crate::cluster::{Cluster, LeaseView, PowerMethod, PowerRecord};
use crate::common::{ApiResult, PodDefaults};
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use sbd_api::lease::{Annotation, PowerCheck};
use sbd_api::names::kube_fencing;
use sbd_protocol::Time;
use sbd_service::clock;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;
use tracing::Instrument;

const CONCURRENCY: usize = 4;
/// A check that failed is repeated after this long, or after `checkInterval` if that is shorter.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// The exit code of `sbd-power check` when the power is off.
const EXIT_CODE_OFF: i32 = 3;

/// Annotation on the Job: the digest of everything that it tests.
const TRIED_KEY: &str = PowerCheck::KEY;
/// Annotation on the Job: the digest of what says which machine it asks.
const MACHINE_KEY: &str = "storage-based-remediation.medik8s.io/machine-digest";

/// A check that is due.
pub struct Due<'a> {
    node: &'a str,
    method: PowerMethod<'a>,
    timeout: Duration,
}

/// The checks that are due now. No proof depends on this schedule, so it may use the wall clock.
pub fn due(cluster: &Cluster) -> impl Iterator<Item = Due<'_>> {
    let now = Timestamp::now().as_second();
    let ready = cluster.nodes.values().filter(|node| node.is_ready() && !node.is_in_maintenance());
    ready.filter(|node| !node.is_our_cordon && node.fenced.is_none()).filter_map(move |node| {
        let (limits, method) = (cluster.effective_of(node)?.power?, cluster.power_config(node).method?.ok()?);
        let tried = method.digests()?.tried;
        let is_recent = cluster.lease(&node.name)?.power_check.as_ref().is_some_and(|last| {
            let age = now.abs_diff(last.unix_seconds);
            let is_retry_due = last.problem.is_some() && age >= RETRY_INTERVAL.as_secs();
            last.tried == tried && age < limits.check_interval.as_secs() && !is_retry_due
        });
        (!is_recent).then_some(Due { node: &node.name, method, timeout: limits.timeout })
    })
}

/// What is remembered about the checks between passes.
#[derive(Default)]
pub struct Checks {
    /// By the UID of each Job that found the power off: the kubelet's renewal when that result was first
    /// seen, and when that was.
    found_off: BTreeMap<String, (Option<u64>, Time)>,
}

impl Checks {
    /// Stores the result of each finished check and deletes its Job. If none has finished, starts the
    /// checks that are due.
    pub async fn reconcile(&mut self, ctx: &Context<'_>, jobs: &Jobs, placement: &Placement) -> ApiResult {
        let current: Vec<_> = jobs.of(PowerAction::Check).collect();
        let mut may_start = jobs.within(&ctx.api.namespace).is_some();
        self.found_off
            .retain(|uid, _| current.iter().any(|view| view.job.metadata.uid.as_ref() == Some(uid)));
        for view in &current {
            let problem = match &view.state {
                JobState::Succeeded => None,
                JobState::Failed(None) => Some("the Job that tests its fence agent timed out".into()),
                JobState::Failed(Some(problem)) | JobState::Waiting(Some(problem)) => Some(problem.clone()),
                JobState::Waiting(None) | JobState::Running => continue,
            };
            let is_off = view.exit_code == Some(EXIT_CODE_OFF);
            let is_miswired =
                if is_off { self.kubelet_ran_since(&ctx.cache.borrow(), &view.job) } else { Some(false) };
            let Some(is_miswired) = is_miswired else { continue };
            let problem = if is_off && !is_miswired { Some("its power is off".into()) } else { problem };
            record(ctx, &view.job, problem, is_miswired).instrument(view.span()).await?;
            view.delete(ctx.api).instrument(view.span()).await?;
            // The cache does not have this result yet, so the node would still seem due.
            may_start = false;
        }
        if !may_start {
            return Ok(());
        }
        let defaults = ctx.own_pod.defaults(ctx.api).await?;
        let new_jobs: Vec<_> = due(&ctx.cache.borrow())
            .filter(|due| current.iter().all(|view| annotation(&view.job, kube_fencing::NODE) != due.node))
            .take(CONCURRENCY.saturating_sub(current.len()))
            .filter_map(|due| render(due, defaults, &placement.silent_nodes))
            .collect();
        for job in &new_jobs {
            if let Some(problem) = job_status::create(ctx.api, &ctx.api.namespace, job).await? {
                let is_miswired = false;
                record(ctx, job, Some(problem), is_miswired).await?;
            }
        }
        Ok(())
    }

    /// Whether the node's kubelet ran after its check found the power off, or `None` if that is not known
    /// yet. The first call for a Job starts the wait. If the kubelet ran, the check asked another machine.
    /// If not, the node has simply died, and must not lose its power fencing.
    fn kubelet_ran_since(&mut self, cluster: &Cluster, job: &Job) -> Option<bool> {
        let node = annotation(job, kube_fencing::NODE);
        let renewal = cluster.renewals.get(&node).copied();
        let (before, since) = *self.found_off.entry(job.uid()?).or_insert((renewal, clock::now()));
        let has_renewed = renewal != before;
        (has_renewed || clock::now() > since + cluster.kubelet_wait(&node)).then_some(has_renewed)
    }
}

/// The annotation's value, which is empty if the Job does not have it.
fn annotation(job: &Job, key: &str) -> String {
    job.annotations().get(key).cloned().unwrap_or_default()
}

fn render(Due { node, method, timeout }: Due, defaults: &PodDefaults, avoid: &[String]) -> Option<Job> {
    let (PowerMethod::Agent(fencing, machine), digests) = (&method, method.digests()?) else { return None };
    let name = job_spec::name(PowerAction::Check, node, digests.tried.get(..8)?);
    let request =
        JobRequest { action: PowerAction::Check, name, node, avoid, remediation: None, timeout, retries: 0 };
    let mut job = request.for_agent(fencing, machine, defaults).ok()?;
    job.annotations_mut().extend([(TRIED_KEY.into(), digests.tried), (MACHINE_KEY.into(), digests.machine)]);
    Some(job)
}

/// Stores the result of a check on its node's Lease, if the node has one.
async fn record(ctx: &Context<'_>, job: &Job, problem: Option<String>, is_miswired: bool) -> ApiResult {
    let (node, tried) = (annotation(job, kube_fencing::NODE), annotation(job, TRIED_KEY));
    let check = PowerCheck { tried, unix_seconds: Timestamp::now().as_second(), problem, is_miswired };
    let new = PowerRecord { check, machine: job.annotations().get(MACHINE_KEY).cloned() };
    let record = match ctx.cache.borrow().leases.get(&node).map(|view| view.power_record.clone()) {
        None => return Ok(()),
        Some(None) => new,
        Some(Some(last)) => last.followed_by(new),
    };
    store(ctx, &node, &record, None).await
}

/// Adds the machine's digest to each `is_miswired` record that an older operator stored, so that the record
/// still applies after a change of image. This does not wait for a check, because a node that is down gets none.
pub async fn complete_old_records(ctx: &Context<'_>) -> ApiResult {
    let complete = |(node, view): (&String, &LeaseView)| {
        let old = view.power_record.as_ref().filter(|old| old.check.is_miswired && old.machine.is_none())?;
        let cluster = ctx.cache.borrow();
        let digests = cluster.power_config(cluster.nodes.get(node)?).method?.ok()?.digests()?;
        let record = PowerRecord { machine: Some(digests.machine.clone()), ..old.clone() };
        old.is_miswired(&digests).then(|| (node.clone(), record, view.lease.resource_version.clone()))
    };
    let completed: Vec<_> = ctx.cache.borrow().leases.iter().filter_map(complete).collect();
    for (node, record, version) in completed {
        store(ctx, &node, &record, Some(version)).await?;
    }
    Ok(())
}

/// Writes the record on the node's Lease. If a `version` is given, the Lease must still have that resource
/// version.
async fn store(ctx: &Context<'_>, node: &str, record: &PowerRecord, version: Option<String>) -> ApiResult {
    let annotations = Some([(PowerRecord::KEY.into(), record.encode())].into());
    let metadata = ObjectMeta { annotations, resource_version: version, ..ObjectMeta::default() };
    ctx.api.merge(ctx.api.ours::<Lease>(), node, json!({ "metadata": metadata })).await.map(drop)
}
