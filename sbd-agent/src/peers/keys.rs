//! Reads the keys that authenticate datagrams, and shares them with the UDP threads.

use sbd_api::peers::{KEY_SECRET, KeyRing, MAX_KEYS};
use sbd_protocol::peer::{Key, MIN_KEY_BYTES};
use sbd_protocol::record;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

/// The last good keys. The first one is used for sending.
#[derive(Default)]
pub struct SharedKeys(Mutex<Arc<[Key]>>);

impl SharedKeys {
    pub fn get(&self) -> Arc<[Key]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Replaces the keys with those in the file, and returns their generation. After an error the keys are as
    /// they were. The kubelet keeps a Secret in memory, so this cannot wait for a disk.
    pub fn reload(&self, path: &Path) -> Result<u64, String> {
        let (generation, keys) = read(path).map_err(|problem| {
            let advice = "if that lasts over 90s, read the operator's log and the kubelet's";
            format!("{}, from the Secret {KEY_SECRET}, {problem}; {advice}", path.display())
        })?;
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = keys;
        Ok(generation)
    }
}

/// The error never quotes the file or a decoder's message, since either may hold a key.
fn read(path: &Path) -> Result<(u64, Arc<[Key]>), String> {
    let (limit, mut text) = (record::MAX_BYTES as u64 + 1, String::new());
    File::open(path).and_then(|file| file.take(limit).read_to_string(&mut text)).map_err(|error| {
        if error.kind() == ErrorKind::NotFound {
            "is missing".into()
        } else {
            format!("cannot be read: {error}")
        }
    })?;
    let ring: KeyRing = record::decode(&text).map_err(|_| "is damaged, or is of a later release")?;
    if !(1..=MAX_KEYS).contains(&ring.keys.len()) {
        return Err(format!("has {} keys, and must have from 1 to {MAX_KEYS}", ring.keys.len()));
    }
    let keys: Option<_> = ring.keys.iter().map(|key| Key::new(key.as_bytes())).collect();
    Ok((ring.generation, keys.ok_or(format!("has a key of less than {MIN_KEY_BYTES} bytes"))?))
}
