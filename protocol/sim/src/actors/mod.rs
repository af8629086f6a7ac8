//! The programs of a cluster. The agent, the observer and the operator drive `sbd_protocol` as the
//! real binaries do, and decide nothing themselves.

pub mod agent;
pub mod controllers;
pub mod kubelet;
mod observer;
pub mod operator;
mod steps;
