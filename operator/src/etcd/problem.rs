//! The error of a reconcile that could not read etcd. It becomes the Ready condition.

use crate::reasons::Reason;

/// The reason, and a message that names the cause and the way out.
pub struct Problem(pub Reason, pub String);

pub type Result<T> = std::result::Result<T, Problem>;

impl From<sbd_service::ApiError> for Problem {
    fn from(error: sbd_service::ApiError) -> Self {
        Self(Reason::ApiFailed, error.to_string())
    }
}
