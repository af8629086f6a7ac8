//! The observer's state machine: it routes each event, and runs each task when its timer is due.

use super::events::{Action, Config, Event, Finding, LeaseRequest, LeaseView, MAX_FINDINGS};
use super::events::{RemediationView, Slots, WriteError};
use super::evidence::{self, EvidenceWriter, NewEvidence};
use super::failure_detector::{DirectRead, NoProofReason};
use super::freshness::Freshness;
use super::mail_writer::MailWriter;
use super::peer_silence::PeerFinding;
use super::peer_tasks::{self, PeerTasks};
use super::timer::{IDLE, RETRY, Timer};
use super::watched_node::{WatchedNode, WatchedNodes};
use crate::mailbox::Mail;
use crate::peer::Listener;
use crate::promise::{BootId, DeviceId, Seat};
use crate::time::Time;
use crate::witness_set::WitnessSet;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

/// The least time between two reads of the device, so that a burst of events cannot flood the storage.
const MIN_SCAN_INTERVAL: Duration = Duration::from_millis(50);

/// One agent's observer. Its driver passes each event to [`handle`](Self::handle), and carries out
/// the actions that this returns.
#[derive(Clone, Debug)]
pub struct Observer {
    /// The name of the node that the observer runs on.
    name: String,
    /// The device that it reads. This is [`Seat::NO_DEVICE`] in a diskless config.
    device: DeviceId,
    config: Config,
    nodes: WatchedNodes,
    /// The watch has brought every Lease. The device is not read before that.
    are_leases_listed: bool,
    /// Fires to read the Leases of nodes that have been silent for long enough.
    confirm_silence: Timer,
    /// Fires to begin a scan, which is one read of all the slots on the device.
    scan: Timer,
    scan_begun: Time,
    /// Fires when a read of the device has taken so long that the findings must be withdrawn. The findings
    /// are what this observer reports about the other nodes, on its own Lease.
    scan_late_at: Time,
    /// Writes greetings, and the poison pills that carry orders, to the mailboxes on the device.
    mail: MailWriter,
    peers: PeerTasks,
    /// Records proofs in remediations.
    evidence: EvidenceWriter,
    /// The actions that the current call of [`handle`](Self::handle) will return.
    actions: Vec<Action>,
}

impl Observer {
    /// `name` and `boot` are those of the node that the observer runs on.
    pub fn new(name: String, boot: BootId, device: DeviceId, config: Config) -> Self {
        Self {
            name,
            device,
            config,
            nodes: WatchedNodes::new(),
            are_leases_listed: false,
            confirm_silence: Timer::default(),
            scan: Timer { not_before: Time::NEVER, ..Timer::default() },
            scan_begun: Time::default(),
            scan_late_at: Time::NEVER,
            mail: MailWriter::default(),
            peers: PeerTasks::new(boot),
            evidence: EvidenceWriter::default(),
            actions: Vec::new(),
        }
    }

