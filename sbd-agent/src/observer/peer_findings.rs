//! Turns what the observer has learned from other nodes' peers into its report.

use sbd_api::peers::{MAX_UNPROVEN, Unproven};
use sbd_protocol::observer::{Observer, PeerFinding};
use std::collections::BTreeMap;

/// The nodes whose peers keep them from being proven dead. If there are too many, those that their peers hear
/// are left out first, since they are alive.
pub fn unproven(observer: &Observer) -> BTreeMap<String, Unproven> {
    let entries = observer.peer_findings().map(|(node, boot, finding)| match finding {
        PeerFinding::Heard => (node, Unproven { boot, unanswered: Vec::new() }),
        PeerFinding::Unanswered(unanswered) => (node, Unproven { boot, unanswered }),
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|(_, entry)| entry.unanswered.is_empty());
    entries.into_iter().take(MAX_UNPROVEN).map(|(node, entry)| (node.into(), entry)).collect()
}
