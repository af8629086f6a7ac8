//! The calls that simulated programs make to the API, the storage and each other. They take time, and can fail.

pub mod api;
pub mod datagrams;
pub mod storage;
