//! Searches every scope of the model, or the one named.

use sbd_sim::model::{SCOPES, search};
use std::process::ExitCode;

fn main() -> ExitCode {
    let names: Vec<_> = std::env::args().skip(1).collect();
    if let Some(unknown) = names.iter().find(|name| SCOPES.iter().all(|scope| scope.name != *name)) {
        eprintln!("no scope is named {unknown:?}: try one of {:?}", SCOPES.map(|scope| scope.name));
        return ExitCode::FAILURE;
    }
    for scope in
        SCOPES.into_iter().filter(|scope| names.is_empty() || names.iter().any(|it| it == scope.name))
    {
        match search(&scope) {
            Ok(coverage) => println!("{}: {coverage:?}", scope.name),
            Err(counterexample) => {
                println!("{}: {counterexample}", scope.name);
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}
