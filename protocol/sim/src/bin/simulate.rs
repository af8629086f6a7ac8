//! The `simulate` command: runs a range of seeds, or replays one seed with a trace.

use sbd_sim::{Violation, run_seed, run_seeds};
use std::io::Write;
use std::ops::Range;
use std::process::ExitCode;

const USAGE: &str = "usage: simulate FIRST..END   run these seeds, and stop at the first violation
       simulate SEED         replay one seed, and print a trace";

fn main() -> ExitCode {
    let argument = std::env::args().nth(1).unwrap_or_default();
    let has_passed = if let Ok(seed) = argument.parse() {
        replay(seed)
    } else if let Some(seeds) = parse_range(&argument) {
        run_range(seeds)
    } else {
        eprintln!("{USAGE}");
        false
    };
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn parse_range(text: &str) -> Option<Range<u64>> {
    let (first, end) = text.split_once("..")?;
    Some(first.parse().ok()?..end.parse().ok()?)
}

/// Prints the seed's setup, its journal and its result. Returns whether it passed.
fn replay(seed: u64) -> bool {
    let is_traced = true;
    let (cluster, result) = run_seed(seed, is_traced);
    let trace: String = cluster.journal().iter().map(|entry| format!("{entry}\n")).collect();
    let summary = result.as_ref().map_or_else(Violation::to_string, |()| "no violation".into());
    // A write error is ignored, since the reader may be a pager that has quit.
    let _ = writeln!(std::io::stdout(), "{:?}\n{trace}{summary}", cluster.setup());
    result.is_ok()
}

/// Prints how often each event happened, or the failure. Returns whether the seeds passed.
fn run_range(seeds: Range<u64>) -> bool {
    let result = run_seeds(seeds.clone());
    match &result {
        Ok(counts) => println!("{counts}seeds {}..{}: no violation", seeds.start, seeds.end),
        Err(failure) => println!("{failure}"),
    }
    result.is_ok()
}
