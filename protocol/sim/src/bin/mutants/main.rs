//! The `mutants` command: puts known bugs into the protocol, and fails unless the checks catch each of them.
//!
//! Each such bug is a mutant. The command copies the sources, and puts every mutant into the copy behind a
//! switch that is read from the environment. So one build serves all mutants, and the real sources need no
//! hooks. With arguments, it runs only the mutants that have one of them in their name.

mod list;
mod mutated_build;

use list::Check;
use mutated_build::{Invocation, MutatedBuild, Result};
use std::collections::BTreeSet;
use std::process::ExitCode;

/// How many seeds the simulator gets to catch a mutant.
const SEEDS: u64 = 10_000;

/// A check's failure on a mutant.
struct Caught {
    /// Names the check and the violated rule, for the report.
    description: String,
    /// The command that failed. It must pass without the mutant, or the failure shows nothing.
    control: Invocation,
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let is_chosen = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    let count = list::all().iter().filter(|mutant| is_chosen(mutant.name)).count();
    if count == 0 {
        eprintln!("no mutant has any of {words:?} in its name");
        return ExitCode::FAILURE;
    }
    match run_mutants(is_chosen) {
        Ok(0) => {
            println!("all {count} mutants were caught");
            return ExitCode::SUCCESS;
        }
        Ok(misses) => println!("{misses} checks missed their mutant"),
        Err(error) => eprintln!("{error}"),
    }
    ExitCode::FAILURE
}

/// Runs each chosen mutant against each check that is listed for it. Returns how many checks missed their mutant.
fn run_mutants(is_chosen: impl Fn(&str) -> bool) -> Result<usize> {
    let mutants = list::all();
    let build = MutatedBuild::new(&mutants)?;
    let (mut misses, mut controls) = (0, BTreeSet::new());
    for (number, mutant) in mutants.iter().enumerate().filter(|(_, mutant)| is_chosen(mutant.name)) {
        for check in mutant.caught_by {
            if let Some(caught) = run_check(&build, number, check)? {
                println!("{:<55} {}", mutant.name, caught.description);
                controls.insert(caught.control);
            } else {
                println!("{:<55} SURVIVED", mutant.name);
                misses += 1;
            }
        }
    }
    for control in controls {
        let (has_passed, _) = build.run(None, &control)?;
        if !has_passed {
            return Err(
                format!("`{} {}` fails without a mutant too", control.program, control.argument).into()
            );
        }
    }
    Ok(misses)
}

/// Returns the seed at which `simulate` stopped with a violation.
fn failed_seed(output: &str) -> Option<u64> {
    output.strip_prefix("seed ")?.split_once(':')?.0.parse().ok()
}

/// Runs one check with mutant `number` switched on. Returns `None` unless it fails in the expected way.
fn run_check(build: &MutatedBuild, number: usize, check: &Check) -> Result<Option<Caught>> {
    let (program, argument, expected) = match *check {
        Check::Search(rule, scope) => ("search", scope.into(), format!("{rule} is violated")),
        Check::Simulator(rule) => ("simulate", format!("0..{SEEDS}"), format!(": {rule} at")),
        Check::Test(name) => ("matrix", name.into(), "test result: FAILED".into()),
    };
    let mut command = Invocation { program, argument };
    let (mut has_passed, mut output) = build.run(Some(number), &command)?;
    // A range of seeds stops at its first violation. If that is of another rule, continue after that seed.
    while let Some(seed) = failed_seed(&output).filter(|_| !output.contains(&expected)) {
        command.argument = format!("{}..{SEEDS}", seed + 1);
        (has_passed, output) = build.run(Some(number), &command)?;
    }
    let Some((prefix, _)) = output.split_once(&expected).filter(|_| !has_passed) else {
        let last_line = output.trim().lines().last().unwrap_or_default();
        eprintln!(
            "`{program} {}` did not fail with \"{expected}\", but ended with: {last_line}",
            command.argument
        );
        return Ok(None);
    };
    let description = match check {
        Check::Search(rule, scope) => format!("{rule}, search of {scope}"),
        Check::Simulator(rule) => {
            // Only the seed that failed needs to be run without the mutant.
            command.argument = prefix.trim_start_matches("seed ").into();
            format!("{rule}, simulator, {prefix}")
        }
        Check::Test(name) => format!("test {name}"),
    };
    Ok(Some(Caught { description, control: command }))
}
