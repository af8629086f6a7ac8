//! The parts of a simulated cluster, as plain data. [`World`](crate::world::World) holds them together.

pub mod agent;
pub mod api_objects;
pub mod clock;
pub mod disks;
pub mod history;
pub mod link;
pub mod machine;
pub mod network;
pub mod operator;
pub mod reachability;
pub mod shutdown;
pub mod watchdog;
