//! The `search` command: runs the exhaustive search for the named scopes, or for all of them. A scope is one
//! search, with its own limits on what may happen.

use sbd_sim::model::{Coverage, SCOPES, Scope, search};
use std::process::ExitCode;

fn main() -> ExitCode {
    let names: Vec<_> = std::env::args().skip(1).collect();
    if let Some(unknown) = names.iter().find(|name| SCOPES.iter().all(|scope| scope.name != *name)) {
        let known = SCOPES.map(|scope| scope.name).join("\n  ");
        eprintln!("no scope is named \"{unknown}\". The scopes are:\n  {known}");
        return ExitCode::FAILURE;
    }
    let is_chosen = |scope: &Scope| names.is_empty() || names.iter().any(|name| name == scope.name);
    for scope in SCOPES.into_iter().filter(is_chosen) {
        match search(&scope) {
            Ok(Coverage { states, proofs, targets }) => println!(
                "{}: no violation in {states} states, of which {proofs} have a proof and {targets} are targets",
                scope.name
            ),
            Err(counterexample) => {
                println!("{}: {counterexample}", scope.name);
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}
