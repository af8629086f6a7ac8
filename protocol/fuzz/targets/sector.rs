//! Every decoder of device bytes.

#![no_main]

#[expect(dead_code, reason = "each target uses its own laws")]
#[path = "../../tests/formats/laws.rs"]
mod laws;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    laws::sector(bytes);
    laws::sector(&laws::sealed(bytes));
});
