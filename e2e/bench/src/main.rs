//! `make bench`. A missed target is shown, and is no error. A wrong release or a stray reset is one.

mod failover;
mod live_fencing;
mod measurement;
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

/// Between two timed deaths: long enough for one release to be over, and not in step with any round.
const STAGGER: Duration = Duration::from_millis(3200);
/// By default, a node that is cut off ends within this, and no proof comes sooner.
const BOUND: Duration = Duration::from_secs(32);

/// Measures the shipped programs, and prints a table
#[derive(Parser)]
#[command(name = "bench")]
struct Arguments {
    /// What to measure [default: everything]
    parts: Vec<Part>,

    /// How often each time is taken
    #[arg(long, default_value = "5", value_parser = clap::value_parser!(u8).range(1..=6))]
    runs: u8,

    /// The size of the large cluster
    #[arg(long, default_value = "1000", value_parser = clap::value_parser!(u16).range(100..=4096))]
    nodes: u16,

    /// How long the soak lasts
    #[arg(long, default_value = "20", value_parser = clap::value_parser!(u16).range(5..))]
    minutes: u16,

    /// This process is in the sandbox, and measures one part
    #[arg(long, hide = true)]
    inside: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// The binaries
    Size,
    /// Three real nodes: failover, and outages
    Failover,
    /// A live guest, beside ClusterLabs sbd
    Live,
    /// 10 nodes
    Small,
    /// 100 nodes
    Medium,
    /// 1,000 nodes
    Large,
    /// 1,000 nodes lose the storage
    Outage,
    /// 100 of 1,000 nodes die
    Disaster,
    /// Memory and descriptors through faults
    Soak,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let ([part], true) = (&*arguments.parts, arguments.inside) {
        sandbox::enter()?;
        return Ok(serde_json::to_writer(std::io::stdout(), &measure(*part, &arguments)?)?);
    }
    let parts = if arguments.parts.is_empty() { Part::value_variants() } else { &arguments.parts };
    let mut measurements = Vec::new();
    let result = parts.iter().try_for_each(|&part| {
        eprintln!("Measuring: {part:?}");
        measure(part, &arguments).map(|more| measurements.extend(more))
    });
    print!("{}", measurement::table(&measurements));
    result
}

fn measure(part: Part, arguments: &Arguments) -> Result<Vec<Measurement>> {
    let runs = arguments.runs.into();
    match part {
        Part::Size => [("sbd-agent", 8.0), ("sbd-operator", 12.0)].map(binary_size).into_iter().collect(),
        Part::Failover => failover::measure(runs),
        Part::Live => live_fencing::measure(runs),
        _ if !arguments.inside => measure_in_sandbox(part, arguments),
        Part::Small => scale::measure(10, runs, scale::idle_then_one_node_dies),
        Part::Medium => scale::measure(100, runs, scale::idle_then_one_node_dies),
        Part::Large => scale::measure(arguments.nodes.into(), runs, scale::idle_then_one_node_dies),
        Part::Outage => scale::measure(arguments.nodes.into(), runs, scale::storage_is_lost),
        Part::Disaster => scale::measure(arguments.nodes.into(), runs, scale::one_node_in_ten_dies),
        Part::Soak => soak::measure(arguments.minutes),
    }
}

fn measure_in_sandbox(
    part: Part,
    Arguments { runs, nodes, minutes, .. }: &Arguments,
) -> Result<Vec<Measurement>> {
    std::fs::create_dir_all(simulated_cluster::logs())?;
    let words = format!("{part:?} --inside --runs={runs} --nodes={nodes} --minutes={minutes}").to_lowercase();
    let output = sandbox::command(&std::env::current_exe()?)?
        .args(words.split(' '))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(
        output.status.success(),
        "it failed, and its logs are in {}",
        simulated_cluster::logs().display()
    );
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn binary_size((program, target): (&str, f64)) -> Result<Measurement> {
    let bytes = paths::shipped(program).metadata()?.len();
    Ok(Measurement::new(format!("{program}, stripped"), "MiB", [bytes as f64 / resource_usage::MIB])
        .at_most(target))
}

/// Does `work` on each item, in a thread each.
fn in_parallel<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?).collect()
    })
}
