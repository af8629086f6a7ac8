//! The limits that keep one exhaustive search finite.

/// How many more moves of each kind may be made. A heartbeat hangs if no write is left for it.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct MoveBudget {
    pub device_writes: u8,
    pub lease_writes: u8,
    pub failed_heartbeats: u8,
    pub failed_calls: u8,
    pub kills: u8,
    pub stops: u8,
    pub maintenance_toggles: u8,
    pub orders: u8,
}

/// The node's settings and first state, and what may happen to it. All times are in ticks.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The normal watchdog timeout. The short timeout is 1, and the bound is 3·`long` + 3.
    pub long: u8,
    /// The time between heartbeats on the device.
    pub device_interval: u8,
    pub starts_armed: bool,
    /// Whether a heartbeat that ends must do so in the tick in which it began. That leaves fewer
    /// states for each tick, so the search can cover more ticks.
    pub has_quick_heartbeats: bool,
    /// The last tick at which a write lands on time, an order is read, or the desired state changes.
    pub last_active_tick: u8,
    pub budget: MoveBudget,
}

impl Limits {
    /// Returns the tick at which the search stops. By then, every promise that landed on time has run out.
    pub fn last_tick(&self) -> u8 {
        self.last_active_tick + 3 * self.long + 4
    }
}
