//! Carries out one remediation's [`Chore`].

use super::hosts::Hosts;
use super::job::{OFF, Order};
use super::plan::{self, Chore};
use super::run::{Progress, Runs, create};
use crate::Operator;
use crate::cluster::{Cluster, Means, NodeView};
use crate::origin::Origin;
use crate::remedy::reasons;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Node;
use kube::api::PostParams;
use kube::{Resource, ResourceExt};
use kube_runtime::events::EventType;
use sbd_api::StorageBasedRemediation as Remediation;
use sbd_api::remediation::{FollowUpJob, PowerStatus};
use sbd_protocol::remediation::{AfterFencing, Stage};
use sbd_service::ApiError;

pub async fn tend(
    operator: &Operator,
    remediation: &Remediation,
    runs: &Runs,
    hosts: &Hosts,
) -> Result<(), ApiError> {
    let Some(power) = remediation.status.as_ref().and_then(|it| it.power.as_ref()) else {
        let first = first_try(&operator.cluster.borrow(), remediation);
        return match first {
            Some(power) => record(operator, remediation, power).await,
            None => Ok(()),
        };
    };
    let Some((namespace, (errand, name))) = plan::namespace(remediation).zip(plan::awaited(remediation))
    else {
        return Ok(());
    };
    let Some(runs) = runs.within(namespace) else { return Ok(()) };
    let attempts = operator
        .cluster
        .borrow()
        .effective(&power.config)
        .and_then(|it| it.power)
        .map_or(0, |it| it.attempts);
    let plan = |progress: Option<&Progress>| plan::plan(remediation, progress, attempts, Timestamp::now());
    let mut chore = plan(runs.get(&name).map(|run| &run.progress));
    if chore == Chore::Start && may_start(operator, remediation, errand).await? {
        let origin = operator.origin().await?;
        let job = render(&operator.cluster.borrow(), origin, hosts, remediation, power, (errand, name));
        if let Some(problem) = create(operator, namespace, job).await? {
            chore = plan(Some(&Progress::Failed(Some(problem))));
        }
    }
    match chore {
        Chore::Record(power) => record(operator, remediation, *power).await,
        Chore::Rest | Chore::Start => Ok(()),
    }
}

/// What runs last is noted now, since by then the Node may be deleted. `None` while another
/// remediation of this boot does the work.
fn first_try(cluster: &Cluster, remediation: &Remediation) -> Option<PowerStatus> {
    let node = cluster.nodes.get(remediation.node_name())?;
    let rank = |it: &Remediation| (it.status.as_ref().is_none_or(|it| it.power.is_none()), it.uid());
    let is_at_work = |other: &Remediation| {
        let stage = reasons::record(other).stage;
        node.is_target(reasons::record(other))
            && other.metadata.deletion_timestamp.is_none()
            && matches!(
                stage,
                Stage::PoweringOff | Stage::AwaitingKubelet | Stage::Releasing | Stage::LeftAlone
            )
    };
    if cluster.remediations_of(&node.name).any(|other| is_at_work(other) && rank(other) < rank(remediation)) {
        return None;
    }
    let power = PowerStatus { config: cluster.config_of(node)?.into(), ..PowerStatus::default() };
    let (power, namespace) = match cluster.wiring(node).means?.ok()? {
        Means::Agent(fencing, _) => {
            let sequel = fencing.power_on.then(FollowUpJob::default);
            (PowerStatus { agent: fencing.agent.clone(), sequel, ..power }, cluster.namespace.clone())
        }
        Means::Template { template, id, hook } => {
            let sequel = hook.map(|hook| FollowUpJob { hook: Some(hook.into()), ..FollowUpJob::default() });
            (PowerStatus { id: Some(id.into()), sequel, ..power }, template.namespace()?)
        }
    };
    Some(plan::next_try(remediation, power, &namespace))
}

