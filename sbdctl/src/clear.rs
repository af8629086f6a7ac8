//! `clear`: removes a Node's degraded mark, and its cordon.

use crate::arguments;
use crate::cluster::Cluster;
use crate::fleet::Member;
use crate::output::{self, Output};
use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use sbd_api::{SBDConfig, names};
use serde_json::json;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = arguments::node)]
    node: String,
}

pub async fn run(cluster: &Cluster, output: &Output, Options { node: name }: Options) -> Result<bool> {
    let member = Member::read(cluster, &name).await?;
    let was_degraded = member.node.labels().contains_key(names::DEGRADED);
    let is_being_fenced = member.node.annotations().contains_key(names::CORDONED);
    let mut marks = Vec::new();
    if was_degraded {
        if let Some(config) = member.config() {
            let config = cluster.call(cluster.ours::<SBDConfig>().get_opt(config)).await?;
            marks = config.map(|it| it.spec.degrade_marks).unwrap_or_default();
        }
        let metadata =
            json!({ "resourceVersion": member.node.resource_version(), "labels": { names::DEGRADED: null } });
        let patch =
            json!({ "metadata": metadata, "spec": { "unschedulable": is_being_fenced.then_some(true) } });
        cluster.merge(cluster.all::<Node>(), &name, patch).await?;
    }
    output.result(&json!({ "node": name, "cleared": was_degraded, "marksLeft": marks }), || {
        let first = match (was_degraded, is_being_fenced) {
            (false, _) => format!("{name} is not degraded, so nothing was done"),
            (true, true) => {
                format!("{name} is no longer degraded, and stays cordoned until its fencing is over")
            }
            (true, false) => format!("{name} is no longer degraded, and is uncordoned"),
        };
        let left = marks.iter().map(|it| format!("Left for you to reset: {} of its {}", it.field, it.kind));
        output::lines(std::iter::once(first).chain(left))
    })?;
    Ok(true)
}
