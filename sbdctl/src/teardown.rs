//! `teardown`: the first step of an uninstall. Agents need their rights and Leases to disarm, so
//! those may go only after this.

use crate::cluster::{Cluster, poll};
use crate::output::{self, Output};
use crate::{arguments, leader};
use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::DeleteParams;
use sbd_api::lease::{Annotation, Assignment};
use sbd_api::{SBDConfig, format_duration, names};
use serde_json::json;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Options {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    /// How long to wait for the nodes to disarm
    #[arg(long, default_value = "4m", value_parser = arguments::duration, value_name = "DURATION")]
    timeout: Duration,
}

pub async fn run(cluster: &Cluster, output: &Output, Options { yes, timeout }: Options) -> Result<bool> {
    let configs: Vec<_> =
        cluster.list_entries::<SBDConfig>(cluster.ours()).await?.iter().map(ResourceExt::name_any).collect();
    if !configs.is_empty() {
        output::ask(
            &format!("Delete the SBDConfigs ({}), and leave every node unprotected?", configs.join(", ")),
            yes,
        )?;
    }
    for name in &configs {
        // In the foreground, so that the policy that guards the agents' rights holds until they are gone.
        cluster.call(cluster.ours::<SBDConfig>().delete(name, &DeleteParams::foreground())).await?;
        output.progress(&format!("Deleted the SBDConfig {name}"));
    }
    // The operator deletes a Lease only when its node can no longer be armed.
    let mut left = Vec::new();
    let wait = poll(timeout, async || {
        let leases = cluster.list_entries::<Lease>(cluster.ours()).await?;
        let may_be_armed = leases.iter().filter(|entry| match &entry.object {
            Ok(lease) => Assignment::read(lease).is_some(),
            Err(_) => entry.name_any() != leader::LEASE,
        });
        left = may_be_armed.map(ResourceExt::name_any).collect();
        Ok(left.is_empty().then_some(()))
    });
    ensure!(
        wait.await?.is_some(),
        "after {}, these nodes may still be armed: {}. Check that they and the operator run, then try again",
        format_duration(timeout),
        left.join(", ")
    );
    finish_deleting(cluster, timeout).await?;
    let is_marked = |node: &&Node| {
        [names::CORDONED, names::FENCED_BOOT].iter().any(|key| node.annotations().contains_key(*key))
    };
    // The chart's hook may not list nodes.
    for node in cluster.list::<Node>(cluster.all()).await.unwrap_or_default().iter().filter(is_marked) {
        output::note(&format!(
            "warning: {} is still fenced, and without the operator its taint and cordon stay",
            node.name_any()
        ));
    }
    output.result(&json!({ "deleted": configs }), || "No node is armed\n".into())?;
    Ok(true)
}

/// A config that waits for its pods still says that nodes are armed, and a dead node's pod may never go.
async fn finish_deleting(cluster: &Cluster, timeout: Duration) -> Result<()> {
    let gone = poll(timeout, async || {
        let configs = cluster.list_entries::<SBDConfig>(cluster.ours()).await?;
        let is_deleted = |config: &SBDConfig| config.metadata.deletion_timestamp.is_some();
        for config in configs.iter().filter(|entry| entry.object.as_ref().ok().is_none_or(is_deleted)) {
            cluster
                .call(cluster.ours::<SBDConfig>().delete(&config.name_any(), &DeleteParams::background()))
                .await?;
        }
        Ok(configs.is_empty().then_some(()))
    });
    gone.await?
        .context("an SBDConfig is still there: check its finalizers, and that nothing creates it again")
}
