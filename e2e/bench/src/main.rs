//! `make bench`: measures the product's speed and cost, and prints a table.
//!
//! A missed target is shown in the table, and does not fail the run. An unexpected reset does, and so does
//! the release of a live node's pods.

mod failover;
mod live_fencing;
mod measurement;
mod peer_failover;
mod resource_usage;
mod scale;
mod simulated_cluster;
mod soak;

use std::process::Stdio;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Parser, ValueEnum};
use measurement::Measurement;
use sbd_e2e::{paths, sandbox};

/// The pause between two timed node failures. It is long enough for one release to finish, and is not a
/// multiple of any heartbeat interval.
const STAGGER: Duration = Duration::from_millis(3200);
/// With default settings, a node that is cut off resets within this time, and no proof comes sooner.
const BOUND: Duration = Duration::from_secs(32);
/// The largest size that each binary should have.
const SIZE_TARGETS_MIB: [(&str, f64); 2] = [("sbd-agent", 8.0), ("sbd-operator", 12.0)];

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
    #[arg(long, default_value = "1000", value_parser = clap::value_parser!(u16).range(100..=4096))]
    nodes: u16,

    /// How many minutes the soak test lasts
    #[arg(long, default_value = "20", value_parser = clap::value_parser!(u16).range(5..))]
    minutes: u16,

    /// Set when the benchmark runs itself again inside the sandbox, to measure one part
    #[arg(long, hide = true)]
    inside: bool,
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
    /// Idle cost and one failover, with 10 simulated nodes
    Small,
    /// Idle cost and one failover, with 100 simulated nodes
    Medium,
    /// Idle cost and one failover, in the large cluster
    Large,
    /// Every node of the large cluster loses the storage
    Outage,
    /// A tenth of the large cluster's nodes lose power at once
    Disaster,
    /// Growth of memory and file descriptors during repeated faults
    Soak,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if arguments.inside {
        // `measure` starts agents as plain processes when this flag is set, so the sandbox must come first.
        let [part] = &*arguments.parts else { bail!("--inside takes exactly one part") };
        sandbox::enter()?;
        return Ok(serde_json::to_writer(std::io::stdout(), &measure(*part, &arguments)?)?);
    }
    let parts = if arguments.parts.is_empty() { Part::value_variants() } else { &arguments.parts };
    let mut measurements = Vec::new();
    // If a part fails, the table still shows the parts before it.
    let result = parts.iter().try_for_each(|&part| {
        eprintln!("Measuring: {part:?}");
        measurements.extend(measure(part, &arguments)?);
        Ok(())
    });
    print!("{}", measurement::table(&measurements));
    result
}

fn measure(part: Part, arguments: &Arguments) -> Result<Vec<Measurement>> {
    let runs = arguments.runs.into();
    match part {
        Part::Size => SIZE_TARGETS_MIB.map(binary_size).into_iter().collect(),
        Part::Failover => failover::measure(runs),
        Part::PeerFailover => peer_failover::measure(runs),
        Part::Live => live_fencing::measure(runs),
        // The remaining parts run agents as plain processes, so they belong in the sandbox.
        _ if !arguments.inside => measure_in_sandbox(part, arguments),
        Part::Small => scale::measure(10, runs, scale::idle_then_one_node_dies),
        Part::Medium => scale::measure(100, runs, scale::idle_then_one_node_dies),
        Part::Large => scale::measure(arguments.nodes.into(), runs, scale::idle_then_one_node_dies),
        Part::Outage => scale::measure(arguments.nodes.into(), runs, scale::storage_is_lost),
        Part::Disaster => scale::measure(arguments.nodes.into(), runs, scale::one_node_in_ten_dies),
        Part::Soak => soak::measure(arguments.minutes),
    }
}

/// Runs this program again in the sandbox for one part, and reads the measurements from its output. Agents
/// may run as plain processes only there.
fn measure_in_sandbox(
    part: Part,
    Arguments { runs, nodes, minutes, .. }: &Arguments,
) -> Result<Vec<Measurement>> {
    std::fs::create_dir_all(simulated_cluster::logs_dir())?;
    let words = format!("{part:?} --inside --runs={runs} --nodes={nodes} --minutes={minutes}").to_lowercase();
    let output = sandbox::command(&std::env::current_exe()?)?
        .args(words.split(' '))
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
