//! The observer: it reads every node's heartbeats, proves dead nodes dead, and writes poison pills.
//!
//! [`Observer`] is a state machine that takes [`Event`]s and returns [`Action`]s. The agent, the
//! simulator and the exhaustive search are its drivers: they run it, and add only the I/O.
//!
//! A proof is made in three layers. [`FailureDetector`] times one node's silence on each witness.
//! [`Monitor`] confirms that silence with direct reads. [`Freshness`] checks that the storage that
//! was read is not stale.

mod events;
mod evidence;
mod failure_detector;
mod freshness;
mod mail_writer;
mod monitor;
mod peer_silence;
mod peer_tasks;
mod short_pass;
mod state_machine;
mod timer;
mod watched_node;

pub use crate::deprecated::observer::*;
pub use crate::promise::required_silence;
pub use events::{
    Action, Config, Event, LeaseRequest, LeaseView, MailWrite, RemediationKey, RemediationView,
};
pub use events::{Finding, MAX_FINDINGS, Slots, WriteError};
pub use evidence::NewEvidence;
pub use failure_detector::{DirectRead, FailureDetector, LeaseReading, NoProofReason};
pub use failure_detector::{PendingProof, Proof, SlotReading};
pub use freshness::{Freshness, ROUNDS_TO_REGAIN_TRUST};
pub use monitor::Monitor;
pub use peer_silence::PeerFinding;
pub use state_machine::Observer;
