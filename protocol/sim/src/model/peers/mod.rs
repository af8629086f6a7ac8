//! The model of one boot that has peers. It runs the real `Node`, a real `Listener` for each peer, and the real
//! `FailureDetector`, and checks that no proof is possible while the boot may still run (rules W1 to W6).
//!
//! It takes rule N2 from the node's model: a boot may run until the latest deadline that its agent has had, and no
//! longer. That leaves out the watchdog's timer, so a tick can last ten seconds, and a bound ends within two.

mod agent;
mod limits;
mod moves;
mod observer;
mod peer;
mod scopes;
mod state;
mod witnesses;

pub use scopes::SCOPES;

use super::Coverage;
use super::search::{Counterexample, Model, visit_all};
use crate::violation::Rule;
use moves::Move;
use scopes::Scope;
use state::State;

impl Scope {
    /// Counts only the proofs for which the Lease names peers, since the node's model has the others.
    pub fn search(&self) -> Result<Coverage, Counterexample> {
        let (mut proofs, mut targets) = (0, 0);
        let states = visit_all(self, |state| {
            let is_proven = state.observer.can_prove(&state.witnesses, &state.peers, state.tick);
            proofs += usize::from(is_proven && !state.witnesses.named().peers.is_empty());
            targets += usize::from((self.is_target)(state, is_proven));
            (is_proven && state.agent.is_some()).then_some((Rule::S1, "a boot that may run was proven dead"))
        })?;
        Ok(Coverage { states, proofs: Some(proofs), targets })
    }
}

impl Model for Scope {
    type State = State;
    type Move = Move;

    fn start(&self) -> State {
        State::new(&self.limits)
    }

    fn moves(&self, state: &State) -> impl Iterator<Item = Move> {
        Move::all(state.peers.len()).filter(|&step| state.allows(step, &self.limits))
    }

    fn after(&self, state: &State, step: Move) -> State {
        let mut next = state.clone();
        next.apply(step, &self.limits);
        next
    }
}
