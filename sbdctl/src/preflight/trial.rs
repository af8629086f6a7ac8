//! The trial, which checks nodes that have no SBDConfig. It is a temporary SBDConfig in detect-only mode, in
//! which no watchdog is armed.

use super::Options;
use super::nodes::{Results, check_nodes};
use crate::agent_objects::AgentObjects;
use crate::cluster::{Cluster, poll};
use crate::fleet::{Fleet, Member};
use crate::output;
use anyhow::{Result, bail, ensure};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams};
use sbd_api::config::{DetectOnlyMode, SBDConfigSpec, VolumeMode};
use sbd_api::lease::DeviceState;
use sbd_api::{AgentReason, SBDConfig, protection};
use std::time::{Duration, Instant};

/// The name of the temporary SBDConfig.
pub const TRIAL: &str = "sbdctl-preflight";

/// How long a trial waits for the storage and the observers, after every agent has reported.
const SETTLE_TIME: Duration = Duration::from_secs(20);

pub async fn describe_classes(cluster: &Cluster) -> Result<String> {
    let classes = cluster.list::<StorageClass>(cluster.global_api()).await?;
    let names: Vec<_> = classes.iter().map(ResourceExt::name_any).collect();
    Ok(format!("this cluster has {}", if names.is_empty() { "none".into() } else { names.join(", ") }))
}

/// Returns `None` if the user has asked for no trial.
pub async fn trial_config(cluster: &Cluster, options: &Options) -> Result<Option<SBDConfig>> {
    if let Some(class) = &options.storage_class {
        if cluster.get(cluster.global_api::<StorageClass>(), class).await?.is_none() {
            bail!("there is no storage class {class}: {}", describe_classes(cluster).await?);
        }
    } else if !options.diskless {
        return Ok(None);
    }
    let defaults = SBDConfigSpec::default();
    let spec = SBDConfigSpec {
        shared_storage_class: options.storage_class.clone(),
        diskless: options.diskless,
        peer_witness: options.peers || options.diskless,
        shared_storage_volume_mode: if options.block { VolumeMode::Block } else { VolumeMode::Filesystem },
        sbd_watchdog_path: options.watchdog.clone().unwrap_or(defaults.sbd_watchdog_path.clone()),
        // An empty selector selects every node, and no selector selects the workers.
        node_selector: options.all_nodes.then(Default::default),
        detect_only_mode: DetectOnlyMode::Enabled,
        ..defaults
    };
    Ok(Some(SBDConfig::new(TRIAL, spec)))
}

/// Creates the trial, checks the nodes, and deletes the trial again, even after an error or Ctrl-C, unless the
/// user wants to keep it. A trial that was left behind would keep a later SBDConfig from getting its nodes.
pub async fn run_trial(
    cluster: &Cluster,
    fleet: &Fleet,
    trial: SBDConfig,
    &Options { timeout, keep, .. }: &Options,
) -> Result<Results> {
    let removal = format!("kubectl delete sbdconfig {TRIAL} -n {}", cluster.namespace);
    ensure!(
        fleet.config(TRIAL).is_none(),
        "another preflight is running. If it was killed or had --keep, run `{removal}`"
    );
    let would_join = |member: &&Member| {
        let labels = &member.node.labels;
        trial.spec.selects(labels) && !fleet.configs.iter().any(|config| config.spec.selects(labels))
    };
    let nodes: Vec<_> = fleet.members.iter().filter(would_join).map(|member| &member.name).collect();
    ensure!(
        !nodes.is_empty(),
        "every worker already has an SBDConfig: leave out --storage-class and --diskless to check those nodes, or pass --all-nodes"
    );
    let stop_signal = sbd_service::termination()?;
    let created = cluster.create(&PostParams::default(), &trial).await?;
    output::stderr(&format!("Trying {} nodes with the detect-only SBDConfig {TRIAL}", nodes.len()));
    let check = async {
        // The API server drops a field that its CRD does not have.
        ensure!(
            created.spec.peer_witness == trial.spec.peer_witness,
            "the cluster's CRD has no peerWitness, so peers cannot be tried: upgrade the CRDs and the operator"
        );
        check_nodes(cluster, wait_for_trial(cluster, &nodes, timeout).await?, timeout).await
    };
    let results = tokio::select! {
        results = check => results,
        () = stop_signal => Err(anyhow::anyhow!("interrupted")),
    };
    if keep {
        output::warn(&format!(
            "the SBDConfig {TRIAL} is kept, and no other can have its nodes until you run `{removal}`"
        ));
        return results;
    }
    if let Err(error) =
        cluster.delete(cluster.our_api::<SBDConfig>(), TRIAL, DeleteParams::background()).await
    {
        bail!("the temporary SBDConfig could not be deleted ({error}): run `{removal}`");
    }
    if results.as_ref().is_ok_and(|results| results.nodes.iter().any(|node| !node.passed)) {
        output::stderr(
            "The trial's claim and pods are being deleted. To look at them yourself, pass --keep.",
        );
    }
    results
}

/// Waits until the trial's agents are ready or the time is up, and returns the state at that point.
async fn wait_for_trial(cluster: &Cluster, nodes: &[&String], timeout: Duration) -> Result<Fleet> {
    let mut reported_at = None;
    let wait = poll(timeout, async || {
        let fleet = Fleet::read(cluster).await?;
        let device = fleet.config(TRIAL).and_then(protection::device_of);
        let members = || fleet.members.iter().filter(|member| nodes.contains(&&member.name));
        let uses_device = |member: &Member| member.promise().map(|promise| promise.seat.device) == device;
        if device.is_none() || !members().all(uses_device) {
            // Waiting does not help if the API server refuses every pod.
            let objects = AgentObjects::read(cluster).await?;
            return Ok(members().all(|member| objects.refusal(member).is_some()).then_some(()));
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

/// Whether the node's agent can take part in a drill, which sends it a test message through the device. A
/// diskless node has no drill, and only needs its agent.
fn is_ready_for_drill(member: &Member) -> bool {
    let Some(report) = member.report() else { return false };
    let is_up = matches!(report.device, DeviceState::Ok | DeviceState::Unused)
        && report.has_reason(AgentReason::DetectOnly);
    // An observer reports findings only once it has begun to read the heartbeats.
    is_up && (report.findings.is_some() || !member.is_observer())
}
