//! The thread that keeps this node's promise: it runs [`Node`], and does what that says.
//!
//! It waits only on its inbox. Its channels, metrics and log all take a message without blocking.

mod executor;
mod heartbeat_stats;
mod report;

use crate::device::DeviceError;
use crate::lock_file::LockFile;
use crate::metrics::Metrics;
use crate::{Options, lease_heartbeat, sys};
use executor::Executor;
use heartbeat_stats::HeartbeatStats;
pub use report::DisabledBy;
use report::Reporter;
use sbd_protocol::mailbox::Mail;
use sbd_protocol::node::{Action, ArmingStatus, DesiredState, Node, RoundFailed, Witness};
use sbd_protocol::{BootId, Promise, State, Terms, Time};
use sbd_service::clock;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;
use tokio::sync::mpsc::UnboundedSender;

pub enum Input {
    /// What the cluster wants, and why not to arm if that is so.
    DesiredState(DesiredState, Option<DisabledBy>),
    /// Seen on the Lease by the watch.
    Order(BootId),
    DeviceRound(Result<Option<Mail>, DeviceError>),
    /// The order in the reply.
    LeaseRound(Result<Option<BootId>, RoundFailed>),
    /// The API server has too many requests.
    Overload,
    /// The observer's findings have changed.
    FindingsChanged,
    Stop,
}

pub struct WatchdogLoop {
    node: Node,
    executor: Executor,
    witnesses: HeartbeatStats,
    reporter: Reporter,
    has_joined: bool,
    device_rounds: Sender<Promise>,
    lease_rounds: UnboundedSender<lease_heartbeat::Round>,
    metrics: Arc<Metrics>,
}

impl WatchdogLoop {
    pub fn new(
        options: &Options,
        boot: BootId,
        lock: LockFile,
        terms: Option<Terms>,
        device_rounds: Sender<Promise>,
        lease_rounds: UnboundedSender<lease_heartbeat::Round>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let now = clock::now();
        Self {
            reporter: Reporter::new(terms.is_some(), now),
            node: Node::new(options.node_name.clone(), boot, terms, now),
            executor: Executor::new(options, lock, metrics.clone()),
            has_joined: false,
            witnesses: HeartbeatStats::new(options.device.is_some(), metrics.clone()),
            device_rounds,
            lease_rounds,
            metrics,
        }
    }

    pub fn start(self, inbox: Receiver<Input>) -> std::io::Result<()> {
        std::thread::Builder::new().name("keeper".into()).spawn(move || self.run(&inbox)).map(drop)
    }

    fn run(mut self, inbox: &Receiver<Input>) {
        if let Err(error) = sys::raise_priority() {
            tracing::warn!(%error, "real-time priority was refused, so the watchdog is fed at the best ordinary one");
        }
        loop {
            inbox.try_iter().for_each(|input| self.receive(input));
            let now = clock::now();
            match self.node.poll(now) {
                Action::Call(call) => {
                    let reply = self.executor.make(&call);
                    self.node.finish(&call, reply, clock::now());
                }
                Action::DeviceRound(promise) => {
                    self.witnesses.begin(Witness::Device, now);
                    self.device_rounds.send(promise).ok();
                }
                Action::LeaseRound(mut promise) => {
                    if self.executor.is_rehearsal {
                        (promise.promise.state, promise.promise.bound) = (State::Unarmed, Duration::ZERO);
                    }
                    self.witnesses.begin(Witness::Lease, now);
                    let report = self.reporter.send(&self.node, &self.executor, &self.witnesses, now);
                    let limit = self.node.lease_round_limit();
                    self.lease_rounds.send(lease_heartbeat::Round { promise, report, limit }).ok();
                }
                Action::Sleep(wake) => self.sleep(inbox, wake, now),
                Action::Exit => return,
            }
        }
    }

    fn sleep(&mut self, inbox: &Receiver<Input>, wake: Time, now: Time) {
        let is_real = !self.executor.is_rehearsal;
        self.metrics.set_standing(
            if is_real { self.node.status(now) } else { ArmingStatus::ArmingDisabled },
            self.node.deadline().filter(|_| is_real),
            self.witnesses.has_device && now >= self.node.device_late_at(),
        );
        if self.reporter.has_news(&self.node, &self.executor, &self.witnesses, now) {
            self.node.announce();
        } else if let Ok(input) = inbox.recv_timeout(clock::until(wake)) {
            self.receive(input);
        }
    }

    fn receive(&mut self, input: Input) {
        let now = clock::now();
        match input {
            Input::DesiredState(goal, rest) => {
                if let (DesiredState::Join { settings, .. }, Some(DisabledBy::DetectOnly)) = (&goal, rest) {
                    self.executor.inspect(settings);
                }
                self.has_joined |= matches!(goal, DesiredState::Join { .. });
                self.reporter.rest = rest;
                self.node.set_desired_state(goal);
            }
            Input::Order(boot) if self.obeys() => self.node.read_order(boot),
            Input::Order(_) => {}
            Input::DeviceRound(result) => {
                let result = self.witnesses.note_problem(result);
                self.round_ended(Witness::Device, result, now);
            }
            Input::LeaseRound(result) => {
                self.round_ended(Witness::Lease, result.map(|it| it.map(Mail::Order)), now)
            }
            Input::Overload => self.node.note_overload(now),
            Input::FindingsChanged => self.node.announce(),
            Input::Stop => {
                self.reporter.is_stopping = true;
                self.node.stop();
            }
        }
    }

    fn round_ended(&mut self, witness: Witness, result: Result<Option<Mail>, RoundFailed>, now: Time) {
        self.witnesses.end(witness, result.is_ok(), now);
        let obeys = self.obeys();
        let result = result.map(|mail| mail.filter(|mail| obeys || !matches!(mail, Mail::Order(_))));
        self.node.round_ended(witness, result, now);
    }

    /// An order that comes before the settings is read again in the first Lease round.
    fn obeys(&self) -> bool {
        self.node.terms().is_some()
            || self.has_joined
                && !matches!(self.reporter.rest, Some(DisabledBy::DetectOnly | DisabledBy::PowerOnly))
    }
}
