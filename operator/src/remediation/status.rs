//! Writes a [`Progress`] into a remediation's status, with its times, evidence and conditions.

use super::context::Context;
use super::messages::{self, MessageInputs};
use super::pods::{self, PodToRelease};
use super::snapshot::Snapshot;
use crate::cluster::{Attachment, exemption_label_and_reason, remediation_facts, stage_reason};
use crate::common::{ApiResult, EventType};
use crate::metrics::{Metrics, Outcome, TimedPhase};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Resource;
use sbd_api::conditions::{self, ConditionUpdate};
use sbd_api::remediation::{Evidence, EvidenceKind, Phase, RemediationStatus};
use sbd_api::{MAX_MESSAGE_CHARS, StorageBasedRemediation as Remediation, shorten};
use sbd_protocol::State;
use sbd_protocol::remediation::{Progress, RemediationFacts, RemediationId, Stage};

/// The limits of `status.remaining`, which lists the pods and volumes that a released node still holds.
const MAX_REMAINING: usize = 20;
const MAX_ENTRY_CHARS: usize = 500;

/// Writes the status by compare-and-swap if it has changed, and then emits its Event and its metrics. Returns the
/// remediation if it was written.
pub async fn write(
    ctx: &Context<'_>,
    snapshot: &Snapshot,
    id: RemediationId,
    progress: Progress,
) -> ApiResult<Option<Remediation>> {
    let Some(remediation) = snapshot.remediation(id) else { return Ok(None) };
    let (old, new) =
        (remediation.status.clone().unwrap_or_default(), render(ctx, snapshot, remediation, progress));
    if new == old {
        return Ok(None);
    }
    let written =
        ctx.api.replace_status(&Remediation { status: Some(new.clone()), ..remediation.clone() }).await?;
    // `New` only records the target, and the next write follows at once, so it gets no Event.
    if (&new.reason, new.phase) != (&old.reason, old.phase) && progress.stage != Stage::New {
        let is_stranded = progress.stage == Stage::NotArmed && !new.remaining.is_empty();
        let is_bad = is_stranded || matches!(new.phase, Some(Phase::Failed | Phase::Held));
        let type_ = if is_bad { EventType::Warning } else { EventType::Normal };
        let [reason, message] = [&new.reason, &new.message].map(|text| text.as_deref().unwrap_or_default());
        ctx.events.emit(remediation.object_ref(&()), type_, reason, message);
    }
    record_metrics(ctx.metrics, &old, &new);
    Ok(Some(written))
}

/// Builds the status that shows `progress`. It keeps the fields that observers and the power controller
/// write.
fn render(
    ctx: &Context,
    snapshot: &Snapshot,
    remediation: &Remediation,
    progress: Progress,
) -> RemediationStatus {
    let (old, now) = (remediation.status.clone().unwrap_or_default(), Timestamp::now());
    // `record` is the protocol's name for the progress that a status holds.
    let facts = RemediationFacts { record: progress, ..remediation_facts(&ctx.cache.borrow(), remediation) };
    // Each time is set when its flag first holds, and is cleared when the flag no longer does.
    let time_of = |time: Option<MicroTime>, holds: bool| holds.then(|| time.unwrap_or(MicroTime(now)));
    // While the operator waits for a new boot id, the evidence is only disputed. Once it has been reported
    // as false, it stays so.
    let is_reported = |time: &Option<MicroTime>, holds: bool| {
        time.is_some() || holds && progress.stage != Stage::AwaitingKubelet
    };
    let is_outlived = is_reported(&old.outlived_at, progress.is_outlived);
    let is_belied = is_reported(&old.belied_at, progress.is_belied);
    let exemption = snapshot.exemption(ctx, &facts);
    let reason =
        exemption.map_or(stage_reason(progress.stage), |exemption| exemption_label_and_reason(exemption).1);
    let mut status = RemediationStatus {
        observed_generation: remediation.metadata.generation,
        phase: Some(phase(progress)),
        reason: Some(reason.into()),
        node_name: Some(messages::shown_name(&snapshot.name)),
        node_uid: progress.target.map(|target| target.node.to_string()),
        boot_id: progress.target.map(|target| target.boot.to_string()),
        evidence: evidence(&facts, &old, now),
        remaining: if progress.stage == Stage::Released {
            remaining(ctx, snapshot, old.remaining)
        } else if matches!(progress.stage, Stage::NotArmed | Stage::Held(_)) {
            stranded(snapshot, old.remaining)
        } else {
            Vec::new()
        },
        accepted_at: time_of(old.accepted_at, progress.target.is_some()),
        // "Admitted" means that the brakes have allowed the order.
        ordered_at: time_of(old.ordered_at, progress.is_admitted),
        pill_written_at: old.pill_written_at.filter(|_| progress.is_admitted),
        timed_out_at: time_of(old.timed_out_at, progress.is_overdue),
        // The kubelet kept running after an observer's proof.
        outlived_at: time_of(old.outlived_at, is_outlived),
        proof_disputed_at: time_of(old.proof_disputed_at, progress.is_outlived && !is_outlived),
        // The kubelet kept running after a person's confirmation.
        vetoed_at: time_of(old.vetoed_at, progress.is_vetoed),
        // The watchdog gave no proof, so power fencing began.
        escalated_at: time_of(old.escalated_at, progress.is_escalated),
        // The kubelet kept running after the power was reported off.
        belied_at: time_of(old.belied_at, is_belied),
        power_off_disputed_at: time_of(old.power_off_disputed_at, progress.is_belied && !is_belied),
        released_at: time_of(old.released_at, progress.is_released),
        rebooted_at: time_of(old.rebooted_at, matches!(progress.stage, Stage::Rebooted | Stage::Recovered)),
        recovered_at: time_of(old.recovered_at, progress.stage == Stage::Recovered),
        ..old
    };
    let message =
        MessageInputs { ctx, snapshot, request: remediation, facts: &facts, status: &status }.message();
    status.message = Some(shorten(&message, MAX_MESSAGE_CHARS));
    for (kind, update) in condition_updates(progress, &status) {
        conditions::set(&mut status.conditions, kind, update, remediation.metadata.generation, now);
    }
    status
}

