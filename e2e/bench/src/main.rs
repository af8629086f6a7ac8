//! `make bench`: measures the product's speed and cost, and prints a table.
//!
//! A missed target is shown in the table, and does not fail the run. An unexpected reset does, and so does
//! the release of a live node's pods.

mod failover;
mod live_fencing;
mod live_release;
mod measurement;
mod peer_failover;
mod resource_usage;
mod scale;
mod simulated_cluster;
mod soak;

use std::process::Stdio;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::{Parser, ValueEnum};
use measurement::Measurement;
use sbd_e2e::{paths, sandbox};
use simulated_cluster::{Layout, SimulatedCluster};

/// The pause between two timed node failures. It is long enough for one release to finish, and is not a
/// multiple of any heartbeat interval.
const STAGGER: Duration = Duration::from_millis(3200);
/// With default settings, a node that is cut off resets within this time, and no proof comes sooner.
const BOUND: Duration = Duration::from_secs(32);
/// The largest size that each binary should have.
const SIZE_TARGETS_MIB: [(&str, f64); 2] = [("sbd-agent", 5.0), ("sbd-operator", 12.0)];
/// The cluster of the part `huge`. Kubernetes supports no more nodes than this.
const HUGE: Layout = Layout { nodes: 5000, real_agents: 10, is_bare: true };
/// The real agents in the part `peer-cost`. Five of them become peers.
const PEER_COST_AGENTS: usize = 15;

/// Measure the speed and cost of the programs in the image, and print a table
#[derive(Parser)]
#[command(name = "bench")]
struct Arguments {
    /// What to measure [default: everything]
    parts: Vec<Part>,

    /// How many times to repeat each timing
    #[arg(long, default_value = "5", value_parser = clap::value_parser!(u8).range(1..=6))]
    runs: u8,

    /// The number of nodes in the large cluster
    #[arg(long, default_value = "1000", value_parser = clap::value_parser!(u16).range(100..=5000))]
    nodes: u16,

    /// How many of those nodes run the real agent. The others have stand-ins [default: all]
    #[arg(long, value_parser = clap::value_parser!(u16).range(10..))]
    agents: Option<u16>,

    /// Start the large cluster fast, without the controller manager, the scheduler and most pods
    #[arg(long)]
    bare: bool,

    /// How long the idle cost is measured. The default is a multiple of the interval of every periodic task
    #[arg(long, default_value = "120", value_parser = clap::value_parser!(u64).range(5..))]
    idle_seconds: u64,

    /// How many minutes the soak test lasts
    #[arg(long, default_value = "20", value_parser = clap::value_parser!(u16).range(5..))]
    minutes: u16,

    /// Set when the benchmark runs itself again inside the sandbox, to measure these parts
    #[arg(long, hide = true)]
    inside: Vec<Part>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// The sizes of the binaries
    Size,
    /// Failover time and the longest survivable outage, on three real nodes
    Failover,
    /// Failover time with peers, on three real nodes
    PeerFailover,
    /// The time to fence a live QEMU guest, compared with ClusterLabs sbd
    Live,
    /// The time from a request to fence a live node until its release, on three real nodes
    LiveRelease,
    /// Idle cost and one failover, with 10 simulated nodes
    Small,
    /// Idle cost and one failover, with 100 simulated nodes
    Medium,
    /// Idle cost and one failover, in the large cluster
    Large,
    /// A tenth of the large cluster's nodes lose power at once
    Disaster,
    /// Every node of the large cluster loses the storage
    Outage,
    /// Idle cost and one failover, with 5,000 nodes of which most have stand-ins for agents
    Huge,
    /// What peers cost an agent in a bare large cluster, in which most nodes have stand-ins
    PeerCost,
    /// Growth of memory and file descriptors during repeated faults
    Soak,
}

