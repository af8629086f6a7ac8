//! The controller for remediations whose action is Degrade or Report. Degrade cordons and labels a node
//! that still runs, and Report only emits an Event. They end no boot and release nothing, so they need no
//! proof, and only the exclusion label blocks one.

use crate::cluster::{Cache, asked_boot, is_deleting, is_finished_degrade, stage_reason};
use crate::common::{ApiClient, ApiResult, EventType, Events, Leadership, Task, Wakeups, node_reference};
use crate::metrics::{Metrics, Outcome};
use crate::reasons::Reason;
use crate::remediation::{messages, non_fencing_status};
use anyhow::{Context as _, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::discovery::{self, Scope};
use kube::{Api, Resource, ResourceExt};
use sbd_api::conditions::ConditionUpdate;
use sbd_api::config::Mark;
use sbd_api::node::NodeView;
use sbd_api::remediation::{Action, Phase};
use sbd_api::{StorageBasedRemediation as Remediation, names};
use sbd_protocol::Time;
use sbd_protocol::remediation::{Brake, Stage};
use sbd_service::clock;
use serde_json::json;
use std::time::Duration;

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub struct Context<'a> {
    pub api: &'a ApiClient,
    pub cache: &'a Cache,
    pub leadership: &'a Leadership,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
    pub wakeups: &'a Wakeups<'a>,
}

/// A request's new phase, with its reason and message.
type Verdict = (Phase, ConditionUpdate);

/// Reconciles the unfinished requests until the process exits.
pub async fn run(ctx: &Context<'_>) {
    loop {
        let is_open = |request: &&Remediation| !is_finished_degrade(request) && !is_deleting(*request);
        let open: Vec<_> = ctx.cache.borrow().degrade_requests.values().filter(is_open).cloned().collect();
        for request in open.iter().filter(|_| ctx.cache.borrow().is_synced && ctx.leadership.is_leader()) {
            ctx.api.reconcile(Task::Degrade, &request.name_any(), reconcile(ctx, request)).await;
        }
        let next = if open.is_empty() { Time::NEVER } else { clock::now() + RETRY_INTERVAL };
        clock::sleep_until_or_woken(&ctx.wakeups.degrade, next).await;
    }
}

/// Reads the request and its Node again, acts on it, and writes its status.
async fn reconcile(ctx: &Context<'_>, cached: &Remediation) -> ApiResult {
    let (api, name) = (ctx.api, cached.node_name());
    let latest = api.get(api.api_of(cached), &cached.name_any()).await?;
    let latest = latest.filter(|latest| latest.uid() == cached.uid() && !is_finished_degrade(latest));
    let Some(request) = latest else { return Ok(()) };
    let node = if names::is_name(name) { api.get(api.all::<Node>(), name).await? } else { None };
    let node = node.map(NodeView::from);
    let at_stage = |stage, message: String| ConditionUpdate::new(None, stage_reason(stage), message);
    let is_report = request.spec.action == Action::Report;
    let (phase, update) = match &node {
        None => (Phase::Failed, at_stage(Stage::UnknownNode, messages::unknown_node(name))),
        Some(node) if asked_boot(&request).is_some_and(|asked| Some(asked) != node.boot) => {
            (Phase::Failed, at_stage(Stage::WrongBoot, messages::wrong_boot(&request).into()))
        }
        Some(_) if is_report => {
            let message = format!("{name} was reported, and nothing was done to it");
            (Phase::Succeeded, Reason::Reported.condition(None, message))
        }
        Some(node) if node.is_excluded() => {
            let message = format!("Blocked: {name} has the label {}", names::EXCLUDE);
            (Phase::Held, at_stage(Stage::Held(Brake::Excluded), message))
        }
        Some(node) => degrade(ctx, &request, node).await?,
    };
    if non_fencing_status::write(api, &request, phase, &update).await? {
        let about = node.as_ref().map_or_else(|| request.object_ref(&()), node_reference);
        ctx.events.emit(about, EventType::Warning, &update.reason, &update.message);
        if phase == Phase::Failed {
            ctx.metrics.count_outcome(Outcome::Failed);
        } else if phase == Phase::Succeeded {
            ctx.metrics.count_outcome(if is_report { Outcome::Reported } else { Outcome::Degraded });
        }
    }
    Ok(())
}

