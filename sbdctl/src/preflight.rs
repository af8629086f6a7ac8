//! `preflight`: whether each node could be protected. Nodes without an SBDConfig are looked at by
//! the agents of a temporary one, in detect-only mode.

use crate::cluster::{Cluster, poll};
use crate::drill::{self, Answer};
use crate::fleet::{self, Fleet, Member};
use crate::output::{self, Cell, Output};
use crate::{arguments, leader, node_health_check, status};
use anyhow::{Result, bail, ensure};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams};
use sbd_api::config::{DetectOnlyMode, SBDConfigSpec, VolumeMode};
use sbd_api::lease::DeviceState;
use sbd_api::{SBDConfig, conditions};
use serde::Serialize;
use serde_json::json;
use std::time::{Duration, Instant};

const TRIAL: &str = "sbdctl-preflight";

/// How long a trial waits for the storage and the observers, once every agent has reported.
const SETTLE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Options {
    /// Try this ReadWriteMany class, on the nodes that have no SBDConfig yet
    #[arg(long, value_parser = arguments::name, value_name = "NAME")]
    storage_class: Option<String>,

    /// Try a Block volume of that class
    #[arg(long, requires = "storage_class")]
    block: bool,

    /// Try this watchdog [default: /dev/watchdog]
    #[arg(long, requires = "storage_class", value_name = "PATH")]
    watchdog: Option<String>,

    /// Try control-plane nodes too
    #[arg(long, requires = "storage_class")]
    all_nodes: bool,

    /// How long to wait for the trial's volume and agents
    #[arg(long, default_value = "2m", value_parser = arguments::duration, value_name = "DURATION")]
    timeout: Duration,
}

#[derive(Serialize)]
struct Verdict {
    node: String,
    passed: bool,
    watchdog: Option<String>,
    remedy: Option<String>,
    warning: Option<String>,
}

pub async fn run(cluster: &Cluster, output: &Output, options: Options) -> Result<bool> {
    let fleet = Fleet::read(cluster).await?;
    if let Some(problem) = leader::problem(cluster).await {
        bail!(problem);
    }
    node_health_check::warn_of_blocked_nodes(cluster, &fleet).await;
    let verdicts = match &options.storage_class {
        None if fleet.configs.is_empty() => {
            bail!(
                "there is no SBDConfig yet, so name a class to try with --storage-class: {}",
                classes(cluster).await?
            )
        }
        None => judge_all(cluster, &fleet).await?,
        Some(class) => {
            try_out(cluster, &fleet, trial(cluster, class, &options).await?, options.timeout).await?
        }
    };
    let rows = verdicts.iter().map(|it| {
        [
            Cell::of(&it.node),
            Cell::verdict(it.passed, if it.passed { "Pass" } else { "Fail" }),
            Cell::maybe(it.watchdog.as_ref()),
            Cell::maybe(it.remedy.as_ref().or(it.warning.as_ref())),
        ]
    });
    output.result(&json!({ "nodes": verdicts }), || {
        output.table(["NODE", "VERDICT", "WATCHDOG", "DETAIL"], rows)
    })?;
    Ok(verdicts.iter().all(|it| it.passed))
}

async fn classes(cluster: &Cluster) -> Result<String> {
    let names: Vec<_> =
        cluster.list::<StorageClass>(cluster.all()).await?.iter().map(|it| it.name_any()).collect();
    Ok(format!("this cluster has {}", if names.is_empty() { "none".into() } else { names.join(", ") }))
}

async fn trial(cluster: &Cluster, class: &str, options: &Options) -> Result<SBDConfig> {
    if cluster.get(cluster.all::<StorageClass>(), class).await?.is_none() {
        bail!("there is no storage class {class}: {}", classes(cluster).await?);
    }
    let defaults = SBDConfigSpec::default();
    let spec = SBDConfigSpec {
        shared_storage_class: Some(class.into()),
        shared_storage_volume_mode: if options.block { VolumeMode::Block } else { VolumeMode::Filesystem },
        sbd_watchdog_path: options.watchdog.clone().unwrap_or(defaults.sbd_watchdog_path.clone()),
        node_selector: options.all_nodes.then(Default::default),
        detect_only_mode: DetectOnlyMode::Enabled,
        ..defaults
    };
    Ok(SBDConfig::new(TRIAL, spec))
}

