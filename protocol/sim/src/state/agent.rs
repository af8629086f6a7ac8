//! The state of a running agent that its own tasks share with the fault injector and the checkers.

use super::api_objects::Findings;
use crate::executor::{Executor, Notify, Pid};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::node::{ArmingStatus, DesiredState, PeerOffer, RoundFailed, Shutdown, Witness};
use sbd_protocol::peer::{Ack, Answer, Listener};
use sbd_protocol::{BootId, Time};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

/// A message to the agent's main loop.
pub enum Input {
    /// The watch delivered the desired state, and the order on the Lease.
    Watched(DesiredState, Option<BootId>),
    /// The heartbeat with this stamp ended, with the mail that it read.
    HeartbeatEnded(Witness, Time, Result<Option<Mail>, RoundFailed>),
    /// The watch delivered the peers that the operator offers.
    PeersOffered(Rc<PeerOffer>),
    Acknowledged(Ack),
    /// The API server refused a heartbeat because it is overloaded.
    Overload,
    /// The observer has something new to say about other nodes, so the Lease should be written soon.
    FindingsChanged,
    Stop,
    HandOver,
    /// A shutdown has begun, or with `None` has been cancelled.
    Shutdown(Option<Shutdown>),
}

pub struct AgentState {
    pub pid: Pid,
    pub started_at: Time,
    pub is_first_release: bool,
    pub arming_status: Cell<ArmingStatus>,
    /// Whether the protocol has taken note of a shutdown, and is ready for it.
    pub is_ready_for_shutdown: Cell<bool>,
    /// The desired state that the watch last delivered.
    pub desired_state: RefCell<DesiredState>,
    /// Whether it has been told to stop, other than for a hand-over.
    pub is_stopped: Cell<bool>,
    /// When it was asked to hand over.
    pub hand_over_asked_at: Cell<Option<Time>>,
    /// Whether it has had a reason to disarm since it last armed.
    pub may_disarm: Cell<bool>,
    /// The bound of the last shutdown for which it was to stay armed.
    pub shutdown_bound: Cell<Option<Duration>>,
    /// Whether its next write to the Lease announces a reset.
    pub is_resetting: Cell<bool>,
    /// Whether the last checkpoint has yet to be stored.
    pub is_checkpoint_behind: Cell<bool>,
    /// The stamp of the newest successful heartbeat that the main loop knows of.
    pub heartbeat_stamp: Cell<Option<Time>>,
    /// How long after this agent's exit the next one starts. It is `None` until the agent is asked to stop.
    pub replaced_after: Cell<Option<Duration>>,
    pub inbox: RefCell<Vec<Input>>,
    /// Wakes the main loop when a message is added to the inbox.
    pub has_input: Notify,
    /// The last `resourceVersion` of its Lease that the agent knows.
    pub lease_version: Cell<u64>,
    /// What its observer last found, to be written with each heartbeat on the Lease.
    pub findings: RefCell<Findings>,
    /// This is `None` in a cluster without peers, and in the first release.
    pub listener: Option<RefCell<Listener>>,
    /// The answers of peers that its observer has yet to read.
    pub answers: RefCell<Vec<Answer>>,
    /// Wakes the observer when an answer is added.
    pub has_answers: Notify,
    /// The end of the last stall of all its tasks.
    pub stalled_until: Cell<Time>,
}

impl AgentState {
    pub fn new(pid: Pid, started_at: Time, is_first_release: bool, listener: Option<Listener>) -> Self {
        Self {
            pid,
            started_at,
            is_first_release,
            arming_status: Cell::new(ArmingStatus::Idle),
            is_ready_for_shutdown: Cell::default(),
            desired_state: DesiredState::Unknown.into(),
            is_stopped: Cell::default(),
            hand_over_asked_at: Cell::default(),
            may_disarm: Cell::default(),
            shutdown_bound: Cell::default(),
            is_resetting: Cell::default(),
            is_checkpoint_behind: Cell::default(),
            heartbeat_stamp: Cell::default(),
            replaced_after: Cell::default(),
            inbox: RefCell::default(),
            has_input: Notify::default(),
            lease_version: Cell::default(),
            findings: RefCell::default(),
            listener: listener.map(RefCell::new),
            answers: RefCell::default(),
            has_answers: Notify::default(),
            stalled_until: Cell::default(),
        }
    }

    /// Passes a message to the main loop.
    pub fn send(&self, executor: &Executor, input: Input) {
        self.inbox.borrow_mut().push(input);
        executor.notify(&self.has_input);
    }
}
