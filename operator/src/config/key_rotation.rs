//! Decides what to write to the Secret with the peers' keys. It does no I/O.
//!
//! A rotation has three generations: the agents accept the new key, then send with it, and then forget the old
//! one. Agents that are one generation apart understand each other, so each step waits for all of them.

use crate::cluster::{Cluster, FleetHealth, KeySecret, Member};
use sbd_api::peers::{KeyRing, NodePeers};
use std::fmt::Write;

/// The number of random bytes in a key.
pub const KEY_BYTES: usize = 32;

pub enum Step {
    /// The Secret has one key, and no agent has another.
    Done,
    /// These nodes do not have the current generation yet, so a rotation cannot go on or end.
    AwaitAgents(Vec<String>),
    /// The keys are lost. A new one would reset these nodes, which may be running only through their peers.
    AwaitCutOffNodes(Vec<String>),
    Write(Change),
}

pub enum Change {
    /// Start again with one new key. If agents have keys, this holds their highest generation.
    Create(Option<u64>),
    /// Put back the keys that the agents use. Someone may have deleted them because they leaked, so this also asks
    /// for a rotation.
    Restore(KeyRing),
    AddKey(KeyRing),
    SendWithNewKey(KeyRing),
    DropOldKeys(KeyRing),
}

impl Change {
    /// The keys after this change. `random` is used if there is a new one.
    pub fn ring(&self, random: [u8; KEY_BYTES]) -> KeyRing {
        let (generation, mut keys) = match self {
            Self::Restore(ring) => return ring.clone(),
            // A generation is left out, to show that this one shares no key with the agents'.
            Self::Create(lost) => (lost.map_or(1, |lost| lost.saturating_add(2)), Vec::new()),
            Self::AddKey(ring) | Self::SendWithNewKey(ring) | Self::DropOldKeys(ring) => {
                (ring.generation.saturating_add(1), ring.keys.clone())
            }
        };
        match self {
            Self::Create(_) | Self::AddKey(_) => keys.push(new_key(generation, random)),
            Self::SendWithNewKey(_) => keys.sort_by_key(|key| std::cmp::Reverse(added_in(key))),
            Self::DropOldKeys(_) => keys.truncate(1),
            Self::Restore(_) => {}
        }
        KeyRing { generation, keys }
    }
}

/// A key begins with the generation that added it, so the keys themselves show how far a rotation has come.
fn new_key(generation: u64, random: [u8; KEY_BYTES]) -> String {
    random.iter().fold(format!("{generation}-"), |mut key, byte| {
        write!(key, "{byte:02x}").ok();
        key
    })
}

fn added_in(key: &str) -> Option<u64> {
    key.split_once('-')?.0.parse().ok()
}

/// Whether the agents send with the newest of these keys.
pub fn sends_with_newest(ring: &KeyRing) -> bool {
    let mut generations = ring.keys.iter().map(|key| added_in(key));
    generations.next() >= generations.max()
}

pub fn next_step(cluster: &Cluster, health: &FleetHealth) -> Step {
    let KeySecret { stored, newest } = &cluster.key_secret;
    let Some(ring) = newest.clone() else {
        let holders: Vec<_> = key_holders(cluster, health).collect();
        let cut_off = holders.iter().filter(|(node, member, _)| {
            !member.is_surely_heard && cluster.peers_of(node).is_some_and(NodePeers::relies_on_peers)
        });
        let cut_off: Vec<_> = cut_off.map(|(node, ..)| (*node).clone()).collect();
        let lost = holders.iter().map(|&(.., generation)| generation).max();
        return if cut_off.is_empty() {
            Step::Write(Change::Create(lost))
        } else {
            Step::AwaitCutOffNodes(cut_off)
        };
    };
    let Some(stored) = stored.as_ref().filter(|stored| stored.ring == *newest) else {
        return Step::Write(Change::Restore(ring));
    };
    let behind = key_holders(cluster, health).filter(|&(.., generation)| generation != ring.generation);
    let behind: Vec<_> = behind.map(|(node, ..)| node.clone()).collect();
    if !behind.is_empty() {
        Step::AwaitAgents(behind)
    } else if ring.keys.len() == 1 {
        if stored.is_rotation_requested { Step::Write(Change::AddKey(ring)) } else { Step::Done }
    } else if sends_with_newest(&ring) {
        Step::Write(Change::DropOldKeys(ring))
    } else {
        Step::Write(Change::SendWithNewKey(ring))
    }
}

/// The nodes that a change of keys could harm, each with the generation that it last reported. One that is silent
/// counts only if it relies on peers and is not proven dead, since it may be running through them.
fn key_holders<'a>(
    cluster: &'a Cluster,
    health: &'a FleetHealth,
) -> impl Iterator<Item = (&'a String, &'a Member, u64)> {
    let groups =
        health.groups.iter().filter(|(name, group)| group.has_peers || cluster.has_peer_witness(name));
    groups.flat_map(|(_, group)| &group.members).filter_map(|(node, member)| {
        let (_, peers) = cluster.peers_unless_down(node, member)?;
        let may_need_key =
            member.is_armed && peers.relies_on_peers() || cluster.peers_if_heard(node, member).is_some();
        Some((node, member, peers.report.as_ref()?.key_generation.filter(|_| may_need_key)?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::fixture::at;

    /// Whether agents with these two rings accept each other's datagrams.
    fn agree(first: &KeyRing, second: &KeyRing) -> bool {
        second.keys.contains(&first.keys[0]) && first.keys.contains(&second.keys[0])
    }

    #[test]
    fn agents_that_are_one_generation_apart_accept_each_other() {
        let first = Change::Create(Some(7)).ring([1; KEY_BYTES]);
        let added = Change::AddKey(first.clone()).ring([2; KEY_BYTES]);
        let switched = Change::SendWithNewKey(added.clone()).ring([3; KEY_BYTES]);
        let last = Change::DropOldKeys(switched.clone()).ring([4; KEY_BYTES]);
        assert!(agree(&first, &added) && agree(&added, &switched) && agree(&switched, &last));
        assert!(!sends_with_newest(&added) && sends_with_newest(&switched));
        assert_eq!((last.generation, last.keys), (12, vec![format!("10-{}", "02".repeat(KEY_BYTES))]));
    }

    #[test]
    fn a_lost_key_is_not_replaced_while_a_node_may_be_running_only_through_its_peers() {
        let mut cluster = Cluster::with_peers(&["a", "b", "c"]);
        let waits_for = |cluster: &Cluster, second| match next_step(cluster, &cluster.health(at(second))) {
            Step::AwaitCutOffNodes(nodes) => nodes.join(" "),
            Step::Write(Change::Create(Some(1))) => "nobody".into(),
            _ => panic!("the lost key is neither replaced nor waited for"),
        };
        // A replica that has just started has seen no heartbeat arrive.
        cluster.leases.values_mut().for_each(|view| view.has_seen_heartbeat = false);
        assert_eq!(waits_for(&cluster, 1), "a b c");
        ["a", "b"].iter().for_each(|node| cluster.armed_heartbeat(node, at(100)));
        assert_eq!(waits_for(&cluster, 100), "c");
        cluster.armed_heartbeat("c", at(101));
        assert_eq!(waits_for(&cluster, 101), "nobody");
    }
}
