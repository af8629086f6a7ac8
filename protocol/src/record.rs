//! Encodes and decodes records. A record is one JSON object with a version, and is the format of each
//! of our annotations on a Lease and of the node's lock file.
//!
//! Readers ignore fields that they don't know, so adding one needs no new version. Version 2 is for
//! the records that an older reader must refuse, because it would be unsafe to ignore their witness sets.

use alloc::string::{String, ToString};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// The version of a promise or a checkpoint that has a [`WitnessSet`](crate::WitnessSet).
const VERSION_WITH_WITNESSES: u32 = 2;

/// Longer records are refused unread.
pub const MAX_BYTES: usize = 16 * 1024;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the record has {0} bytes, over the limit of {MAX_BYTES}")]
    TooLong(usize),
    #[error("the record has format version {0}, which this release cannot read: upgrade it")]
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
    encode_with_witnesses(body, false)
}

/// Decodes a record. One that is too long, damaged or of another version is an error.
pub fn decode<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    decode_up_to(VERSION, text).map(|(_, body)| body)
}

/// Like [`encode`], but if `has_witnesses` is set, [`decode`] and the first release refuse the text.
pub(crate) fn encode_with_witnesses<T: Serialize>(body: &T, has_witnesses: bool) -> String {
    let version = if has_witnesses { VERSION_WITH_WITNESSES } else { VERSION };
    serde_json::to_string(&Versioned { version, body }).unwrap_or_default()
}

/// Decodes what [`encode_with_witnesses`] returns. The version must agree with `has_witnesses`, or a record
/// whose witness set has been lost would read as one that relies on no peers.
pub(crate) fn decode_with_witnesses<T: DeserializeOwned>(
    text: &str,
    has_witnesses: impl Fn(&T) -> bool,
) -> Result<T, Error> {
    let (version, body) = decode_up_to(VERSION_WITH_WITNESSES, text)?;
    if has_witnesses(&body) != (version == VERSION_WITH_WITNESSES) {
        return Err(Error::Damaged(
            "it must have version 2 if it names witnesses, and version 1 if not".into(),
        ));
    }
    Ok(body)
}

/// Returns the version and the body.
fn decode_up_to<T: DeserializeOwned>(newest: u32, text: &str) -> Result<(u32, T), Error> {
    if text.len() > MAX_BYTES {
        return Err(Error::TooLong(text.len()));
    }
    let damaged = |error: serde_json::Error| Error::Damaged(error.to_string());
    let version = match leading_version(text) {
        Some(version) => version,
        None => serde_json::from_str::<Version>(text).map_err(damaged)?.version,
    };
    match version {
        version if (VERSION..=newest).contains(&version) => {
            Ok((version, serde_json::from_str(text).map_err(damaged)?))
        }
        other => Err(Error::Version(other)),
    }
}

/// Returns a known version from the start of the text, where [`encode`] puts it. That saves parsing the whole
/// text twice, which matters because the operator and the observers decode every node's heartbeats.
fn leading_version(text: &str) -> Option<u32> {
    match text.strip_prefix(r#"{"version":"#)?.as_bytes() {
        [b'1', b',', ..] => Some(VERSION),
        [b'2', b',', ..] => Some(VERSION_WITH_WITNESSES),
        _ => None,
    }
}