/// What runs last waits for the Node's deletion, which waits for its volumes.
pub fn awaits_deletion(cluster: &Cluster, remediation: &Remediation) -> bool {
    let node = cluster
        .nodes
        .get(remediation.node_name())
        .filter(|node| node.is_target(reasons::record(remediation)));
    plan::awaited(remediation).is_some_and(|(errand, _)| errand != OFF)
        && node.is_some_and(|node| cluster.wiring(node).aftermath == AfterFencing::DeleteNode)
}

/// On fresh reads: the remediation is as we know it, and only its own boot loses the power.
async fn may_start(operator: &Operator, remediation: &Remediation, errand: &str) -> Result<bool, ApiError> {
    let (api, namespace) = (&operator.api, remediation.namespace().unwrap_or_default());
    let latest = api.get(api.namespaced::<Remediation>(&namespace), &remediation.name_any()).await?;
    let node = api.get(api.all::<Node>(), remediation.node_name()).await?.map(NodeView::from);
    let facts = node
        .filter(|node| node.is_target(reasons::record(remediation)))
        .map(|node| node.facts(&operator.cluster.borrow()));
    let is_time = match errand {
        OFF => facts.is_some_and(|it| !it.is_resting),
        _ => facts.is_none_or(|it| it.aftermath != AfterFencing::DeleteNode),
    };
    Ok(is_time
        && latest.is_some_and(|it| it.resource_version() == remediation.resource_version())
        && operator.leadership.is_ours())
}

fn render(
    cluster: &Cluster,
    origin: &Origin,
    hosts: &Hosts,
    remediation: &Remediation,
    power: &PowerStatus,
    (errand, name): (&'static str, String),
) -> Result<Job, String> {
    let gone = || format!("the SBDConfig {} no longer says how to reach its power", power.config);
    let view = cluster.config(&power.config).ok_or_else(gone)?;
    let fencing =
        view.config.spec.power_fencing.as_ref().filter(|it| it.agent == power.agent).ok_or_else(gone)?;
    let limits = view.effective.as_ref().ok().and_then(|it| it.power).ok_or_else(gone)?;
    let (node, retries) = (remediation.node_name(), if errand == OFF { 0 } else { limits.attempts - 1 });
    let order = Order {
        errand,
        name,
        node,
        silent_nodes: hosts.silent(),
        remediation: remediation.uid(),
        timeout: limits.timeout,
        retries,
    };
    let Some(id) = &power.id else {
        return order
            .for_agent(fencing, &fencing.machine(node).ok_or_else(gone)?, origin)
            .map_err(|it| it.to_string());
    };
    let template = match power.sequel.as_ref().and_then(|it| it.hook.as_ref()).filter(|_| errand != OFF) {
        Some(hook) => cluster
            .template(plan::namespace(remediation).unwrap_or_default(), hook)
            .map_err(|gap| gap.message)?,
        None => {
            match cluster.nodes.get(node).and_then(|node| cluster.wiring(node).means).ok_or_else(gone)? {
                Ok(Means::Template { template, .. }) => template,
                means => return Err(means.err().map_or_else(gone, |gap| gap.message)),
            }
        }
    };
    Ok(order.for_template(template, id))
}

async fn record(operator: &Operator, remediation: &Remediation, power: PowerStatus) -> Result<(), ApiError> {
    let mut changed = remediation.clone();
    let old = changed.status.get_or_insert_default().power.replace(power.clone()).unwrap_or_default();
    let api = operator.api.namespaced::<Remediation>(&remediation.namespace().unwrap_or_default());
    operator.api.call(api.replace_status(&remediation.name_any(), &PostParams::default(), &changed)).await?;
    let problem =
        |it: &PowerStatus| it.sequel.as_ref().and_then(|it| it.problem.clone()).or(it.problem.clone());
    if let Some(problem) = problem(&power).filter(|new| Some(new) != problem(&old).as_ref()) {
        operator.events.emit(remediation.object_ref(&()), EventType::Warning, "PowerProblem", &problem);
    }
    Ok(())
}
