//! Reads what the observers report about a node that is silent on its Lease and its slot, and that its peers
//! keep from being proven dead.

use crate::fleet::{Fleet, Member};
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unproven {
    /// The observer that reports this.
    pub observer: String,
    /// Whether the node's peers hear it, so that it is running.
    pub heard_by_peers: bool,
    /// Otherwise, the peers that do not answer the observer.
    pub unanswered: Vec<String>,
    /// A sentence that names the node.
    pub message: String,
}

impl Unproven {
    /// If the observers differ, one that finds the node heard counts, because that shows the node to be running.
    pub fn of(fleet: &Fleet, member: &Member) -> Option<Self> {
        member.witnesses().filter(|set| !set.peers.is_empty())?;
        let observers = fleet.live_observers_of(member).filter(|observer| observer.has_live_agent());
        let entries = observers
            .filter_map(|observer| Some((observer, observer.peer_report()?.unproven.get(&member.name)?)));
        let of_this_boot = entries.filter(|(_, entry)| Some(entry.boot) == member.boot());
        let (observer, entry) = of_this_boot.min_by_key(|(_, entry)| entry.unanswered.len())?;
        Some(Self {
            observer: observer.name.clone(),
            heard_by_peers: entry.is_heard(),
            unanswered: entry.unanswered.clone(),
            message: entry.describe(&member.name),
        })
    }
}
