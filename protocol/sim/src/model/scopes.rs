//! The list of exhaustive searches. Each scope spends its budget of moves on one rule of the node.

use super::limits::{Limits, MoveBudget};
use super::state::State;
use sbd_protocol::State::{Dying, Unarmed};
use sbd_protocol::node::ArmingStatus;
use sbd_protocol::{LeasePromise, Promise};

/// One exhaustive search.
#[derive(Clone, Copy)]
pub struct Scope {
    pub name: &'static str,
    pub(super) limits: Limits,
    /// Recognises a target state, which shows that the search reaches the rule that it is meant to check.
    pub(super) is_target: fn(&State) -> bool,
}

const NO_MOVES: MoveBudget = MoveBudget {
    device_writes: 0,
    lease_writes: 0,
    failed_heartbeats: 0,
    failed_calls: 0,
    kills: 0,
    stops: 0,
    maintenance_toggles: 0,
    orders: 0,
};

const DEFAULTS: Limits = Limits {
    long: 1,
    device_interval: 1,
    starts_armed: true,
    has_quick_heartbeats: false,
    last_active_tick: 1,
    budget: NO_MOVES,
};

pub const SCOPES: [Scope; 8] = [
    Scope {
        name: "feeding and resuming",
        limits: Limits {
            long: 2,
            last_active_tick: 2,
            budget: MoveBudget { device_writes: 1, lease_writes: 1, kills: 2, ..NO_MOVES },
            ..DEFAULTS
        },
        is_target: |state| state.agent_restarts > 0 && is_armed(state),
    },
    Scope {
        name: "arming",
        limits: Limits {
            starts_armed: false,
            budget: MoveBudget { device_writes: 2, lease_writes: 2, kills: 1, stops: 1, ..NO_MOVES },
            ..DEFAULTS
        },
        is_target: is_armed,
    },
    Scope {
        name: "stopping",
        limits: Limits {
            budget: MoveBudget {
                device_writes: 1,
                lease_writes: 2,
                failed_heartbeats: 1,
                kills: 1,
                stops: 1,
                ..NO_MOVES
            },
            ..DEFAULTS
        },
        is_target: |state| state.is_alive && state.node.is_none(),
    },
    Scope {
        name: "disarming and arming again",
        limits: Limits {
            last_active_tick: 0,
            budget: MoveBudget {
                device_writes: 2,
                lease_writes: 2,
                kills: 1,
                maintenance_toggles: 2,
                ..NO_MOVES
            },
            ..DEFAULTS
        },
        is_target: |state| state.arming_status() == Some(ArmingStatus::Arming),
    },
    Scope {
        name: "disarming by the device alone",
        limits: Limits {
            device_interval: 2,
            has_quick_heartbeats: true,
            last_active_tick: 8,
            budget: MoveBudget { device_writes: 5, failed_heartbeats: 1, stops: 1, ..NO_MOVES },
            ..DEFAULTS
        },
        is_target: |state| {
            is_disarmed(state) && state.slot.as_ref().is_some_and(|slot| slot.state == Unarmed)
        },
    },
    Scope {
        name: "obeying",
        limits: Limits {
            long: 2,
            budget: MoveBudget { device_writes: 3, lease_writes: 2, kills: 1, orders: 1, ..NO_MOVES },
            ..DEFAULTS
        },
        is_target: |state| dying_promise_on_lease(state).is_some(),
    },
    Scope {
        name: "obeying with a failed call",
        limits: Limits {
            long: 2,
            budget: MoveBudget {
                device_writes: 1,
                lease_writes: 1,
                failed_calls: 1,
                kills: 1,
                orders: 1,
                ..NO_MOVES
            },
            ..DEFAULTS
        },
        // The timeout could not be shortened or read, so `Dying` promises the long one.
        is_target: |state| dying_promise_on_lease(state).is_some_and(|promise| promise.bound.as_secs() == 2),
    },
    Scope {
        name: "feeding and disarming with failed calls",
        limits: Limits {
            long: 2,
            budget: MoveBudget { device_writes: 1, lease_writes: 1, failed_calls: 2, kills: 1, ..NO_MOVES },
            ..DEFAULTS
        },
        is_target: is_disarmed,
    },
];

fn is_armed(state: &State) -> bool {
    state.arming_status() == Some(ArmingStatus::Armed)
}

fn is_disarmed(state: &State) -> bool {
    state.is_alive && state.fires_after.is_none()
}

fn dying_promise_on_lease(state: &State) -> Option<&Promise> {
    let LeasePromise { promise, .. } = state.lease.as_ref()?;
    (promise.state == Dying).then_some(promise)
}
