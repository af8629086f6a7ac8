//! Says which witnesses a node relies on.

use crate::fleet::Member;
use serde::Serialize;

/// The witnesses that keep a node running. A node that is not armed has none.
#[derive(Default, Serialize)]
pub struct Witnesses {
    pub lease: bool,
    pub device: bool,
    /// The nodes of its peers, of which a majority is a witness. The node itself may be one.
    pub peers: Vec<String>,
}

impl Witnesses {
    pub fn of(member: &Member) -> Self {
        let (Some(promise), Some(set)) = (member.promise(), member.witnesses()) else {
            return Self::default();
        };
        let peers = set.peers.iter().map(|peer| peer.node.clone()).collect();
        Self { lease: true, device: promise.seat.has_device() && !set.drops_device, peers }
    }

    /// The text for a table, such as `Lease,Peers(3)`.
    pub fn cell(&self) -> Option<String> {
        self.names(["Lease", "Device", &format!("Peers({})", self.peers.len())]).map(|names| names.join(","))
    }

    /// The words for a sentence, such as `its Lease and a majority of its peers (a, b, c)`.
    pub fn describe(&self) -> Option<String> {
        let peers = format!("a majority of its peers ({})", self.peers.join(", "));
        Some(match self.names(["its Lease", "the SBD device", &peers])?.split_last()? {
            (last, []) => format!("only {last}"),
            (last, others) => format!("{} and {last}", others.join(", ")),
        })
    }

    /// Keeps the names of the witnesses that are in use. Returns `None` if there is none.
    fn names<'a>(&self, all: [&'a str; 3]) -> Option<Vec<&'a str>> {
        let in_use = all.into_iter().zip([self.lease, self.device, !self.peers.is_empty()]);
        self.lease.then(|| in_use.filter_map(|(name, is_used)| is_used.then_some(name)).collect())
    }
}
