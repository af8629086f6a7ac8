//! `sbdctl preflight`: checks whether each node could be protected.
//!
//! To check nodes that have no SBDConfig, it runs a trial: a temporary SBDConfig in detect-only mode,
//! in which no watchdog is armed.

use crate::cluster::{Cluster, poll};
use crate::drill::{self, Answer};
use crate::fleet::{self, Fleet, Member};
use crate::output::{self, Cell, Output};
use crate::{leader, node_health_check, parse, status};
use anyhow::{Result, bail, ensure};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams};
use sbd_api::config::{DetectOnlyMode, SBDConfigSpec, VolumeMode};
use sbd_api::lease::DeviceState;
use sbd_api::{AgentReason, SBDConfig, conditions};
use serde::Serialize;
use serde_json::json;
use std::time::{Duration, Instant};

/// The name of the temporary SBDConfig.
const TRIAL: &str = "sbdctl-preflight";

/// How long a trial waits for the storage and the observers, after every agent has reported.
const SETTLE_TIME: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Options {
    /// Try this ReadWriteMany storage class on the nodes that have no SBDConfig yet
    #[arg(long, value_parser = parse::name, value_name = "NAME")]
    storage_class: Option<String>,

    /// Use a Block volume for the trial, instead of a Filesystem volume
    #[arg(long, requires = "storage_class")]
    block: bool,

    /// Use this watchdog device for the trial [default: /dev/watchdog]
    #[arg(long, requires = "storage_class", value_name = "PATH")]
    watchdog: Option<String>,

    /// Include control-plane nodes in the trial
    #[arg(long, requires = "storage_class")]
    all_nodes: bool,

    /// How long to wait for the trial's volume and agents
    #[arg(long, default_value = "2m", value_parser = parse::duration, value_name = "DURATION")]
    timeout: Duration,
}

#[derive(Serialize)]
struct NodeResult {
    node: String,
    passed: bool,
    watchdog: Option<String>,
    /// The first thing to fix, if the node failed.
    remedy: Option<String>,
    warning: Option<String>,
}

pub async fn run(cluster: &Cluster, output: &Output, options: Options) -> Result<bool> {
    let fleet = Fleet::read(cluster).await?;
    if let Some(problem) = leader::find_problem(cluster).await {
        bail!(problem);
    }
    node_health_check::warn_of_blocked_nodes(cluster, &fleet).await;
    let results = match &options.storage_class {
        None if fleet.configs.is_empty() => {
            let classes = describe_classes(cluster).await?;
            bail!("there is no SBDConfig yet, so name a storage class to try with --storage-class: {classes}")
        }
        None => check_nodes(cluster, &fleet).await?,
        Some(class) => {
            run_trial(cluster, &fleet, trial_config(cluster, class, &options).await?, options.timeout).await?
        }
    };
    let rows = results.iter().map(|result| {
        [
            Cell::of(&result.node),
            Cell::coloured(result.passed, if result.passed { "Pass" } else { "Fail" }),
            Cell::or_dash(result.watchdog.as_ref()),
            Cell::or_dash(result.remedy.as_ref().or(result.warning.as_ref())),
        ]
    });
    let table = output.table(["NODE", "VERDICT", "WATCHDOG", "DETAIL"], rows);
    output.print(&json!({ "nodes": results }), &table)?;
    Ok(results.iter().all(|result| result.passed))
}

async fn describe_classes(cluster: &Cluster) -> Result<String> {
    let classes = cluster.list::<StorageClass>(cluster.global_api()).await?;
    let names: Vec<_> = classes.iter().map(ResourceExt::name_any).collect();
    Ok(format!("this cluster has {}", if names.is_empty() { "none".into() } else { names.join(", ") }))
}

async fn trial_config(cluster: &Cluster, class: &str, options: &Options) -> Result<SBDConfig> {
    if cluster.get(cluster.global_api::<StorageClass>(), class).await?.is_none() {
        bail!("there is no storage class {class}: {}", describe_classes(cluster).await?);
    }
    let defaults = SBDConfigSpec::default();
    let spec = SBDConfigSpec {
        shared_storage_class: Some(class.into()),
        shared_storage_volume_mode: if options.block { VolumeMode::Block } else { VolumeMode::Filesystem },
        sbd_watchdog_path: options.watchdog.clone().unwrap_or(defaults.sbd_watchdog_path.clone()),
        // An empty selector selects every node, and no selector selects the workers.
        node_selector: options.all_nodes.then(Default::default),
        detect_only_mode: DetectOnlyMode::Enabled,
        ..defaults
    };
    Ok(SBDConfig::new(TRIAL, spec))
}

