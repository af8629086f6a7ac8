//! Encodes and decodes records. A record is one JSON object with a version, and is the format of each
//! of our annotations on a Lease and of the node's lock file.
//!
//! Readers ignore fields that they don't know, so adding one needs no new version.

use alloc::string::{String, ToString};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// Longer records are refused unread.
pub const MAX_BYTES: usize = 16 * 1024;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the record has {0} bytes, over the limit of {MAX_BYTES}")]
    TooLong(usize),
    #[error("the record has format version {0}, and this release reads {VERSION}: upgrade it")]
    Version(u32),
    #[error("the record is damaged: {0}")]
    Damaged(String),
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    body: &'a T,
}

#[derive(Deserialize)]
struct Version {
    version: u32,
}

/// Returns `body` as JSON with a version. It must be a struct, or [`decode`] will refuse the text.
pub fn encode<T: Serialize>(body: &T) -> String {
    serde_json::to_string(&Versioned { version: VERSION, body }).unwrap_or_default()
}

/// Decodes a record. One that is too long, damaged or of another version is an error.
pub fn decode<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    if text.len() > MAX_BYTES {
        return Err(Error::TooLong(text.len()));
    }
    let damaged = |error: serde_json::Error| Error::Damaged(error.to_string());
    match serde_json::from_str::<Version>(text).map_err(damaged)?.version {
        VERSION => serde_json::from_str(text).map_err(damaged),
        other => Err(Error::Version(other)),
    }
}
