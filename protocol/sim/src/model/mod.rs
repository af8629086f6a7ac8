//! A model checker: exhaustive searches that run the real rules, within the limits of a [`Scope`].
//!
//! There are three models. `node` has the rules of the node and the observer, `peers` has those for a node with
//! peers, and `operator` has the operator's.

mod node;
mod operator;
mod peers;
mod search;

pub use search::Counterexample;

/// How much a search covered, when it found no violation.
#[derive(Clone, Copy, Debug)]
pub struct Coverage {
    pub states: usize,
    /// How many states have a proof that the boot is dead. If none has, the search did not test that
    /// proofs are true (S1). This is `None` for the operator's model, which runs no observer.
    pub proofs: Option<usize>,
    /// How many states are targets: ones that show that the search reached the rule that it is meant to
    /// check.
    pub targets: usize,
}

/// One exhaustive search of any model.
pub struct Scope {
    pub name: &'static str,
    search: Box<dyn Fn() -> Result<Coverage, Counterexample>>,
}

impl Scope {
    pub fn all() -> Vec<Self> {
        let node =
            node::SCOPES.map(|scope| Self { name: scope.name, search: Box::new(move || scope.search()) });
        let operator =
            operator::SCOPES.map(|scope| Self { name: scope.name, search: Box::new(move || scope.search()) });
        let peers =
            peers::SCOPES.map(|scope| Self { name: scope.name, search: Box::new(move || scope.search()) });
        node.into_iter().chain(peers).chain(operator).collect()
    }

    /// Visits every state of the scope, and stops at the first violation.
    pub fn search(&self) -> Result<Coverage, Counterexample> {
        (self.search)()
    }
}
