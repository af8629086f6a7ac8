//! One machine whose agent can be a peer.

use super::limits::time_of;
use sbd_protocol::peer::{Listener, Message};
use sbd_protocol::{BootId, Peer};
use std::net::SocketAddr;

#[derive(Clone, Hash)]
pub struct PeerMachine {
    number: u8,
    pub reboots: u8,
    /// This is `None` once the machine has died.
    listener: Option<Listener>,
    pub died_at_tick: Option<u8>,
}

impl PeerMachine {
    pub fn new(number: u8) -> Self {
        let mut machine = Self { number, reboots: 0, listener: None, died_at_tick: None };
        machine.restart(0);
        machine
    }

    /// The number of the machine that `peer` names.
    pub fn number_of(peer: &Peer) -> u8 {
        peer.address.port() as u8
    }

    /// The machine's current boot, as the operator offers it.
    pub fn as_peer(&self) -> Peer {
        let address = SocketAddr::from(([192, 0, 2, 1], self.number.into()));
        Peer { node: format!("n{}", self.number), boot: self.boot(), address }
    }

    pub fn boot(&self) -> BootId {
        BootId::from_u64_pair(self.number.into(), u64::from(self.reboots) + 1)
    }

    pub fn is_running(&self) -> bool {
        self.listener.is_some()
    }

    pub fn reply(&mut self, request: &Message, tick: u8) -> Option<Message> {
        self.listener.as_mut()?.reply(request, time_of(tick))
    }

    pub fn restart(&mut self, tick: u8) {
        self.listener = Some(Listener::new(self.as_peer().node, self.boot(), time_of(tick)));
    }

    pub fn reboot(&mut self, tick: u8) {
        self.reboots += 1;
        self.restart(tick);
    }

    pub fn die(&mut self, tick: u8) {
        (self.listener, self.died_at_tick) = (None, Some(tick));
    }
}
