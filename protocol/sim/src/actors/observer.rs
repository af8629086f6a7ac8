//! Drives the protocol's [`Observer`] on the simulated API, storage and network, as the agent does on real ones.

use crate::check;
use crate::executor::Notify;
use crate::io::storage::{self, Write};
use crate::io::{api, datagrams};
use crate::journal;
use crate::state::agent::{AgentState, Input};
use crate::state::api_objects::ApiObjects;
use crate::state::disks::Disks;
use crate::state::network::node_of;
use crate::violation::Rule;
use crate::world::{Process, World};
use sbd_protocol::node::DesiredState;
use sbd_protocol::observer::WriteError;
use sbd_protocol::observer::{Action, Config, Event, LeaseView, MailWrite, Observer, RemediationView, Slots};
use sbd_protocol::peer::Message;
use sbd_protocol::remediation::{Origin, RemediationFacts, RemediationId};
use sbd_protocol::{BootId, DeviceId, Seat, Settings, Time, WitnessSet};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

/// The default `peerCheckInterval`.
const SCAN_INTERVAL: Duration = Duration::from_millis(500);

/// The divisors for [`Driver::maybe_stall`]. Reads of the device are so frequent that they stall less often.
const FULL_RATE: u16 = 1;
const TWENTIETH_OF_RATE: u16 = 20;

/// Passes events to one observer, and carries out its actions.
struct Driver {
    process: Process,
    /// The node that the observer runs on.
    host: usize,
    agent: Rc<AgentState>,
    device: DeviceId,
    observer: RefCell<Observer>,
    /// Wakes the timer task when an event has moved the next timeout forward.
    timeout_changed: Notify,
    /// When the timer task will next wake by itself, on the observer's clock.
    sleeps_until: Cell<Time>,
    /// For each node, the objects that the watch last delivered.
    watched: Vec<RefCell<Option<Rc<ApiObjects>>>>,
}

/// Starts the observer of the agent on `host`. Like the real one, it reads only the device that was
/// configured when its agent started.
pub fn start(process: &Process, host: usize, boot: BootId, agent: Rc<AgentState>) {
    let (setup, device) = (&process.setup, process.setup.seat(process.device.get(), host).device);
    let observer =
        Observer::new(setup.node_name(host), boot, device, config(process, setup.settings(setup.timeout)));
    let driver = Rc::new(Driver {
        process: process.clone(),
        host,
        agent,
        device,
        observer: observer.into(),
        timeout_changed: Notify::default(),
        sleeps_until: Time::NEVER.into(),
        watched: process.nodes().map(|_| RefCell::default()).collect(),
    });
    for node in process.nodes() {
        let driver = driver.clone();
        api::watch(process, node, move |objects| driver.on_watch(node, objects));
    }
    if driver.agent.listener.is_some() {
        process.spawn(driver.clone().read_answers());
    }
    process.spawn(driver.run_timer());
}

fn config(world: &World, settings: Settings) -> Config {
    Config { settings, scan_interval: SCAN_INTERVAL, is_automatic: world.setup.is_automatic }
}

/// The first release sees no witnesses, and no promise in a record that it refuses.
fn lease_view(objects: &ApiObjects, is_first_release: bool) -> Option<LeaseView> {
    let lease = objects.lease.value.clone()?;
    Some(LeaseView {
        promise: lease.promise.filter(|_| !(is_first_release && lease.is_refused_by_first_release)),
        witnesses: if is_first_release { WitnessSet::default() } else { WitnessSet::clone(&lease.witnesses) },
        order: lease.order,
        is_in_maintenance: objects.node.value.as_ref().is_some_and(|node| node.is_resting),
        is_detect_only: false,
        findings: lease.findings,
    })
}

/// The simulator does not keep the time of a pill, so no remediation lacks it.
fn remediation_view(node: &str, remediation: &RemediationFacts) -> Option<RemediationView> {
    let boot = remediation.record.target.map(|target| target.boot).or(remediation.asked)?;
    let lacks_proof = remediation.proof.is_none();
    let view = RemediationView { node: node.into(), boot, lacks_proof, lacks_pill_time: false };
    (!remediation.record.stage.is_final()).then_some(view)
}

impl Driver {
    fn handle(self: &Rc<Self>, event: Event) {
        let actions = self.observer.borrow_mut().handle(event, self.process.local_now());
        for action in actions {
            self.begin(action);
        }
        if self.observer.borrow().next_timeout() < self.sleeps_until.get() {
            self.process.executor.notify(&self.timeout_changed);
        }
    }

