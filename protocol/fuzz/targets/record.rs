//! Every decoder of a JSON record.

#![no_main]

#[expect(dead_code, reason = "each target uses its own laws")]
#[path = "../../tests/formats/laws.rs"]
mod laws;
#[path = "../../../api/tests/records/laws.rs"]
mod lease_laws;

libfuzzer_sys::fuzz_target!(|text: &str| {
    laws::text(text);
    lease_laws::text(text);
});
