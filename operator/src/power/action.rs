//! Carries out the [`NextAction`] for one remediation: it starts a power Job, or records the Job's result.
//!
//! The power-off Job may have a follow-up Job, which the status calls `sequel`. That one turns the power on
//! again, or runs kube-fencing's after-hook.

use super::context::Context;
use super::job_spec::{JobRequest, PowerAction};
use super::job_status::{self, JobState, Jobs};
use super::placement::Placement;
use super::plan::{self, NextAction};
use crate::cluster::{Cluster, PowerMethod, is_deleting, node_facts, power_status};
use crate::cluster::{progress, targets_current_boot};
use crate::common::{ApiResult, EventType, PodDefaults};
use crate::reasons::Reason;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Node;
use kube::{Resource, ResourceExt};
use sbd_api::StorageBasedRemediation as Remediation;
use sbd_api::node::NodeView;
use sbd_api::remediation::{FollowUpJob, PowerStatus};
use sbd_protocol::remediation::{AfterFencing, PowerControl, Stage};

/// Takes the next step for one remediation's power.
pub async fn advance(
    ctx: &Context<'_>,
    request: &Remediation,
    jobs: &Jobs,
    placement: &Placement,
) -> ApiResult {
    let Some(power) = power_status(request) else {
        let Some(first) = first_attempt(&ctx.cache.borrow(), request) else { return Ok(()) };
        return record(ctx, request, first).await;
    };
    let Some(namespace) = plan::namespace(request) else { return Ok(()) };
    // Wait if no Job is needed, or if the namespace's Jobs could not be listed.
    let Some(((action, name), jobs)) = plan::next_job(request).zip(jobs.within(namespace)) else {
        return Ok(());
    };
    let limits = ctx.cache.borrow().effective(&power.config).and_then(|effective| effective.power);
    // If the config is gone or invalid, a failed attempt is not repeated.
    let max_attempts = limits.map_or(0, |limits| limits.attempts);
    let plan = |state: Option<&JobState>| plan::plan(request, state, max_attempts, Timestamp::now());
    let mut next = plan(jobs.get(&name).map(|job| &job.state));
    if next == NextAction::StartJob && may_start(ctx, request, action).await? {
        let defaults = ctx.own_pod.defaults(ctx.api).await?;
        let job = render(&ctx.cache.borrow(), defaults, placement, request, power, (action, name));
        let problem = match job {
            Ok(job) => job_status::create(ctx.api, namespace, &job).await?,
            Err(problem) => Some(problem),
        };
        // A Job that cannot be built or created counts as a failed attempt.
        if problem.is_some() {
            next = plan(Some(&JobState::Failed(problem)));
        }
    }
    match next {
        NextAction::Record(power) => record(ctx, request, *power).await,
        NextAction::Wait | NextAction::StartJob => Ok(()),
    }
}

/// The status for the first attempt, or `None` while another remediation of this boot does the work.
/// The follow-up Job is noted now, because the Node may be deleted by the time that it runs.
fn first_attempt(cluster: &Cluster, request: &Remediation) -> Option<PowerStatus> {
    let node = cluster.nodes.get(request.node_name())?;
    // A remediation that has begun goes first, and otherwise the one with the lowest UID.
    let rank = |remediation: &Remediation| (power_status(remediation).is_none(), remediation.uid());
    let is_at_work = |other: &Remediation| {
        use Stage::{AwaitingKubelet, LeftAlone, PoweringOff, Releasing};
        let is_active =
            matches!(progress(other).stage, PoweringOff | AwaitingKubelet | Releasing | LeftAlone);
        is_active && targets_current_boot(other, node) && !is_deleting(other)
    };
    if cluster.remediations.of_node(&node.name).any(|other| is_at_work(other) && rank(other) < rank(request))
    {
        return None;
    }
    let power = PowerStatus { config: cluster.config_name_of(node)?.into(), ..PowerStatus::default() };
    let config = cluster.power_config(node);
    // A machine that may have been shut down on purpose is turned on again only at a person's request.
    let must_stay_off = config.control == PowerControl::OnRequest && cluster.is_automatic(request);
    let (power, namespace) = match config.method?.ok()? {
        PowerMethod::Agent(fencing, _) => {
            let sequel = (fencing.power_on && !must_stay_off).then(FollowUpJob::default);
            (PowerStatus { agent: fencing.agent.clone(), sequel, ..power }, cluster.namespace.clone())
        }
        PowerMethod::Template { template, id, hook } => {
            let sequel = hook.map(|hook| FollowUpJob { hook: Some(hook.into()), ..FollowUpJob::default() });
            (PowerStatus { id: Some(id.into()), sequel, ..power }, template.namespace()?)
        }
    };
    Some(plan::next_attempt(request, power, &namespace))
}

