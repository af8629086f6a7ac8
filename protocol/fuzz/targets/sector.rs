//! A fuzz target for every decoder of sectors on the SBD device.

#![no_main]

#[expect(dead_code, reason = "each target checks only some of the invariants")]
#[path = "../../tests/formats/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    invariants::check_sector(bytes);
    invariants::check_sector(&invariants::with_valid_checksum(bytes));
});
