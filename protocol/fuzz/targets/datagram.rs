//! A fuzz target for the decoder of datagrams, and for the rules that take the messages in authentic ones.

#![no_main]

#[path = "../../tests/formats/datagram_invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    invariants::check_datagram(bytes);
    invariants::check_bodies(bytes);
});