    /// Passes in [`Event::Timeout`] whenever the observer has asked for it.
    async fn run_timer(self: Rc<Self>) {
        let process = &self.process;
        loop {
            // This task is awake, so `handle` has no need to notify it.
            self.sleeps_until.set(Time::default());
            self.handle(Event::Timeout);
            let timeout = self.observer.borrow().next_timeout();
            if timeout <= process.local_now() {
                let message = "the observer asks to sleep until a time that has passed";
                return process.report_violation(Rule::Progress, self.host, message);
            }
            self.sleeps_until.set(timeout);
            process.executor.wait(&self.timeout_changed, process.clock.true_time(timeout)).await;
        }
    }

    /// Passes in each answer that a peer sends.
    async fn read_answers(self: Rc<Self>) {
        loop {
            self.process.executor.wait(&self.agent.has_answers, Time::NEVER).await;
            self.maybe_stall(TWENTIETH_OF_RATE).await;
            self.agent.answers.take().into_iter().for_each(|answer| self.handle(Event::PeerAnswered(answer)));
        }
    }

    /// Turns one node's objects into the events that the real watches would bring.
    fn on_watch(self: &Rc<Self>, node: usize, objects: Rc<ApiObjects>) {
        let (name, old) =
            (self.process.setup.node_name(node), self.watched[node].replace(Some(objects.clone())));
        if let DesiredState::Join { settings, .. } = &objects.desired_state
            && node == self.host
            && *settings != self.observer.borrow().config().settings
        {
            self.handle(Event::ConfigChanged(config(&self.process, settings.clone())));
        }
        let versions = |objects: &ApiObjects| (objects.lease.version, objects.node.version);
        if old.as_deref().map(versions) != Some(versions(&objects)) {
            self.handle(Event::LeaseChanged(name.clone(), lease_view(&objects, self.agent.is_first_release)));
        }
        let old_remediations = old.as_ref().map_or(&[][..], |old| &old.remediations);
        let key = |id: RemediationId| (String::new(), id.to_string());
        for gone in
            old_remediations.iter().map(|old| old.value.id).filter(|&id| objects.remediation(id).is_none())
        {
            self.handle(Event::RemediationChanged(key(gone), None));
        }
        for new in &objects.remediations {
            if old
                .as_ref()
                .and_then(|old| old.remediation(new.value.id))
                .is_none_or(|old| old.version != new.version)
            {
                self.handle(Event::RemediationChanged(
                    key(new.value.id),
                    remediation_view(&name, &new.value),
                ));
            }
        }
        if old.is_none() && self.watched.iter().all(|objects| objects.borrow().is_some()) {
            self.handle(Event::LeasesListed);
            self.handle(Event::RemediationsListed);
        }
    }

    /// Starts a task for an action that does I/O, and carries out any other at once.
    fn begin(self: &Rc<Self>, action: Action) {
        let (process, driver) = (&self.process, self.clone());
        match action {
            Action::ReadLease(request) => self.spawn_request(async move {
                let node = driver.index_of(&request.node);
                let read = api::get(&driver.process, node).await;
                driver.maybe_stall(FULL_RATE).await;
                let watched = driver.watched[node].borrow().as_ref().map(|watched| watched.promise());
                if read.as_ref().is_ok_and(|read| Some(read.promise()) != watched) {
                    driver.process.count("direct reads that found a heartbeat the watch had missed");
                }
                let view = read.ok().map(|objects| lease_view(&objects, driver.agent.is_first_release));
                Event::LeaseRead(request, view.map(Option::unwrap_or_default))
            }),
            Action::ReadDevice { slots } => self.spawn_request(async move {
                let read =
                    storage::read(&driver.process, driver.host, |disks| driver.read_slots(disks, slots))
                        .await;
                driver.maybe_stall(TWENTIETH_OF_RATE).await;
                Event::DeviceRead { slots: read.ok(), is_replaced: false }
            }),
            Action::WriteMail { writes, expires } => {
                self.spawn_request(async move { driver.write_mail(writes, expires).await })
            }
            Action::ReadNode(node) => self.spawn_request(async move {
                let Ok(objects) = api::get(&driver.process, driver.index_of(&node)).await else {
                    return Event::EvidenceWritten { node, result: Err(WriteError::Failed) };
                };
                let found = objects.node.value.clone().unwrap_or_default();
                Event::NodeRead {
                    node,
                    boot: found.boot,
                    fenced_boot: found.fenced,
                    is_excluded: found.is_excluded,
                }
            }),
            Action::OpenRemediation(node, boot) => self.spawn_request(async move {
                Event::EvidenceWritten { result: driver.open_remediation(&node, boot).await, node }
            }),
            Action::RecordEvidence(node, (_, id)) => self.spawn_request(async move {
                let id: RemediationId = id.parse().expect("the key was made from an id");
                let result = driver.record_proof(&node, |remediation| remediation.id == id).await;
                Event::EvidenceWritten { node, result }
            }),
            Action::PublishFindings(findings) => {
                if self.agent.findings.replace(findings) != *self.agent.findings.borrow() {
                    self.agent.send(&process.executor, Input::FindingsChanged);
                }
            }
            Action::LogProof(proof) => {
                let node = self.index_of(&proof.promise.node);
                process.record(node, journal::Event::Proved(proof.boot()));
                check::fenced_boot_ended::on_proof(process, node, proof.boot());
            }
            Action::AskPeers { question, peers } => {
                for peer in &peers {
                    datagrams::send(process, self.host, node_of(peer), Message::Question(question));
                }
            }
            Action::UpdateListener => {
                if let Some(listener) = &self.agent.listener {
                    self.observer.borrow_mut().update_listener(&mut listener.borrow_mut());
                }
            }
            Action::SetHeardMetric(..) => {}
        }
    }

