//! The exhaustive search.

use sbd_sim::model::{SCOPES, search};

#[test]
fn no_scope_has_a_violation_and_each_reaches_a_proof_and_its_aim() {
    for scope in SCOPES {
        let coverage = search(&scope).unwrap_or_else(|found| panic!("{}: {found}", scope.name));
        assert!(coverage.proofs > 0 && coverage.aims > 0, "{}: {coverage:?}", scope.name);
    }
}
