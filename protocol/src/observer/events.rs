//! What an [`Observer`](super::Observer) is told, and what it asks of its driver: the program that
//! runs it.

use super::failure_detector::{LeaseReading, NoProofReason, Proof, SlotReading};
use crate::mailbox::Mail;
use crate::peer::{Answer, Question};
use crate::promise::BootId;
use crate::terms::Settings;
use crate::time::Time;
use crate::witness_set::{Peer, WitnessSet};
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;
use serde::{Deserialize, Serialize};

/// The most [`Finding`]s that one observer reports, so that they fit in one annotation on its Lease.
pub const MAX_FINDINGS: usize = 128;

/// Something that has happened. Each action on the API or the device must be answered by exactly one event.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The time that [`next_timeout`](super::Observer::next_timeout) returned has come.
    Timeout,
    ConfigChanged(Config),
    /// The watch has brought this node's Lease. `None` means that the Lease is gone.
    LeaseChanged(String, Option<LeaseView>),
    /// The watch has brought every Lease that exists.
    LeasesListed,
    /// The watch has brought a remediation. `None` means that it is gone, or can take no evidence.
    RemediationChanged(RemediationKey, Option<RemediationView>),
    /// The watch has brought every remediation that exists.
    RemediationsListed,
    /// Answers [`Action::ReadLease`]. `None` means that the request failed.
    LeaseRead(LeaseRequest, Option<LeaseView>),
    /// Answers [`Action::ReadDevice`]. `slots` is `None` if the read failed. `is_replaced` says that the
    /// device's path may no longer name the file that was read before.
    DeviceRead {
        slots: Option<Slots>,
        is_replaced: bool,
    },
    /// An authentic answer to an [`Action::AskPeers`] has arrived. Answers may be lost, late or repeated.
    PeerAnswered(Answer),
    /// Answers [`Action::WriteMail`] with the writes that were made, and whether that was all of them.
    MailWritten {
        written: Vec<MailWrite>,
        is_complete: bool,
    },
    /// Answers [`Action::ReadNode`]. If that request fails, the answer is `EvidenceWritten`.
    NodeRead {
        node: String,
        boot: Option<BootId>,
        /// The boot that the operator has marked on the Node as fenced.
        fenced_boot: Option<BootId>,
        /// The Node has the label that excludes it from remediation.
        is_excluded: bool,
    },
    /// Answers [`Action::RecordEvidence`] and [`Action::OpenRemediation`].
    EvidenceWritten {
        node: String,
        result: Result<(), WriteError>,
    },
}

/// Why a write to a remediation was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteError {
    /// Someone else wrote first. Unlike a failure, this is no reason to slow down.
    Conflict,
    Failed,
}

/// Something for the driver to do. Actions may run side by side, and may take any length of time.
#[derive(Clone, Debug)]
pub enum Action {
    /// Read a Lease from the API server itself, and not from a cache.
    ReadLease(LeaseRequest),
    /// Read the first `slots` slots with direct I/O, in one read.
    ReadDevice { slots: u16 },
    /// Write to these mailboxes. Begin no write after `expires`, as its order may be withdrawn by then.
    WriteMail { writes: Vec<MailWrite>, expires: Time },
    /// Send this question to each of these peers.
    AskPeers { question: Question, peers: Vec<Peer> },
    /// Call [`update_listener`](super::Observer::update_listener) with this agent's listener.
    UpdateListener,
    /// Read the Node of this name from the API server.
    ReadNode(String),
    /// Create a passive remediation for this node and boot, and then record the evidence in it. A passive
    /// remediation releases a dead node's workloads, and never resets a live node.
    OpenRemediation(String, BootId),
    /// Read this node's remediation, and write [`new_evidence`](super::Observer::new_evidence) into
    /// its status by compare-and-swap.
    RecordEvidence(String, RemediationKey),
    /// Put these findings, by slot, in the status that the agent writes on its Lease. `None` says that the
    /// observer cannot read the device, and that its own node still relies on it.
    PublishFindings(Option<BTreeMap<u16, Finding>>),
    /// Log that a node has just been proven dead.
    LogProof(Proof),
    /// Show in the metrics whether this node's heartbeats are arriving. `None` means that the node is gone.
    SetHeardMetric(String, Option<bool>),
}

/// The parts of the SBDConfig that an observer uses.
#[derive(Clone, Debug)]
pub struct Config {
    pub settings: Settings,
    /// The time between two reads of the device.
    pub scan_interval: Duration,
    /// Whether to open a remediation for a node that is proven dead.
    pub is_automatic: bool,
}

/// The parts of a node's Lease that an observer uses.
#[derive(Clone, Debug, Default)]
pub struct LeaseView {
    pub promise: LeaseReading,
    /// The witnesses that the promise names.
    pub witnesses: WitnessSet,
    /// The boot that the operator has ordered to end.
    pub order: Option<BootId>,
    pub is_in_maintenance: bool,
    pub is_detect_only: bool,
    /// What the node reports of the other nodes' slots, if it is assigned to be an observer.
    pub findings: Option<BTreeMap<u16, Finding>>,
}

/// A direct read of one node's Lease. The driver hands it back with the answer.
#[derive(Clone, Debug)]
pub struct LeaseRequest {
    pub node: String,
    pub(super) begun: Time,
    /// The read is to confirm the node's order. Otherwise it is to confirm the node's silence.
    pub is_for_mail: bool,
    /// That order is to be passed on in acknowledgements, and not in the node's mailbox.
    pub(super) is_for_acks: bool,
}

impl LeaseRequest {
    pub(super) fn for_silence(node: String, begun: Time) -> Self {
        Self { node, begun, is_for_mail: false, is_for_acks: false }
    }

    pub(super) fn for_pill(node: String, begun: Time) -> Self {
        Self { node, begun, is_for_mail: true, is_for_acks: false }
    }

    pub(super) fn for_peer_order(node: String, begun: Time) -> Self {
        Self { node, begun, is_for_mail: true, is_for_acks: true }
    }
}

/// What to put in one node's mailbox. `None` clears the mailbox.
#[derive(Clone, Debug)]
pub struct MailWrite {
    pub node: String,
    pub slot: u16,
    pub mail: Option<Mail>,
}

/// The promise and the mail in each slot of the device.
pub type Slots = Vec<(SlotReading, Option<Mail>)>;

/// A remediation's namespace and name.
pub type RemediationKey = (String, String);

/// A remediation whose target boot is known, and what its status still lacks.
#[derive(Clone, Debug)]
pub struct RemediationView {
    pub node: String,
    pub boot: BootId,
    pub lacks_proof: bool,
    /// An order has been given, and the status does not yet say when the pill was written.
    pub lacks_pill_time: bool,
}

/// What an observer reports about a node that is not simply alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finding {
    /// This boot is proven dead.
    Dead(BootId),
    /// This boot is in detect-only mode, and has been silent for as long as would prove an armed one dead.
    Silent(BootId),
    /// The node's slot does not agree with its Lease, so this observer could not prove it dead.
    Unprovable(NoProofReason),
    /// A later release wrote a finding that this one does not know.
    #[serde(other)]
    Unknown,
}
