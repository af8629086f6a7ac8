//! The limits within which the search is exhaustive. Each scope spends its budget on one rule.

use super::moves::Budget;
use super::state::State;
use sbd_protocol::State::{Dying, Unarmed};
use sbd_protocol::node::ArmingStatus;

#[derive(Clone, Copy)]
pub struct Scope {
    pub name: &'static str,
    /// The everyday watchdog timeout. `short` is 1, and the bound is 3·`long` + 3.
    pub(super) long: u8,
    pub(super) device_interval: u8,
    pub(super) starts_armed: bool,
    /// A round that ends does so in the tick in which it began, which makes room for more ticks.
    pub(super) has_quick_rounds: bool,
    /// The last tick at which a write lands on time, an order is read, or the goal changes.
    pub(super) busy_ticks: u8,
    pub(super) budget: Budget,
    /// A state that shows that the scope reaches the rule it is about.
    pub(super) aim: fn(&State) -> bool,
}

impl Scope {
    /// By then every promise that landed on time has run out.
    pub(super) fn last_tick(&self) -> u8 {
        self.busy_ticks + 3 * self.long + 4
    }
}

const NOTHING: Budget = Budget {
    device_writes: 0,
    lease_writes: 0,
    failed_rounds: 0,
    failed_calls: 0,
    kills: 0,
    stops: 0,
    toggles: 0,
    orders: 0,
};

const ARMED: Scope = Scope {
    name: "",
    long: 1,
    device_interval: 1,
    starts_armed: true,
    has_quick_rounds: false,
    busy_ticks: 1,
    budget: NOTHING,
    aim: is_armed,
};

pub const SCOPES: [Scope; 8] = [
    Scope {
        name: "feeding and resuming",
        long: 2,
        busy_ticks: 2,
        budget: Budget { device_writes: 1, lease_writes: 1, kills: 2, ..NOTHING },
        aim: |state| state.generation > 0 && is_armed(state),
        ..ARMED
    },
    Scope {
        name: "arming",
        starts_armed: false,
        budget: Budget { device_writes: 2, lease_writes: 2, kills: 1, stops: 1, ..NOTHING },
        ..ARMED
    },
    Scope {
        name: "stopping",
        budget: Budget { device_writes: 1, lease_writes: 2, failed_rounds: 1, kills: 1, stops: 1, ..NOTHING },
        aim: |state| state.is_alive && state.node.is_none(),
        ..ARMED
    },
    Scope {
        name: "disarming and arming again",
        busy_ticks: 0,
        budget: Budget { device_writes: 2, lease_writes: 2, kills: 1, toggles: 2, ..NOTHING },
        aim: |state| state.status() == Some(ArmingStatus::Arming),
        ..ARMED
    },
    Scope {
        name: "disarming by the device alone",
        device_interval: 2,
        has_quick_rounds: true,
        busy_ticks: 8,
        budget: Budget { device_writes: 5, failed_rounds: 1, stops: 1, ..NOTHING },
        aim: |state| {
            state.fires_after.is_none()
                && state.is_alive
                && state.slot.as_ref().is_some_and(|it| it.state == Unarmed)
        },
        ..ARMED
    },
    Scope {
        name: "obeying",
        long: 2,
        budget: Budget { device_writes: 3, lease_writes: 2, kills: 1, orders: 1, ..NOTHING },
        aim: |state| state.lease.as_ref().is_some_and(|it| it.promise.state == Dying),
        ..ARMED
    },
    Scope {
        name: "obeying with a failed call",
        long: 2,
        budget: Budget { device_writes: 1, lease_writes: 1, failed_calls: 1, kills: 1, orders: 1, ..NOTHING },
        aim: |state| {
            state
                .lease
                .as_ref()
                .is_some_and(|it| it.promise.state == Dying && it.promise.bound.as_secs() == 2)
        },
        ..ARMED
    },
    Scope {
        name: "feeding and disarming with failed calls",
        long: 2,
        budget: Budget { device_writes: 1, lease_writes: 1, failed_calls: 2, kills: 1, ..NOTHING },
        aim: |state| state.is_alive && state.fires_after.is_none(),
        ..ARMED
    },
];

fn is_armed(state: &State) -> bool {
    state.status() == Some(ArmingStatus::Armed)
}
