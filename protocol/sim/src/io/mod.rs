//! The calls that simulated programs make to the API and the storage. They take time, and can fail.

pub mod api;
pub mod storage;
