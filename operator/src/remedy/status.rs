//! Writes a [`Progress`] into a remediation's status, with its times, evidence and conditions.

use super::pods::Doomed;
use super::sight::{self, Sight};
use super::{reasons, words};
use crate::Operator;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Resource, ResourceExt};
use kube_runtime::events::EventType;
use sbd_api::conditions::{
    self, ConditionUpdate, FENCING_IN_PROGRESS, FENCING_SUCCEEDED, OUTLIVED_PROOF, PROCESSING, READY,
    SUCCEEDED,
};
use sbd_api::remediation::{Evidence, EvidenceKind, Phase, PowerStatus, RemediationStatus};
use sbd_api::{MAX_MESSAGE_CHARS, StorageBasedRemediation as Remediation, shorten};
use sbd_protocol::remediation::{Progress, RemediationFacts, Stage};
use sbd_service::ApiError;

const MAX_REMAINING: usize = 20;
const MAX_ENTRY_CHARS: usize = 500;

/// By compare-and-swap, and only if something has changed.
pub async fn write(
    operator: &Operator,
    sight: &Sight,
    remediation: &Remediation,
    record: Progress,
) -> Result<(), ApiError> {
    let new = render(operator, sight, remediation, record, Timestamp::now());
    let old = remediation.status.clone().unwrap_or_default();
    if new == old {
        return Ok(());
    }
    let changed = Remediation { status: Some(new.clone()), ..remediation.clone() };
    let api = operator.api.namespaced::<Remediation>(&remediation.namespace().unwrap_or_default());
    operator.api.call(api.replace_status(&remediation.name_any(), &PostParams::default(), &changed)).await?;
    if (&new.reason, new.phase) != (&old.reason, old.phase) && record.stage != Stage::New {
        let type_ = if matches!(new.phase, Some(Phase::Failed | Phase::Held)) {
            EventType::Warning
        } else {
            EventType::Normal
        };
        operator.events.emit(
            remediation.object_ref(&()),
            type_,
            reasons::name(record.stage),
            new.message.as_deref().unwrap_or_default(),
        );
    }
    measure(operator, &old, &new);
    Ok(())
}

fn render(
    operator: &Operator,
    sight: &Sight,
    remediation: &Remediation,
    record: Progress,
    now: Timestamp,
) -> RemediationStatus {
    let old = remediation.status.clone().unwrap_or_default();
    let case = RemediationFacts { record, ..sight::case(remediation, &operator.options.namespace) };
    let since = |time: Option<MicroTime>, holds: bool| holds.then(|| time.unwrap_or(MicroTime(now)));
    let mut status = RemediationStatus {
        observed_generation: remediation.metadata.generation,
        phase: Some(phase(record)),
        reason: Some(reasons::name(record.stage).into()),
        node_name: Some(words::shown_name(&sight.name)),
        node_uid: record.target.map(|it| it.node.to_string()),
        boot_id: record.target.map(|it| it.boot.to_string()),
        evidence: evidence(&case, old.evidence, old.power.as_ref(), now),
        remaining: if record.stage == Stage::Released { remaining(sight, old.remaining) } else { Vec::new() },
        accepted_at: since(old.accepted_at, record.target.is_some()),
        ordered_at: since(old.ordered_at, record.is_admitted),
        pill_written_at: old.pill_written_at.filter(|_| record.is_admitted),
        timed_out_at: since(old.timed_out_at, record.is_overdue),
        outlived_at: since(old.outlived_at, record.is_outlived),
        vetoed_at: since(old.vetoed_at, record.is_vetoed),
        escalated_at: since(old.escalated_at, record.is_escalated),
        belied_at: since(old.belied_at, record.is_belied),
        released_at: since(old.released_at, record.is_released),
        rebooted_at: since(old.rebooted_at, matches!(record.stage, Stage::Rebooted | Stage::Recovered)),
        recovered_at: since(old.recovered_at, record.stage == Stage::Recovered),
        ..old
    };
    let message = words::message(operator, sight, remediation, &case, &status);
    status.message = Some(shorten(&message, MAX_MESSAGE_CHARS));
    for (kind, verdict) in verdicts(record, &status) {
        conditions::set(&mut status.conditions, kind, verdict, remediation.metadata.generation, now);
    }
    status
}

fn phase(record: Progress) -> Phase {
    match record.stage {
        _ if record.has_succeeded() => Phase::Succeeded,
        Stage::PoweringOff => Phase::Fencing,
        Stage::AwaitingKubelet | Stage::Releasing => Phase::Releasing,
        Stage::UnknownNode | Stage::NoBootId | Stage::WrongBoot | Stage::NodeGone => Phase::Failed,
        Stage::CalledOff | Stage::Outlived | Stage::PowerFailed => Phase::Failed,
        _ if record.is_overdue => Phase::Failed,
        Stage::New | Stage::NotArmed | Stage::Watching => Phase::Pending,
        Stage::Held(_) => Phase::Held,
        _ => Phase::Fencing,
    }
}

