//! What nodes and observers say to a peer, and what it replies. Each reply repeats its request, so a reply
//! that is recorded and sent again can never pass for a newer one.

use crate::promise::BootId;
use crate::time::Time;
use alloc::string::String;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Message {
    Heartbeat(Heartbeat),
    Ack(Ack),
    Question(Question),
    Answer(Answer),
}

/// Says that a boot was running at `stamp`. It has no state and no bound: peers forget, so only the Lease
/// and the device can carry those (rule W5).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Heartbeat {
    pub boot: BootId,
    #[serde(rename = "stampNs")]
    pub stamp: Time,
}

/// Says that a peer has noted a heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Ack {
    pub heartbeat: Heartbeat,
    pub peer_boot: BootId,
    /// The boot that sent the heartbeat has been ordered to end.
    pub is_ordered: bool,
    /// The newest stamp that the peer has read in the sender's slot on the SBD device.
    #[serde(rename = "slotStampNs")]
    pub slot_stamp: Option<Time>,
}

/// Asks a peer for how long it has heard nothing new from `boot`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Question {
    pub boot: BootId,
    /// The stamp on the node's Lease. An older heartbeat is no news, so replaying one delays no proof.
    #[serde(rename = "leaseStampNs")]
    pub lease_stamp: Time,
    /// The observer's own boot, and its clock before it asked. Together they make the question unique.
    pub observer_boot: BootId,
    #[serde(rename = "askedAtNs")]
    pub asked_at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Answer {
    pub question: Question,
    /// The peer's node. A later boot of it may answer, since that shows that the named boot has ended.
    pub peer_node: String,
    /// The silence in milliseconds, by the peer's own clock, and rounded down.
    pub silence_ms: u64,
}
