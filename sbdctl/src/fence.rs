//! `fence`: asks, opens a remediation, and follows it.

use crate::cluster::Cluster;
use crate::fleet::Member;
use crate::output::{self, Output};
use crate::{arguments, incident, leader};
use anyhow::{Context, Result, bail, ensure};
use sbd_api::remediation::{Phase, RemediationSpec};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = arguments::node)]
    node: String,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    /// How long to follow it
    #[arg(long, default_value = "15m", value_parser = arguments::duration, value_name = "DURATION")]
    timeout: Duration,
}

pub async fn run(
    cluster: &Cluster,
    output: &Output,
    Options { node, yes, timeout }: Options,
) -> Result<bool> {
    let member = Member::read(cluster, &node).await?;
    let boot =
        member.boot().with_context(|| format!("{node} reports no boot id, so it has no boot to fence"))?;
    let is_under_way = |it: &sbd_api::StorageBasedRemediation| {
        let is_open =
            |phase| matches!(phase, Phase::Held | Phase::Fencing | Phase::Releasing | Phase::Succeeded);
        it.is_fence()
            && it.boot() == Some(boot)
            && it.status.as_ref().and_then(|it| it.phase).is_some_and(is_open)
    };
    let remediation = match incident::history(cluster, &node).await?.into_iter().rfind(is_under_way) {
        Some(remediation) => {
            if !incident::has_succeeded(&remediation)
                && let Some(problem) = leader::problem(cluster).await
            {
                output::note(&format!("warning: the fencing of {node} cannot go on, since {problem}"));
            }
            remediation
        }
        None => {
            let config = member.read_config(cluster).await?;
            ensure!(
                member.can_be_fenced() || config.is_some_and(|it| it.spec.power_fencing.is_some()),
                "{node} is not armed, so it cannot be fenced: `sbdctl status` says why. If you have powered it off, run `sbdctl confirm {node}`"
            );
            if let Some(problem) = leader::problem(cluster).await {
                bail!("nothing was done, since {problem}");
            }
            output::ask(&format!("Reset {node} now, with no drain or shutdown?"), yes)?;
            incident::open(cluster, &node, boot, RemediationSpec::default()).await?
        }
    };
    let is_over = |status: &sbd_api::remediation::RemediationStatus| {
        matches!(status.phase, Some(Phase::Succeeded | Phase::Failed))
    };
    Ok(incident::has_succeeded(&incident::follow(cluster, output, &remediation, timeout, is_over).await?))
}
