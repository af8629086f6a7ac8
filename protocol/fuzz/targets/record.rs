//! Every decoder of a JSON record.

#![no_main]

#[expect(dead_code, reason = "each target uses its own laws")]
#[path = "../../tests/formats/laws.rs"]
mod laws;

libfuzzer_sys::fuzz_target!(|text: &str| {
    laws::text(text);
});
