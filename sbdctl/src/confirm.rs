//! `confirm`: a person's word that a machine is off, in place of a proof.

use crate::cluster::Cluster;
use crate::fleet::Member;
use crate::output::{self, Output};
use crate::{arguments, incident};
use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use kube::api::DeleteParams;
use sbd_api::StorageBasedRemediation as Remediation;
use sbd_api::remediation::{Phase, RemediationSpec, RemediationStatus};
use sbd_protocol::BootId;
use serde_json::json;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = arguments::node)]
    node: String,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    /// How long to follow the release
    #[arg(long, default_value = "2m", value_parser = arguments::duration, value_name = "DURATION")]
    timeout: Duration,
}

pub async fn run(
    cluster: &Cluster,
    output: &Output,
    Options { node, yes, timeout }: Options,
) -> Result<bool> {
    let member = Member::read(cluster, &node).await?;
    let boot =
        member.boot().with_context(|| format!("{node} reports no boot id, so it has no boot to confirm"))?;
    let can_take_it = |it: &Remediation| {
        let status = it.status.as_ref().filter(|it| it.vetoed_at.is_none() && !is_refused(it));
        status.is_some_and(|it| it.boot_id == Some(boot.to_string()))
    };
    let waiting = incident::history(cluster, &node).await?.into_iter().rfind(can_take_it);
    let question =
        format!("If {node} still runs, its workloads will run twice. Have you seen that it is powered off?");
    let remediation = match &waiting {
        Some(done) if incident::has_succeeded(done) => done.clone(),
        Some(waiting) => {
            output::ask(&question, yes)?;
            give_word(cluster, waiting, Some(boot)).await?
        }
        None => {
            output::ask(&question, yes)?;
            let word = Some(boot.to_string());
            let spec =
                RemediationSpec { passive: true, confirm_powered_off: word, ..RemediationSpec::default() };
            incident::open(cluster, &node, boot, spec).await?
        }
    };
    let is_over = |it: &RemediationStatus| {
        it.phase == Some(Phase::Succeeded) || it.vetoed_at.is_some() || is_refused(it)
    };
    let end = incident::follow(cluster, output, &remediation, timeout, is_over).await?;
    if incident::has_succeeded(&end) || end.status.as_ref().is_some_and(is_refused) {
        return Ok(incident::has_succeeded(&end));
    }
    match waiting {
        Some(_) => drop(give_word(cluster, &end, None).await?),
        None => drop(
            cluster
                .call(cluster.ours::<Remediation>().delete(&end.name_any(), &DeleteParams::default()))
                .await?,
        ),
    }
    bail!(
        "{node} is not off, since its kubelet still runs. Your word is taken back: power it off, then confirm again"
    )
}

/// Nothing can move it on any more.
fn is_refused(status: &RemediationStatus) -> bool {
    matches!(
        status.reason.as_deref(),
        Some("UnknownNode" | "NoBootId" | "WrongBoot" | "NodeGone" | "TooManyRemediations")
    )
}

async fn give_word(
    cluster: &Cluster,
    remediation: &Remediation,
    boot: Option<BootId>,
) -> Result<Remediation> {
    let api = cluster.within(&remediation.namespace().unwrap_or_default());
    cluster.merge(api, &remediation.name_any(), json!({ "spec": { "confirmPoweredOff": boot } })).await
}
