//! Remediations whose action is Degrade or Report. They end no boot and release nothing, so they
//! need no proof, and only the exclusion label holds one back.

use crate::Operator;
use crate::cluster::NodeView;
use crate::remedy::{self, outcome};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::discovery::{self, Scope};
use kube::{Api, Resource, ResourceExt};
use kube_runtime::events::EventType;
use sbd_api::conditions::ConditionUpdate;
use sbd_api::config::Mark;
use sbd_api::remediation::{Action, Phase};
use sbd_api::{StorageBasedRemediation as Remediation, names};
use sbd_protocol::Time;
use sbd_service::{ApiError, clock};
use serde_json::{Value, json};
use std::time::Duration;

const RETRY: Duration = Duration::from_secs(2);

/// The Node has been cordoned and labelled. Doing that again could undo an administrator's clearing.
const MARK_FAILED: &str = "MarkFailed";

pub fn is_over(remediation: &Remediation) -> bool {
    let phase = remediation.status.as_ref().and_then(|it| it.phase);
    !remediation.is_fence() && matches!(phase, Some(Phase::Succeeded | Phase::Failed))
}

/// Never ends.
pub async fn run(operator: &Operator) {
    loop {
        let is_open = |it: &&Remediation| !is_over(it) && it.metadata.deletion_timestamp.is_none();
        let open: Vec<_> = operator.cluster.borrow().notices.values().filter(is_open).cloned().collect();
        for notice in open.iter().filter(|_| operator.is_synced.get() && operator.leadership.is_ours()) {
            if let Err(error) = tend(operator, notice).await {
                operator.note_failure("notice", &notice.name_any(), &error);
            }
        }
        clock::sleep_until_or_woken(
            &operator.notice_bell,
            if open.is_empty() { Time::NEVER } else { clock::now() + RETRY },
        )
        .await;
    }
}

async fn tend(operator: &Operator, cached: &Remediation) -> Result<(), ApiError> {
    let (api, name) = (&operator.api, cached.node_name());
    let notice = api
        .get(api.namespaced::<Remediation>(&cached.namespace().unwrap_or_default()), &cached.name_any())
        .await?;
    let Some(notice) = notice.filter(|it| it.uid() == cached.uid() && !is_over(it)) else { return Ok(()) };
    let node =
        if names::is_name(name) { api.get(api.all::<Node>(), name).await?.map(NodeView::from) } else { None };
    let (phase, reason, message) = match &node {
        None => {
            (Phase::Failed, "UnknownNode", format!("there is no Node named \"{}\"", remedy::shown_name(name)))
        }
        Some(node) if remedy::asked_boot(&notice).is_some_and(|asked| Some(asked) != node.boot) => {
            (Phase::Failed, "WrongBoot", remedy::wrong_boot_message(&notice).into())
        }
        Some(_) if notice.spec.action == Action::Report => {
            (Phase::Succeeded, "Reported", format!("{name} was reported, and nothing was done to it"))
        }
        Some(node) if node.is_excluded() => {
            (Phase::Held, "HeldByExcluded", format!("held: the node has the label {}", names::EXCLUDE))
        }
        Some(node) => degrade(operator, &notice, node).await?,
    };
    if outcome::write(operator, &notice, phase, ConditionUpdate::new(None, reason, &message)).await? {
        let about = node.map_or_else(|| notice.object_ref(&()), |node| node.reference());
        operator.events.emit(about, EventType::Warning, reason, &message);
        if matches!(phase, Phase::Succeeded | Phase::Failed) {
            let outcome = match (phase, notice.spec.action) {
                (Phase::Failed, _) => "failed",
                (_, Action::Report) => "reported",
                _ => "degraded",
            };
            operator.metrics.outcomes.with_label_values(&[outcome]).inc();
        }
    }
    Ok(())
}

async fn degrade(
    operator: &Operator,
    notice: &Remediation,
    node: &NodeView,
) -> Result<(Phase, &'static str, String), ApiError> {
    let (status, name) = (notice.status.clone().unwrap_or_default(), &node.name);
    if status.reason.as_deref() != Some(MARK_FAILED) {
        let patch = json!({ "metadata": { "labels": { names::DEGRADED: "true" } }, "spec": { "unschedulable": true } });
        operator.api.merge(operator.api.all::<Node>(), name, patch).await?;
    }
    let marks = {
        let cluster = operator.cluster.borrow();
        cluster.view_of(node).map(|it| it.config.spec.degrade_marks.clone())
    };
    for mark in marks.iter().flatten() {
        if let Err(problem) = set(operator, mark, name).await {
            let waited =
                status.accepted_at.map_or(0, |since| Timestamp::now().duration_since(since.0).as_secs());
            let phase =
                if waited >= notice.spec.timeout_seconds.into() { Phase::Failed } else { Phase::Pending };
            return Ok((
                phase,
                MARK_FAILED,
                format!("{name} is cordoned, but {} of its {} is not set: {problem}", mark.field, mark.kind),
            ));
        }
    }
    Ok((
        Phase::Succeeded,
        "Degraded",
        format!("{name} is cordoned and marked, and still runs, until `sbdctl clear {name}`"),
    ))
}

/// The version is discovered each time, since one that is written down goes out of service.
async fn set(operator: &Operator, mark: &Mark, node: &str) -> Result<(), String> {
    let (client, fill) = (operator.api.client(), |text: &str| text.replace("{node}", node));
    let group =
        operator.api.call(discovery::group(&client, &mark.group)).await.map_err(|it| it.to_string())?;
    let mut kinds = group.resources_by_stability().into_iter();
    let found = group.recommended_kind(&mark.kind).or_else(|| kinds.find(|(it, _)| it.kind == mark.kind));
    let (resource, able) = found.ok_or(format!("{} has no such kind: fix degradeMarks", mark.group))?;
    let name = Some(fill(&mark.name))
        .filter(|it| names::is_name(it))
        .ok_or("its name is not valid: fix degradeMarks")?;
    let api: Api<DynamicObject> = match (&able.scope, mark.namespace.as_deref().map(fill)) {
        (Scope::Cluster, _) => Api::all_with(client, &resource),
        (_, Some(namespace)) if names::is_name(&namespace) => {
            Api::namespaced_with(client, &namespace, &resource)
        }
        _ => return Err("it needs a namespace: fix degradeMarks".into()),
    };
    let patch: Patch<Value> =
        Patch::Merge(mark.field.rsplit('.').fold(mark.value.clone(), |value, key| json!({ key: value })));
    let is_apart =
        mark.field.starts_with("status.") && able.subresources.iter().any(|(it, _)| it.plural == "status");
    let patched = match is_apart {
        true => operator.api.call(api.patch_status(&name, &PatchParams::default(), &patch)).await,
        false => operator.api.call(api.patch(&name, &PatchParams::default(), &patch)).await,
    };
    let patched = patched.map_err(|it| it.to_string())?;
    let is_kept = mark.field.split('.').try_fold(&patched.data, |value, key| value.get(key)).is_some();
    if is_kept { Ok(()) } else { Err("its schema has no such field: fix degradeMarks".into()) }
}
