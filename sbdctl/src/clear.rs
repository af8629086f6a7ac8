//! `clear`: removes a Node's degraded mark and its cordon, and lifts its hourly cap and back-off.

use crate::arguments;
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
    #[arg(value_parser = arguments::node)]
    node: String,
}

pub async fn run(cluster: &Cluster, output: &Output, Options { node: name }: Options) -> Result<bool> {
    let member = Member::read(cluster, &name).await?;
    let was_degraded = member.node.labels.contains_key(names::DEGRADED);
    let is_being_fenced = member.node.is_our_cordon;
    let (mut marks, mut done) = (Vec::new(), Vec::new());
    if was_degraded {
        marks =
            member.read_config(cluster).await?.map(|config| config.spec.degrade_marks).unwrap_or_default();
        let metadata =
            json!({ "resourceVersion": member.node.resource_version, "labels": { names::DEGRADED: null } });
        let patch =
            json!({ "metadata": metadata, "spec": { "unschedulable": is_being_fenced.then_some(true) } });
        cluster.merge(cluster.all::<Node>(), &name, patch).await?;
        let cordon =
            if is_being_fenced { "stays cordoned until its fencing is over" } else { "is uncordoned" };
        done.push(format!("{name} is no longer degraded, and {cordon}"));
    }
    let strikes = member.lease.strikes.count;
    if strikes > 0 {
        let patch = json!({ "metadata": { "annotations": { Strikes::KEY: null } } });
        cluster.merge(cluster.ours::<Lease>(), &name, patch).await.with_context(|| {
            let before: String = done.iter().map(|line| format!("{line}, but ")).collect();
            format!("{before}the hourly cap and the back-off of {name} could not be lifted")
        })?;
        done.push(format!(
            "The count of recent resets of {name} is back from {strikes} to 0, which lifts the hourly cap and the back-off. A remediation that they held may now reset it"
        ));
    }
    if done.is_empty() {
        done.push(format!("{name} is not degraded and has no recent resets, so nothing was done"));
    }
    let result =
        json!({ "node": name, "cleared": was_degraded, "marksLeft": marks, "strikesCleared": strikes });
    output.result(&result, || {
        let left =
            marks.iter().map(|mark| format!("Left for you to reset: {} of its {}", mark.field, mark.kind));
        output::lines(done.into_iter().chain(left))
    })?;
    Ok(true)
}
