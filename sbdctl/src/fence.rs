//! `sbdctl fence`: asks the user, creates a remediation, and shows its progress.

use crate::cluster::Cluster;
use crate::fleet::Member;
use crate::output::{self, Output};
use crate::{leader, parse, remediations};
use anyhow::{Context, Result, bail, ensure};
use sbd_api::StorageBasedRemediation as Remediation;
use sbd_api::remediation::{Phase, RemediationSpec, RemediationStatus};
use sbd_protocol::BootId;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Options {
    /// The node to reset. It is not drained or shut down first
    #[arg(value_parser = parse::node)]
    node: String,

    /// Do not ask before acting
    #[arg(short, long)]
    yes: bool,

    /// How long to wait for the result. Fencing continues after that
    #[arg(long, default_value = "15m", value_parser = parse::duration, value_name = "DURATION")]
    timeout: Duration,
}

pub async fn run(cluster: &Cluster, output: &Output, options: Options) -> Result<bool> {
    let Options { node, yes, timeout } = options;
    let member = Member::read(cluster, &node).await?;
    let boot = member.boot().with_context(|| format!("cannot fence {node}: its Node has no boot ID"))?;
    let history = remediations::of_node(cluster, &node).await?;
    let remediation = if let Some(existing) = history.into_iter().rfind(|earlier| fences(earlier, boot)) {
        if !remediations::has_succeeded(&existing)
            && let Some(problem) = leader::find_problem(cluster).await
        {
            output::warn(&format!("the fencing of {node} cannot continue, because {problem}"));
        }
        existing
    } else {
        let config = member.read_config(cluster).await?;
        ensure!(
            member.can_be_fenced() || config.is_some_and(|config| config.spec.power_fencing.is_some()),
            "{node} is not armed, so it cannot be fenced: `sbdctl status` says why. If you have powered it off, run `sbdctl confirm {node}`"
        );
        if let Some(problem) = leader::find_problem(cluster).await {
            bail!("nothing was done, because {problem}");
        }
        output::confirm(&format!("Reset {node} now, with no drain or shutdown?"), yes)?;
        remediations::create_manual(cluster, &node, boot, RemediationSpec::default()).await?
    };
    let is_finished =
        |status: &RemediationStatus| matches!(status.phase, Some(Phase::Succeeded | Phase::Failed));
    let finished = remediations::watch(cluster, output, &remediation, timeout, is_finished).await?;
    Ok(remediations::has_succeeded(&finished))
}

/// Whether `remediation` is fencing `boot`, or has fenced it.
fn fences(remediation: &Remediation, boot: BootId) -> bool {
    match remediations::phase(remediation) {
        Phase::Pending | Phase::Failed => false,
        Phase::Held | Phase::Fencing | Phase::Releasing | Phase::Succeeded => {
            remediation.is_fence() && remediation.boot() == Some(boot)
        }
    }
}
