//! Turns a [`Message`] into a UDP datagram and back. A datagram is a [`record`], followed by its HMAC-SHA256.

use super::messages::Message;
use crate::record;
use alloc::string::ToString;
use alloc::vec::Vec;
use hmac::{Hmac, Mac};
use sha2::Sha256;

/// A longer datagram is refused unread. Every message fits, and so none is ever fragmented.
pub const MAX_DATAGRAM_BYTES: usize = 1024;

pub const MIN_KEY_BYTES: usize = 32;

const TAG_BYTES: usize = 32;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DatagramError {
    #[error("the datagram has {0} bytes, and must have from {TAG_BYTES} to {MAX_DATAGRAM_BYTES}")]
    Size(usize),
    #[error("the datagram was not made with a key that this agent has")]
    NotAuthentic,
    #[error(transparent)]
    Record(#[from] record::Error),
}

/// A secret that all the agents share.
#[derive(Clone)]
pub struct Key(Hmac<Sha256>);

impl Key {
    /// Returns `None` if the secret is shorter than [`MIN_KEY_BYTES`].
    pub fn new(secret: &[u8]) -> Option<Self> {
        Hmac::new_from_slice(secret).ok().filter(|_| secret.len() >= MIN_KEY_BYTES).map(Self)
    }

    /// Returns the datagram for a message.
    pub fn seal(&self, message: &Message) -> Vec<u8> {
        let mut datagram = record::encode(message).into_bytes();
        datagram.extend(self.0.clone().chain_update(&datagram).finalize().into_bytes());
        datagram
    }
}

/// Returns a datagram's message, and which of the keys made it. A reply should use that key, since its sender
/// may have no other. Nothing is parsed before it is known to be authentic.
pub fn open<'a>(datagram: &[u8], keys: &'a [Key]) -> Result<(Message, &'a Key), DatagramError> {
    let parts = datagram.split_last_chunk::<TAG_BYTES>().filter(|_| datagram.len() <= MAX_DATAGRAM_BYTES);
    let (body, tag) = parts.ok_or(DatagramError::Size(datagram.len()))?;
    let has_made_it = |key: &&Key| key.0.clone().chain_update(body).verify_slice(tag).is_ok();
    let key = keys.iter().find(has_made_it).ok_or(DatagramError::NotAuthentic)?;
    let text = str::from_utf8(body).map_err(|error| record::Error::Damaged(error.to_string()))?;
    Ok((record::decode(text)?, key))
}
