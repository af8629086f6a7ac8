//! Breaks the rules on purpose, and fails unless a check notices each break.
//!
//! It copies the sources, and puts every mutant into the copy behind a switch that is read from the
//! environment. So one build serves them all, and the real sources hold no hooks.

mod copy;
mod list;

use copy::Copy;
use list::{Catcher, MUTANTS};
use std::collections::BTreeSet;
use std::error::Error;
use std::process::ExitCode;

/// How many seeds the simulator gets to catch a mutant.
const SEEDS: u64 = 5000;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    match hunt() {
        Ok(0) => {
            println!("all {} mutants were caught", MUTANTS.len());
            return ExitCode::SUCCESS;
        }
        Ok(survivors) => println!("{survivors} checks missed their mutant"),
        Err(error) => eprintln!("{error}"),
    }
    ExitCode::FAILURE
}

fn hunt() -> Result<usize> {
    let copy = Copy::build(MUTANTS)?;
    let (mut survivors, mut controls) = (0, BTreeSet::new());
    for (number, mutant) in MUTANTS.iter().enumerate() {
        for catcher in mutant.catchers {
            let verdict = catch(&copy, number, catcher)?;
            survivors += usize::from(verdict.is_none());
            println!("{:<52}{}", mutant.name, verdict.as_ref().map_or("SURVIVED", |it| &it.0));
            controls.extend(verdict.map(|it| it.1));
        }
    }
    for control in controls {
        if !copy.run(None, &control)?.0 {
            return Err(format!("{control:?} fails without a mutant too").into());
        }
    }
    Ok(survivors)
}

fn stopped_at(output: &str) -> Option<u64> {
    output.strip_prefix("seed ")?.split_once(':')?.0.parse().ok()
}

/// What caught the mutant, and a command that must pass without it.
fn catch(copy: &Copy, number: usize, catcher: &Catcher) -> Result<Option<(String, [String; 2])>> {
    let seeds = format!("0..{SEEDS}");
    let (command, sign) = match *catcher {
        Catcher::Search(rule, scope) => (["search", scope], format!("{rule:?} is violated")),
        Catcher::Simulator(rule) => (["simulate", &*seeds], format!(": {rule:?} at")),
        Catcher::Test(name) => (["matrix", name], "test result: FAILED".into()),
    };
    let mut command = command.map(String::from);
    let (mut has_passed, mut output) = copy.run(Some(number), &command)?;
    // A range stops at its first violation, which may be of another rule than the one to be tested.
    while let Some(seed) = stopped_at(&output).filter(|_| !output.contains(&sign)) {
        command[1] = format!("{}..{SEEDS}", seed + 1);
        (has_passed, output) = copy.run(Some(number), &command)?;
    }
    let Some((before, _)) = output.split_once(&sign).filter(|_| !has_passed) else {
        eprintln!("{catcher:?} ended with: {}", output.trim().lines().last().unwrap_or_default());
        return Ok(None);
    };
    let how = match catcher {
        Catcher::Search(rule, scope) => format!("{rule:?}, search of {scope}"),
        Catcher::Simulator(rule) => {
            command[1] = before.trim_start_matches("seed ").into();
            format!("{rule:?}, simulator, {before}")
        }
        Catcher::Test(name) => format!("test {name}"),
    };
    Ok(Some((how, command)))
}
