//! Helpers for tests with random inputs that a seed can reproduce. The tests of `api` use them too.

use fastrand::Rng;

/// How many inputs each property is tested with.
pub const SEEDS: u64 = 20_000;

/// Runs `test` once for each seed, and names the seed if it panics.
pub fn for_each_seed(mut test: impl FnMut(&mut Rng)) {
    for seed in 0..SEEDS {
        let run = std::panic::AssertUnwindSafe(|| test(&mut Rng::with_seed(seed)));
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed} failed");
    }
}

/// Returns `original` with one to three bytes changed or, if `may_resize`, also inserted or removed.
/// Half of the new bytes are taken from `likely_bytes`.
pub fn mangle(random: &mut Rng, original: &[u8], likely_bytes: &[u8], may_resize: bool) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..4) {
        let byte =
            if random.bool() { random.u8(..) } else { likely_bytes[random.usize(..likely_bytes.len())] };
        let index = random.usize(..bytes.len());
        match random.u8(..if may_resize { 3 } else { 1 }) {
            0 => bytes[index] = byte,
            1 => bytes.insert(index, byte),
            _ => drop(bytes.remove(index)),
        }
    }
    bytes
}
