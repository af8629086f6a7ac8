//! Runs a range of seeds, or replays one with a trace.

use sbd_sim::{Tally, run_seed};
use std::ops::Range;
use std::process::ExitCode;

const USAGE: &str = "usage: simulate FIRST..END   run these seeds
       simulate SEED         replay one, with a trace";

fn main() -> ExitCode {
    let argument = std::env::args().nth(1).unwrap_or_default();
    let has_passed = match (argument.parse(), argument.split_once("..").map(|(a, b)| (a.parse(), b.parse())))
    {
        (Ok(seed), _) => replay(seed),
        (_, Some((Ok(first), Ok(end)))) => run(first..end),
        _ => {
            eprintln!("{USAGE}");
            false
        }
    };
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64) -> bool {
    let (cluster, result) = run_seed(seed, true);
    println!("{:?}", cluster.setup());
    cluster.journal().iter().for_each(|entry| println!("{entry}"));
    result.inspect_err(|violation| println!("{violation}")).is_ok()
}

fn run(seeds: Range<u64>) -> bool {
    let (mut tally, mut violations, mut virtual_seconds) = (Tally::default(), 0, 0);
    for seed in seeds.clone() {
        let (cluster, result) = run_seed(seed, false);
        tally.add(&cluster.tally());
        virtual_seconds += cluster.now().0 / 1_000_000_000;
        if let Err(violation) = result {
            println!("seed {seed}: {violation}");
            violations += 1;
        }
    }
    println!(
        "{tally}seeds {seeds:?}: {} hours of virtual time, {violations} violations",
        virtual_seconds / 3600
    );
    let missed = tally.never_exercised();
    if !missed.is_empty() {
        println!("the run is vacuous: it had no {}", missed.join(", no "));
    }
    violations == 0 && missed.is_empty()
}