/// Whether the follow-up Job waits for the Node to be deleted, which in turn waits for its volumes.
pub fn awaits_node_deletion(cluster: &Cluster, request: &Remediation) -> bool {
    let node = cluster.nodes.get(request.node_name()).filter(|node| targets_current_boot(request, node));
    plan::next_job(request).is_some_and(|(action, _)| action != PowerAction::Off)
        && node.is_some_and(|node| cluster.power_config(node).after_fencing == AfterFencing::DeleteNode)
}

/// Checks on fresh reads that the remediation is unchanged, and that the Job is due. A power-off is due
/// only for the remediation's own boot, and not in maintenance or detect-only mode. A follow-up waits while
/// the Node is still to be deleted.
async fn may_start(ctx: &Context<'_>, request: &Remediation, action: PowerAction) -> ApiResult<bool> {
    let latest = ctx.api.get(ctx.api.api_of(request), &request.name_any()).await?;
    let node = ctx.api.get(ctx.api.all::<Node>(), request.node_name()).await?.map(NodeView::from);
    let target = node.filter(|node| targets_current_boot(request, node));
    let facts = target.map(|node| node_facts(&ctx.cache.borrow(), &node));
    let is_due = if action == PowerAction::Off {
        facts.is_some_and(|facts| !facts.is_resting)
    } else {
        facts.is_none_or(|facts| facts.aftermath != AfterFencing::DeleteNode)
    };
    let is_unchanged = latest.is_some_and(|latest| latest.resource_version() == request.resource_version());
    Ok(is_due && is_unchanged && ctx.leadership.is_leader())
}

/// Builds the Job, or says why the config no longer allows that.
fn render(
    cluster: &Cluster,
    defaults: &PodDefaults,
    placement: &Placement,
    request: &Remediation,
    power: &PowerStatus,
    (action, name): (PowerAction, String),
) -> Result<Job, String> {
    let (node, is_off) = (request.node_name(), action == PowerAction::Off);
    let gone = || format!("the SBDConfig {} no longer says how to switch the power of {node}", power.config);
    let fencing = cluster.config(&power.config).and_then(|view| view.config.spec.power_fencing.as_ref());
    let fencing = fencing.filter(|fencing| fencing.agent == power.agent).ok_or_else(gone)?;
    let limits = cluster.effective(&power.config).and_then(|effective| effective.power).ok_or_else(gone)?;
    // The operator itself repeats a power-off, after checking the boot again. Kubernetes repeats a
    // follow-up.
    let (timeout, retries) = (limits.timeout, if is_off { 0 } else { limits.attempts - 1 });
    let (avoid, remediation) = (&placement.silent_nodes, request.uid());
    let job = JobRequest { action, name, node, avoid, remediation, timeout, retries };
    // Only a PodTemplate has a `fencing/id`, so without one the Job runs a fence agent.
    let Some(id) = &power.id else {
        let machine = fencing.machine(node).ok_or_else(gone)?;
        return job.for_agent(fencing, &machine, defaults).map_err(|error| error.to_string());
    };
    let hook = power.sequel.as_ref().and_then(|follow_up| follow_up.hook.as_ref()).filter(|_| !is_off);
    let template = match hook {
        Some(hook) => cluster.template(plan::namespace(request).unwrap_or_default(), hook),
        None => match cluster.nodes.get(node).and_then(|node| cluster.power_config(node).method) {
            Some(Ok(PowerMethod::Template { template, .. })) => Ok(template),
            Some(Err(problem)) => Err(problem),
            Some(Ok(PowerMethod::Agent(..))) | None => return Err(gone()),
        },
    };
    Ok(job.for_template(template.map_err(|problem| problem.message)?, id))
}

/// Writes `status.power`, and emits an Event if it holds a new problem.
async fn record(ctx: &Context<'_>, request: &Remediation, power: PowerStatus) -> ApiResult {
    let mut changed = request.clone();
    let old = changed.status.get_or_insert_default().power.replace(power.clone()).unwrap_or_default();
    ctx.api.replace_status(&changed).await?;
    let [old, new] =
        [old, power].map(|power| power.sequel.and_then(|follow_up| follow_up.problem).or(power.problem));
    if let Some(problem) = new.filter(|new| Some(new) != old.as_ref()) {
        ctx.events.emit(request.object_ref(&()), EventType::Warning, Reason::PowerProblem.as_str(), &problem);
    }
    Ok(())
}
