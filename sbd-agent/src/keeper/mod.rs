//! The thread that keeps this node's promise: it runs [`Node`], and does what that says.
//!
//! It waits only on its inbox. Its channels, metrics and log all take a message without blocking.

mod host;
mod report;
mod witnesses;

use crate::device::Problem;
use crate::lock_file::LockFile;
use crate::metrics::Metrics;
use crate::{Options, lease, sys};
use host::Host;
use report::Reporter;
pub use report::Rest;
use sbd_protocol::mailbox::Mail;
use sbd_protocol::node::{Action, ArmingStatus, DesiredState, Node, RoundFailed, Witness};
use sbd_protocol::{BootId, Promise, State, Terms, Time};
use sbd_service::clock;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;
use tokio::sync::mpsc::UnboundedSender;
use witnesses::Witnesses;

pub enum Input {
    /// What the cluster wants, and why not to arm if that is so.
    DesiredState(DesiredState, Option<Rest>),
    /// Seen on the Lease by the watch.
    Order(BootId),
    DeviceRound(Result<Option<Mail>, Problem>),
    /// The order in the reply.
    LeaseRound(Result<Option<BootId>, RoundFailed>),
    /// The API server has too many requests.
    Overload,
    /// The observer's findings have changed.
    News,
    Stop,
}

pub struct Keeper {
    node: Node,
    host: Host,
    witnesses: Witnesses,
    reporter: Reporter,
    has_joined: bool,
    device_rounds: Sender<Promise>,
    lease_rounds: UnboundedSender<lease::Round>,
    metrics: Arc<Metrics>,
}

impl Keeper {
    pub fn new(
        options: &Options,
        boot: BootId,
        lock: LockFile,
        terms: Option<Terms>,
        device_rounds: Sender<Promise>,
        lease_rounds: UnboundedSender<lease::Round>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let now = clock::now();
        Self {
            reporter: Reporter::new(terms.is_some(), now),
            node: Node::new(options.node_name.clone(), boot, terms, now),
            host: Host::new(options, lock, metrics.clone()),
            has_joined: false,
            witnesses: Witnesses::new(options.device.is_some(), metrics.clone()),
            device_rounds,
            lease_rounds,
            metrics,
        }
    }

    pub fn start(self, inbox: Receiver<Input>) -> std::io::Result<()> {
        std::thread::Builder::new().name("keeper".into()).spawn(move || self.run(&inbox)).map(drop)
    }

    fn run(mut self, inbox: &Receiver<Input>) {
        if let Err(error) = sys::hurry() {
            tracing::warn!(%error, "real-time priority was refused, so the watchdog is fed at the best ordinary one");
        }
        loop {
            inbox.try_iter().for_each(|input| self.receive(input));
            let now = clock::now();
            match self.node.poll(now) {
                Action::Call(call) => {
                    let reply = self.host.make(&call);
                    self.node.finish(&call, reply, clock::now());
                }
                Action::DeviceRound(promise) => {
                    self.witnesses.begin(Witness::Device, now);
                    self.device_rounds.send(promise).ok();
                }
                Action::LeaseRound(mut promise) => {
                    if self.host.is_rehearsal {
                        (promise.promise.state, promise.promise.bound) = (State::Unarmed, Duration::ZERO);
                    }
                    self.witnesses.begin(Witness::Lease, now);
                    let report = self.reporter.send(&self.node, &self.host, &self.witnesses, now);
                    let limit = self.node.lease_round_limit();
                    self.lease_rounds.send(lease::Round { promise, report, limit }).ok();
                }
                Action::Sleep(wake) => self.sleep(inbox, wake, now),
                Action::Exit => return,
            }
        }
    }

    fn sleep(&mut self, inbox: &Receiver<Input>, wake: Time, now: Time) {
        let is_real = !self.host.is_rehearsal;
        self.metrics.set_standing(
            if is_real { self.node.status(now) } else { ArmingStatus::ArmingDisabled },
            self.node.deadline().filter(|_| is_real),
            self.witnesses.has_device && now >= self.node.device_late_at(),
        );
        if self.reporter.has_news(&self.node, &self.host, &self.witnesses, now) {
            self.node.announce();
        } else if let Ok(input) = inbox.recv_timeout(clock::until(wake)) {
            self.receive(input);
        }
    }

    fn receive(&mut self, input: Input) {
        let now = clock::now();
        match input {
            Input::DesiredState(goal, rest) => {
                if let (DesiredState::Join { settings, .. }, Some(Rest::DetectOnly)) = (&goal, rest) {
                    self.host.inspect(settings);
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
            Input::News => self.node.announce(),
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
            || self.has_joined && !matches!(self.reporter.rest, Some(Rest::DetectOnly | Rest::PowerOnly))
    }
}
