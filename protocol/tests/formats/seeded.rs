//! Random inputs that a seed replays. The tests of `api` use these too.

use fastrand::Rng;

pub const SEEDS: u64 = 20_000;

pub fn for_each_seed(mut test: impl FnMut(&mut Rng)) {
    for seed in 0..SEEDS {
        let run = std::panic::AssertUnwindSafe(|| test(&mut Rng::with_seed(seed)));
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed} failed");
    }
}

/// Changes, inserts or removes a few bytes, with a liking for those in `favourites`.
pub fn mangle(random: &mut Rng, original: &[u8], favourites: &[u8], may_resize: bool) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..4) {
        let byte = if random.bool() { random.u8(..) } else { favourites[random.usize(..favourites.len())] };
        let index = random.usize(..bytes.len());
        match random.u8(..if may_resize { 3 } else { 1 }) {
            0 => bytes[index] = byte,
            1 => bytes.insert(index, byte),
            _ => drop(bytes.remove(index)),
        }
    }
    bytes
}