/// The trial is deleted however it ends: left behind, it would keep its nodes from a later config.
async fn try_out(
    cluster: &Cluster,
    fleet: &Fleet,
    trial: SBDConfig,
    timeout: Duration,
) -> Result<Vec<Verdict>> {
    let removal = format!("kubectl delete sbdconfig {TRIAL} -n {}", cluster.namespace);
    ensure!(
        fleet.config(TRIAL).is_none(),
        "another preflight is running, or was killed: then run `{removal}`"
    );
    let is_free = |member: &&Member| fleet.configs.iter().all(|it| !it.spec.selects(&member.node.labels));
    let free = fleet.members.iter().filter(is_free);
    let nodes: Vec<_> = free.filter(|it| trial.spec.selects(&it.node.labels)).map(|it| &it.name).collect();
    ensure!(
        !nodes.is_empty(),
        "no worker is without an SBDConfig: leave out --storage-class to check those that have one, or pass --all-nodes"
    );
    let (api, interrupted) = (cluster.ours::<SBDConfig>(), sbd_service::termination()?);
    cluster.create(&PostParams::default(), &trial).await?;
    output::note(&format!("Trying {} nodes with the detect-only SBDConfig {TRIAL}", nodes.len()));
    let verdicts = tokio::select! {
        verdicts = async { judge_all(cluster, &settled(cluster, &nodes, timeout).await?).await } => verdicts,
        () = interrupted => Err(anyhow::anyhow!("interrupted")),
    };
    if let Err(error) = cluster.call(api.delete(TRIAL, &DeleteParams::background())).await {
        bail!("the trial is left behind ({error}): run `{removal}`");
    }
    verdicts
}

async fn settled(cluster: &Cluster, nodes: &[&String], timeout: Duration) -> Result<Fleet> {
    let mut reported = None;
    let wait = poll(timeout, async || {
        let fleet = Fleet::read(cluster).await?;
        let device =
            fleet.config(TRIAL).and_then(|it| it.status.as_ref()?.device_uuid.as_ref()?.parse().ok());
        let tried = || fleet.members.iter().filter(|it| nodes.contains(&&it.name));
        if device.is_none() || !tried().all(|it| it.promise().map(|it| it.seat.device) == device) {
            return Ok(None);
        }
        let is_up = |member: &Member| {
            let report =
                member.report().filter(|it| it.device == DeviceState::Ok && it.reason == "DetectOnly");
            report.is_some_and(|it| it.findings.is_some() || !member.is_observer())
        };
        let is_done =
            tried().all(is_up) && tried().filter(|it| it.is_observer()).count() >= nodes.len().min(2);
        Ok((is_done || reported.get_or_insert_with(Instant::now).elapsed() >= SETTLE).then_some(()))
    });
    wait.await?;
    Fleet::read(cluster).await
}

async fn judge_all(cluster: &Cluster, fleet: &Fleet) -> Result<Vec<Verdict>> {
    if let Some(config) = fleet.configs.first().filter(|_| fleet.selected().next().is_none()) {
        bail!("the SBDConfig {} has no nodes: {}", config.name_any(), fleet::readiness(config).1);
    }
    let answers = drill::hold(cluster, fleet).await?;
    let verdict = |member: &Member| {
        let remedy = remedy(fleet, member, answers.iter().find(|it| it.node == member.name));
        Verdict {
            node: member.name.clone(),
            passed: remedy.is_none(),
            watchdog: status::watchdog(member),
            warning: member.report().and_then(|it| it.watchdog.as_ref()?.warning.clone()),
            remedy,
        }
    };
    Ok(fleet.selected().map(verdict).collect())
}

/// The first thing to fix.
fn remedy(fleet: &Fleet, member: &Member, answer: Option<&Answer>) -> Option<String> {
    let status = fleet.status_of(member);
    let storage = status.and_then(|it| conditions::find(&it.conditions, conditions::SHARED_STORAGE_READY));
    let storage = storage.filter(|it| it.status == "False").map(|it| it.message.clone());
    let (_, why) = fleet.protection(member);
    let Some(report) = member.report() else { return storage.or(why.map(|why| why.message)) };
    let is_resting = |reason: &str| ["DetectOnly", "Maintenance"].contains(&reason);
    let power = status.and_then(|it| conditions::find(&it.conditions, conditions::POWER_FENCING_READY));
    if let Some(problem) = power.and_then(|it| it.message.strip_prefix(&format!("{}: ", member.name))) {
        return Some(problem.into());
    }
    if report.watchdog.is_none()
        && report.reason == "DetectOnly"
        && fleet.spec_of(member).is_some_and(|it| it.has_watchdog())
    {
        let cause = report.message.split_once("without it the agent ").map(|it| it.1);
        return Some(cause.unwrap_or(&report.message).into());
    }
    let drill = || answer?.problem.as_ref().map(|it| storage.unwrap_or(format!("a test pill failed ({it})")));
    let problem = why.filter(|why| !is_resting(&why.code)).map(|why| why.message);
    problem.or(report.device_problem.clone()).or_else(drill)
}
