//! Runs a range of seeds, or replays one with a trace.

use sbd_sim::{Violation, run_seed, run_seeds};
use std::io::Write;
use std::ops::Range;
use std::process::ExitCode;

const USAGE: &str = "usage: simulate FIRST..END   run these seeds, up to the first violation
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
    let trace: String = cluster.journal().iter().map(|entry| format!("{entry}\n")).collect();
    let verdict = result.as_ref().map_or_else(Violation::to_string, |()| "no violation".into());
    // The reader may be a pager that has quit.
    let _ = writeln!(std::io::stdout(), "{:?}\n{trace}{verdict}", cluster.setup());
    result.is_ok()
}

fn run(seeds: Range<u64>) -> bool {
    match run_seeds(seeds.clone()) {
        Ok(tally) => println!("{tally}seeds {seeds:?}: no violation"),
        Err(failure) => {
            println!("{failure}");
            return false;
        }
    }
    true
}
