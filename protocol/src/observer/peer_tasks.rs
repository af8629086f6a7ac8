//! An observer's two tasks for nodes that have peers. It asks those peers about a node that is otherwise silent
//! (rule W4). And as a peer itself, it passes orders on to the nodes that it hears (rule R2).

use super::events::{Action, LeaseRequest, LeaseView};
use super::timer::{RETRY, Timer};
use super::watched_node::WatchedNodes;
use crate::peer::{Answer, Listener};
use crate::promise::BootId;
use crate::time::Time;
use crate::witness_set::Peer;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

/// The least time between two passes over all nodes.
const MIN_INTERVAL: Duration = Duration::from_millis(10);

/// The most nodes that one pass asks about, so that the answers fit in a socket's buffer.
const MAX_QUESTIONS_PER_PASS: usize = 24;

/// Both timers stand still until a Lease names a peer.
#[derive(Clone, Debug)]
pub(super) struct PeerTasks {
    /// The boot of the observer's own node.
    boot: BootId,
    pub ask: Timer,
    pub confirm_orders: Timer,
}

impl PeerTasks {
    pub fn new(boot: BootId) -> Self {
        let idle = Timer { wake_at: Time::NEVER, ..Timer::default() };
        Self { boot, ask: idle.clone(), confirm_orders: idle }
    }

    /// Whether any node has had peers lately.
    pub fn are_in_use(&self) -> bool {
        self.ask.wake_at != Time::NEVER
    }

    pub fn saw_lease(&mut self, lease: &LeaseView, now: Time) {
        if !lease.witnesses.peers.is_empty() {
            self.ask.wake_at = self.ask.wake_at.min(now + RETRY);
            if lease.order.is_some() {
                self.confirm_orders.wake();
            }
        }
    }

    /// Asks the peers of each node for which that is due, except the observer's own, which is named `own`.
    /// Returns whether a proof now waits only for direct reads, because some peers are known to be dead.
    pub fn ask(&mut self, own: &str, nodes: &mut WatchedNodes, now: Time, actions: &mut Vec<Action>) -> bool {
        self.ask = Timer { wake_at: Time::NEVER, not_before: now + MIN_INTERVAL, requests_in_flight: 0 };
        let proofs = nodes.values().filter_map(|node| Some((node.monitor.proof()?.boot(), node.proven_at?)));
        let proven_at: BTreeMap<BootId, Time> = proofs.collect();
        let ended_at = |peer: &Peer| proven_at.get(&peer.boot).copied();
        let (mut asked, mut is_any_confirmed) = (0, false);
        for (name, node) in nodes.iter_mut().filter(|(_, node)| !node.lease.witnesses.peers.is_empty()) {
            self.ask.wake_at = self.ask.wake_at.min(now + RETRY);
            let Some(due) = node.monitor.detector().next_question().filter(|_| name != own) else { continue };
            if due < now && asked < MAX_QUESTIONS_PER_PASS {
                asked += 1;
                let question = node.monitor.ask_peers(self.boot, ended_at, now);
                actions.extend(question.map(|(question, peers)| Action::AskPeers { question, peers }));
            }
            match node.monitor.detector().next_question() {
                Some(due) => self.wake_after(due),
                None => is_any_confirmed = true,
            }
        }
        is_any_confirmed
    }

    /// Takes a peer's answer. Returns whether the node's proof now waits only for direct reads.
    pub fn record(&mut self, nodes: &mut WatchedNodes, answer: &Answer, now: Time) -> bool {
        let is_ours = answer.question.observer_boot == self.boot && answer.question.asked_at <= now;
        let is_subject = |boot| is_ours && boot == Some(answer.question.boot);
        let Some(node) = nodes.values_mut().find(|node| is_subject(node.boot())) else { return false };
        node.monitor.saw_answer(answer, now);
        let next = node.monitor.detector().next_question();
        next.into_iter().for_each(|due| self.wake_after(due));
        next.is_none()
    }

    fn wake_after(&mut self, due: Time) {
        self.ask.wake_at = self.ask.wake_at.min(due + Duration::from_nanos(1));
    }

    /// Begins a direct read of each Lease whose order is to be passed on, since a stale watch could show an
    /// order that has been withdrawn. One read is good for half of `timeout`, which is `sbdTimeoutSeconds`.
    pub fn confirm_orders(&mut self, nodes: &WatchedNodes, timeout: Duration, now: Time) -> Vec<Action> {
        self.confirm_orders.wake_at = Time::NEVER;
        let mut actions = Vec::new();
        for (name, node) in nodes {
            let is_its_peer = node.lease.witnesses.peers.iter().any(|peer| peer.boot == self.boot);
            if is_its_peer && node.is_ordered() && node.monitor.proof().is_none() {
                self.confirm_orders.wake_at = now + RETRY;
                if node.is_ordered_until < now + timeout / 4 {
                    actions.push(Action::ReadLease(LeaseRequest::for_peer_order(name.clone(), now)));
                }
            }
        }
        self.confirm_orders.requests_in_flight = actions.len();
        actions
    }

    /// Takes the answer to such a read. `lease` is `None` if the read failed.
    pub fn order_read(
        &mut self,
        nodes: &mut WatchedNodes,
        request: &LeaseRequest,
        lease: Option<&LeaseView>,
        timeout: Duration,
    ) {
        self.confirm_orders.request_ended();
        if let (Some(node), Some(lease)) = (nodes.get_mut(&request.node), lease) {
            let is_confirmed = lease.order.is_some() && lease.order == node.boot();
            node.is_ordered_until = if is_confirmed { request.begun + timeout / 2 } else { Time::default() };
        }
    }
}

/// Gives the listener what it should tell each node, and notes when it last heard that node.
pub(super) fn update_listener(nodes: &mut WatchedNodes, listener: &mut Listener) {
    for node in nodes.values_mut().filter(|node| !node.lease.witnesses.peers.is_empty()) {
        let Some(boot) = node.boot() else { continue };
        let is_ordered_until = if node.is_ordered() { node.is_ordered_until } else { Time::default() };
        let slot =
            node.monitor.detector().matching_slot().ok().filter(|_| !node.monitor.is_slot_distrusted());
        listener.tell(boot, is_ordered_until, slot.map(|(promise, _)| promise.stamp));
        node.heard_as_peer_at = listener.heard_at(boot).unwrap_or_default();
    }
}
