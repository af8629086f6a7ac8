//! The network that carries the datagrams between agents, and how it fails.

use sbd_protocol::{Peer, Time};
use std::cell::Cell;
use std::net::SocketAddr;

/// Returns the address of the agent on this node. Its port is the node's number, and no socket ever uses it.
pub fn address_of(node: usize) -> SocketAddr {
    SocketAddr::from(([127, 0, 0, 1], node as u16))
}

pub fn node_of(peer: &Peer) -> usize {
    peer.address.port().into()
}

/// What happens to the datagrams that one node sends to another. The way back has a health of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RouteHealth {
    #[default]
    Up,
    /// Every datagram is lost, as at a firewall.
    Blocked,
    /// Each datagram may be lost, be held up for as long as twice `sbdTimeoutSeconds`, or arrive twice.
    Flaky,
    /// Each datagram arrives in time, and a recording of it arrives again up to four times that timeout later.
    Replayed,
    /// Each datagram takes this many milliseconds.
    Slow(u32),
}

/// The route from each node to each other one, with the time at which its health last changed.
pub struct Network(Vec<Vec<Cell<(RouteHealth, Time)>>>);

impl Network {
    pub fn new(nodes: usize) -> Self {
        Self(vec![vec![Cell::default(); nodes]; nodes])
    }

    pub fn health(&self, from: usize, to: usize) -> RouteHealth {
        self.0[from][to].get().0
    }

    /// Changes a route's health. The route from a node to itself never fails.
    pub fn set(&self, from: usize, to: usize, health: RouteHealth, now: Time) {
        if from != to && self.health(from, to) != health {
            self.0[from][to].set((health, now));
        }
    }

    /// Returns since when datagrams have arrived in time in both directions, or [`Time::NEVER`].
    pub fn up_since(&self, first: usize, second: usize) -> Time {
        let since = |(health, changed_at)| match health {
            RouteHealth::Up | RouteHealth::Replayed => changed_at,
            RouteHealth::Blocked | RouteHealth::Flaky | RouteHealth::Slow(_) => Time::NEVER,
        };
        since(self.0[first][second].get()).max(since(self.0[second][first].get()))
    }
}
