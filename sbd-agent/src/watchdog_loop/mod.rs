//! The thread that keeps this node's promise. It runs the protocol's [`Node`] state machine and carries
//! out its actions: feed the watchdog, ask for a heartbeat, or reset the node.
//!
//! This thread must never wait on storage, the network, the log or a lock. It waits only on its inbox.
//! Its channels, metrics and log all accept a message without blocking.

mod boot_state;
mod executor;
mod heartbeat_stats;
mod messages;
mod peer_news;
mod report;
mod shutdown;
mod start;

pub use messages::{DisabledBy, Input, LeaseHeartbeat};
pub use start::{Locked, start};

use crate::boot_note::BootNote;
use crate::lock_file::LockFile;
use crate::metrics::Metrics;
use crate::peers;
use crate::supervisor::Ending;
use crate::watchdog::hidden;
use crate::{options::Options, sys};
use boot_state::BootStateTracker;
use executor::Executor;
use heartbeat_stats::HeartbeatStats;
use peer_news::PeerNews;
use report::Reporter;
use sbd_api::lease::Report;
use sbd_protocol::mailbox::Mail;
use sbd_protocol::node::{
    Action, ArmingStatus, Checkpoint, DesiredState, Node, PeerRound, RoundFailed, Shutdown, Witness,
};
use sbd_protocol::peer::Message;
use sbd_protocol::{BootId, LeasePromise, Peer, Promise, Settings, State, Time, WitnessSet};
use sbd_service::clock;
use shutdown::ShutdownState;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;
use tokio::sync::mpsc::UnboundedSender;

/// The loop's ways to reach the other threads.
pub struct Links {
    pub to_device_thread: Sender<Promise>,
    pub to_lease_task: UnboundedSender<LeaseHeartbeat>,
    pub to_boot_note_task: UnboundedSender<BootNote>,
    pub to_peers: Sender<peers::Request>,
    pub metrics: Arc<Metrics>,
}

struct WatchdogLoop {
    /// The protocol's state machine for this node. It is not the Kubernetes Node.
    node: Node,
    executor: Executor,
    stats: HeartbeatStats,
    reporter: Reporter,
    shutdown: ShutdownState,
    boot_state: BootStateTracker,
    peer_news: PeerNews,
    /// The last settings that this process has received, if any.
    settings: Option<Settings>,
    /// An earlier agent has closed the watchdog for a shutdown, and it still runs.
    has_leftover_watchdog: bool,
    /// The loop has asked for a heartbeat that announces a reset.
    has_announced_reset: bool,
    /// What to tell the supervisor when the loop ends.
    ending: Ending,
    links: Links,
}

impl WatchdogLoop {
    /// `checkpoint` is what an earlier agent of this boot left in the lock file, if anything.
    fn new(
        options: &Options,
        boot: BootId,
        lock: LockFile,
        checkpoint: Option<Checkpoint>,
        follows_crash: bool,
        links: Links,
    ) -> Self {
        let (now, is_hidden) = (clock::now(), hidden::is_hidden(&options.dev_dir));
        let mut shutdown = ShutdownState::new(is_hidden, now);
        // A worker that has crashed in a shutdown has missed the creation of this file.
        let has_nologin = || options.host_run_dir.as_ref().is_some_and(|run| run.join("nologin").exists());
        if is_hidden && checkpoint.is_some() && has_nologin() {
            shutdown.set_nologin(true, now);
        }
        let has_leftover_watchdog = is_hidden && checkpoint.is_none();
        Self {
            reporter: Reporter::new(follows_crash, now),
            node: Node::from_checkpoint(options.node_name.clone(), boot, checkpoint, now),
            executor: Executor::new(options.clone(), lock, links.metrics.clone()),
            stats: HeartbeatStats::new(options.device.is_some()),
            shutdown,
            boot_state: BootStateTracker::new(boot, links.to_boot_note_task.clone()),
            peer_news: PeerNews::default(),
            settings: None,
            has_leftover_watchdog,
            has_announced_reset: false,
            ending: Ending::Stopped,
            links,
        }
    }