/// An observer's proof stands unless the kubelet has outlived it.
fn evidence(
    case: &RemediationFacts,
    old: Option<Evidence>,
    power: Option<&PowerStatus>,
    now: Timestamp,
) -> Option<Evidence> {
    let (record, kind) = (case.record, old.as_ref().map(|it| it.kind));
    let stands = old.is_some() && (!record.is_outlived || !case.is_proven());
    let is_void = match kind {
        Some(EvidenceKind::Confirmation) => !case.is_confirmed(),
        Some(EvidenceKind::PowerOff | EvidenceKind::FenceJob) => !case.is_powered_off(),
        _ => false,
    };
    let is_believed = matches!(record.stage, Stage::Releasing | Stage::Released | Stage::LeftAlone);
    let (kind, detail) = match record.stage {
        _ if is_void && !record.is_released => return None,
        _ if stands => return old,
        _ if is_believed && case.is_powered_off() => match power.map(|it| (&it.agent, &it.job)) {
            Some((Some(agent), _)) => {
                (EvidenceKind::PowerOff, format!("{agent} cut the power, and then found it off"))
            }
            job => (EvidenceKind::FenceJob, format!("your Job {} exited with 0", job?.1.as_ref()?)),
        },
        _ if is_believed && case.is_confirmed() => {
            (EvidenceKind::Confirmation, "a person confirmed that the machine is off".into())
        }
        Stage::Rebooted | Stage::Recovered => (EvidenceKind::NewBoot, "the Node reports another boot".into()),
        _ => return old,
    };
    let boot_id = record.target?.boot.to_string();
    Some(Evidence { kind, boot_id, observer: None, detail, silent_since: None, proven_at: MicroTime(now) })
}

fn remaining(sight: &Sight, old: Vec<String>) -> Vec<String> {
    let pods: Vec<_> = match &sight.pods {
        None => old.into_iter().filter(|entry| entry.starts_with("pod ")).collect(),
        Some(pods) => pods.iter().map(Doomed::describe).collect(),
    };
    let volumes = sight.node.iter().flat_map(|node| &node.volumes).map(|name| format!("volume {name}"));
    pods.into_iter()
        .chain(volumes)
        .take(MAX_REMAINING)
        .map(|entry| shorten(&entry, MAX_ENTRY_CHARS))
        .collect()
}

fn verdicts(record: Progress, status: &RemediationStatus) -> [(&'static str, ConditionUpdate); 6] {
    let verdict = |holds: Option<bool>| {
        ConditionUpdate::new(holds, reasons::name(record.stage), status.message.clone().unwrap_or_default())
    };
    let outcome = match status.phase {
        Some(Phase::Succeeded) => Some(true),
        Some(Phase::Failed) => Some(false),
        // Node Health Check escalates at once on False.
        _ => None,
    };
    let evidence = status.evidence.as_ref().filter(|it| !record.is_outlived || it.proof().is_none());
    let ended = match evidence {
        Some(evidence) => ConditionUpdate::new(true, evidence.kind.as_str(), &evidence.detail),
        None => verdict(outcome),
    };
    let flag = |holds: bool| ConditionUpdate::new(holds, reasons::name(record.stage), "");
    [
        (PROCESSING, flag(outcome.is_none())),
        (FENCING_IN_PROGRESS, flag(matches!(record.stage, Stage::Fencing | Stage::PoweringOff))),
        (FENCING_SUCCEEDED, ended),
        (READY, verdict(Some(outcome == Some(true)))),
        (SUCCEEDED, verdict(outcome)),
        (OUTLIVED_PROOF, flag(record.stage == Stage::Outlived)),
    ]
}

/// Counts each outcome once, and times each phase as it ends.
fn measure(operator: &Operator, old: &RemediationStatus, new: &RemediationStatus) {
    let outcome = match new.phase {
        _ if new.outlived_at.is_some() && old.outlived_at.is_none() => Some("outlived"),
        phase if phase == old.phase => None,
        Some(Phase::Succeeded) if new.released_at.is_some() => Some("released"),
        Some(Phase::Succeeded) => Some(if new.rebooted_at.is_some() { "rebooted" } else { "left_alone" }),
        Some(Phase::Failed) => Some("failed"),
        _ => None,
    };
    if let Some(outcome) = outcome {
        operator.metrics.outcomes.with_label_values(&[outcome]).inc();
    }
    for ((phase, before), (_, now)) in spans(old).into_iter().zip(spans(new)) {
        if let (None, Some(seconds)) = (before, now) {
            operator.metrics.phases.with_label_values(&[phase]).observe(seconds);
        }
    }
}

/// The proof is written by an observer, so the time up to it is taken only once we have succeeded.
fn spans(status: &RemediationStatus) -> [(&'static str, Option<f64>); 4] {
    let span = |from: Option<&MicroTime>, to: Option<&MicroTime>| {
        Some(to?.0.duration_since(from?.0).as_secs_f64().max(0.0))
    };
    let evidence = status.evidence.as_ref().filter(|_| status.phase == Some(Phase::Succeeded));
    let proven = evidence.map(|it| &it.proven_at);
    [
        ("admission", span(status.accepted_at.as_ref(), status.ordered_at.as_ref())),
        (
            "proof",
            span(status.ordered_at.as_ref().or(evidence.and_then(|it| it.silent_since.as_ref())), proven),
        ),
        ("release", span(proven, status.released_at.as_ref())),
        ("recovery", span(status.rebooted_at.as_ref(), status.recovered_at.as_ref())),
    ]
}