    /// Runs `request` as a task of its own, and passes the event that it returns to the observer.
    fn spawn_request(self: &Rc<Self>, request: impl Future<Output = Event> + 'static) {
        let driver = self.clone();
        self.process.spawn(async move { driver.handle(request.await) });
    }

    /// Returns the number of the node with this name.
    fn index_of(&self, name: &str) -> usize {
        name[self.process.setup.name_prefix.len()..].parse().expect("a node's name ends in its number")
    }

    fn read_slots(&self, disks: &Disks, count: u16) -> Slots {
        let read = |slot| {
            let slot = disks.slot(Seat { device: self.device, slot }).borrow();
            (slot.promise.clone(), slot.mail)
        };
        (0..count).map(read).collect()
    }

    async fn write_mail(&self, writes: Vec<MailWrite>, expires: Time) -> Event {
        let (count, mut written) = (writes.len(), Vec::new());
        for write in writes.into_iter().take_while(|_| self.process.local_now() < expires) {
            self.maybe_stall(FULL_RATE).await;
            let mail = Write::Mail(Seat { device: self.device, slot: write.slot }, write.mail);
            if storage::write(&self.process, self.host, mail).await.is_err() {
                break;
            }
            written.push(write);
        }
        Event::MailWritten { is_complete: written.len() == count, written }
    }

    /// Creates a passive remediation, unless its name is taken, and records the evidence in it.
    async fn open_remediation(&self, name: &str, boot: BootId) -> Result<(), WriteError> {
        let (node, id) = (self.index_of(name), self.process.new_id());
        let create =
            move |objects: &mut ApiObjects| objects.create_remediation(id, Origin::Passive, Some(boot));
        api::write(&self.process, move |world| world.edit_objects(node, create))
            .await
            .or(Err(WriteError::Failed))?;
        self.record_proof(name, |remediation| {
            remediation.origin != Origin::Request && remediation.asked == Some(boot)
        })
        .await
    }

    /// Reads a remediation, and writes the observer's proof into it by compare-and-swap.
    async fn record_proof(
        &self,
        name: &str,
        is_wanted: impl Fn(&RemediationFacts) -> bool,
    ) -> Result<(), WriteError> {
        let node = self.index_of(name);
        let objects = api::get(&self.process, node).await.or(Err(WriteError::Failed))?;
        let Some(read) = objects.remediations.iter().rfind(|stored| is_wanted(&stored.value)) else {
            return Ok(());
        };
        let evidence =
            remediation_view(name, &read.value).and_then(|view| self.observer.borrow().new_evidence(&view));
        let Some((proof, _)) = evidence.and_then(|evidence| evidence.proof) else { return Ok(()) };
        let (id, version) = (read.value.id, read.version);
        let write = move |objects: &mut ApiObjects| {
            let stored = objects.remediations.iter_mut().find(|stored| stored.value.id == id);
            let remediation =
                stored.and_then(|stored| stored.edit_at(version)).ok_or(WriteError::Conflict)?;
            remediation.proof = Some(proof.boot());
            Ok(())
        };
        api::write(&self.process, move |world| world.edit_objects(node, write))
            .await
            .or(Err(WriteError::Failed))?
    }

    /// Stalls the calling task for up to twice `sbdTimeoutSeconds`, at the rate of stalls divided by
    /// `divisor`.
    async fn maybe_stall(&self, divisor: u16) {
        let process = &self.process;
        if process.random.chance(process.fault_rates.get().stall / divisor) {
            let until = process.now() + process.random.up_to(process.setup.timeout * 2);
            check::allow_delay_until(process, until);
            process.executor.sleep_until(until).await;
        }
    }
}
