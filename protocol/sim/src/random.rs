//! The seeded source of every random choice in a running simulation.
//!
//! A seed gives the same run only while the draws come in the same order. So a change that adds, removes or
//! reorders a draw changes what every seed does.

use std::cell::RefCell;
use std::time::Duration;

pub struct Random(RefCell<fastrand::Rng>);

impl Random {
    pub fn with_seed(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed).into())
    }

    /// Returns a number in `0..limit`.
    pub fn below(&self, limit: usize) -> usize {
        self.0.borrow_mut().u64(..limit as u64) as usize
    }

    /// Returns true with a probability of `per_mille` in 1,000. A probability of zero makes no draw.
    pub fn chance(&self, per_mille: u16) -> bool {
        per_mille > 0 && self.below(1000) < per_mille.into()
    }

    /// Returns a duration from zero to `longest`, inclusive.
    pub fn up_to(&self, longest: Duration) -> Duration {
        Duration::from_nanos(self.0.borrow_mut().u64(..=longest.as_nanos() as u64))
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
