//! A remediation as a person reads it, and following one live.

use crate::cluster::{Cluster, poll};
use crate::output::Output;
use crate::spelling;
use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use kube::api::PostParams;
use sbd_api::remediation::{
    Evidence, EvidenceKind, Outcome, Phase, Reason, RemediationSpec, RemediationStatus,
};
use sbd_api::{StorageBasedRemediation as Remediation, format_duration, names};
use sbd_protocol::{BootId, device};
use serde::Serialize;
use std::collections::BTreeSet;
use std::time::Duration;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Incident {
    pub namespace: String,
    pub name: String,
    #[serde(rename = "bootID")]
    pub boot_id: Option<BootId>,
    pub phase: Phase,
    pub reason: Option<String>,
    pub message: String,
    pub evidence: Option<Evidence>,
    pub remaining: Vec<String>,
    pub timeline: Vec<Step>,
}

#[derive(Serialize)]
pub struct Step {
    time: MicroTime,
    event: String,
}

impl Incident {
    pub fn of(remediation: &Remediation) -> Self {
        let status = remediation.status.clone().unwrap_or_default();
        Self {
            namespace: remediation.namespace().unwrap_or_default(),
            name: remediation.name_any(),
            boot_id: remediation.boot(),
            timeline: timeline(remediation, &status),
            phase: status.phase.unwrap_or(Phase::Pending),
            reason: status.reason,
            message: status.message.unwrap_or("waiting for the operator".into()),
            evidence: status.evidence,
            remaining: status.remaining,
        }
    }

    /// Each step, with its time since the first.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.timeline.iter().map(|step| self.line(step.time.0, &step.event))
    }

    fn line(&self, time: Timestamp, text: &str) -> String {
        let start = self.timeline.first().map_or(time, |first| first.time.0);
        let offset = format!("+{:.1}s", time.duration_since(start).as_secs_f64().max(0.0));
        format!("{} {offset:>8}  {text}", time.strftime("%Y-%m-%dT%H:%M:%SZ"))
    }
}

fn timeline(remediation: &Remediation, status: &RemediationStatus) -> Vec<Step> {
    let evidence = status.evidence.as_ref();
    let created = remediation.creation_timestamp().map(|it| MicroTime(it.0));
    let proof = evidence.map(|it| match (it.kind, &it.observer) {
        (EvidenceKind::Confirmation | EvidenceKind::FenceJob, _) => format!("taken for dead: {}", it.detail),
        (_, Some(observer)) => format!("proven dead by {observer}: {}", it.detail),
        (_, None) => format!("proven over: {}", it.detail),
    });
    let power = status.power.as_ref();
    let sequel = power.and_then(|it| it.sequel.as_ref());
    let errand = |what: &str, outcome, problem: &Option<String>| match outcome {
        Some(Outcome::Succeeded) => format!("{what} succeeded"),
        _ => format!("{what} failed: {}", problem.as_deref().unwrap_or_default()),
    };
    let cut = power.map(|it| {
        errand(
            &format!("the power cut by the Job {}", it.job.as_deref().unwrap_or_default()),
            it.outcome,
            &it.problem,
        )
    });
    let last = sequel.map(|it| {
        errand(
            if it.hook.is_some() { "the after-hook" } else { "turning the power on" },
            it.outcome,
            &it.problem,
        )
    });
    let steps = [
        (evidence.and_then(|it| it.silent_since.as_ref()), "last heard from"),
        (
            status.accepted_at.as_ref().or(created.as_ref().filter(|_| status.phase.is_some())),
            &opening(remediation),
        ),
        (status.ordered_at.as_ref(), "passed the brakes: cordoned, and ordered to reset"),
        (status.pill_written_at.as_ref(), "poison pill written to the device"),
        (status.escalated_at.as_ref(), "no watchdog gives a proof: cutting the power"),
        (power.and_then(|it| it.ended_at.as_ref()), &cut.unwrap_or_default()),
        (status.belied_at.as_ref(), "its kubelet was found running after the power cut"),
        (sequel.and_then(|it| it.ended_at.as_ref()), &last.unwrap_or_default()),
        (status.timed_out_at.as_ref(), "reported failure, for want of a proof"),
        (evidence.map(|it| &it.proven_at), &proof.unwrap_or_default()),
        (status.outlived_at.as_ref(), "its kubelet was found running after the proof"),
        (status.vetoed_at.as_ref(), "its kubelet was found running after the confirmation"),
        (status.released_at.as_ref(), "workloads released: pods force-deleted, Node tainted out of service"),
        (status.rebooted_at.as_ref(), "booted again"),
        (status.recovered_at.as_ref(), "back in service"),
    ];
    let step =
        |(time, event): (Option<&MicroTime>, &str)| Some(Step { time: time?.clone(), event: event.into() });
    let mut steps: Vec<_> = steps.into_iter().filter_map(step).collect();
    steps.sort_by_key(|step| step.time.0);
    steps
}

