//! Remembers the errors of the writes that the API server refuses, so that a status can quote them.

use sbd_protocol::remediation::{Timers, WriteTarget};
use sbd_service::ApiError;
use std::collections::BTreeMap;

/// With this limit, the errors for the pods, the Node and the Lease fit in one message.
const MAX_ERROR_CHARS: usize = 280;

/// Whether the API server refuses writes to the object. A webhook that is down shows as an error or as a
/// timeout. A conflict, an overloaded server and a broken connection say nothing about the object.
pub fn is_refusal(error: &ApiError) -> bool {
    let is_disconnected = matches!(error, ApiError::Failed(_));
    !(is_disconnected || error.is_conflict() || error.is_not_found() || error.is_overload())
}

/// The last refusal, by node and by what was written to.
#[derive(Default)]
pub struct Refusals(BTreeMap<String, BTreeMap<WriteTarget, String>>);

impl Refusals {
    /// `attempt` says what was tried, in words that can follow "cannot".
    pub fn record(&mut self, node: &str, target: WriteTarget, attempt: &str, error: &ApiError) {
        let error = sbd_api::shorten(&error.to_string(), MAX_ERROR_CHARS);
        self.0.entry(node.into()).or_default().insert(target, format!("cannot {attempt}: {error}"));
    }

    pub fn forget(&mut self, node: &str) {
        self.0.remove(node);
    }

    /// The text of each refusal that `timers` still counts as in force.
    pub fn current(&self, node: &str, timers: &Timers) -> Vec<&str> {
        let errors = self.0.get(node).into_iter().flatten();
        errors.filter(|(target, _)| timers.is_refused(**target)).map(|(_, error)| &**error).collect()
    }
}
