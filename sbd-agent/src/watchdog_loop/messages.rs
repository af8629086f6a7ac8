//! The messages between the watchdog loop and the other threads.

use crate::device::DeviceError;
use sbd_api::lease::Report;
use sbd_protocol::mailbox::Mail;
use sbd_protocol::node::{DesiredState, PeerOffer, RoundFailed};
use sbd_protocol::peer::Ack;
use sbd_protocol::{BootId, LeaseRecord};
use std::sync::mpsc::Sender;
use std::time::Duration;

/// A message to the watchdog loop.
pub enum Input {
    /// What the cluster wants of this node and, if the node is not to arm, why not.
    DesiredState(DesiredState, Option<DisabledBy>),
    /// The watch of the Lease has seen an order for the given boot.
    Order(BootId),
    /// A heartbeat to the SBD device has ended. If it succeeded, this is what the mailbox held.
    DeviceHeartbeat(Result<Option<Mail>, DeviceError>),
    /// The SBD device is of a kind that works badly. The text says why, and what to do.
    DeviceWarning(&'static str),
    /// A heartbeat to the Lease has ended. If it succeeded, this is the boot that the Lease's order names.
    LeaseHeartbeat(Result<Option<BootId>, RoundFailed>),
    /// The peers that this node may rely on.
    PeerOffer(PeerOffer),
    /// Peers have acknowledged heartbeats.
    PeerAcks(Vec<Ack>),
    /// This agent has a new address or a new problem as a peer, so the Lease should be written soon.
    PeerStatusChanged,
    /// The API server has refused a heartbeat because it has too many requests.
    ApiOverloaded,
    /// There is something new to report about other nodes or the last boot, so the Lease should be written soon.
    FindingsChanged,
    /// The bound to promise during a shutdown, or `None` if the node is to disarm then.
    ShutdownBound(Option<Duration>),
    /// logind is about to shut the node down, and waits until this sender is dropped.
    LogindShutdown(Sender<()>),
    /// logind has no shutdown under way.
    LogindIdle,
    /// `/run/nologin` has been created, or removed.
    NoLogin(bool),
    /// Another agent waits for the lock file, so this one should exit. Unless the other can resume the
    /// watchdog, this one disarms first.
    HandOver { can_resume: bool },
    /// The agent should exit. It disarms first, unless the node is shutting down.
    Stop,
}

/// What disables arming on a node that is otherwise able to arm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DisabledBy {
    Maintenance,
    /// The SBDConfig's `detectOnlyMode` is on: silent nodes are reported, and none is reset.
    DetectOnly,
    /// The SBDConfig uses no watchdog. The agent runs only to show that the node was not shut down.
    PowerOnly,
    /// The node went down several times in a row, soon after its agent armed or restarted.
    CrashLoop,
}

/// A request from the watchdog loop to write one heartbeat to the Lease.
pub struct LeaseHeartbeat {
    /// The promise, and the witnesses that it names.
    pub record: LeaseRecord,
    /// The nodes of the peers that have acknowledged a heartbeat within `sbdTimeoutSeconds`.
    pub answered_peers: Vec<String>,
    /// The nodes of those that have been tried for that long, and have not.
    pub unanswered_peers: Vec<String>,
    /// The agent's own status, which is written beside the promise.
    pub report: Report,
    /// Whether this agent was started a short time ago because the one before it had crashed.
    pub has_crashed: bool,
    /// In detect-only mode, why the watchdog could not be armed.
    pub arming_problem: Option<String>,
    /// Whether the node resets itself through sysrq right after this heartbeat.
    pub is_resetting: bool,
    /// How long the heartbeat may take, including retries.
    pub limit: Duration,
}
