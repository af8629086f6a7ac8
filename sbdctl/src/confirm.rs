//! `sbdctl confirm`: a person declares a node powered off, and that takes the place of a proof.

use crate::cluster::Cluster;
use crate::fleet::{Fleet, Member};
use crate::output::{self, Output};
use crate::parse;
use crate::remediations::{self, is_rejected};
use crate::unproven::Unproven;
use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use kube::api::DeleteParams;
use sbd_api::remediation::{Phase, RemediationSpec, RemediationStatus};
use sbd_api::{StorageBasedRemediation as Remediation, format_duration};
use sbd_protocol::BootId;
use serde_json::json;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Options {
    /// The node that you know is powered off. If it is still running, its pods will run twice
    #[arg(value_parser = parse::node)]
    node: String,

    /// Do not ask before acting
    #[arg(short, long)]
    yes: bool,

    /// How long to wait for the pods to be released
    #[arg(long, default_value = "2m", value_parser = parse::duration, value_name = "DURATION")]
    timeout: Duration,
}

pub async fn run(cluster: &Cluster, output: &Output, options: Options) -> Result<bool> {
    let Options { node, yes, timeout } = options;
    let member = Member::read(cluster, &node).await?;
    let boot = member.boot().with_context(|| format!("cannot confirm {node}: its Node has no boot ID"))?;
    ensure_peers_do_not_hear(cluster, &member).await?;
    // The operator vetoes a confirmation if it finds that the kubelet is still running.
    let can_be_confirmed = |remediation: &Remediation| {
        let Some(status) = &remediation.status else { return false };
        !is_rejected(status) && status.vetoed_at.is_none() && status.boot_id == Some(boot.to_string())
    };
    let existing = remediations::of_node(cluster, &node).await?.into_iter().rfind(can_be_confirmed);
    let question =
        format!("If {node} is still running, its pods will run twice. Have you checked that it is off?");
    let mut remediation = match &existing {
        Some(existing) if remediations::has_succeeded(existing) => existing.clone(),
        Some(existing) => {
            output::confirm(&question, yes)?;
            set_confirmation(cluster, existing, Some(boot)).await?
        }
        None => {
            output::confirm(&question, yes)?;
            let confirm_powered_off = Some(boot.to_string());
            // A passive remediation never orders a reset.
            let spec = RemediationSpec { passive: true, confirm_powered_off, ..RemediationSpec::default() };
            remediations::create(cluster, remediations::manual(&node, boot, spec)).await?
        }
    };
    let is_finished = |status: &RemediationStatus| {
        status.phase == Some(Phase::Succeeded) || status.vetoed_at.is_some() || is_rejected(status)
    };
    ensure!(
        remediations::watch(cluster, output, &mut remediation, timeout, is_finished).await?,
        "the remediation has not finished after {}, and continues: see `sbdctl explain {node}`, or withdraw it with `kubectl delete sbr {} -n {}`",
        format_duration(timeout),
        remediation.name_any(),
        remediation.namespace().unwrap_or_default()
    );
    let finished = remediation;
    if remediations::has_succeeded(&finished) || finished.status.as_ref().is_some_and(is_rejected) {
        return Ok(remediations::has_succeeded(&finished));
    }
    // The kubelet is still running, so undo what this command did.
    if existing.is_some() {
        set_confirmation(cluster, &finished, None).await?;
    } else {
        cluster
            .delete(cluster.our_api::<Remediation>(), &finished.name_any(), DeleteParams::default())
            .await?;
    }
    bail!(
        "{node} is not off: its kubelet still runs. Your confirmation is withdrawn. Power the node off, then confirm again"
    )
}

/// A node that lives through its peers looks dead to Kubernetes, so the check of its kubelet would not notice it.
async fn ensure_peers_do_not_hear(cluster: &Cluster, member: &Member) -> Result<()> {
    if member.witnesses().is_some_and(|set| !set.peers.is_empty())
        && let Some(Unproven { observer, heard_by_peers: true, .. }) =
            Unproven::of(&Fleet::read(cluster).await?, member)
    {
        bail!(
            "{node} is not off: the observer {observer} reports that its peers hear it, so nothing was done. To reset it, run `sbdctl fence {node}`. If you have only just turned it off, wait for the proof",
            node = member.name
        );
    }
    Ok(())
}

/// Sets `spec.confirmPoweredOff` to `boot`, or removes it.
async fn set_confirmation(
    cluster: &Cluster,
    remediation: &Remediation,
    boot: Option<BootId>,
) -> Result<Remediation> {
    let patch = json!({ "spec": { "confirmPoweredOff": boot } });
    cluster.patch(cluster.api_for(remediation), &remediation.name_any(), patch).await
}