fn phase(progress: Progress) -> Phase {
    let unless_overdue = |phase| if progress.is_overdue { Phase::Failed } else { phase };
    match progress.stage {
        Stage::New | Stage::NotArmed | Stage::Watching => unless_overdue(Phase::Pending),
        Stage::Held(_) => unless_overdue(Phase::Held),
        Stage::Fencing => unless_overdue(Phase::Fencing),
        Stage::PoweringOff => Phase::Fencing,
        Stage::AwaitingKubelet | Stage::Releasing => Phase::Releasing,
        // `LeftAlone` is a fenced node whose config leaves the release to someone else.
        Stage::Released | Stage::LeftAlone | Stage::Rebooted | Stage::Recovered => Phase::Succeeded,
        Stage::UnknownNode | Stage::NoBootId | Stage::WrongBoot | Stage::NodeGone => Phase::Failed,
        Stage::CalledOff | Stage::Outlived | Stage::PowerFailed => Phase::Failed,
    }
}

/// The evidence to show. The old evidence stays, with two exceptions. A confirmation or a power-off that no
/// longer holds is removed, unless the release is already done. An observer's proof after which the kubelet
/// kept running gives way to any other evidence.
///
/// Where there is none yet, this writes the kinds of evidence that do not come from an observer: a power-off,
/// a confirmation or a new boot.
fn evidence(facts: &RemediationFacts, old: &RemediationStatus, now: Timestamp) -> Option<Evidence> {
    let progress = facts.record;
    let is_withdrawn = old.evidence.as_ref().is_some_and(|evidence| match evidence.kind {
        EvidenceKind::Confirmation => !facts.is_confirmed(),
        EvidenceKind::PowerOff | EvidenceKind::FenceJob => !facts.is_powered_off(),
        EvidenceKind::Silence | EvidenceKind::LastWords | EvidenceKind::NewBoot => false,
    });
    // A confirmation or a power-off is shown only once the kubelet has been seen to stop.
    let is_believed = matches!(progress.stage, Stage::Releasing | Stage::Released | Stage::LeftAlone);
    let is_false_proof = facts.is_proven() && progress.is_outlived;
    if is_withdrawn && !progress.is_released {
        return None;
    } else if old.evidence.is_some() && !is_false_proof {
        return old.evidence.clone();
    }
    let (kind, detail) = if is_believed && facts.is_powered_off() {
        let power = old.power.as_ref()?;
        match &power.agent {
            Some(agent) => (EvidenceKind::PowerOff, format!("{agent} cut the power, and then found it off")),
            None => (EvidenceKind::FenceJob, format!("your Job {} exited with 0", power.job.as_ref()?)),
        }
    } else if is_believed && facts.is_confirmed() {
        (EvidenceKind::Confirmation, "a person confirmed that the machine is off".into())
    } else if matches!(progress.stage, Stage::Rebooted | Stage::Recovered) {
        (EvidenceKind::NewBoot, "the Node reports a new boot id, so it has rebooted".into())
    } else {
        return old.evidence.clone();
    };
    let boot_id = progress.target?.boot.to_string();
    Some(Evidence { kind, boot_id, observer: None, detail, silent_since: None, proven_at: MicroTime(now) })
}

