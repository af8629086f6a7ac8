//! The breadth-first search that the models share, and the trace that it gives for a violation.

use crate::violation::Rule;
use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::hash::{BuildHasherDefault, Hash, Hasher};

/// A finite set of states, and the moves between them.
pub(super) trait Model {
    type State: Hash + fmt::Display;
    type Move: Copy + fmt::Debug;

    fn start(&self) -> Self::State;
    /// The moves that are allowed in `state`.
    fn moves(&self, state: &Self::State) -> impl Iterator<Item = Self::Move>;
    fn after(&self, state: &Self::State, step: Self::Move) -> Self::State;
}

/// A guarantee that a state violates, and what went wrong.
pub(super) type Failure = (Rule, &'static str);

/// A shortest sequence of moves that leads to a violation.
#[derive(Debug)]
pub struct Counterexample {
    pub rule: Rule,
    pub message: &'static str,
    pub trace: Vec<String>,
}

impl fmt::Display for Counterexample {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} is violated, as {}:\n{}", self.rule, self.message, self.trace.join("\n"))
    }
}

/// Calls `check` on every state of the model, breadth first, and returns how many there are. States are told
/// apart by a 64-bit hash.
pub(super) fn visit_all<M: Model>(
    model: &M,
    mut check: impl FnMut(&M::State) -> Option<Failure>,
) -> Result<usize, Counterexample> {
    let start = model.start();
    let mut seen = HashSet::<u64, BuildHasherDefault<Fingerprint>>::from_iter([fingerprint(&start)]);
    // For each state, in the order of discovery: the index of its parent, and the move from there.
    let mut came_from = vec![None];
    let mut queue = VecDeque::from([start]);
    // States are visited in the order of discovery, so this is also the index of the next one.
    let mut visited = 0;
    while let Some(state) = queue.pop_front() {
        if let Some((rule, message)) = check(&state) {
            return Err(Counterexample { rule, message, trace: trace(model, &came_from, visited) });
        }
        for step in model.moves(&state) {
            let next = model.after(&state, step);
            if seen.insert(fingerprint(&next)) {
                came_from.push(Some((visited as u32, step)));
                queue.push_back(next);
            }
        }
        visited += 1;
    }
    Ok(visited)
}

/// Replays the moves that lead to the state at `index`, and describes each move and the state after it.
fn trace<M: Model>(model: &M, came_from: &[Option<(u32, M::Move)>], mut index: usize) -> Vec<String> {
    let mut moves = Vec::new();
    while let Some((parent, step)) = came_from[index] {
        moves.push(step);
        index = parent as usize;
    }
    let mut state = model.start();
    let line = |step| {
        state = model.after(&state, step);
        format!("{:<24}{state}", format!("{step:?}"))
    };
    moves.into_iter().rev().map(line).collect()
}

fn fingerprint(state: &impl Hash) -> u64 {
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
