//! What the operator knows of the Secret with the peers' keys.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use sbd_api::names;
use sbd_api::peers::{KEY_FILE, KeyRing, MAX_KEYS};
use sbd_protocol::peer::MIN_KEY_BYTES;
use sbd_protocol::record;

/// One version of the Secret.
#[derive(Clone, PartialEq)]
pub struct StoredKeys {
    /// `None` if the Secret holds no valid keys.
    pub ring: Option<KeyRing>,
    pub is_rotation_requested: bool,
}

impl From<&Secret> for StoredKeys {
    fn from(secret: &Secret) -> Self {
        Self {
            ring: read_key_ring(secret),
            is_rotation_requested: secret.annotations().contains_key(names::ROTATE_KEY),
        }
    }
}

/// Returns `None` unless the Secret holds keys that an agent can use.
fn read_key_ring(secret: &Secret) -> Option<KeyRing> {
    let text = str::from_utf8(&secret.data.as_ref()?.get(KEY_FILE)?.0).ok()?;
    let ring: KeyRing = record::decode(text).ok()?;
    ((1..=MAX_KEYS).contains(&ring.keys.len()) && ring.keys.iter().all(|key| key.len() >= MIN_KEY_BYTES))
        .then_some(ring)
}

#[derive(Default)]
pub struct KeySecret {
    /// `None` if the Secret does not exist, or has not been read.
    pub stored: Option<StoredKeys>,
    /// The valid keys with the highest generation that this replica has seen. They are what the agents use, so a
    /// Secret that is deleted, damaged or restored from an old backup is repaired from them.
    pub newest: Option<KeyRing>,
}

impl KeySecret {
    pub fn see(&mut self, secret: Option<&Secret>) {
        self.stored = secret.map(StoredKeys::from);
        let ring = self.stored.as_ref().and_then(|stored| stored.ring.as_ref());
        if ring.map(|ring| ring.generation) > self.newest.as_ref().map(|newest| newest.generation) {
            self.newest = ring.cloned();
        }
    }

    /// Takes any valid keys in the Secret for the newest. A replica that does not look after the Secret must do
    /// this, or it would later replace keys that another replica has made with older ones.
    pub fn trust_stored(&mut self) {
        if let Some(ring) = self.stored.as_ref().and_then(|stored| stored.ring.as_ref())
            && self.newest.as_ref() != Some(ring)
        {
            self.newest = Some(ring.clone());
        }
    }
}