impl Part {
    /// Whether `next` can use the cluster that this part leaves. An idle cost needs a new cluster. Nothing can
    /// follow an outage, since the agents hold back their heartbeats for two minutes after one.
    fn shares_cluster_with(self, next: Self) -> bool {
        matches!((self, next), (Self::Large, Self::Disaster) | (Self::Large | Self::Disaster, Self::Outage))
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if !arguments.inside.is_empty() {
        // `measure` starts agents as plain processes when this flag is set, so the sandbox must come first.
        sandbox::enter()?;
        return Ok(serde_json::to_writer(std::io::stdout(), &measure(&arguments.inside, &arguments)?)?);
    }
    let parts = if arguments.parts.is_empty() { Part::value_variants() } else { &arguments.parts };
    let mut measurements = Vec::new();
    // If a part fails, the table still shows the parts before it.
    let result = parts.chunk_by(|part, next| part.shares_cluster_with(*next)).try_for_each(|parts| {
        eprintln!("Measuring: {parts:?}");
        measurements.extend(measure(parts, &arguments)?);
        Ok(())
    });
    print!("{}", measurement::table(&measurements));
    result
}

/// Measures one part, or several that share the large cluster.
fn measure(parts: &[Part], arguments: &Arguments) -> Result<Vec<Measurement>> {
    let (runs, nodes) = (arguments.runs.into(), arguments.nodes.into());
    let real_agents = arguments.agents.map_or(nodes, usize::from).min(nodes);
    let large = Layout { nodes, real_agents, is_bare: arguments.bare };
    let idle_period = Duration::from_secs(arguments.idle_seconds);
    let in_cluster = |cluster: &SimulatedCluster| {
        let each = parts.iter().map(|part| match part {
            Part::Disaster => scale::one_node_in_ten_dies(cluster, runs),
            Part::Outage => scale::storage_is_lost(cluster, runs),
            _ => scale::idle_then_one_node_dies(cluster, runs, idle_period),
        });
        Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    };
    match parts[0] {
        Part::Size => SIZE_TARGETS_MIB.map(binary_size).into_iter().collect(),
        Part::Failover => failover::measure(runs),
        Part::PeerFailover => peer_failover::measure(runs),
        Part::Live => live_fencing::measure(runs),
        Part::LiveRelease => live_release::measure(runs),
        // The remaining parts run agents as plain processes, so they belong in the sandbox.
        _ if arguments.inside.is_empty() => measure_in_sandbox(parts),
        Part::Small => scale::measure(Layout::real(10), in_cluster),
        Part::Medium => scale::measure(Layout::real(100), in_cluster),
        Part::Large | Part::Disaster | Part::Outage => scale::measure(large, in_cluster),
        Part::Huge => scale::measure(HUGE, in_cluster),
        Part::PeerCost => {
            let real_agents = arguments.agents.map_or(PEER_COST_AGENTS, usize::from).min(nodes);
            scale::peers::measure(Layout { nodes, real_agents, is_bare: true }, runs, idle_period)
        }
        Part::Soak => soak::measure(arguments.minutes),
    }
}

/// Runs this program again in the sandbox for some parts, and reads the measurements from its output. Agents
/// may run as plain processes only there.
fn measure_in_sandbox(parts: &[Part]) -> Result<Vec<Measurement>> {
    std::fs::create_dir_all(simulated_cluster::logs_dir())?;
    let names = parts.iter().filter_map(Part::to_possible_value);
    let output = sandbox::command(&std::env::current_exe()?)?
        .args(names.map(|name| format!("--inside={}", name.get_name())))
        .args(std::env::args_os().skip(1))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(
        output.status.success(),
        "the benchmark failed; its logs are in {}",
        simulated_cluster::logs_dir().display()
    );
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn binary_size((program, target_mib): (&str, f64)) -> Result<Measurement> {
    let bytes = paths::shipped_binary(program).metadata()?.len();
    Ok(Measurement::new(format!("{program}, stripped"), "MiB", [bytes as f64 / resource_usage::MIB])
        .at_most(target_mib))
}

/// Runs `work` on each item in a thread of its own, and returns the results in order.
fn in_parallel<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?).collect()
    })
}