/// Cordons and labels the Node, and sets each of its config's `degradeMarks`. A mark is a field of another
/// project's resource, which tells that project that the node is degraded.
async fn degrade(ctx: &Context<'_>, request: &Remediation, node: &NodeView) -> ApiResult<Verdict> {
    let (api, status, name) = (ctx.api, request.status.clone().unwrap_or_default(), &node.name);
    // After MarkFailed the Node is already cordoned and labelled. Doing that again could undo `sbdctl clear`.
    if status.reason.as_deref() != Some(Reason::MarkFailed.as_str()) {
        let patch = json!({ "metadata": { "labels": { names::DEGRADED: "true" } }, "spec": { "unschedulable": true } });
        api.merge(api.all::<Node>(), name, patch).await?;
    }
    let marks = ctx.cache.borrow().config_of(node).map(|view| view.config.spec.degrade_marks.clone());
    for mark @ Mark { field, kind, .. } in marks.iter().flatten() {
        let Err(problem) = set_mark(api, mark, name).await else { continue };
        let waited = status.accepted_at.map_or(0, |since| Timestamp::now().duration_since(since.0).as_secs());
        let phase =
            if waited >= request.spec.timeout_seconds.into() { Phase::Failed } else { Phase::Pending };
        let message = format!("{name} is cordoned, but {field} could not be set on its {kind}: {problem}");
        return Ok((phase, Reason::MarkFailed.condition(None, message)));
    }
    let message = format!("{name} is cordoned and marked, and still runs. Undo with `sbdctl clear {name}`");
    Ok((Phase::Succeeded, Reason::Degraded.condition(None, message)))
}

/// Sets the field that `mark` names. The resource's version is discovered each time, because a version that
/// is written in a config would one day no longer be served.
async fn set_mark(api: &ApiClient, mark: &Mark, node: &str) -> anyhow::Result<()> {
    let (client, expand) = (api.client(), |text: &str| text.replace("{node}", node));
    let group = api.call(discovery::group(&client, &mark.group)).await?;
    let mut kinds = group.resources_by_stability().into_iter();
    let found =
        group.recommended_kind(&mark.kind).or_else(|| kinds.find(|(resource, _)| resource.kind == mark.kind));
    let (resource, capabilities) =
        found.context(format!("{} has no such kind: fix degradeMarks", mark.group))?;
    let name = expand(&mark.name);
    ensure!(names::is_name(&name), "the mark's name is not valid: fix degradeMarks");
    let namespace = mark.namespace.as_deref().map(expand).filter(|namespace| names::is_name(namespace));
    let objects: Api<DynamicObject> = match (&capabilities.scope, namespace) {
        (Scope::Cluster, _) => Api::all_with(client, &resource),
        (Scope::Namespaced, Some(namespace)) => Api::namespaced_with(client, &namespace, &resource),
        (Scope::Namespaced, None) => anyhow::bail!("the mark needs a namespace: fix degradeMarks"),
    };
    // The field `a.b` becomes the patch `{"a": {"b": value}}`.
    let nested = mark.field.rsplit('.').fold(mark.value.clone(), |value, key| json!({ key: value }));
    let (params, patch) = (PatchParams::default(), Patch::Merge(nested));
    let has_status_subresource =
        capabilities.subresources.iter().any(|(subresource, _)| subresource.plural == "status");
    let patched = if mark.field.starts_with("status.") && has_status_subresource {
        api.call(objects.patch_status(&name, &params, &patch)).await?
    } else {
        api.call(objects.patch(&name, &params, &patch)).await?
    };
    // The API server drops an unknown field without an error, so this looks for the field in the answer.
    let stored = mark.field.split('.').try_fold(&patched.data, |value, key| value.get(key));
    stored.map(drop).context("its schema has no such field: fix degradeMarks")
}
