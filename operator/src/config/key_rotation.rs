//! Decides what to write to the Secret with the peers' keys. It does no I/O.
//!
//! A rotation has three generations: the agents accept the new key, then send with it, and then forget the old
//! one. Agents that are one generation apart understand each other, so each step waits for all of them.

use crate::cluster::{Cluster, FleetHealth, KeySecret, Member};
use sbd_api::peers::KeyRing;
use std::fmt::Write;

/// The number of random bytes in a key.
pub const KEY_BYTES: usize = 32;

pub enum Step {
    /// The Secret is as it should be.
    Done,
    /// The next step of a rotation waits until these nodes have the current generation.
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
        let cut_off = holders.iter().filter(|(_, member, _)| !member.is_heard);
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
    if ring.keys.len() == 1 && !stored.is_rotation_requested {
        return Step::Done;
    }
    let behind = key_holders(cluster, health).filter(|&(.., generation)| generation != ring.generation);
    let behind: Vec<_> = behind.map(|(node, ..)| node.clone()).collect();
    if !behind.is_empty() {
        Step::AwaitAgents(behind)
    } else if ring.keys.len() == 1 {
        Step::Write(Change::AddKey(ring))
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
