//! The simulated agent's heartbeats to its peers, and their acknowledgements.

use super::Agent;
use crate::check::{late_orders, reachable};
use crate::io::datagrams;
use crate::state::network::node_of;
use sbd_protocol::Time;
use sbd_protocol::node::{ArmingStatus, Node};
use sbd_protocol::peer::{Ack, Message};

impl Agent {
    /// Sends a heartbeat to the peers if one is due, and returns whether it was.
    pub(super) fn send_to_peers(&self, protocol: &mut Node, now: Time) -> bool {
        let Some(round) = protocol.begin_peer_round(now) else { return false };
        for peer in &round.peers {
            datagrams::send(&self.process, self.node, node_of(peer), Message::Heartbeat(round.heartbeat));
        }
        true
    }

    pub(super) fn take_ack(&self, protocol: &mut Node, ack: &Ack, now: Time) {
        // The node takes note of an order at once, but shows that only in how a copy of it would act.
        let is_ordered = |protocol: &Node| {
            let mut copy = protocol.clone();
            copy.poll(now);
            copy.status(now) == ArmingStatus::Ending
        };
        let may_begin_to_obey = ack.is_ordered && !is_ordered(protocol);
        protocol.peer_acknowledged(ack, now);
        if may_begin_to_obey && is_ordered(protocol) {
            late_orders::on_order_from_peer(&self.process, self.node);
        }
    }

    /// Tells the checkers if the witnesses that the node relies on have changed.
    pub(super) fn note_witnesses(&self, protocol: &Node) {
        let mut machine = self.process.machines[self.node].borrow_mut();
        if self.process.setup.peers.is_none()
            || protocol.possible_witnesses().eq(&machine.history.witness_sets)
        {
            return;
        }
        machine.history.witness_sets = protocol.possible_witnesses().cloned().collect();
        if machine.history.witness_sets.len() > 1 {
            self.process.count("changes of witnesses");
        }
        drop(machine);
        reachable::update(&self.process, self.node);
    }
}
