//! The node's Lease and its slot, and the writes that are on their way to them.

use sbd_protocol::node::Witness;
use sbd_protocol::{LeaseRecord, Promise, WitnessSet};
use std::rc::Rc;

/// What a heartbeat writes. The device stores only the promise.
type Write = Rc<LeaseRecord>;

/// How far the current heartbeat to one witness has come.
#[derive(Clone, Default, Hash)]
pub enum Round {
    #[default]
    Idle,
    Sent(Write),
    /// The write has taken effect, and the agent does not know it yet.
    Landed,
}

/// One witness that stores promises.
#[derive(Clone, Default, Hash)]
pub struct Store {
    stored: Option<Write>,
    pub round: Round,
    /// An abandoned write that may still land.
    pub late_write: Option<Write>,
    /// A later write has landed on the device in this tick, so the abandoned one cannot land in the next.
    is_late_write_overtaken: bool,
}

#[derive(Clone, Default, Hash)]
pub struct Witnesses([Store; 2]);

impl Witnesses {
    pub fn of(&self, witness: Witness) -> &Store {
        &self.0[witness as usize]
    }

    pub fn lease(&self) -> &LeaseRecord {
        self.of(Witness::Lease).stored.as_ref().expect("the node writes its Lease first")
    }

    /// The witness set on the Lease.
    pub fn named(&self) -> &WitnessSet {
        &self.lease().witnesses
    }

    pub fn slot(&self) -> Option<&Promise> {
        self.of(Witness::Device).stored.as_ref().map(|write| &write.promise.promise)
    }

    pub fn send(&mut self, witness: Witness, write: LeaseRecord) {
        self.0[witness as usize].round = Round::Sent(Rc::new(write));
    }

    pub fn land(&mut self, witness: Witness) {
        let store = &mut self.0[witness as usize];
        if let Round::Sent(write) = std::mem::replace(&mut store.round, Round::Landed) {
            store.stored = Some(write);
        }
        match witness {
            Witness::Device => store.is_late_write_overtaken = store.late_write.is_some(),
            // An earlier write is a compare-and-swap, so it cannot land now that the Lease has changed.
            Witness::Lease => store.late_write = None,
        }
    }

    pub fn land_late(&mut self, witness: Witness) {
        let store = &mut self.0[witness as usize];
        (store.stored, store.is_late_write_overtaken) = (store.late_write.take(), false);
    }

    /// Stops waiting for the heartbeat. If its write has not landed, that may still happen later.
    pub fn abandon(&mut self, witness: Witness) {
        let store = &mut self.0[witness as usize];
        if let Round::Sent(write) = std::mem::take(&mut store.round) {
            (store.late_write, store.is_late_write_overtaken) = (Some(write), false);
        }
    }

    pub fn pass_tick(&mut self) {
        for store in &mut self.0 {
            store.late_write.take_if(|_| std::mem::take(&mut store.is_late_write_overtaken));
        }
    }

    /// Drops the writes that have not landed, so that the states of dead boots merge.
    pub fn drop_writes(&mut self) {
        for store in &mut self.0 {
            *store = Store { stored: store.stored.take(), ..Store::default() };
        }
    }
}
