//! What can happen next, and how often.

use sbd_protocol::node::Witness;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Tick,
    Poll,
    Call,
    FailCall,
    /// The round's write takes effect.
    Land(Witness),
    Succeed(Witness),
    Fail(Witness),
    /// A write that failed, or whose writer died, takes effect.
    LandLate(Witness),
    /// The agent is killed and another starts. That one may stall for ever.
    Kill,
    Stop,
    /// Maintenance begins or ends.
    Toggle,
    /// A round ends by reading an order. It may be gone again by the next.
    ReadOrder(Witness),
}

impl Move {
    pub const ALL: [Self; 17] = {
        use {Move::*, Witness::*};
        [
            Tick,
            Poll,
            Call,
            FailCall,
            Kill,
            Stop,
            Toggle,
            Land(Device),
            Succeed(Device),
            Fail(Device),
            LandLate(Device),
            ReadOrder(Device),
            Land(Lease),
            Succeed(Lease),
            Fail(Lease),
            LandLate(Lease),
            ReadOrder(Lease),
        ]
    };
}

/// How many more of each move may be made. A round whose write cannot land hangs.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Budget {
    pub device_writes: u8,
    pub lease_writes: u8,
    pub failed_rounds: u8,
    pub failed_calls: u8,
    pub kills: u8,
    pub stops: u8,
    pub toggles: u8,
    pub orders: u8,
}
