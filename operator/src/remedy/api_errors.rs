//! The API server's own words for the writes that it refuses, to be shown in a remediation's status.

use sbd_api::shorten;
use sbd_protocol::remediation::{Timers, WriteTarget};
use sbd_service::ApiError;
use std::collections::BTreeMap;

/// So that the errors of all three objects fit in one message.
const MAX_ERROR_CHARS: usize = 280;

/// A write that failed.
pub struct Failure {
    /// What was tried, as words that can follow "cannot".
    pub attempt: String,
    pub error: ApiError,
}

impl Failure {
    /// A webhook that is down shows as an error, or as no answer in time. A conflict, an overloaded
    /// server and a broken connection say nothing about the object.
    pub fn is_refusal(&self) -> bool {
        let error = &self.error;
        !(matches!(error, ApiError::Failed(_))
            || error.is_conflict()
            || error.is_not_found()
            || error.is_overload())
    }
}

/// By node and object: the last refusal.
#[derive(Default)]
pub struct ApiErrors(BTreeMap<String, BTreeMap<WriteTarget, String>>);

impl ApiErrors {
    pub fn record(&mut self, node: &str, object: WriteTarget, failure: &Failure) {
        let error = shorten(&failure.error.to_string(), MAX_ERROR_CHARS);
        self.0.entry(node.into()).or_default().insert(object, format!("cannot {}: {error}", failure.attempt));
    }

    pub fn forget(&mut self, node: &str) {
        self.0.remove(node);
    }

    /// The refusals that still hold, as clauses.
    pub fn current(&self, node: &str, timers: &Timers) -> Vec<&str> {
        let errors = self.0.get(node).into_iter().flatten();
        errors.filter(|(object, _)| timers.is_refused(**object)).map(|(_, error)| &**error).collect()
    }
}
