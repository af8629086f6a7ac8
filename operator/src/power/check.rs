//! Asks each running node's fence agent for its power state now and then, so that a wrong password
//! shows before it matters. The result goes on the node's Lease.

use super::job::{self, CHECK, Order};
use super::run::{self, Progress, Run, Runs};
use crate::Operator;
use crate::cluster::{Cluster, Means, Wiring};
use crate::origin::Origin;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use sbd_api::lease::{Annotation, PowerCheck};
use sbd_api::names::kube_fencing;
use sbd_protocol::Time;
use sbd_protocol::remedy::KUBELET_STILL;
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
        let tried = means.digest()?;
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
        let renewal = cluster.renewals.get(&annotation(job, kube_fencing::NODE)).copied();
        let (before, since) = *self.0.entry(job.uid()?).or_insert((renewal, clock::now()));
        (renewal != before || clock::now() > since + KUBELET_STILL).then_some(renewal != before)
    }
}

fn annotation(job: &Job, key: &str) -> String {
    job.annotations().get(key).cloned().unwrap_or_default()
}

pub async fn tend(operator: &Operator, runs: &Runs, doubts: &mut Doubts) -> Result<(), ApiError> {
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
        .filter_map(|due| render(&due, origin))
        .collect();
    for job in jobs {
        if let Some(problem) = run::create(operator, namespace, Ok(job.clone())).await? {
            record(operator, &job, Some(problem), false).await?;
        }
    }
    Ok(())
}

fn render(due: &Due, origin: &Origin) -> Option<Job> {
    let (Means::Agent(fencing, machine), tried) = (&due.means, due.means.digest()?) else { return None };
    let name = job::name(CHECK, due.node, tried.get(..8)?);
    let order =
        Order { errand: CHECK, name, node: due.node, remediation: None, timeout: due.timeout, retries: 0 };
    let mut job = order.for_agent(fencing, machine, origin).ok()?;
    job.annotations_mut().insert(TRIED.into(), tried);
    Some(job)
}

async fn record(
    operator: &Operator,
    job: &Job,
    problem: Option<String>,
    is_miswired: bool,
) -> Result<(), ApiError> {
    let (node, tried) = (annotation(job, kube_fencing::NODE), annotation(job, TRIED));
    let Some(last) = operator.cluster.borrow().lease(&node).map(|it| it.power_check.clone()) else {
        return Ok(());
    };
    let check = PowerCheck { tried, unix_seconds: Timestamp::now().as_second(), problem, is_miswired };
    let patch = json!({ "metadata": { "annotations": { PowerCheck::KEY: after(last, check).encode() } } });
    operator
        .api
        .merge(operator.api.within::<Lease>(&operator.options.namespace), &node, patch)
        .await
        .map(drop)
}

/// Miswiring is not forgotten: the other machine may have been turned on since, and the check would then pass.
fn after(last: Option<PowerCheck>, check: PowerCheck) -> PowerCheck {
    match last.filter(|it| it.is_miswired && it.tried == check.tried) {
        Some(last) => PowerCheck { unix_seconds: check.unix_seconds, ..last },
        None => check,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(tried: &str, unix_seconds: i64, problem: Option<&str>, is_miswired: bool) -> PowerCheck {
        PowerCheck { tried: tried.into(), unix_seconds, problem: problem.map(Into::into), is_miswired }
    }

    #[test]
    fn a_check_that_passes_clears_any_problem_but_miswiring_which_takes_new_parameters() {
        let (passed, miswired) = (check("a", 2, None, false), check("a", 1, Some("off"), true));
        assert_eq!(after(Some(check("a", 1, Some("password"), false)), passed.clone()), passed);
        assert_eq!(after(Some(miswired.clone()), passed), check("a", 2, Some("off"), true));
        assert_eq!(after(Some(miswired), check("b", 2, None, false)), check("b", 2, None, false));
    }
}