    /// Takes one event. The driver must read `now` after the event, and before it begins the actions.
    /// Otherwise a silence could be counted from too early, or a read could seem newer than it is.
    pub fn handle(&mut self, event: Event, now: Time) -> Vec<Action> {
        self.apply(event, now);
        if self.scan.requests_in_flight > 0 && self.scan_late_at == Time::NEVER && self.peers.are_in_use() {
            // The read has hung since before any node had peers.
            self.scan_late_at = now;
        }
        if now >= self.scan_late_at {
            // Nodes that have peers can be proven dead while the read hangs, so the findings go on changing.
            self.scan_late_at = if self.peers.are_in_use() { now + RETRY } else { Time::NEVER };
            self.publish_without_device();
        }
        if now >= self.peers.ask.due() && self.peers.ask(&self.name, &mut self.nodes, now, &mut self.actions)
        {
            self.confirm_silence.wake();
        }
        if now >= self.peers.confirm_orders.due() {
            self.actions.extend(self.peers.confirm_orders(&self.nodes, self.config.settings.timeout, now));
        }
        if now >= self.confirm_silence.due() {
            self.read_leases_of_silent_nodes(now);
        }
        if now >= self.scan.due() {
            self.begin_scan(now);
        }
        if now >= self.mail.timer.due() {
            self.mail.run(&self.name, &self.nodes, now, &mut self.actions);
        }
        self.actions.extend(self.mail.flush(self.config.settings.timeout, now));
        if now >= self.evidence.timer.due() {
            self.actions.extend(self.evidence.run(&self.nodes, self.config.is_automatic, now));
        }
        core::mem::take(&mut self.actions)
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// When to pass in [`Event::Timeout`]. Every event may change this.
    pub fn next_timeout(&self) -> Time {
        let timers = [&self.confirm_silence, &self.scan, &self.mail.timer, &self.evidence.timer];
        let timers = timers.into_iter().chain([&self.peers.ask, &self.peers.confirm_orders]);
        timers.map(Timer::due).fold(self.scan_late_at, Time::min)
    }

    /// What to write into this remediation. The driver asks after it has read the remediation, so that
    /// a proof that was cancelled meanwhile is not recorded.
    pub fn new_evidence(&self, remediation: &RemediationView) -> Option<NewEvidence> {
        NewEvidence::of(&self.nodes, remediation)
    }

    /// Carries out [`Action::UpdateListener`].
    pub fn update_listener(&mut self, listener: &mut Listener) {
        peer_tasks::update_listener(&mut self.nodes, listener);
    }

    /// The nodes whose peers keep them from being proven dead, each with its name and its boot.
    pub fn peer_findings(&self) -> impl Iterator<Item = (&str, BootId, PeerFinding)> {
        let nodes = self.nodes.iter().filter(|(_, node)| !node.lease.witnesses.peers.is_empty());
        nodes
            .filter_map(|(name, node)| Some((&**name, node.boot()?, node.monitor.detector().peer_finding()?)))
    }

    /// The witnesses that a node's Lease names.
    pub fn witnesses_of(&self, node: &str) -> Option<&WitnessSet> {
        Some(&self.nodes.get(node)?.lease.witnesses)
    }

    /// The slots of the nodes on this device that have no order. A drill may write to their mailboxes.
    pub fn slots_without_order(&self) -> impl Iterator<Item = u16> {
        let seats =
            self.nodes.values().filter(|node| node.lease.order.is_none()).filter_map(WatchedNode::seat);
        seats.filter(|seat| seat.device == self.device).map(|seat| seat.slot)
    }

    /// Stores what the event says, and wakes each task that now has work.
    fn apply(&mut self, event: Event, now: Time) {
        match event {
            Event::Timeout => {}
            Event::ConfigChanged(config) => self.config = config,
            Event::LeaseChanged(name, None) => {
                self.nodes.remove(&name);
                self.actions.push(Action::SetHeardMetric(name, None));
            }
            Event::LeaseChanged(name, Some(lease)) => {
                self.peers.saw_lease(&lease, now);
                let is_own = name == self.name;
                let node = self.nodes.entry(name).or_default();
                node.is_own = is_own;
                node.saw_lease(lease, now);
                self.confirm_silence.wake_after(node.monitor.due());
                // A node arms only after an observer has seen its slot and greeted it, so scan at once.
                if node.awaits_greeting() {
                    self.scan.wake();
                }
                if node.lease.order.is_some() {
                    self.mail.timer.wake();
                }
            }
            // The watch lists again after each failure, and only its first list matters.
            Event::LeasesListed if self.are_leases_listed => {}
            Event::LeasesListed => {
                (self.are_leases_listed, self.scan.not_before) = (true, now);
                self.distrust_slots_reported_stale();
            }
            Event::RemediationChanged(key, remediation) => {
                self.evidence.remediations.remove(&key);
                self.evidence.remediations.extend(remediation.map(|remediation| (key, remediation)));
                self.evidence.timer.wake();
            }
            Event::RemediationsListed => self.evidence.is_listed = true,
            Event::PeerAnswered(answer) => {
                if self.peers.record(&mut self.nodes, &answer, now) {
                    self.confirm_silence.wake();
                }
            }
            Event::LeaseRead(request, lease) if request.is_for_acks => {
                self.peers.order_read(
                    &mut self.nodes,
                    &request,
                    lease.as_ref(),
                    self.config.settings.timeout,
                );
                self.actions.push(Action::UpdateListener);
            }
            Event::LeaseRead(request, lease) if request.is_for_mail => {
                // This read confirms an order before its pill is written or cleared. If it failed, no retry is
                // scheduled, as the next scan wakes the task again.
                if let (Some(node), Some(lease)) = (self.nodes.get(&request.node), lease)
                    && node.seat().is_some_and(|seat| seat.device == self.device)
                {
                    self.mail.add(&self.name, request.node, node, lease.order);
                }
                self.mail.read_ended(now);
            }
            Event::LeaseRead(request, lease) => {
                self.confirm_silence.request_ended();
                match lease {
                    Some(lease) => self.on_silent_lease_read(&request, lease, now),
                    None => self.confirm_silence.back_off(now),
                }
            }
            Event::DeviceRead { slots, is_replaced } => {
                if is_replaced {
                    // What was read from another file says nothing about this one.
                    self.nodes.values_mut().for_each(|node| node.monitor.forget_slot());
                }
                (self.scan.requests_in_flight, self.scan_late_at) = (0, Time::NEVER);
                match slots {
                    Some(slots) => self.end_scan(Some(&slots), now),
                    None => self.publish_without_device(),
                }
            }
            Event::MailWritten { written, is_complete } => {
                self.mail.timer.request_ended();
                if !is_complete {
                    self.mail.timer.back_off(now);
                }
                for write in written {
                    let Some(node) = self.nodes.get_mut(&write.node) else { continue };
                    node.mailbox = Some(write.mail);
                    if let Some(Mail::Order(boot)) = write.mail {
                        node.pill = Some((boot, now));
                        self.evidence.timer.wake();
                    }
                }
            }
            Event::NodeRead { node, boot, fenced_boot, is_excluded } => {
                let (watched, unfenced_boot) =
                    (self.nodes.get_mut(&node), boot.filter(|_| boot != fenced_boot));
                match watched
                    .and_then(|watched| evidence::boot_to_open(watched, unfenced_boot, is_excluded, now))
                {
                    Some(boot) => self.actions.push(Action::OpenRemediation(node, boot)),
                    None => self.evidence.timer.request_ended(),
                }
            }
            Event::EvidenceWritten { node, result } => {
                self.evidence.timer.request_ended();
                if result == Err(WriteError::Failed) {
                    self.evidence.timer.back_off(now);
                }
                // The write may have been for a new remediation. After a failure or a conflict, open it again soon.
                if let Some(node) = self.nodes.get_mut(&node).filter(|_| result.is_err()) {
                    node.open_not_before = now;
                }
            }
        }
    }

    /// A new observer has no history of its own, so it distrusts each slot that another reports as stale.
    fn distrust_slots_reported_stale(&mut self) {
        // The last report of an observer that has been ordered to reset may be of any age.
        let others = self.nodes.values().filter(|node| node.lease.order.is_none());
        let findings = others.flat_map(|node| node.lease.findings.iter().flatten());
        let stale =
            findings.filter(|(_, finding)| **finding == Finding::Unprovable(NoProofReason::SlotStale));
        let stale_slots: Vec<u16> = stale.map(|(slot, _)| *slot).collect();
        for node in self.nodes.values_mut() {
            if node.seat().is_some_and(|seat| stale_slots.contains(&seat.slot)) {
                node.monitor.distrust_slot();
            }
        }
    }

    /// Begins a direct read of the Lease of each other node whose proof is due.
    fn read_leases_of_silent_nodes(&mut self, now: Time) {
        let timer = &mut self.confirm_silence;
        timer.wake_at = now + IDLE;
        for (name, node) in self.nodes.iter().filter(|(_, node)| !node.is_own) {
            match node.monitor.due() {
                Some(due) if due < now => {
                    timer.requests_in_flight += 1;
                    timer.wake_at = timer.wake_at.min(now + RETRY);
                    self.actions.push(Action::ReadLease(LeaseRequest::for_silence(name.clone(), now)));
                }
                // The read must begin after `due`, and not at it.
                Some(due) => timer.wake_at = timer.wake_at.min(due + Duration::from_nanos(1)),
                None => {}
            }
        }
    }

    /// Takes the direct read of a silent node's Lease. That makes the proof, or leads to a read of its slot.
    fn on_silent_lease_read(&mut self, request: &LeaseRequest, lease: LeaseView, now: Time) {
        let Some(node) = self.nodes.get_mut(&request.node) else { return };
        // Skip a read that began before the watch's latest Lease arrived. `read_lease` makes the same check.
        if node.monitor.detector().lease_since() <= request.begun {
            self.peers.saw_lease(&lease, now);
            node.saw_lease(lease.clone(), now);
        }
        node.monitor.read_lease(DirectRead { begun: request.begun, ended: now, value: lease.promise });
        if node.monitor.awaits_slot() {
            self.scan.wake();
        }
        announce_new_proof(node, &mut self.evidence.timer, &mut self.actions, now);
    }

    /// Asks for a read of the slots, up to the last one in use. Without a device, the scan ends at once.
    fn begin_scan(&mut self, now: Time) {
        (self.scan_begun, self.scan.wake_at) = (now, now + self.config.scan_interval);
        if self.device == Seat::NO_DEVICE {
            self.scan.not_before = self.scan.wake_at;
            return self.end_scan(None, now);
        }
        (self.scan.not_before, self.scan.requests_in_flight) = (now + MIN_SCAN_INTERVAL, 1);
        self.scan_late_at = now + self.config.settings.pace.late;
        let last_slot = self.nodes.values().filter_map(|node| Some(node.seat()?.slot)).max();
        self.actions.push(Action::ReadDevice { slots: last_slot.map_or(0, |last| last.saturating_add(1)) });
    }

    /// Passes each node what was read from its slot, completes the proofs that this allows, and publishes the findings.
    /// `slots` is `None` in a diskless config.
    fn end_scan(&mut self, slots: Option<&Slots>, now: Time) {
        // The slots together show whether this read was current.
        let (mut scanned, mut freshness) = (Vec::with_capacity(self.nodes.len()), Freshness::default());
        for (name, node) in &mut self.nodes {
            let Some(seat) = node.seat().filter(|seat| seat.device == self.device) else { continue };
            if let Some(slots) = slots {
                let Some((promise, mailbox)) = slots.get(usize::from(seat.slot)) else { continue };
                node.saw_slot(
                    DirectRead { begun: self.scan_begun, ended: now, value: promise.clone() },
                    *mailbox,
                );
                self.confirm_silence.wake_after(node.monitor.due());
            }
            freshness.add_monitor(&node.monitor, node.is_own);
            scanned.push((name, seat.slot, node));
        }
        let (settings, mut findings) = (&self.config.settings, Vec::new());
        for (name, slot, node) in scanned {
            node.monitor.conclude(&freshness);
            announce_new_proof(node, &mut self.evidence.timer, &mut self.actions, now);
            findings.extend(node.finding(settings, now).map(|finding| (slot, finding)));
            // A live node sends a heartbeat at least every `lease_alone`, and one may take as long as `late`.
            let is_heard = node.silence(now) <= settings.pace.lease_alone + settings.pace.late;
            if node.heard_metric.replace(is_heard) != Some(is_heard) {
                self.actions.push(Action::SetHeardMetric(name.clone(), Some(is_heard)));
            }
        }
        self.publish(Some(findings));
        self.mail.timer.wake();
    }

    /// Withdraws the findings, because a read of the device has failed or is late. If the observer's own node no
    /// longer relies on the device, it goes on reporting, since it can prove the death of other such nodes.
    fn publish_without_device(&mut self) {
        let goes_on = self.nodes.get(&self.name).is_some_and(|own| own.lease.witnesses.drops_device);
        let findings = self.nodes.values().filter_map(|node| {
            Some((
                node.seat().filter(|seat| seat.device == self.device)?.slot,
                node.finding_without_device()?,
            ))
        });
        self.publish(goes_on.then(|| findings.collect()));
    }

    fn publish(&mut self, findings: Option<Vec<(u16, Finding)>>) {
        self.actions.push(Action::PublishFindings(findings.map(|mut findings| {
            // If there are too many, dead nodes are left out first, as their remediations show them too.
            findings.sort_by_key(|(_, finding)| matches!(finding, Finding::Dead(_)));
            findings.into_iter().take(MAX_FINDINGS).collect()
        })));
        self.actions.extend(self.peers.are_in_use().then_some(Action::UpdateListener));
    }
}

/// If the node's monitor has just made a proof, notes the time, logs it and has it recorded.
fn announce_new_proof(node: &mut WatchedNode, evidence: &mut Timer, actions: &mut Vec<Action>, now: Time) {
    if let (Some(proof), None) = (node.monitor.proof(), node.proven_at) {
        node.proven_at = Some(now);
        actions.push(Action::LogProof(proof.clone()));
        evidence.wake();
    }
}
