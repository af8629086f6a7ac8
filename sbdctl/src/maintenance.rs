//! `sbdctl maintenance`: sets or removes a Node's maintenance annotation, and waits for the node to disarm
//! or arm.

use crate::cluster::{Cluster, poll};
use crate::fleet::Member;
use crate::output::Output;
use crate::parse;
use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use sbd_api::{AgentReason, SBDConfig, format_duration, names};
use serde_json::json;
use std::time::Duration;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("span").required(true))]
pub struct Options {
    /// The node to put in maintenance, or take out of it
    #[arg(value_parser = parse::node)]
    node: String,

    /// Start maintenance for this long, such as 2h. The node then arms again by itself
    #[arg(long = "for", group = "span", value_parser = parse::duration, value_name = "DURATION")]
    length: Option<Duration>,

    /// Start maintenance that lasts until you run this command with --end
    #[arg(long, group = "span")]
    indefinitely: bool,

    /// End maintenance now
    #[arg(long, group = "span")]
    end: bool,

    /// How long to wait for the node to disarm, or to arm again
    #[arg(long, default_value = "1m", value_parser = parse::duration, value_name = "DURATION")]
    timeout: Duration,
}

pub async fn run(cluster: &Cluster, output: &Output, options: Options) -> Result<bool> {
    let Options { node, length, end, timeout, .. } = options;
    let member = Member::read(cluster, &node).await?;
    let is_ordered = member.lease.order.is_some() && member.lease.order == member.boot();
    ensure!(
        end || !is_ordered || member.is_fenced(),
        "{node} has been ordered to reset, and maintenance cannot stop that: see `sbdctl explain {node}`"
    );
    let until = length.map(|length| Timestamp::now().checked_add(length)).transpose();
    let until = until.context("--for is too long: use --indefinitely")?.map(|time| format!("{time:.0}"));
    // A null removes the annotation, and "true" means that maintenance has no end time.
    let value = if end { None } else { Some(until.as_deref().unwrap_or("true")) };
    let patch = json!({ "metadata": { "annotations": { names::MAINTENANCE: value } } });
    let patched = cluster.patch(cluster.global_api::<Node>(), &node, patch).await?;
    let config = if end { member.read_config(cluster).await? } else { None };
    let wants_armed = config.as_ref().is_some_and(|config| config.spec.has_watchdog());
    if let Some(config) = config.filter(|_| !wants_armed) {
        ensure_no_other_maintenance(&patched, &config)?;
    }
    let mut latest = member;
    let wait = poll(timeout, async || {
        latest = Member::read(cluster, &node).await?;
        // The armed label is removed just before the watchdog stops, so the agent's report is checked too.
        let reports = |reason| latest.report().is_some_and(|report| report.has_reason(reason));
        let is_disarming = !end && reports(AgentReason::Disarming);
        let is_armed = is_disarming || latest.node.labels.contains_key(names::ARMED);
        // An agent in detect-only mode never arms, so there is nothing to wait for.
        Ok((is_armed == wants_armed || reports(AgentReason::DetectOnly)).then_some(is_armed))
    });
    let Some(is_armed) = wait.await? else {
        let timeout = format_duration(timeout);
        ensure!(end, "{node} is still armed after {timeout}, so do not start the work: see `sbdctl status`");
        let cause = latest.report().map_or("its agent is not running", |report| &report.message);
        bail!("maintenance has ended, but {node} is not armed after {timeout}: {cause}")
    };
    let text = if end {
        format!("{node} is out of maintenance{}\n", if is_armed { ", and armed" } else { "" })
    } else {
        let until = until.clone().unwrap_or(format!("`sbdctl maintenance {node} --end`"));
        format!("{node} is disarmed, and in maintenance until {until}\n")
    };
    output.print(&json!({ "node": node, "maintenance": !end, "until": until, "armed": is_armed }), &text)?;
    Ok(true)
}

/// Fails if the SBDConfig or another annotation keeps the node in maintenance. A node without a watchdog
/// never arms, so waiting for it to arm cannot show this.
fn ensure_no_other_maintenance(node: &Node, config: &SBDConfig) -> Result<()> {
    let still = format!("{} is still in maintenance, because", node.name_any());
    let name = config.name_any();
    ensure!(!config.spec.maintenance, "{still} the SBDConfig {name} has maintenance: true. Set it to false");
    match names::DECKHOUSE_MAINTENANCE.iter().find(|key| node.annotations().contains_key(**key)) {
        Some(key) => bail!("{still} it has the annotation {key}. Remove that when its work is done"),
        None => Ok(()),
    }
}
