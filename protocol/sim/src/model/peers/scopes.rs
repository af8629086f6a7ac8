//! The list of searches of the model with peers. In each of them, any datagram may be lost.

use super::agent::{Agent, FOR_EVER};
use super::limits::{Limits, MoveBudget, Offer, TIMEOUTS};
use super::state::State;
use sbd_protocol::Promise;
use sbd_protocol::State::{Armed, Dying, Unarmed};

/// One exhaustive search.
#[derive(Clone, Copy)]
pub struct Scope {
    pub name: &'static str,
    pub(super) limits: Limits,
    /// Recognises a target state, which shows that the search reaches the rule that it is meant to check. The
    /// second argument says whether the boot can be proven dead.
    pub(super) is_target: fn(&State, bool) -> bool,
}

const NO_MOVES: MoveBudget = MoveBudget {
    device_writes: 0,
    lease_writes: 0,
    failed_heartbeats: 0,
    kept_datagrams: 0,
    peer_faults: 0,
    kills: 0,
    release_changes: 0,
    lock_file_faults: 0,
    maintenance_toggles: 0,
    settings_changes: 0,
    orders: 0,
    early_reads: 0,
};

const fn offer(machines: &'static [u8]) -> Offer {
    Offer { machines, is_hyperconverged: false }
}

/// An offer for which the node drops its device.
const fn hyperconverged(machines: &'static [u8]) -> Offer {
    Offer { machines, is_hyperconverged: true }
}

const DISKLESS: Limits = Limits {
    has_device: false,
    offers: &[offer(&[1, 2, 3])],
    is_observer_slow: false,
    last_tick: 3,
    budget: NO_MOVES,
};

/// One other peer is enough for the scopes that are about the device, and leaves few states.
const WITH_DEVICE: Limits = Limits { has_device: true, offers: &[offer(&[0, 1])], ..DISKLESS };

