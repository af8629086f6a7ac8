//! A fuzz target for every decoder of the JSON records on a Lease and in the lock file.

#![no_main]

#[expect(dead_code, reason = "each target checks only some of the invariants")]
#[path = "../../tests/formats/invariants.rs"]
mod invariants;
#[path = "../../../api/tests/records/laws.rs"]
mod lease_invariants;

libfuzzer_sys::fuzz_target!(|text: &str| {
    invariants::check_json(text);
    invariants::check_witnesses(text);
    lease_invariants::text(text);
});