fn opening(remediation: &Remediation) -> String {
    match (remediation.labels().get(names::TRIGGER).map(String::as_str), remediation.owner_references()) {
        (Some(names::TRIGGER_PROOF), _) => "opened by an observer, for its silence".into(),
        (Some(names::TRIGGER_PACEMAKER), _) => {
            format!("requested by Pacemaker ({})", spelling::action(remediation.spec.action))
        }
        (Some(_), _) => "opened by the operator, since the node stayed unhealthy".into(),
        (None, [owner, ..]) => format!("requested by {} {}", owner.kind, owner.name),
        (None, []) => format!("requested ({})", spelling::reason(remediation.spec.reason)),
    }
}

/// A node's remediations in every namespace, oldest first.
pub async fn history(cluster: &Cluster, node: &str) -> Result<Vec<Remediation>> {
    let mut found = cluster.list::<Remediation>(cluster.all()).await?;
    found.retain(|it| it.node_name() == node);
    found.sort_by_key(|it| {
        (it.creation_timestamp(), it.status.as_ref().and_then(|it| it.accepted_at.clone()))
    });
    Ok(found)
}

/// It names the boot, so that a node which reboots meanwhile is left alone.
pub async fn open(cluster: &Cluster, node: &str, boot: BootId, spec: RemediationSpec) -> Result<Remediation> {
    let remediation = manifest(node, Some(boot), RemediationSpec { reason: Reason::ManualFencing, ..spec });
    cluster.create(&PostParams::default(), &remediation).await
}

pub fn manifest(node: &str, boot: Option<BootId>, spec: RemediationSpec) -> Remediation {
    let (node_name, boot_id) = (Some(node.into()), boot.map(|it| it.to_string()));
    let mut remediation = Remediation::new("", RemediationSpec { node_name, boot_id, ..spec });
    remediation.metadata.name = None;
    remediation.metadata.generate_name = Some(format!("{}-", device::short_name(node)));
    remediation
}

/// Prints each step as it happens, until `is_over`.
pub async fn follow(
    cluster: &Cluster,
    output: &Output,
    remediation: &Remediation,
    timeout: Duration,
    is_over: impl Fn(&RemediationStatus) -> bool,
) -> Result<Remediation> {
    let (namespace, name) = (remediation.namespace().unwrap_or_default(), remediation.name_any());
    output.progress(&format!("Following {namespace}/{name}. Ctrl-C stops only the following."));
    let (api, mut told) = (cluster.within::<Remediation>(&namespace), BTreeSet::new());
    let end = poll(timeout, async || {
        let Some(latest) = cluster.get(api.clone(), &name).await? else { return Ok(Some(None)) };
        let Some(status) = &latest.status else { return Ok(None) };
        let incident = Incident::of(&latest);
        let state = Step {
            time: MicroTime(Timestamp::now()),
            event: format!("{}: {}", incident.phase.as_str(), incident.message),
        };
        for step in incident.timeline.iter().chain([&state]).filter(|step| told.insert(step.event.clone())) {
            output.progress(&incident.line(step.time.0, &step.event));
        }
        Ok(is_over(status).then_some(Some(latest)))
    });
    let Some(end) = end.await? else {
        let node = remediation.node_name();
        bail!(
            "it is not over after {}, and goes on: see `sbdctl explain {node}`, or withdraw it with `kubectl delete sbr {name} -n {namespace}`",
            format_duration(timeout)
        )
    };
    let end = end.with_context(|| format!("someone deleted {namespace}/{name}"))?;
    output.result(&Incident::of(&end), String::new)?;
    Ok(end)
}

pub fn has_succeeded(remediation: &Remediation) -> bool {
    remediation.status.as_ref().is_some_and(|it| it.phase == Some(Phase::Succeeded))
}
