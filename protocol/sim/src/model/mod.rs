//! An exhaustive search of one boot under the real node and observer rules, in ticks of a second.
//!
//! Every order of the moves in a [`Scope`] is tried, with any number of ticks between any two.

mod moves;
mod scopes;
mod state;
mod verdict;

pub use scopes::{SCOPES, Scope};

use crate::check::Rule;
use moves::Move;
use state::State;
use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::hash::{BuildHasherDefault, Hash, Hasher};

/// What a search that found no violation went through.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    pub states: usize,
    /// States in which an observer would prove the boot dead. Without any, S1 held vacuously.
    pub proofs: usize,
    /// States in which the scope's aim is reached.
    pub aims: usize,
}

/// A shortest way to a violation.
#[derive(Debug)]
pub struct Counterexample {
    pub rule: Rule,
    pub trace: Vec<String>,
}

impl fmt::Display for Counterexample {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?} is violated by:\n{}", self.rule, self.trace.join("\n"))
    }
}

/// Breadth first. States are told apart by a 64-bit hash.
pub fn search(scope: &Scope) -> Result<Coverage, Counterexample> {
    let start = State::new(scope);
    let mut seen = HashSet::<u64, BuildHasherDefault<Fingerprint>>::from_iter([fingerprint(&start)]);
    let mut came_from = vec![(0, Move::Tick)];
    let mut queue = VecDeque::from([start]);
    let mut coverage = Coverage::default();
    while let Some(state) = queue.pop_front() {
        let is_proven = verdict::is_proven(&state);
        if let Some(rule) = verdict::violation(&state, is_proven) {
            return Err(Counterexample { rule, trace: trace(scope, &came_from, coverage.states) });
        }
        for step in Move::ALL.into_iter().filter(|&step| state.allows(step, scope)) {
            let next = state.after(step);
            if seen.insert(fingerprint(&next)) {
                came_from.push((coverage.states as u32, step));
                queue.push_back(next);
            }
        }
        coverage.states += 1;
        coverage.proofs += usize::from(is_proven);
        coverage.aims += usize::from((scope.aim)(&state));
    }
    Ok(coverage)
}

fn trace(scope: &Scope, came_from: &[(u32, Move)], mut index: usize) -> Vec<String> {
    let mut moves = Vec::new();
    while index > 0 {
        moves.push(came_from[index].1);
        index = came_from[index].0 as usize;
    }
    let mut state = State::new(scope);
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

/// A multiply-and-fold hash. The standard hasher would take most of the search's time.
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
