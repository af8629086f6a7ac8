//! Creates a remediation for Pacemaker, or reuses the one from an earlier try, and waits for its result.

use super::settings::Settings;
use crate::cluster::{Cluster, poll};
use crate::incident::Incident;
use crate::remediations::{self, phase};
use anyhow::{Context, Result, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams, Preconditions};
use sbd_api::conditions::{self, FENCING_SUCCEEDED};
use sbd_api::node::NodeView;
use sbd_api::remediation::{Action, Evidence, Phase, RemediationSpec};
use sbd_api::{StorageBasedRemediation as Remediation, names};
use sbd_protocol::BootId;

/// Pacemaker retries a failed action, so a Report that is newer than this counts as the same request.
const RETRIED_WITHIN: SignedDuration = SignedDuration::from_secs(60);

/// Returns the evidence of a remediation that has fenced its node.
fn evidence(remediation: &Remediation) -> Option<&Evidence> {
    let status = remediation.status.as_ref()?;
    let has_fenced = remediation.is_fence() && conditions::is_true(&status.conditions, FENCING_SUCCEEDED);
    status.evidence.as_ref().filter(|_| has_fenced)
}

/// Returns the evidence that `boot` has ended, as a sentence, if there is any.
///
/// Evidence older than `max_proof_age` is an error. A Node shows a boot until its kubelet reports the next
/// one, and that next boot may have been running for a long time.
pub fn proof_of(history: &[Remediation], boot: BootId, settings: &Settings) -> Result<Option<String>> {
    let proofs = history.iter().filter(|remediation| remediation.boot() == Some(boot)).filter_map(evidence);
    let Some(first) = proofs.min_by_key(|proof| proof.proven_at.0) else { return Ok(None) };
    let proven_at = first.proven_at.0;
    ensure!(
        settings.max_proof_age.is_none_or(|max| settings.started.duration_since(proven_at) <= max),
        "the node was proven dead at {proven_at:.0}, and may have booted since without reaching Kubernetes: check the machine, then use stonith_admin --confirm"
    );
    Ok(Some(first.detail.clone()))
}

/// Reads the node's remediations, then its Node, and returns both with the node's boot. If the Node has
/// been deleted, the boot is the one that its last remediation fenced.
pub async fn read_node(cluster: &Cluster, name: &str) -> Result<(Vec<Remediation>, Option<Node>, BootId)> {
    let history = remediations::of_node(cluster, name).await?;
    let node = cluster.get(cluster.all::<Node>(), name).await?;
    let fenced_boot = history.last().filter(|last| evidence(last).is_some()).and_then(Remediation::boot);
    let boot = match &node {
        Some(node) => NodeView::from(node.clone())
            .boot
            .with_context(|| format!("cannot fence {name}: its Node has no boot ID")),
        None => fenced_boot.with_context(|| {
            format!("there is no Node named {name}: map Pacemaker's name to the Node's with pcmk_host_map")
        }),
    }?;
    Ok((history, node, boot))
}

fn manifest(node: &str, boot: Option<BootId>, action: Action) -> Remediation {
    let spec = RemediationSpec { action, ..RemediationSpec::default() };
    let mut remediation = remediations::manifest(node, boot, spec);
    remediation.labels_mut().insert(names::TRIGGER.into(), names::TRIGGER_PACEMAKER.into());
    remediation
}

/// Checks the connection and the permissions with a dry run, which changes nothing.
pub async fn check_access(cluster: &Cluster, settings: &Settings) -> Result<()> {
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    cluster.create(&dry_run, &manifest("monitor", None, settings.remediation)).await?;
    remediations::of_node(cluster, "monitor").await.map(drop)
}

/// Fences, degrades or reports the node, and returns a sentence that says what was done.
pub async fn remediate(cluster: &Cluster, settings: &Settings) -> Result<String> {
    let (name, action) = (settings.node(cluster).await?, settings.remediation);
    let (history, node, boot) = read_node(cluster, &name).await?;
    let fenced_message = |history: &[Remediation]| {
        let proof = if action == Action::Fence { proof_of(history, boot, settings)? } else { None };
        anyhow::Ok(proof.map(|detail| format!("{name} is fenced: {detail}")))
    };
    if let Some(message) = fenced_message(&history)? {
        return Ok(message);
    }
    let stopped = sbd_service::termination()?;
    let is_same = |earlier: &Remediation| is_same_request(earlier, action, boot, node.as_ref());
    let mut ours = match history.into_iter().rfind(is_same) {
        Some(remediation) => remediation,
        None => cluster.create(&PostParams::default(), &manifest(&name, Some(boot), action)).await?,
    };
    let wait = poll(settings.timeout, async || {
        let history = remediations::of_node(cluster, &name).await?;
        if let Some(latest) = history.iter().find(|remediation| remediation.uid() == ours.uid()) {
            ours = latest.clone();
        }
        let message = Incident::of(&ours).message;
        Ok(fenced_message(&history).transpose().or(match phase(&ours) {
            Phase::Succeeded if action != Action::Fence => Some(Ok(message)),
            Phase::Failed => Some(Err(anyhow!("{} has failed: {message}", ours.name_any()))),
            Phase::Pending | Phase::Held | Phase::Fencing | Phase::Releasing | Phase::Succeeded => None,
        }))
    });
    let answer = tokio::select! {
        answer = wait => answer.ok().flatten(),
        () = stopped => None,
    };
    match answer {
        Some(answer) => answer,
        None => Err(give_up(cluster, &ours).await?),
    }
}

/// Whether `earlier` is from an earlier try of this same request, and still applies.
fn is_same_request(earlier: &Remediation, action: Action, boot: BootId, node: Option<&Node>) -> bool {
    let age = earlier.creation_timestamp().map(|time| Timestamp::now().duration_since(time.0));
    let is_current = match (phase(earlier), action) {
        (Phase::Failed, _) => false,
        (Phase::Pending | Phase::Held | Phase::Fencing | Phase::Releasing, _) => true,
        (Phase::Succeeded, Action::Fence) => true,
        (Phase::Succeeded, Action::Degrade) => {
            node.is_some_and(|node| node.labels().contains_key(names::DEGRADED))
        }
        (Phase::Succeeded, Action::Report) => age.is_some_and(|age| age < RETRIED_WITHIN),
    };
    is_current
        && earlier.labels().get(names::TRIGGER).is_some_and(|trigger| trigger == names::TRIGGER_PACEMAKER)
        && (earlier.spec.action, earlier.boot()) == (action, Some(boot))
        && earlier.metadata.deletion_timestamp.is_none()
}

/// Withdraws the remediation unless the reset has been ordered, and returns the error to report. If it
/// stayed blocked by a brake, it could reset the node long after Pacemaker had given up.
async fn give_up(cluster: &Cluster, ours: &Remediation) -> Result<anyhow::Error> {
    let (name, message) = (ours.name_any(), Incident::of(ours).message);
    if ours.status.as_ref().is_some_and(|status| status.ordered_at.is_some()) {
        return Ok(anyhow!("the node is not proven dead yet, and {name} continues: {message}"));
    }
    let unchanged = DeleteParams::default()
        .preconditions(Preconditions { uid: ours.uid(), resource_version: ours.resource_version() });
    let deleted = cluster.delete(cluster.api_for(ours), &name, unchanged).await;
    deleted.with_context(|| format!("{name} did not finish in time, and could not be withdrawn"))?;
    Ok(anyhow!("{name} did not finish in time, and was withdrawn: {message}"))
}
