//! What must hold in every state of the search, and the observer that tries to prove the boot dead there.

use super::state::State;
use crate::model::search::Failure;
use crate::setup::Setup;
use crate::violation::Rule;
use sbd_protocol::observer::{Action, Config, Event, LeaseView, Observer};
use sbd_protocol::{LeasePromise, Promise, State::Unarmed, Time, device};
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

/// What an observer can see of a state: the Lease and the slot, each with the tick at which it last
/// changed, and the current tick.
type Witnesses = ((Option<LeasePromise>, u8), (Option<Promise>, u8), u8);

/// Runs the real observer on each state. Many states look the same to it, so its answers are kept.
#[derive(Default)]
pub struct EagerObserver(HashMap<Witnesses, bool>);

impl EagerObserver {
    /// Whether the most eager observer has a proof.
    ///
    /// It saw each change the moment that it happened, remembers nothing earlier, reads in no time,
    /// and has a clock that is 1% fast. Any other observer proves no sooner, so none is part of the state.
    pub fn has_proof(&mut self, state: &State) -> bool {
        let (lease, slot) =
            ((state.lease.clone(), state.lease_since), (state.slot.clone(), state.slot_since));
        *self.0.entry((lease, slot, state.tick)).or_insert_with_key(observer_proves)
    }
}

/// Takes a new observer through the last change of each witness and then the current tick, and returns
/// whether it makes a proof.
fn observer_proves(((lease, lease_since), (slot, slot_since), tick): &Witnesses) -> bool {
    let Some(lease) = lease else { return false };
    let settings = Setup::default().settings(Duration::from_secs(30));
    let config = Config { settings, scan_interval: Duration::from_millis(500), is_automatic: false };
    let mut observer =
        Observer::new("observer".into(), Default::default(), lease.promise.seat.device, config);
    // Before their last changes, the slot is taken to be blank and the Lease to promise nothing.
    let unarmed =
        LeasePromise { promise: Promise { state: Unarmed, ..lease.promise.clone() }, device_stamp: None };
    for tick in [lease_since.min(slot_since), lease_since.max(slot_since), tick] {
        // A tick lasts 1.01 s on the observer's fast clock.
        let now = Time(u64::from(*tick) * 1_010_000_000);
        let promise = if tick >= lease_since { lease } else { &unarmed };
        let view = LeaseView { promise: Some(promise.clone()), ..LeaseView::default() };
        let watched = Event::LeaseChanged(lease.promise.node.clone(), Some(view.clone()));
        let mut events = VecDeque::from([watched, Event::LeasesListed]);
        while let Some(event) = events.pop_front() {
            for action in observer.handle(event, now) {
                match action {
                    Action::LogProof(_) => return true,
                    Action::ReadLease(request) => {
                        events.push_back(Event::LeaseRead(request, Some(view.clone())))
                    }
                    Action::ReadDevice { .. } => {
                        let slot = slot.clone().filter(|_| tick >= slot_since);
                        let slots = Some(vec![(slot.ok_or(device::Error::Blank), None)]);
                        events.push_back(Event::DeviceRead { slots, is_replaced: false });
                    }
                    // The search makes its own mail, and has no remediations.
                    Action::WriteMail { .. } | Action::ReadNode(_) | Action::OpenRemediation(..) => {}
                    Action::RecordEvidence(..) | Action::PublishFindings(_) | Action::SetHeardMetric(..) => {}
                    Action::AskPeers { .. } | Action::UpdateListener => {
                        unreachable!("the node of this model has no peers")
                    }
                }
            }
        }
    }
    false
}

/// Returns the guarantee that the state violates, if any.
pub fn violation(state: &State, is_proven: bool) -> Option<Failure> {
    if is_proven && state.is_alive {
        return Some((Rule::S1, "a boot that runs was proven dead"));
    }
    state.ends_without_order.then_some((Rule::A2, "a boot is ending without an order"))
}
