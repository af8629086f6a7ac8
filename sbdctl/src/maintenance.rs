//! `maintenance`: sets or removes the Node's annotation, and waits for it to take effect.

use crate::arguments;
use crate::cluster::{Cluster, poll};
use crate::fleet::Member;
use crate::output::Output;
use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use sbd_api::{SBDConfig, format_duration, names};
use serde_json::json;
use std::time::Duration;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("span").required(true))]
pub struct Options {
    #[arg(value_parser = arguments::node)]
    node: String,

    /// For this long, such as 2h. Then the node arms again by itself
    #[arg(long = "for", group = "span", value_parser = arguments::duration, value_name = "DURATION")]
    length: Option<Duration>,

    /// Until --end
    #[arg(long, group = "span")]
    indefinitely: bool,

    /// End it now
    #[arg(long, group = "span")]
    end: bool,

    /// How long to wait for the node to disarm, or to arm again
    #[arg(long, default_value = "1m", value_parser = arguments::duration, value_name = "DURATION")]
    timeout: Duration,
}

pub async fn run(cluster: &Cluster, output: &Output, options: Options) -> Result<bool> {
    let Options { node, length, end, timeout, .. } = options;
    let member = Member::read(cluster, &node).await?;
    ensure!(
        end || member.lease.order.is_none() || member.lease.order != member.boot() || member.is_fenced(),
        "{node} has been ordered to reset, which maintenance does not stop: see `sbdctl explain {node}`"
    );
    let until = length.map(|length| Timestamp::now().checked_add(length)).transpose();
    let until = until.context("--for is too long: use --indefinitely")?.map(|it| format!("{it:.0}"));
    let value = (!end).then(|| until.as_deref().unwrap_or("true"));
    let patch = json!({ "metadata": { "annotations": { names::MAINTENANCE: value } } });
    let patched = cluster.merge(cluster.all::<Node>(), &node, patch).await?;
    let config = if end { member.read_config(cluster).await? } else { None };
    let wants_armed = config.as_ref().is_some_and(|config| config.spec.has_watchdog());
    if let Some(config) = config.filter(|_| !wants_armed) {
        ensure_nothing_else_holds(&patched, &config)?;
    }
    let mut latest = member;
    let reached = poll(timeout, async || {
        latest = Member::read(cluster, &node).await?;
        // The label goes when a witness has heard, which is just before the watchdog stops.
        let is_disarming = !end && latest.report().is_some_and(|it| it.reason == "Disarming");
        let is_armed = is_disarming || latest.node.labels.contains_key(names::ARMED);
        let is_detect_only = latest.report().is_some_and(|it| it.reason == "DetectOnly");
        Ok((is_armed == wants_armed || is_detect_only).then_some(is_armed))
    });
    let Some(is_armed) = reached.await? else {
        let cause = latest.report().map_or("its agent is not running", |it| &it.message);
        match end {
            true => bail!(
                "maintenance has ended, but {node} is not armed after {}: {cause}",
                format_duration(timeout)
            ),
            false => bail!(
                "{node} is still armed after {}, so do not start the work: see `sbdctl status`",
                format_duration(timeout)
            ),
        }
    };
    let result = json!({ "node": node, "maintenance": !end, "until": until, "armed": is_armed });
    output.result(&result, || match &until {
        _ if end => format!("{node} is out of maintenance{}\n", if is_armed { ", and armed" } else { "" }),
        Some(until) => format!("{node} is disarmed, and in maintenance until {until}\n"),
        None => format!("{node} is disarmed, and in maintenance until `sbdctl maintenance {node} --end`\n"),
    })?;
    Ok(true)
}

/// A node without a watchdog never arms, so nothing else would show that it is still in maintenance.
fn ensure_nothing_else_holds(node: &Node, config: &SBDConfig) -> Result<()> {
    let still = format!("{} is still in maintenance, since", node.name_any());
    ensure!(
        !config.spec.maintenance,
        "{still} the SBDConfig {} has maintenance: true. Set that to false",
        config.name_any()
    );
    match names::DECKHOUSE_MAINTENANCE.iter().find(|key| node.annotations().contains_key(**key)) {
        Some(key) => bail!("{still} it has the annotation {key}. Remove that when its work is done"),
        None => Ok(()),
    }
}