    /// Runs until the agent may exit.
    fn run(&mut self, inbox: &Receiver<Input>) -> Ending {
        if let Err(error) = sys::raise_priority(sys::Priority::Watchdog) {
            tracing::warn!(%error, "cannot get real-time priority, so the watchdog is fed at the highest normal priority");
        }
        // The settings may say that this node is never reset, so an unarmed node ignores orders until it has
        // them. Such an order is not lost: the first Lease heartbeat reads it again.
        self.node.obey_orders_while_unarmed(false);
        loop {
            inbox.try_iter().for_each(|input| self.handle(input));
            self.update_shutdown();
            self.executor.store_checkpoint(&self.node);
            let now = clock::now();
            let next_news = self.serve_peers(now);
            let action = self.node.poll(now);
            let next_note = self.boot_state.update(&self.node, &self.reporter, now);
            match action {
                Action::Call(call) => self.executor.execute(&mut self.node, &call),
                Action::DeviceRound(promise) => {
                    self.stats.record_start(Witness::Device, now);
                    // If a heartbeat cannot be sent, it never succeeds, and the watchdog keeps the promise.
                    self.links.to_device_thread.send(promise).ok();
                }
                Action::LeaseRound(promise) => self.begin_lease_heartbeat(promise, now),
                Action::Sleep(_) if self.would_delay_shutdown(now) => return self.ending,
                Action::Sleep(until) => self.idle(
                    inbox,
                    until.min(self.shutdown.next_change(now)).min(next_note).min(next_news),
                    now,
                ),
                Action::Exit => return self.ending,
            }
        }
    }

    /// Sends a heartbeat to the peers if one is due. Returns when news about them is due on the Lease.
    fn serve_peers(&mut self, now: Time) -> Time {
        if let Some(PeerRound { heartbeat, peers, .. }) = self.node.begin_peer_round(now) {
            self.links.to_peers.send(peers::Request { message: Message::Heartbeat(heartbeat), peers }).ok();
        }
        self.peer_news.count_answering_peers(&self.node, self.timeout(), now);
        self.peer_news.announce_if_due(&mut self.node, now)
    }

    /// The SBDConfig's `sbdTimeoutSeconds`. Until it is known, no peer counts as unanswered.
    fn timeout(&self) -> Duration {
        self.settings.as_ref().map_or(Duration::MAX, |settings| settings.timeout)
    }

    fn begin_lease_heartbeat(&mut self, mut promise: LeasePromise, now: Time) {
        // A plain file resets nothing, so the node must not promise that it will reset.
        if self.executor.uses_plain_file {
            (promise.promise.state, promise.promise.bound) = (State::Unarmed, Duration::ZERO);
        }
        self.stats.record_start(Witness::Lease, now);
        let report = self.reporter.compose(&self.node, &self.executor, &self.stats, now);
        self.reporter.log_and_remember(report.clone());
        // The stalls and the lists of peers are added last, so that a change in them causes no early heartbeat.
        let report = Report { stalls: self.stats.stalls, ..report };
        let (timeout, name) = (self.timeout(), |peer: &Peer| peer.node.clone());
        self.shutdown.is_being_reported = self.reporter.is_shutting_down;
        let is_resetting = self.node.may_announce_reset() && self.executor.has_sysrq();
        self.has_announced_reset |= is_resetting;
        let heartbeat = LeaseHeartbeat {
            record: self.node.lease_record(promise),
            answered_peers: self.node.answering_peers(timeout, now).map(name).collect(),
            unanswered_peers: self.node.unanswered_peers(timeout, now).map(name).collect(),
            has_crashed: self.reporter.has_crashed(now),
            arming_problem: report::arming_problem(&report, &self.executor),
            is_resetting,
            limit: self.node.lease_round_limit(),
            report,
        };
        self.links.to_lease_task.send(heartbeat).ok();
    }

    /// Whether a stopping agent waits only to report its stop, although the Lease has the shutdown already. The
    /// network may be gone, and the shutdown would then wait until that heartbeat has timed out.
    fn would_delay_shutdown(&self, now: Time) -> bool {
        let is_reported = self.reporter.is_shutting_down && self.shutdown.is_reported;
        self.reporter.is_stopping && is_reported && self.node.status(now) == ArmingStatus::Idle
    }

    /// Tells the node whether it is shutting down, and lets the shutdown go on once the node is ready for it.
    fn update_shutdown(&mut self) {
        let is_shutting_down = self.shutdown.is_shutting_down(clock::now());
        // The files are restored only while the watchdog is being fed, and not while it is being closed.
        let may_move = is_shutting_down || self.node.checkpoint().is_some();
        let is_moved = may_move && self.executor.set_hidden(is_shutting_down);
        // If systemd could take the watchdog over, no bound can be promised for the shutdown.
        let shutdown = self.shutdown.bound.filter(|_| is_moved).map_or(Shutdown::Disarm, Shutdown::StayArmed);
        self.node.set_shutdown(is_shutting_down.then_some(shutdown));
        self.reporter.is_shutting_down = is_shutting_down;
        if let Some(settings) = self
            .settings
            .as_ref()
            .filter(|_| self.has_leftover_watchdog && self.node.may_stop_leftover_watchdog())
        {
            self.executor.stop_leftover_watchdog(settings);
            self.has_leftover_watchdog = false;
        }
        if self.node.is_ready_for_shutdown() {
            self.shutdown.release_if_reported();
        }
    }

