//! What the rules run on: clocks, watchdogs, machines, storage and the API.

pub mod api;
pub mod clock;
pub mod link;
pub mod machine;
pub mod storage;
pub mod watchdog;
