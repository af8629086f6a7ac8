//! The model's clock, and the limits that keep one search finite.

use crate::secs;
use sbd_protocol::Time;
use std::time::Duration;

pub const TICK: Duration = secs(10);

/// The node's `sbdTimeoutSeconds`, and a longer one. Their bounds end just before the second tick and the third.
pub const TIMEOUTS: [Duration; 2] = [secs(17), secs(27)];

/// The time of tick 0. The machines have run for a while, so that a peer can claim too long a silence.
const START: Time = Time(100_000_000_000);

pub fn time_of(tick: u8) -> Time {
    START + TICK * tick.into()
}

/// The last tick that is no later than `time`.
pub fn tick_of(time: Time) -> u8 {
    (time.since(START).as_secs() / TICK.as_secs()) as u8
}

/// How many more moves of each kind may be made. Datagrams that arrive at once, or never, have no limit.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct MoveBudget {
    /// How many writes may land on each witness. A heartbeat hangs if its write does not.
    pub device_writes: u8,
    pub lease_writes: u8,
    pub failed_heartbeats: u8,
    /// How many datagrams the network may keep, to deliver them later and any number of times.
    pub kept_datagrams: u8,
    /// Each one is a restart of a peer's agent, a reboot of its machine, or its death.
    pub peer_faults: u8,
    pub kills: u8,
    /// How many times the next agent may be of the other release.
    pub release_changes: u8,
    pub lock_file_faults: u8,
    pub maintenance_toggles: u8,
    /// Each one switches between the two timeouts.
    pub settings_changes: u8,
    pub orders: u8,
    /// How many answers and direct reads of the Lease the observer may get before its last attempt at a proof.
    pub early_reads: u8,
}

/// The peers that the operator offers, by the number of their machine. Machine 0 is the node's own.
#[derive(Clone, Copy)]
pub struct Offer {
    pub machines: &'static [u8],
    pub is_hyperconverged: bool,
}

/// The node's first state, and what may happen to it.
#[derive(Clone, Copy)]
pub struct Limits {
    pub has_device: bool,
    /// The node starts armed, with the first of these on its Lease. The others may follow, in this order.
    pub offers: &'static [Offer],
    /// Whether the observer may see the Lease and the slot late. Otherwise it sees each write as it lands.
    pub is_observer_slow: bool,
    /// The tick at which the search stops. In it, only the observer acts.
    pub last_tick: u8,
    pub budget: MoveBudget,
}

impl Limits {
    pub fn machine_count(&self) -> u8 {
        self.offers.iter().flat_map(|offer| offer.machines).max().map_or(1, |last| last + 1)
    }
}
