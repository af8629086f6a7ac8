//! What a driver tells a [`Node`]: what is asked of it, and how its heartbeats have ended. These methods only
//! take note, and the next [`poll`](Node::poll) acts.

use super::action::{DesiredState, RoundFailed};
use super::new_terms::Shutdown;
use super::state_machine::{Node, Phase};
use crate::mailbox::Mail;
use crate::promise::{BootId, Witness};
use crate::time::Time;

impl Node {
    pub fn set_desired_state(&mut self, desired: DesiredState) {
        if let DesiredState::Join { settings, .. } = &desired {
            self.reset_at_once = settings.reset_at_once;
        }
        // New settings may fix what made arming fail, so try again at once.
        if desired != self.intent.desired && matches!(self.phase, Phase::Unarmed { .. }) {
            self.phase = Phase::Unarmed { not_before: Time::default() };
        }
        self.intent.desired = desired;
    }

    /// Tells the agent to exit. It disarms first, unless the node stays armed for a shutdown.
    pub fn stop(&mut self) {
        let was_stopped = self.intent.is_stopping && self.intent.hand_over_until.is_none();
        if let (Some(heartbeats), false) = (&mut self.heartbeats, was_stopped) {
            heartbeats.must_report_stop = true;
        }
        (self.intent.is_stopping, self.intent.hand_over_until) = (true, None);
    }

    /// Tells the agent to exit, and to leave the running watchdog to another agent that waits for the lock file
    /// (rule N8). If that is not safe within `T`, the node disarms. [`stop`](Self::stop) takes this back.
    pub fn hand_over(&mut self, now: Time) {
        let patience = self.terms().map(|terms| terms.settings.timeout).unwrap_or_default();
        self.intent.hand_over_until.get_or_insert(now + patience);
        self.intent.is_stopping = true;
    }

    /// Says that the machine is shutting down, and what the node should do (rule N9). `None` says that it is
    /// not, or no longer. Before it passes `StayArmed`, the driver must keep others from opening the watchdog.
    pub fn set_shutdown(&mut self, shutdown: Option<Shutdown>) {
        self.intent.shutdown = shutdown;
    }

    /// Takes the result of [`Driver::longest_exact_timeout`](crate::driver::Driver::longest_exact_timeout),
    /// right after [`Call::Arm`](super::Call::Arm) has finished. Without it, the node keeps its watchdog's timeout until it
    /// disarms, and disarms for a shutdown.
    pub fn set_longest_timeout(&mut self, seconds: u16) {
        if let Phase::WatchdogOpen(watchdog) = &mut self.phase {
            watchdog.longest_seconds = seconds;
        }
    }

    /// Brings the next Lease round forward, because the agent has something to report.
    pub fn announce(&mut self) {
        self.heartbeats.iter_mut().for_each(|heartbeats| heartbeats.has_news = true);
    }

    /// Takes an order. One for this boot is final, wherever it was read, and any other is ignored.
    pub fn read_order(&mut self, boot: BootId) {
        let obeys = self.obeys_while_unarmed || self.terms().is_some();
        self.is_ordered |= obeys && boot == self.boot;
    }

    /// Sets whether the node obeys an order while it is not armed, as it does at first. An armed node
    /// always obeys. Turn this off while the settings are unknown, or say that the node is never reset.
    pub fn obey_orders_while_unarmed(&mut self, obeys: bool) {
        self.obeys_while_unarmed = obeys;
    }

    /// Takes the result of a heartbeat. It moves the deadline if it got through and found no order.
    pub fn round_ended(&mut self, witness: Witness, result: Result<Option<Mail>, RoundFailed>, now: Time) {
        if let Ok(Some(Mail::Order(boot))) = result {
            self.read_order(boot);
        }
        let Some(heartbeats) = &mut self.heartbeats else { return };
        let clean = heartbeats.end(witness, result.is_ok(), now).filter(|_| !self.is_ordered);
        clean.into_iter().for_each(|round| heartbeats.record_clean(witness, round));
        if witness == Witness::Device {
            self.is_greeted = clean.is_some() && result == Ok(Some(Mail::Greeting(self.boot)));
        } else {
            self.update_peer_links(now);
            let uses_peers =
                self.witnesses().is_some_and(|set| !set.is_default()) || !self.peers.links.is_empty();
            self.has_just_written_lease = clean.is_some() && uses_peers;
        }
    }

    /// Notes that the API server has refused a Lease round because it is overloaded.
    pub fn note_overload(&mut self, now: Time) {
        self.heartbeats.iter_mut().for_each(|heartbeats| heartbeats.note_overload(now));
    }
}
