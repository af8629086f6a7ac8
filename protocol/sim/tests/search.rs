//! Runs the exhaustive search of every scope as a test.

use sbd_sim::model::{SCOPES, search};

#[test]
fn no_scope_has_a_violation_and_each_reaches_a_proof_and_its_target() {
    for scope in SCOPES {
        let coverage =
            search(&scope).unwrap_or_else(|counterexample| panic!("{}: {counterexample}", scope.name));
        assert!(coverage.proofs > 0 && coverage.targets > 0, "{}: {coverage:?}", scope.name);
    }
}
