//! What the control-plane brake needs of etcd.

use crate::cluster::Cluster;
use sbd_protocol::Time;
use sbd_protocol::membership::{Member, has_quorum_without};
use std::collections::BTreeSet;
use std::time::Duration;

/// A look that is older says nothing.
const FRESH_FOR: Duration = Duration::from_secs(15);

#[derive(Clone, Default)]
pub struct Health {
    pub seen: Time,
    /// Empty if etcd cannot be read.
    pub members: Vec<Member>,
    /// The Nodes that each member matches.
    pub nodes: Vec<Vec<String>>,
}

impl Health {
    pub fn is_on(&self, node: &str) -> bool {
        self.nodes.iter().flatten().any(|it| it == node)
    }

    /// A member that matches no Node may be on this one all the same.
    fn can_spare(&self, node: &str) -> bool {
        let members = || self.members.iter().zip(&self.nodes);
        let mut lost: Vec<_> =
            members().filter(|(_, nodes)| nodes.iter().any(|it| it == node)).map(|(it, _)| it.id).collect();
        if lost.is_empty() {
            lost.extend(
                members()
                    .find(|(it, nodes)| nodes.is_empty() && it.is_healthy && !it.is_learner)
                    .map(|(it, _)| it.id),
            );
        }
        has_quorum_without(&self.members, |member| lost.contains(&member.id))
    }
}

/// Those of `control_plane` that every etcd is known to keep its quorum without, or `None` if no
/// etcd is configured.
pub fn spare(cluster: &Cluster, control_plane: &BTreeSet<String>, now: Time) -> Option<BTreeSet<String>> {
    let ours = cluster.memberships.keys().filter(|key| key.namespace == cluster.namespace);
    let healths: Vec<_> =
        ours.map(|key| cluster.etcd.get(&key.name).filter(|it| now < it.seen + FRESH_FOR)).collect();
    let is_spare = |node: &&String| healths.iter().all(|it| it.is_some_and(|it| it.can_spare(node)));
    (!healths.is_empty()).then(|| control_plane.iter().filter(is_spare).cloned().collect())
}
