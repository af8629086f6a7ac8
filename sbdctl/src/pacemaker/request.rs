//! Opens a remediation for Pacemaker, or joins one, and waits for its answer.

use super::settings::Settings;
use crate::cluster::{Cluster, poll};
use crate::incident::{self, Incident};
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

/// Pacemaker repeats an action that failed. A report that is this recent is the same one.
const RETRIED_WITHIN: SignedDuration = SignedDuration::from_secs(60);

fn phase(remediation: &Remediation) -> Phase {
    remediation.status.as_ref().and_then(|it| it.phase).unwrap_or(Phase::Pending)
}

fn evidence(remediation: &Remediation) -> Option<&Evidence> {
    let status =
        remediation.status.as_ref().filter(|it| conditions::is_true(&it.conditions, FENCING_SUCCEEDED))?;
    status.evidence.as_ref().filter(|_| remediation.is_fence())
}

/// How we know that `boot` has ended, if we do. A Node goes on showing a boot until its kubelet
/// reports the next, which may long have been running: so old evidence is an error.
pub fn end_of(history: &[Remediation], boot: BootId, settings: &Settings) -> Result<Option<String>> {
    let all = history.iter().filter(|it| it.boot() == Some(boot)).filter_map(evidence);
    let Some(first) = all.min_by_key(|it| it.proven_at.0) else { return Ok(None) };
    let age = settings.started.duration_since(first.proven_at.0);
    ensure!(
        settings.max_proof_age.is_none_or(|max| age <= max),
        "the Node's last known boot ended at {:.0}, and another may run that Kubernetes has not heard of: check the machine, then use stonith_admin --confirm",
        first.proven_at.0
    );
    Ok(Some(first.detail.clone()))
}

/// The node's remediations, and the Node as it was after those were read. If that was deleted,
/// its boot is the last that was fenced.
pub async fn look(cluster: &Cluster, name: &str) -> Result<(Vec<Remediation>, Option<Node>, BootId)> {
    let history = incident::history(cluster, name).await?;
    let node = cluster.get(cluster.all::<Node>(), name).await?;
    let boot = match &node {
        Some(node) => {
            let boot = NodeView::from(node.clone()).boot;
            boot.with_context(|| format!("{name} reports no boot id, so it has no boot to fence"))?
        }
        None => history.last().filter(|it| evidence(it).is_some()).and_then(Remediation::boot).with_context(
            || {
                format!(
                    "there is no Node named {name}: map Pacemaker's name to the Node's with pcmk_host_map"
                )
            },
        )?,
    };
    Ok((history, node, boot))
}

fn is_ours(remediation: &Remediation) -> bool {
    remediation.labels().get(names::TRIGGER).is_some_and(|it| it == names::TRIGGER_PACEMAKER)
}

fn manifest(node: &str, boot: Option<BootId>, action: Action) -> Remediation {
    let mut remediation =
        incident::manifest(node, boot, RemediationSpec { action, ..RemediationSpec::default() });
    remediation.labels_mut().insert(names::TRIGGER.into(), names::TRIGGER_PACEMAKER.into());
    remediation
}

/// Checks the connection and the rights, and changes nothing.
pub async fn try_out(cluster: &Cluster, settings: &Settings) -> Result<()> {
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    cluster.create(&dry_run, &manifest("monitor", None, settings.remediation)).await?;
    incident::history(cluster, "monitor").await.map(drop)
}

/// Returns what was done, in words.
pub async fn make(cluster: &Cluster, settings: &Settings) -> Result<String> {
    let (name, action) = (settings.node(cluster).await?, settings.remediation);
    let (history, node, boot) = look(cluster, &name).await?;
    let ended = |history: &[Remediation]| match action {
        Action::Fence => {
            Ok(end_of(history, boot, settings)?.map(|it| format!("the boot of {name} has ended: {it}")))
        }
        _ => anyhow::Ok(None),
    };
    if let Some(words) = ended(&history)? {
        return Ok(words);
    }
    let stopped = sbd_service::termination()?;
    let mut ours = match history.into_iter().rfind(|it| is_the_same(it, action, boot, node.as_ref())) {
        Some(remediation) => remediation,
        None => cluster.create(&PostParams::default(), &manifest(&name, Some(boot), action)).await?,
    };
    let wait = poll(settings.timeout, async || {
        let history = incident::history(cluster, &name).await?;
        if let Some(latest) = history.iter().find(|it| it.uid() == ours.uid()) {
            ours = latest.clone();
        }
        let message = Incident::of(&ours).message;
        Ok(ended(&history).transpose().or(match phase(&ours) {
            Phase::Succeeded if action != Action::Fence => Some(Ok(message)),
            Phase::Failed => Some(Err(anyhow!("{} has failed: {message}", ours.name_any()))),
            _ => None,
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

/// Whether an earlier try has asked for just this.
fn is_the_same(earlier: &Remediation, action: Action, boot: BootId, node: Option<&Node>) -> bool {
    let is_recent = earlier
        .creation_timestamp()
        .is_some_and(|time| Timestamp::now().duration_since(time.0) < RETRIED_WITHIN);
    let is_current = match (action, phase(earlier)) {
        (_, Phase::Failed) => false,
        (Action::Degrade, Phase::Succeeded) => {
            node.is_some_and(|it| it.labels().contains_key(names::DEGRADED))
        }
        (Action::Report, Phase::Succeeded) => is_recent,
        _ => true,
    };
    is_current
        && is_ours(earlier)
        && (earlier.spec.action, earlier.boot()) == (action, Some(boot))
        && earlier.metadata.deletion_timestamp.is_none()
}

/// Left waiting behind a brake, it would reset the node long after Pacemaker had given up.
async fn give_up(cluster: &Cluster, ours: &Remediation) -> Result<anyhow::Error> {
    let (name, message) = (ours.name_any(), Incident::of(ours).message);
    if ours.status.as_ref().is_some_and(|it| it.ordered_at.is_some()) {
        return Ok(anyhow!("{name} has no proof yet, and goes on: {message}"));
    }
    let unchanged = DeleteParams::default()
        .preconditions(Preconditions { uid: ours.uid(), resource_version: ours.resource_version() });
    let deleted = cluster
        .call(cluster.within::<Remediation>(&ours.namespace().unwrap_or_default()).delete(&name, &unchanged))
        .await;
    deleted.with_context(|| format!("{name} has no answer, and could not be withdrawn"))?;
    Ok(anyhow!("{name} had no answer in time, and was withdrawn: {message}"))
}
