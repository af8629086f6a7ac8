//! Feeds randomly damaged records to the decoders of the Lease annotations that this crate defines.

#![cfg(test)]

mod laws;
mod peers;
#[path = "../../../protocol/tests/formats/seeded.rs"]
mod seeded;

use std::fs;

#[test]
fn damaged_records_are_refused_or_survive_a_round_trip() {
    let seeds = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../protocol/fuzz/seeds/record")).unwrap();
    let mut samples: Vec<_> = seeds.map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect();
    samples.sort();
    let mut accepted = [0; 8];
    seeded::for_each_seed(|random| {
        let sample = &samples[random.usize(..samples.len())];
        let bytes = seeded::mangle(random, sample, b"0199-.e\"{}[],:\\", true);
        let results = laws::text(&String::from_utf8_lossy(&bytes));
        accepted.iter_mut().zip(results).for_each(|(count, is_accepted)| *count += u64::from(is_accepted));
    });
    assert!(accepted.iter().all(|count| (1..seeded::SEEDS).contains(count)), "{accepted:?}");
}
