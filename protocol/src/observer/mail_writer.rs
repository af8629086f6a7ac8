//! Decides what to write to the nodes' mailboxes: poison pills, greetings, and the clearing of a pill
//! whose order has been withdrawn (rule R2).

use super::events::{Action, LeaseRequest, MailWrite};
use super::short_pass;
use super::timer::Timer;
use super::watched_node::{WatchedNode, WatchedNodes};
use crate::mailbox::Mail;
use crate::promise::BootId;
use crate::time::Time;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

/// Collects the writes into one batch, so that the file lock is taken once for all of them.
#[derive(Clone, Debug, Default)]
pub(super) struct MailWriter {
    pub timer: Timer,
    batch: Vec<MailWrite>,
    /// When the first of the batch's direct reads was answered.
    confirmed_at: Option<Time>,
}

impl MailWriter {
    /// Begins a batch with every mailbox that does not hold what it should. `observer` is the name of the
    /// node that the observer runs on.
    pub fn run(&mut self, observer: &str, nodes: &WatchedNodes, now: Time, actions: &mut Vec<Action>) {
        // The last batch is written first. If reads take longer than a scan, there is always a reason to begin anew.
        if !self.batch.is_empty() {
            return;
        }
        self.timer.wake_at = Time::NEVER;
        let (mut running, mut dead) = (Vec::new(), Vec::new());
        for (name, node) in nodes {
            if node.mail_to_write(observer, node.lease.order).is_none() {
                continue;
            }
            // A stale watch could show an order that has been withdrawn, or miss a new one. So a pill
            // is written or cleared only after a direct read of the Lease.
            if node.lease.order.is_some() || matches!(node.mailbox, Some(Some(Mail::Order(_)))) {
                if node.monitor.proof().is_some() { &mut dead } else { &mut running }.push(name);
            } else {
                // The node has no order, so this is a greeting, which is harmless even if the watch is stale.
                self.add(observer, name.clone(), node, None);
            }
        }
        // The next scan wakes this task for the rest. The pill of a dead node matters only if it was merely paused.
        short_pass::limit(&mut running, now);
        short_pass::limit(&mut dead, now);
        for name in running.into_iter().chain(dead).take(short_pass::MAX_REQUESTS) {
            self.timer.requests_in_flight += 1;
            actions.push(Action::ReadLease(LeaseRequest::for_pill(name.clone(), now)));
        }
    }

    /// Notes that a direct read has been answered, or has failed.
    pub fn read_ended(&mut self, now: Time) {
        self.timer.request_ended();
        // An answer that has added nothing to the batch need not limit its life.
        self.confirmed_at = self.confirmed_at.or(Some(now)).filter(|_| !self.batch.is_empty());
    }

    /// Adds a write to the batch, if the node's mailbox needs one under this order.
    pub fn add(&mut self, observer: &str, name: String, node: &WatchedNode, order: Option<BootId>) {
        let write = node.seat().zip(node.mail_to_write(observer, order));
        self.batch.extend(write.map(|(seat, mail)| MailWrite { node: name, slot: seat.slot, mail }));
    }

    /// Returns the action that writes the batch, once all of its Leases have been read. The batch expires
    /// half of `timeout`, which is `sbdTimeoutSeconds`, after the first answer.
    pub fn flush(&mut self, timeout: Duration, now: Time) -> Option<Action> {
        (self.timer.requests_in_flight == 0 && !self.batch.is_empty()).then(|| {
            self.timer.requests_in_flight = 1;
            let expires = self.confirmed_at.take().unwrap_or(now) + timeout / 2;
            Action::WriteMail { writes: core::mem::take(&mut self.batch), expires }
        })
    }
}
