//! `sbdctl preflight`: checks whether each node could be protected.

mod advice;
mod evidence;
mod nodes;
mod rbd;
mod tolerations;
mod trial;
mod webhooks;

use crate::cluster::Cluster;
use crate::fleet::Fleet;
use crate::output::{self, Cell, Output};
use crate::{leader, node_health_check, parse};
use anyhow::{Result, bail};
use nodes::{Results, check_nodes};
use serde::Serialize;
use std::time::Duration;
use trial::{describe_classes, run_trial, trial_config};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("trial"))]
pub struct Options {
    /// Try this ReadWriteMany storage class on the nodes that have no SBDConfig yet
    #[arg(long, group = "trial", value_parser = parse::name, value_name = "NAME")]
    storage_class: Option<String>,

    /// Try the nodes that have no SBDConfig yet with peers, and without storage
    #[arg(long, group = "trial")]
    diskless: bool,

    /// Use peers in the trial too, to check that their UDP port is open between the nodes
    #[arg(long, requires = "trial")]
    peers: bool,

    /// Use a Block volume for the trial, instead of a Filesystem volume
    #[arg(long, requires = "storage_class", conflicts_with = "diskless")]
    block: bool,

    /// Use this watchdog device for the trial [default: /dev/watchdog]
    #[arg(long, requires = "trial", value_name = "PATH")]
    watchdog: Option<String>,

    /// Include control-plane nodes in the trial
    #[arg(long, requires = "trial")]
    all_nodes: bool,

    /// Do not delete the trial, so that you can look at its claim, pods and logs
    #[arg(long, requires = "trial")]
    keep: bool,

    /// How long to wait for the trial's volume and agents, and then for the peers to answer
    #[arg(long, default_value = "2m", value_parser = parse::duration, value_name = "DURATION")]
    timeout: Duration,
}

/// The JSON output.
#[derive(Serialize)]
struct Report<'a> {
    nodes: &'a [nodes::NodeResult],
    evidence: &'a [String],
    warnings: &'a [String],
    advice: &'a [String],
}

pub async fn run(cluster: &Cluster, output: &Output, options: Options) -> Result<bool> {
    let fleet = Fleet::read(cluster).await?;
    // These come first, because a webhook may be why no operator leads.
    let mut warnings = check_cluster(cluster, &fleet).await;
    warnings.iter().for_each(|warning| output::warn(warning));
    if let Some(problem) = leader::find_problem(cluster).await {
        bail!(problem);
    }
    node_health_check::warn_of_blocked_nodes(cluster, &fleet).await;
    let trial = trial_config(cluster, &options).await?;
    let advice = advice::collect(cluster, fleet.configs.iter().chain(&trial)).await.unwrap_or_else(|error| {
        let warning = format!("could not check whether the nodes serve the storage: {error:#}");
        output::warn(&warning);
        warnings.push(warning);
        Vec::new()
    });
    let Results { nodes: results, evidence } = match trial {
        None if fleet.configs.is_empty() => {
            let classes = describe_classes(cluster).await?;
            bail!(
                "there is no SBDConfig yet, so pass --diskless, or name a storage class to try with --storage-class: {classes}"
            )
        }
        None => check_nodes(cluster, fleet, options.timeout).await?,
        Some(trial) => run_trial(cluster, &fleet, trial, &options).await?,
    };
    let rows = results.iter().map(|result| {
        [
            Cell::of(&result.node),
            Cell::coloured(result.passed, if result.passed { "Pass" } else { "Fail" }),
            Cell::or_dash(result.watchdog.as_ref()),
            Cell::or_dash(result.peer_port),
            Cell::or_dash(result.remedy.as_ref().or(result.warning.as_ref())),
        ]
    });
    let table = output.table(["NODE", "VERDICT", "WATCHDOG", "PEER-PORT", "DETAIL"], rows);
    let lines: Vec<_> =
        evidence.iter().cloned().chain(advice.iter().map(|line| format!("Advice: {line}"))).collect();
    let text = table + if lines.is_empty() { "" } else { "\n" } + &output::join_lines(lines);
    output.print(
        &Report { nodes: &results, evidence: &evidence, warnings: &warnings, advice: &advice },
        &text,
    )?;
    Ok(results.iter().all(|result| result.passed))
}

/// Returns warnings about what could block a failover, although each node is protected.
async fn check_cluster(cluster: &Cluster, fleet: &Fleet) -> Vec<String> {
    let checks = [
        ("the admission webhooks", webhooks::check(cluster, fleet).await),
        ("the tolerations of StatefulSets", tolerations::check(cluster).await),
    ];
    let warnings = |(what, result): (&str, Result<Vec<String>>)| {
        result.unwrap_or_else(|error| vec![format!("could not check {what}: {error:#}")])
    };
    checks.into_iter().flat_map(warnings).collect()
}
