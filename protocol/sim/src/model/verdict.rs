//! What must hold in every state.

use super::state::State;
use crate::violation::Rule;
use sbd_protocol::observer::{DirectRead, FailureDetector};
use sbd_protocol::{Time, device};

/// Whether the most eager observer has a proof.
///
/// It saw each witness change the moment it did, remembers nothing earlier, reads both in no time,
/// and has a clock that is 1% fast. Any other observer proves no sooner, so none is part of the state.
pub fn is_proven(state: &State) -> bool {
    let time = |tick: u8| Time(u64::from(tick) * 1_010_000_000);
    let (lease, slot) = (state.lease.clone(), state.slot.clone().ok_or(device::Error::Blank));
    let mut detector = FailureDetector::default();
    detector.saw_lease(lease.clone(), time(state.lease_since));
    detector.saw_slot(slot.clone(), time(state.slot_since));
    let (begun, ended) = (time(state.tick), time(state.tick));
    detector
        .prove(DirectRead { begun, ended, value: lease }, Some(DirectRead { begun, ended, value: slot }))
        .is_ok()
}

pub fn violation(state: &State, is_proven: bool) -> Option<Rule> {
    if is_proven && state.is_alive {
        Some(Rule::S1)
    } else if state.ends_without_order {
        Some(Rule::A2)
    } else {
        None
    }
}