/// Creates the trial, checks the nodes, and deletes the trial again, even after an error or Ctrl-C. A trial
/// that was left behind would keep a later SBDConfig from getting its nodes.
async fn run_trial(
    cluster: &Cluster,
    fleet: &Fleet,
    trial: SBDConfig,
    timeout: Duration,
) -> Result<Vec<NodeResult>> {
    let removal = format!("kubectl delete sbdconfig {TRIAL} -n {}", cluster.namespace);
    ensure!(fleet.config(TRIAL).is_none(), "another preflight is running. If it was killed, run `{removal}`");
    let would_join = |member: &&Member| {
        let labels = &member.node.labels;
        trial.spec.selects(labels) && !fleet.configs.iter().any(|config| config.spec.selects(labels))
    };
    let nodes: Vec<_> = fleet.members.iter().filter(would_join).map(|member| &member.name).collect();
    ensure!(
        !nodes.is_empty(),
        "every worker already has an SBDConfig: leave out --storage-class to check those nodes, or pass --all-nodes"
    );
    let stop_signal = sbd_service::termination()?;
    cluster.create(&PostParams::default(), &trial).await?;
    output::stderr(&format!("Trying {} nodes with the detect-only SBDConfig {TRIAL}", nodes.len()));
    let results = tokio::select! {
        results = async { check_nodes(cluster, &wait_for_trial(cluster, &nodes, timeout).await?).await } => results,
        () = stop_signal => Err(anyhow::anyhow!("interrupted")),
    };
    if let Err(error) =
        cluster.delete(cluster.our_api::<SBDConfig>(), TRIAL, DeleteParams::background()).await
    {
        bail!("the temporary SBDConfig could not be deleted ({error}): run `{removal}`");
    }
    results
}

/// Waits until the trial's agents are ready or the time is up, and returns the state at that point.
async fn wait_for_trial(cluster: &Cluster, nodes: &[&String], timeout: Duration) -> Result<Fleet> {
    let mut reported_at = None;
    let wait = poll(timeout, async || {
        let fleet = Fleet::read(cluster).await?;
        let status = fleet.config(TRIAL).and_then(|trial| trial.status.as_ref());
        let device = status.and_then(|status| status.device_uuid.as_ref()?.parse().ok());
        let members = || fleet.members.iter().filter(|member| nodes.contains(&&member.name));
        let uses_device = |member: &Member| member.promise().map(|promise| promise.seat.device) == device;
        if device.is_none() || !members().all(uses_device) {
            return Ok(None);
        }
        // A drill needs two observers, because an observer does not test its own node.
        let observers = members().filter(|member| member.is_observer()).count();
        let is_done = members().all(is_ready_for_drill) && observers >= nodes.len().min(2);
        // The settle time starts when this line is first reached, which is when every agent has reported.
        Ok((is_done || reported_at.get_or_insert_with(Instant::now).elapsed() >= SETTLE_TIME).then_some(()))
    });
    wait.await?;
    Fleet::read(cluster).await
}

/// Whether the node's agent can take part in a drill, which sends it a test message through the device.
fn is_ready_for_drill(member: &Member) -> bool {
    let Some(report) = member.report() else { return false };
    let is_up = report.device == DeviceState::Ok && report.has_reason(AgentReason::DetectOnly);
    // An observer reports findings only once it can read the device.
    is_up && (report.findings.is_some() || !member.is_observer())
}

async fn check_nodes(cluster: &Cluster, fleet: &Fleet) -> Result<Vec<NodeResult>> {
    if let Some(config) = fleet.configs.first().filter(|_| fleet.selected().next().is_none()) {
        bail!("the SBDConfig {} has no nodes: {}", config.name_any(), fleet::readiness(config).1);
    }
    let answers = drill::test_all(cluster, fleet).await?;
    let result = |member: &Member| {
        let remedy = first_problem(fleet, member, answers.iter().find(|answer| answer.node == member.name));
        NodeResult {
            node: member.name.clone(),
            passed: remedy.is_none(),
            watchdog: status::watchdog_name(member),
            warning: member.report().and_then(|report| report.watchdog.as_ref()?.warning.clone()),
            remedy,
        }
    };
    Ok(fleet.selected().map(result).collect())
}

/// Returns the first thing to fix on this node, or `None` if it passes.
fn first_problem(fleet: &Fleet, member: &Member, answer: Option<&Answer>) -> Option<String> {
    let condition = |kind| conditions::find(&fleet.status_of(member)?.conditions, kind);
    let storage = condition(conditions::SHARED_STORAGE_READY).filter(|storage| storage.status == "False");
    let storage_problem = storage.map(|storage| storage.message.clone());
    let (_, why) = fleet.protection(member);
    let Some(report) = member.report() else {
        return storage_problem.or(why.map(|why| why.message));
    };
    // The message of PowerFencingReady starts with the name of the node that has the problem.
    let power = condition(conditions::POWER_FENCING_READY);
    if let Some(problem) = power.and_then(|power| power.message.strip_prefix(&format!("{}: ", member.name))) {
        return Some(problem.into());
    }
    let needs_watchdog = fleet.config_of(member).is_some_and(|config| config.spec.has_watchdog());
    if needs_watchdog && report.watchdog.is_none() && report.has_reason(AgentReason::DetectOnly) {
        // The agent's message first says that detect-only mode is on, and then why it could not arm.
        let cause = report.message.split_once("without it the agent ").map(|(_, cause)| cause);
        return Some(cause.unwrap_or(&report.message).into());
    }
    // Someone chose detect-only mode or maintenance, so those are not faults.
    if let Some(why) = why
        && !matches!(AgentReason::parse(&why.code), Some(AgentReason::DetectOnly | AgentReason::Maintenance))
    {
        return Some(why.message);
    }
    let drill_problem =
        answer.and_then(|answer| Some(format!("the drill failed ({})", answer.problem.as_ref()?)));
    report.device_problem.clone().or(drill_problem.map(|problem| storage_problem.unwrap_or(problem)))
}
