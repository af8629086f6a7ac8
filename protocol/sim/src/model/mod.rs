//! A model checker: an exhaustive search of one boot, which runs the real rules of the node and the observer.
//!
//! Time passes in ticks of one second. The search tries every order of the moves that a [`Scope`] allows,
//! with any number of ticks between any two.

mod invariants;
mod limits;
mod moves;
mod scopes;
mod state;

pub use scopes::{SCOPES, Scope};

use crate::violation::Rule;
use moves::Move;
use state::State;
use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::hash::{BuildHasherDefault, Hash, Hasher};

/// How much a search covered, when it found no violation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    pub states: usize,
    /// How many states have a proof that the boot is dead. If none has, the search did not test that
    /// proofs are true (S1).
    pub proofs: usize,
    /// How many states are targets: ones that show that the search reached the rule that it is meant to
    /// check.
    pub targets: usize,
}

/// A shortest sequence of moves that leads to a violation.
#[derive(Debug)]
pub struct Counterexample {
    pub rule: Rule,
    pub trace: Vec<String>,
}

impl fmt::Display for Counterexample {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} is violated by:\n{}", self.rule, self.trace.join("\n"))
    }
}

/// Visits every state of the scope, breadth first. States are told apart by a 64-bit hash.
pub fn search(scope: &Scope) -> Result<Coverage, Counterexample> {
    let start = State::new(&scope.limits);
    let mut seen = HashSet::<u64, BuildHasherDefault<Fingerprint>>::from_iter([fingerprint(&start)]);
    // For each state, in the order of discovery: the index of its parent, and the move from there.
    let mut came_from = vec![(0, Move::Tick)];
    let mut queue = VecDeque::from([start]);
    let (mut coverage, mut observer) = (Coverage::default(), invariants::EagerObserver::default());
    while let Some(state) = queue.pop_front() {
        let is_proven = observer.has_proof(&state);
        // States are visited in the order of discovery, so `coverage.states` is the index of this one.
        if let Some(rule) = invariants::violation(&state, is_proven) {
            return Err(Counterexample { rule, trace: trace(scope, &came_from, coverage.states) });
        }
        for step in Move::ALL.into_iter().filter(|&step| state.allows(step, &scope.limits)) {
            let next = state.after(step);
            if seen.insert(fingerprint(&next)) {
                came_from.push((coverage.states as u32, step));
                queue.push_back(next);
            }
        }
        coverage.states += 1;
        coverage.proofs += usize::from(is_proven);
        coverage.targets += usize::from((scope.is_target)(&state));
    }
    Ok(coverage)
}

/// Replays the moves that lead to the state at `index`, and describes each move and the state after it.
fn trace(scope: &Scope, came_from: &[(u32, Move)], mut index: usize) -> Vec<String> {
    let mut moves = Vec::new();
    while index > 0 {
        moves.push(came_from[index].1);
        index = came_from[index].0 as usize;
    }
    let mut state = State::new(&scope.limits);
    let line = |step| {
        state = state.after(step);
        format!("{:<24}{state}", format!("{step:?}"))
    };
    moves.into_iter().rev().map(line).collect()
}

fn fingerprint(state: &State) -> u64 {
    let mut hasher = Fingerprint::default();
    state.hash(&mut hasher);
    hasher.finish()
}

/// A fast multiply-and-fold hasher. The standard hasher would take most of the search's time.
#[derive(Default)]
struct Fingerprint(u64);

impl Hasher for Fingerprint {
    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.0 ^ word ^ 0x2d35_8dcc_aa6c_78a5) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn write(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(8) {
            self.write_u64(chunk.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
    }

    fn write_u32(&mut self, word: u32) {
        self.write_u64(word.into());
    }

    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
