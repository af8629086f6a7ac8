//! The state that the main thread and the UDP threads share.

use super::keys::SharedKeys;
use super::metrics::{DropReason, PeerMetrics};
use sbd_protocol::BootId;
use sbd_protocol::peer::{self, DatagramError, Key, Listener, Message};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub struct Shared {
    /// This agent's node and boot.
    pub node: String,
    pub boot: BootId,
    pub keys: SharedKeys,
    pub metrics: PeerMetrics,
    listener: Mutex<Option<Listener>>,
}

impl Shared {
    pub fn new(node: String, boot: BootId, metrics: PeerMetrics) -> Self {
        Self { node, boot, keys: SharedKeys::default(), metrics, listener: Mutex::default() }
    }

    /// The listener, which is `None` until the port is bound. No heartbeat is acknowledged while it is locked.
    pub fn listener(&self) -> MutexGuard<'_, Option<Listener>> {
        self.listener.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns an authentic datagram's message, and the key that made it. Any other datagram is counted, and
    /// is not logged, so that a flood cannot fill the log.
    pub fn open(&self, datagram: &[u8]) -> Option<(Message, Key)> {
        let reason = match peer::open(datagram, &self.keys.get()) {
            Ok((message, key)) => return Some((message, key.clone())),
            Err(DatagramError::NotAuthentic) => DropReason::Unauthentic,
            Err(_) => DropReason::Malformed,
        };
        self.metrics.count_drop(reason);
        None
    }
}
