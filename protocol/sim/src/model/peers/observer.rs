//! The observer of the model, which tries for a proof in every state.

use super::limits::time_of;
use super::peer::PeerMachine;
use super::witnesses::Witnesses;
use sbd_protocol::node::Witness;
use sbd_protocol::observer::{DirectRead, FailureDetector};
use sbd_protocol::peer::{Answer, Message};
use sbd_protocol::{BootId, LeaseRecord, Peer, Time, device};

const BOOT: BootId = BootId::max();

#[derive(Clone, Default, Hash)]
pub struct Observer {
    detector: FailureDetector,
    /// When the Lease was read directly, if that was before the last attempt at a proof.
    pub lease_read_at: Option<Time>,
    /// Whether an answer has arrived before the last attempt at a proof.
    pub has_early_answer: bool,
}

impl Observer {
    pub fn see(&mut self, witness: Witness, witnesses: &Witnesses, tick: u8) {
        match witness {
            Witness::Device => {
                self.detector.saw_slot(witnesses.slot().cloned().ok_or(device::Error::Blank), time_of(tick))
            }
            Witness::Lease => {
                let LeaseRecord { promise, witnesses: named, .. } = witnesses.lease();
                if self.detector.lease() != Some(promise) {
                    self.lease_read_at = None;
                }
                self.detector.saw_lease_naming(Some(promise.clone()), named, time_of(tick));
            }
        }
    }

    pub fn read_lease(&mut self, witnesses: &Witnesses, tick: u8) {
        self.see(Witness::Lease, witnesses, tick);
        self.lease_read_at = Some(time_of(tick));
    }

    /// Whether the observer has seen no change of the Lease for a whole tick.
    pub fn is_lease_silent(&self, tick: u8) -> bool {
        self.detector.lease_since() < time_of(tick)
    }

    /// Whether a proof waits for the peers. This observer may ask them sooner and more often than a real one.
    pub fn has_question(&self, tick: u8) -> bool {
        self.is_lease_silent(tick) && self.detector.next_question().is_some()
    }

    /// Returns a question, and the machines that it is for.
    pub fn ask(&mut self, peers: &[PeerMachine], tick: u8) -> Option<(Message, Vec<u8>)> {
        let ended_at = |peer: &Peer| {
            let machine = &peers[usize::from(PeerMachine::number_of(peer))];
            machine.died_at_tick.filter(|_| machine.boot() == peer.boot).map(time_of)
        };
        let (question, asked) = self.detector.ask_peers(BOOT, ended_at, time_of(tick))?;
        Some((Message::Question(question), asked.iter().map(PeerMachine::number_of).collect()))
    }

    pub fn receive(&mut self, answer: &Answer, tick: u8) {
        self.detector.saw_answer(answer, time_of(tick));
        self.has_early_answer = true;
    }

    /// Whether a proof can be made now, by asking any of the peers once more and making the direct reads.
    pub fn can_prove(&self, witnesses: &Witnesses, peers: &[PeerMachine], tick: u8) -> bool {
        if !self.is_lease_silent(tick) {
            return false;
        }
        // A new answer replaces an old one, so losing it can help a proof.
        let all = (1 << peers.len()) - 1;
        let first = if self.has_early_answer { 0 } else { all };
        (first..=all).any(|answering| self.clone().proves(answering, witnesses, peers, tick))
    }

    /// `answering` has a bit for each machine whose answer arrives.
    fn proves(mut self, answering: u32, witnesses: &Witnesses, peers: &[PeerMachine], tick: u8) -> bool {
        if self.has_question(tick)
            && let Some((question, asked)) = self.ask(peers, tick)
        {
            for machine in asked.into_iter().filter(|machine| answering >> machine & 1 == 1) {
                if let Some(Message::Answer(answer)) =
                    peers[usize::from(machine)].clone().reply(&question, tick)
                {
                    self.receive(&answer, tick);
                }
            }
        }
        let Ok(pending) = self.detector.pending_proof() else { return false };
        if self.lease_read_at.is_none() {
            self.read_lease(witnesses, tick);
        }
        let (begun, now) = (self.lease_read_at.unwrap_or_default(), time_of(tick));
        let lease = DirectRead { begun, ended: begun, value: self.detector.lease().cloned() };
        let slot = witnesses.slot().cloned().ok_or(device::Error::Blank);
        let slot = pending.needs_slot.then_some(DirectRead { begun: now, ended: now, value: slot });
        self.detector.prove(lease, slot).is_ok()
    }
}
