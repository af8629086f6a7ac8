//! `sbdctl status`: shows the protection of each node and each SBDConfig.

mod node;
mod witnesses;

pub use node::{NodeStatus, NoteKind};

use crate::cluster::Cluster;
use crate::fleet::{self, Fleet};
use crate::output::{self, Cell, Output};
use crate::watch::{self, Snapshot};
use crate::{leader, node_health_check, parse};
use anyhow::{Result, ensure};
use kube::ResourceExt;
use sbd_api::config::PeerStatus;
use sbd_api::lease::DeviceState;
use sbd_api::{SBDConfig, format_duration};
use serde::Serialize;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Options {
    /// Show only this node and its SBDConfig
    #[arg(value_parser = parse::node)]
    node: Option<String>,

    /// Exit with 1 unless every selected node, or the named one, is protected and an operator is the leader
    #[arg(long)]
    check: bool,

    /// Then print a line for each change, such as each step of a failover, until Ctrl-C
    #[arg(short, long, conflicts_with = "check")]
    watch: bool,
}

/// The JSON output. The text output is made from it too.
#[derive(Serialize)]
struct Status<'a> {
    configs: Vec<Config>,
    nodes: Vec<&'a NodeStatus>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    name: String,
    ready: bool,
    protected_nodes: usize,
    total_nodes: usize,
    message: String,
    peer_witness: bool,
    peers: Vec<PeerStatus>,
}

pub async fn run(cluster: &Cluster, output: &Output, options: Options) -> Result<bool> {
    let only = options.node.as_deref();
    if options.watch {
        let first = Snapshot::read(cluster, only).await?;
        show(cluster, output, &first.fleet, &first.nodes, only).await?;
        return watch::follow(cluster, output, first, only, watch::Shown::Status).await;
    }
    let fleet = Fleet::read(cluster).await?;
    let is_well = show(cluster, output, &fleet, &NodeStatus::read_all(cluster, &fleet).await?, only).await?;
    Ok(is_well || !options.check)
}

/// Prints the status and its warnings, for all nodes or `only` one. Returns whether it passes `--check`.
async fn show(
    cluster: &Cluster,
    output: &Output,
    fleet: &Fleet,
    nodes: &[NodeStatus],
    only: Option<&str>,
) -> Result<bool> {
    let mut status =
        Status { configs: fleet.configs.iter().map(config_status).collect(), nodes: nodes.iter().collect() };
    let mut is_protected = status.configs.iter().all(|config| config.ready);
    if let Some(name) = only {
        status.nodes.retain(|node| node.name == name);
        ensure!(!status.nodes.is_empty(), "there is no Node named {name}: `kubectl get nodes` lists them");
        status
            .configs
            .retain(|config| status.nodes.iter().any(|node| node.config.as_ref() == Some(&config.name)));
        is_protected = status.nodes.iter().all(|node| node.protected);
    }
    output.print(&status, &format_text(output, &status))?;
    node_health_check::warn_of_blocked_nodes(cluster, fleet).await;
    let no_config = fleet.configs.is_empty().then(|| Fleet::no_config_message(cluster));
    let warning = leader::find_problem(cluster).await.or(no_config);
    if let Some(warning) = &warning {
        output::warn(&format!("no node will be fenced, because {warning}"));
    }
    Ok(warning.is_none() && is_protected)
}

fn config_status(config: &SBDConfig) -> Config {
    let (ready, message) = fleet::readiness(config);
    let (protected_nodes, total_nodes) =
        config.status.as_ref().map(|status| (status.ready_nodes, status.total_nodes)).unwrap_or_default();
    let (name, peer_witness) = (config.name_any(), config.spec.peer_witness);
    let peers = config.status.iter().flat_map(|status| status.peers.clone()).collect();
    Config { name, ready, protected_nodes, total_nodes, message: message.into(), peer_witness, peers }
}

fn format_text(output: &Output, status: &Status) -> String {
    let titles = [
        "NODE",
        "CONFIG",
        "STATE",
        "WATCHDOG",
        "DEVICE",
        "LEASE",
        "SLOT",
        "OBSERVER",
        "FAILOVER",
        "AGENT",
        "WITNESSES",
        "NOTES",
    ];
    let mut lines = Vec::new();
    for Config { name, protected_nodes, total_nodes, message, peer_witness, peers, .. } in &status.configs {
        lines.push(format!("SBDConfig {name}: {protected_nodes}/{total_nodes} protected; {message}"));
        if *peer_witness {
            lines.push(format!("SBDConfig {name}: {}", describe_peers(peers)));
        }
    }
    for node in &status.nodes {
        let problem =
            node.message.as_ref().or(node.device_problem.as_ref()).filter(|_| node.config.is_some());
        // The column says all that there is to say about NotReady.
        let notes = node.notes.iter().filter(|note| match note.kind {
            NoteKind::NotReady => false,
            NoteKind::Silent | NoteKind::Cordoned | NoteKind::Capped => node.config.is_some(),
            NoteKind::OnlyPeers | NoteKind::Unproven | NoteKind::NoPeers | NoteKind::PeerProblem => true,
            NoteKind::Degraded => true,
        });
        let messages = problem.into_iter().chain(notes.map(|note| &note.message));
        lines.extend(messages.map(|message| format!("{}: {message}", node.name)));
    }
    output.table(titles, status.nodes.iter().copied().map(row)) + "\n" + &output::join_lines(lines)
}

fn describe_peers(peers: &[PeerStatus]) -> String {
    let names: Vec<_> = peers.iter().map(|peer| format!("{} ({})", peer.node, peer.address)).collect();
    if names.is_empty() {
        "peerWitness is set, but there are no peers".into()
    } else {
        format!("the peers are {}", names.join(", "))
    }
}

fn row(node: &NodeStatus) -> [Cell; 12] {
    let format_seconds = |count| format_duration(Duration::from_secs(count));
    let lease_cell = |age| {
        let word = if node.lease_ok { "Ok" } else { "Silent" };
        Cell::coloured(node.lease_ok, format!("{word} ({})", format_seconds(age)))
    };
    let notes: Vec<_> = node.notes.iter().map(|note| note.kind.as_str()).collect();
    [
        Cell::of(&node.name),
        Cell::or_dash(node.config.as_ref()),
        Cell::coloured(node.protected, &node.reason),
        Cell::or_dash(node.watchdog.as_ref()),
        node.device.map_or(Cell::of("-"), |state| Cell::coloured(state == DeviceState::Ok, state.as_str())),
        node.lease_age_seconds.map_or(Cell::of("-"), lease_cell),
        Cell::or_dash(node.slot),
        Cell::of(if node.observer { "yes" } else { "no" }),
        Cell::or_dash(node.failover_seconds.map(format_seconds)),
        Cell::or_dash(node.agent_version.as_deref().or(node.has_agent.then_some("unknown"))),
        Cell::or_dash(node.witnesses.cell()),
        if notes.is_empty() { Cell::of("-") } else { Cell::coloured(false, notes.join(",")) },
    ]
}
