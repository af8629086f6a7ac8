//! The state of a running agent that its own tasks share with the fault injector and the checkers.

use super::api_objects::Findings;
use crate::executor::{Executor, Notify, Pid};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::node::{ArmingStatus, DesiredState, RoundFailed, Witness};
use sbd_protocol::{BootId, Time};
use std::cell::{Cell, RefCell};
use std::time::Duration;

/// A message to the agent's main loop.
pub enum Input {
    /// The watch delivered the desired state, and the order on the Lease.
    Watched(DesiredState, Option<BootId>),
    /// A heartbeat ended, with the mail that it read.
    HeartbeatEnded(Witness, Result<Option<Mail>, RoundFailed>),
    /// The API server refused a heartbeat because it is overloaded.
    Overload,
    /// The observer has something new to say about other nodes, so the Lease should be written soon.
    FindingsChanged,
    Stop,
}

pub struct AgentState {
    pub pid: Pid,
    pub started_at: Time,
    pub arming_status: Cell<ArmingStatus>,
    /// How long after this agent's exit the next one starts. It is `None` until the agent is asked to stop.
    pub replaced_after: Cell<Option<Duration>>,
    pub inbox: RefCell<Vec<Input>>,
    /// Wakes the main loop when a message is added to the inbox.
    pub has_input: Notify,
    /// The last `resourceVersion` of its Lease that the agent knows.
    pub lease_version: Cell<u64>,
    /// What its observer last found, to be written with each heartbeat on the Lease.
    pub findings: RefCell<Findings>,
}

impl AgentState {
    pub fn new(pid: Pid, started_at: Time) -> Self {
        Self {
            pid,
            started_at,
            arming_status: Cell::new(ArmingStatus::Idle),
            replaced_after: Cell::default(),
            inbox: RefCell::default(),
            has_input: Notify::default(),
            lease_version: Cell::default(),
            findings: RefCell::default(),
        }
    }

    /// Passes a message to the main loop.
    pub fn send(&self, executor: &Executor, input: Input) {
        self.inbox.borrow_mut().push(input);
        executor.notify(&self.has_input);
    }
}
