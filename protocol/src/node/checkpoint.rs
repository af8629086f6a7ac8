//! What an armed agent leaves in the node's lock file, so that the next agent can take over (rule N4).

use super::witness_sets::WitnessSets;
use crate::record;
use crate::terms::Terms;
use crate::time::Time;
use crate::witness_set::WitnessSet;
use alloc::string::String;
use serde::{Deserialize, Serialize};

/// The terms, and what else the next agent of this boot should know. The first release reads and writes
/// only the terms, so the other fields are optional.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Checkpoint {
    #[serde(flatten)]
    pub terms: Terms,
    /// The stamp of a successful heartbeat. The next agent may count its deadline from this, so it can feed
    /// the watchdog before it has reached a witness. An outdated stamp only makes that deadline earlier.
    #[serde(rename = "heartbeatStampNs")]
    pub heartbeat_stamp: Option<Time>,
    /// The watchdog's driver keeps every timeout up to this one exactly. Zero means that none is known.
    #[serde(default)]
    pub longest_seconds: u16,
    #[serde(default, skip_serializing_if = "WitnessSets::is_default")]
    pub(super) witnesses: WitnessSets,
}

impl Checkpoint {
    /// A checkpoint with a witness set gets a version that the first release refuses. An agent of that release
    /// would count heartbeats that the set does not, and would change the Lease without updating the file.
    pub fn encode(&self) -> String {
        record::encode_with_witnesses(self, !self.witnesses.is_default())
    }

    /// Whether the node's Lease may name peers, so that the next agent needs them even without the API.
    pub fn has_peers(&self) -> bool {
        self.witnesses.possible().any(|set| !set.peers.is_empty())
    }

    pub fn decode(text: &str) -> Result<Self, record::Error> {
        let decoded: Self = record::decode_with_witnesses(text, |read: &Self| !read.witnesses.is_default())?;
        decoded.witnesses.possible().try_for_each(WitnessSet::check)?;
        Ok(decoded)
    }
}

impl From<Terms> for Checkpoint {
    fn from(terms: Terms) -> Self {
        Self { terms, heartbeat_stamp: None, longest_seconds: 0, witnesses: WitnessSets::default() }
    }
}