    /// Updates the metrics. Then it asks for an early Lease heartbeat if the agent's status has changed,
    /// and otherwise waits for an input or for the time `until`.
    fn idle(&mut self, inbox: &Receiver<Input>, until: Time, now: Time) {
        let has_real_watchdog = !self.executor.uses_plain_file;
        let status = if has_real_watchdog { self.node.status(now) } else { ArmingStatus::ArmingDisabled };
        let deadline = if has_real_watchdog { self.node.deadline() } else { None };
        let is_device_late = self.stats.has_device && now >= self.node.device_late_at();
        self.links.metrics.set_status(status, deadline, is_device_late);
        let (default, are_peers_late) = (WitnessSet::default(), now >= self.node.peers_late_at());
        let witnesses = self.node.witnesses().unwrap_or(&default);
        self.links.metrics.peer_witness.set_witnesses(witnesses, self.stats.has_device, are_peers_late);
        let report = self.reporter.compose(&self.node, &self.executor, &self.stats, now);
        if report != self.reporter.last {
            self.reporter.log_and_remember(report);
            self.node.announce();
        } else if let Ok(input) = inbox.recv_timeout(clock::until(until)) {
            self.handle(input);
        }
    }

    fn handle(&mut self, input: Input) {
        let now = clock::now();
        match input {
            Input::DesiredState(desired, disabled_by) => {
                if let DesiredState::Join { seat, settings, .. } = &desired {
                    (self.settings, self.peer_news.slot) = (Some(settings.clone()), seat.slot);
                    if disabled_by == Some(DisabledBy::DetectOnly) {
                        self.executor.inspect_watchdog(settings);
                    }
                }
                let never_resets =
                    matches!(disabled_by, Some(DisabledBy::DetectOnly | DisabledBy::PowerOnly));
                self.node.obey_orders_while_unarmed(self.settings.is_some() && !never_resets);
                self.reporter.disabled_by = disabled_by;
                self.node.set_desired_state(desired);
            }
            Input::Order(boot) => self.node.read_order(boot),
            Input::DeviceHeartbeat(result) => {
                self.stats.set_device_error(result.as_ref().err());
                self.finish_heartbeat(Witness::Device, result.map_err(|_| RoundFailed), now);
            }
            Input::DeviceWarning(warning) => self.stats.device_warning = Some(warning),
            Input::LeaseHeartbeat(result) => {
                if self.reporter.disabled_by == Some(DisabledBy::DetectOnly) {
                    self.executor.inspect_watchdog_again(now);
                }
                if result.is_ok() {
                    self.shutdown.is_reported = self.shutdown.is_being_reported;
                }
                self.finish_heartbeat(Witness::Lease, result.map(|order| order.map(Mail::Order)), now)
            }
            Input::PeerOffer(offer) => self.node.offer_peers(offer, now),
            Input::PeerAcks(acks) => acks.iter().for_each(|ack| self.node.peer_acknowledged(ack, now)),
            Input::PeerStatusChanged => self.peer_news.announce_soon(now),
            Input::ApiOverloaded => self.node.note_overload(now),
            Input::FindingsChanged => self.node.announce(),
            Input::ShutdownBound(bound) => self.shutdown.bound = bound,
            Input::LogindShutdown(delay_lock) => self.shutdown.set_logind(Some(delay_lock)),
            Input::LogindIdle => self.shutdown.set_logind(None),
            Input::NoLogin(exists) => self.shutdown.set_nologin(exists, now),
            Input::HandOver { can_resume } => {
                self.ending = Ending::HandedOver;
                if can_resume { self.node.hand_over(now) } else { self.node.stop() }
            }
            Input::Stop => {
                self.reporter.is_stopping = true;
                self.node.stop();
            }
        }
    }

    fn finish_heartbeat(&mut self, witness: Witness, result: Result<Option<Mail>, RoundFailed>, now: Time) {
        self.stats.has_peers = self.node.witnesses().is_some_and(|witnesses| !witnesses.peers.is_empty());
        self.stats.record_end(witness, result.is_ok(), &self.links.metrics, now);
        self.node.round_ended(witness, result, now);
    }
}