/// The pods and volumes that the released node still holds. If no pods were listed, the old entries stay.
fn remaining(ctx: &Context, snapshot: &Snapshot, old: Vec<String>) -> Vec<String> {
    let mut entries: Vec<_> = match &snapshot.pods {
        None => old.into_iter().filter(|entry| entry.starts_with(pods::ENTRY_PREFIX)).collect(),
        Some(pods) => pods.iter().map(PodToRelease::describe).collect(),
    };
    let describe = |Attachment { volume, detach_error }: &Attachment| match detach_error {
        Some(error) => format!("volume {volume} cannot be detached: {error}"),
        None => format!("volume {volume} is not detached yet"),
    };
    entries.extend(ctx.cache.borrow().attached_volumes(&snapshot.name).map(describe));
    entries.iter().take(MAX_REMAINING).map(|entry| shorten(entry, MAX_ENTRY_CHARS)).collect()
}

/// The workloads of a node that is not Ready and not armed. Until they have been listed, the old entries stay.
fn stranded(snapshot: &Snapshot, old: Vec<String>) -> Vec<String> {
    let is_unarmed = snapshot.facts.state().is_none_or(|state| state == State::Unarmed);
    if !is_unarmed || snapshot.node.as_ref().is_none_or(|node| node.is_ready()) {
        return Vec::new();
    }
    let Some(workloads) = &snapshot.workloads else { return old };
    workloads.iter().take(MAX_REMAINING).map(|name| format!("{}{name}", pods::ENTRY_PREFIX)).collect()
}

fn condition_updates(progress: Progress, status: &RemediationStatus) -> [(&'static str, ConditionUpdate); 6] {
    let (stage, message) = (progress.stage, status.message.as_deref().unwrap_or_default());
    let reason = status.reason.as_deref().unwrap_or_default();
    let with_message = |holds: Option<bool>| ConditionUpdate::new(holds, reason, message);
    let flag = |holds: bool| ConditionUpdate::new(holds, reason, "");
    let is_finished = matches!(status.phase, Some(Phase::Succeeded | Phase::Failed));
    // Succeeded must be Unknown until the end, because Node Health Check escalates at once on False.
    let has_succeeded = is_finished.then_some(status.phase == Some(Phase::Succeeded));
    // `proof()` is `Some` only for an observer's evidence, which is false if the kubelet kept running.
    let is_believed = |evidence: &&Evidence| !progress.is_outlived || evidence.proof().is_none();
    let fenced = match status.evidence.as_ref().filter(is_believed) {
        Some(evidence) => ConditionUpdate::new(true, evidence.kind.as_str(), &evidence.detail),
        None => with_message(has_succeeded),
    };
    [
        (conditions::PROCESSING, flag(!is_finished)),
        (conditions::FENCING_IN_PROGRESS, flag(matches!(stage, Stage::Fencing | Stage::PoweringOff))),
        (conditions::FENCING_SUCCEEDED, fenced),
        (conditions::READY, with_message(Some(has_succeeded == Some(true)))),
        (conditions::SUCCEEDED, with_message(has_succeeded)),
        (conditions::OUTLIVED_PROOF, flag(stage == Stage::Outlived)),
    ]
}

/// Counts each outcome once, and times each [`TimedPhase`] as it ends.
fn record_metrics(metrics: &Metrics, old: &RemediationStatus, new: &RemediationStatus) {
    let has_entered = |phase| new.phase == Some(phase) && old.phase != new.phase;
    if new.outlived_at.is_some() && old.outlived_at.is_none() {
        metrics.count_outcome(Outcome::Outlived);
    } else if has_entered(Phase::Succeeded) {
        let without_release = if new.rebooted_at.is_some() { Outcome::Rebooted } else { Outcome::LeftAlone };
        metrics.count_outcome(if new.released_at.is_some() { Outcome::Released } else { without_release });
    } else if has_entered(Phase::Failed) {
        metrics.count_outcome(Outcome::Failed);
    }
    for ((phase, before), (_, after)) in phase_seconds(old).into_iter().zip(phase_seconds(new)) {
        if let (None, Some(seconds)) = (before, after) {
            metrics.phases.with_label_values(&[phase.as_str()]).observe(seconds);
        }
    }
}

/// How long each [`TimedPhase`] took, if it has ended. The caller records a time that one of our own writes
/// makes known. An observer writes the proof, so the times that depend on it are held back until the write
/// that makes the remediation succeed.
fn phase_seconds(status: &RemediationStatus) -> [(TimedPhase, Option<f64>); 4] {
    let between = |start: Option<&MicroTime>, end: Option<&MicroTime>| {
        Some(end?.0.duration_since(start?.0).as_secs_f64().max(0.0))
    };
    let evidence = status.evidence.as_ref().filter(|_| status.phase == Some(Phase::Succeeded));
    let (ordered, proven) = (status.ordered_at.as_ref(), evidence.map(|evidence| &evidence.proven_at));
    [
        (TimedPhase::Admission, between(status.accepted_at.as_ref(), ordered)),
        (TimedPhase::Proof, between(ordered.or_else(|| evidence?.silent_since.as_ref()), proven)),
        (TimedPhase::Release, between(proven, status.released_at.as_ref())),
        (TimedPhase::Recovery, between(status.rebooted_at.as_ref(), status.recovered_at.as_ref())),
    ]
}
