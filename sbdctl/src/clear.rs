//! `sbdctl clear`: returns a degraded node to service, and forgets its recent resets, which lifts its
//! hourly limit and its back-off.
//!
//! A degraded node is one that a remediation with the action Degrade has cordoned and labelled.

use crate::cluster::Cluster;
use crate::fleet::Member;
use crate::output::{self, Output};
use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use sbd_api::lease::Annotation;
use sbd_api::names;
use sbd_protocol::remediation::Strikes;
use serde_json::json;

#[derive(clap::Args)]
pub struct Options {
    /// The node to return to service
    #[arg(value_parser = crate::parse::node)]
    node: String,
}

pub async fn run(cluster: &Cluster, output: &Output, Options { node: name }: Options) -> Result<bool> {
    let member = Member::read(cluster, &name).await?;
    let was_degraded = member.node.labels.contains_key(names::DEGRADED);
    let is_being_fenced = member.node.is_our_cordon;
    let (mut marks, mut lines) = (Vec::new(), Vec::new());
    if was_degraded {
        let config = member.read_config(cluster).await?;
        marks = config.map(|config| config.spec.degrade_marks).unwrap_or_default();
        let patch = json!({
            "metadata": { "resourceVersion": member.node.resource_version, "labels": { names::DEGRADED: null } },
            "spec": { "unschedulable": is_being_fenced.then_some(true) },
        });
        cluster.patch(cluster.global_api::<Node>(), &name, patch).await?;
        let cordon = if is_being_fenced { "stays cordoned until fencing ends" } else { "is uncordoned" };
        lines.push(format!("{name} is no longer degraded, and {cordon}"));
    }
    // Strikes are the node's recent orders to reset, which its Lease counts.
    let strikes = member.lease.strikes.count;
    if strikes > 0 {
        let patch = json!({ "metadata": { "annotations": { Strikes::KEY: null } } });
        cluster.patch(cluster.our_api::<Lease>(), &name, patch).await.with_context(|| {
            let done: String = lines.iter().map(|line| format!("{line}, but ")).collect();
            format!("{done}the hourly limit and the back-off of {name} could not be lifted")
        })?;
        lines.push(format!(
            "The count of recent resets of {name} went from {strikes} to 0. A remediation that the hourly limit or the back-off blocked may now reset the node"
        ));
    }
    if lines.is_empty() {
        lines.push(format!("{name} is not degraded and has no recent resets, so nothing was done"));
    }
    // Marks are the fields of other resources that were set when the node was degraded.
    for mark in &marks {
        lines.push(format!("Not changed, so reset it by hand: {} of the node's {}", mark.field, mark.kind));
    }
    let result =
        json!({ "node": name, "cleared": was_degraded, "marksLeft": marks, "strikesCleared": strikes });
    output.print(&result, &output::join_lines(lines))?;
    Ok(true)
}