pub const SCOPES: [Scope; 18] = [
    Scope {
        name: "three peers that restart or die",
        limits: Limits { budget: MoveBudget { peer_faults: 2, ..NO_MOVES }, ..DISKLESS },
        is_target: |state, is_proven| {
            is_proven && state.peers.iter().filter(|peer| !peer.is_running()).count() == 2
        },
    },
    Scope {
        name: "a node that is its own peer",
        limits: Limits {
            offers: &[offer(&[0, 1, 2])],
            budget: MoveBudget { lease_writes: 1, peer_faults: 1, kills: 1, ..NO_MOVES },
            ..DISKLESS
        },
        is_target: |state, _| lives_on_peers(state),
    },
    Scope {
        name: "five peers",
        limits: Limits {
            offers: &[offer(&[1, 2, 3, 4, 5])],
            budget: MoveBudget { peer_faults: 1, ..NO_MOVES },
            ..DISKLESS
        },
        is_target: |state, _| lives_on_peers(state),
    },
    Scope {
        name: "four peers",
        limits: Limits {
            offers: &[offer(&[1, 2, 3, 4])],
            budget: MoveBudget { peer_faults: 1, ..NO_MOVES },
            ..DISKLESS
        },
        is_target: |state, _| lives_on_peers(state),
    },
    Scope {
        name: "late and repeated datagrams",
        limits: Limits {
            offers: &[offer(&[0, 1, 2])],
            budget: MoveBudget { kept_datagrams: 1, peer_faults: 1, ..NO_MOVES },
            ..DISKLESS
        },
        is_target: |state, _| state.kept.is_some() && state.observer.has_early_answer,
    },
    Scope {
        name: "late datagrams and a new agent",
        limits: Limits {
            offers: &[offer(&[1, 2])],
            budget: MoveBudget { kept_datagrams: 2, lease_writes: 1, kills: 1, ..NO_MOVES },
            ..DISKLESS
        },
        is_target: |state, _| state.kept.is_some() && has_restarted(state) && lives_on_peers(state),
    },
    Scope {
        name: "answers at different times",
        limits: Limits { last_tick: 4, budget: MoveBudget { early_reads: 2, ..NO_MOVES }, ..DISKLESS },
        is_target: |state, is_proven| is_proven && state.observer.has_early_answer,
    },
    Scope {
        name: "reads in any order",
        limits: Limits {
            offers: &[offer(&[0, 1]), hyperconverged(&[0, 1])],
            is_observer_slow: true,
            budget: MoveBudget { device_writes: 1, lease_writes: 2, early_reads: 2, ..NO_MOVES },
            ..WITH_DEVICE
        },
        is_target: |state, _| state.observer.has_early_answer && state.observer.lease_read_at.is_some(),
    },
    Scope {
        name: "changing peers",
        limits: Limits {
            offers: &[offer(&[0, 1, 2]), offer(&[0, 2, 3])],
            budget: MoveBudget { lease_writes: 2, failed_heartbeats: 1, ..NO_MOVES },
            ..DISKLESS
        },
        is_target: |state, is_proven| is_proven && state.named_machines() == [0, 2, 3],
    },
    Scope {
        name: "changing peers with a new agent",
        limits: Limits {
            offers: &[offer(&[0, 1]), offer(&[0, 2])],
            budget: MoveBudget { lease_writes: 2, kills: 1, lock_file_faults: 1, ..NO_MOVES },
            ..DISKLESS
        },
        is_target: |state, _| {
            has_restarted(state) && lives_on_peers(state) && state.named_machines() == [0, 2]
        },
    },
    Scope {
        name: "a peer that reboots and is offered again",
        limits: Limits {
            offers: &[offer(&[0, 1]), offer(&[0, 1])],
            budget: MoveBudget { lease_writes: 2, failed_heartbeats: 1, peer_faults: 1, ..NO_MOVES },
            ..DISKLESS
        },
        is_target: |state, is_proven| {
            let new_boot = state.peers[1].as_peer();
            is_proven && state.peers[1].reboots > 0 && state.witnesses.named().peers.contains(&new_boot)
        },
    },
    Scope {
        name: "giving up peers and taking others",
        limits: Limits {
            offers: &[offer(&[0, 1]), offer(&[]), offer(&[0, 2])],
            budget: MoveBudget { lease_writes: 3, kills: 1, ..NO_MOVES },
            ..DISKLESS
        },
        is_target: |state, is_proven| is_proven && state.witnesses.named().is_default(),
    },
    Scope {
        name: "dropping the device",
        limits: Limits {
            offers: &[offer(&[0, 1]), hyperconverged(&[0, 1])],
            budget: MoveBudget { device_writes: 2, lease_writes: 2, kills: 1, ..NO_MOVES },
            ..WITH_DEVICE
        },
        is_target: |state, is_proven| is_proven && state.witnesses.named().drops_device,
    },
    Scope {
        name: "taking the device back",
        limits: Limits {
            offers: &[hyperconverged(&[0, 1]), offer(&[0, 1])],
            last_tick: 4,
            budget: MoveBudget { device_writes: 2, lease_writes: 2, ..NO_MOVES },
            ..WITH_DEVICE
        },
        is_target: |state, is_proven| {
            is_proven && !state.witnesses.named().drops_device && !state.named_machines().is_empty()
        },
    },
    Scope {
        name: "disarming and a longer bound with peers",
        limits: Limits {
            offers: &[offer(&[0, 1]), hyperconverged(&[0, 1])],
            budget: MoveBudget {
                device_writes: 2,
                lease_writes: 2,
                maintenance_toggles: 1,
                settings_changes: 1,
                ..NO_MOVES
            },
            ..WITH_DEVICE
        },
        is_target: |state, _| {
            let has_longer_bound = on_lease(state).bound > TIMEOUTS[1];
            has_longer_bound && state.agent.as_ref().is_some_and(|agent| agent.last_tick == FOR_EVER)
        },
    },
    Scope {
        name: "arming again after peers",
        limits: Limits {
            offers: &[offer(&[0, 1])],
            budget: MoveBudget { lease_writes: 5, maintenance_toggles: 2, kills: 1, ..NO_MOVES },
            ..DISKLESS
        },
        is_target: |state, _| {
            let has_armed_again = state.agent.is_some() && state.budget.maintenance_toggles == 0;
            has_armed_again && on_lease(state).state == Armed && state.witnesses.named().is_default()
        },
    },
    Scope {
        name: "peers and the first release",
        limits: Limits {
            budget: MoveBudget { device_writes: 1, lease_writes: 2, release_changes: 2, ..NO_MOVES },
            ..WITH_DEVICE
        },
        is_target: |state, _| {
            let is_slot_armed = state
                .witnesses
                .slot()
                .is_some_and(|slot| slot.state == Armed && slot.stamp > on_lease(state).stamp);
            on_lease(state).state == Unarmed && is_slot_armed
        },
    },
    Scope {
        name: "an order through a peer",
        limits: Limits {
            budget: MoveBudget { device_writes: 2, lease_writes: 2, orders: 1, kills: 1, ..NO_MOVES },
            ..WITH_DEVICE
        },
        is_target: |state, is_proven| is_proven && on_lease(state).state == Dying,
    },
];

fn on_lease(state: &State) -> &Promise {
    &state.witnesses.lease().promise.promise
}

fn has_restarted(state: &State) -> bool {
    state.agent.as_ref().is_some_and(|agent| agent.has_restarted)
}

/// Whether the boot runs on, although the bound of the promise on its Lease has passed.
fn lives_on_peers(state: &State) -> bool {
    let has_outlived_lease =
        |agent: &Agent| agent.now(state.tick) > on_lease(state).stamp + on_lease(state).bound;
    state.agent.as_ref().is_some_and(has_outlived_lease)
}
