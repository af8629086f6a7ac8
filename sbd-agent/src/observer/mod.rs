//! Runs the protocol's [`Observer`] state machine: it passes in the watches' events, and carries out the
//! state machine's actions on the API and the SBD device. No decision is made here.

mod async_device;
mod drill;
mod last_heard;
mod peer_findings;
mod remediations;

use crate::agent::Agent;
use crate::small_node::SmallNode;
use crate::watchdog_loop::Input;
use async_device::AsyncDevice;
use futures::stream::{FuturesUnordered, StreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use last_heard::{LastHeard, Now};
use sbd_api::config::EffectiveConfig;
use sbd_api::lease::{Annotation, Assignment, Order, Report};
use sbd_api::peers::read_promise;
use sbd_api::{AgentReason, StorageBasedRemediation, format_duration, names};
use sbd_protocol::observer::{Action, Config, Event, LeaseView, Observer, WriteError};
use sbd_service::{ApiError, Change, Lenient, Watch, clock};
use std::cell::RefCell;
use std::time::Duration;
use tokio::sync::{Mutex, Semaphore, mpsc, watch};

/// How many requests of each kind may be in flight at once.
const CONCURRENCY: usize = 16;

/// How often the list of silent nodes is brought up to date. Each change of it costs a heartbeat on the Lease.
const SILENCES_INTERVAL: Duration = Duration::from_secs(2);

/// How late a Lease may be seen in a large cluster. A silence is then counted from that much later.
const LEASE_DELAY: Duration = Duration::from_millis(100);

/// Carries out the state machine's actions. Each kind of action has its own limit or device handle, so that
/// none waits for another.
struct Driver<'a> {
    agent: &'a Agent,
    observer: RefCell<Observer>,
    last_heard: RefCell<LastHeard>,
    /// Takes the actions that a watch's event has led to, and wakes the event loop.
    actions: mpsc::UnboundedSender<Vec<Action>>,
    silence_reads: Semaphore,
    order_reads: Semaphore,
    node_reads: Semaphore,
    remediation_writes: Semaphore,
    /// The handle through which all the slots are read.
    scanner: Mutex<AsyncDevice>,
    mail_writer: Mutex<AsyncDevice>,
}

/// Observes the nodes of this agent's config, until the future is dropped.
pub async fn observe(agent: &Agent, mut configs: watch::Receiver<Option<EffectiveConfig>>) {
    let (options, Some(config)) = (&agent.options, observer_config(&configs)) else { return };
    let (actions, mut inbox) = mpsc::unbounded_channel();
    let driver = Driver {
        agent,
        observer: Observer::new(options.node_name.clone(), agent.boot, options.device_uuid, config).into(),
        last_heard: LastHeard::new().into(),
        actions,
        silence_reads: Semaphore::new(CONCURRENCY),
        order_reads: Semaphore::new(CONCURRENCY),
        node_reads: Semaphore::new(CONCURRENCY),
        remediation_writes: Semaphore::new(CONCURRENCY),
        scanner: AsyncDevice::new(options).into(),
        mail_writer: AsyncDevice::new(options).into(),
    };
    let event_loop = async {
        let mut running = FuturesUnordered::new();
        loop {
            let timeout = clock::until(driver.observer.borrow().next_timeout());
            // This is `None` if an action that needs no answer has ended, or the SBDConfig has been deleted.
            let event = tokio::select! {
                Some(actions) = inbox.recv() => {
                    running.extend(actions.into_iter().map(|action| driver.perform(action)));
                    continue;
                }
                Some(answer) = running.next() => answer,
                Some(answer) = agent.peers.next_answer() => Some(Event::PeerAnswered(answer)),
                Ok(()) = configs.changed() => observer_config(&configs).map(Event::ConfigChanged),
                () = tokio::time::sleep(timeout) => Some(Event::Timeout),
            };
            let actions = event.map(|event| driver.observer.borrow_mut().handle(event, clock::now()));
            running.extend(actions.into_iter().flatten().map(|action| driver.perform(action)));
        }
    };
    tokio::join!(
        event_loop,
        driver.watch_leases(),
        driver.watch_remediations(),
        driver.publish_silences(),
        drill::run(agent, &driver.observer)
    );
}

/// Returns the observer's part of the current SBDConfig, or `None` if there is no valid SBDConfig.
fn observer_config(configs: &watch::Receiver<Option<EffectiveConfig>>) -> Option<Config> {
    let EffectiveConfig { settings, scan_interval, is_automatic, .. } = configs.borrow().clone()?;
    Some(Config { settings, scan_interval, is_automatic })
}

/// Decodes what the observer needs of a node's Lease. The assignment is what the operator wants of that
/// node, and the report is its agent's own status. A missing one counts as empty.
fn lease_view(lease: &Lease) -> LeaseView {
    let (promise, witnesses) = read_promise(lease).map(|record| (record.promise, record.witnesses)).unzip();
    let (assignment, report) =
        (Assignment::read(lease).unwrap_or_default(), Report::read(lease).unwrap_or_default());
    LeaseView {
        promise,
        witnesses: witnesses.unwrap_or_default(),
        order: Order::read(lease).map(|order| order.boot),
        is_in_maintenance: assignment.maintenance,
        is_detect_only: report.has_reason(AgentReason::DetectOnly),
        // What a node has found about others counts only while it is assigned to be an observer.
        findings: report.findings.filter(|_| assignment.observer),
    }
}

impl Driver<'_> {
    /// Passes a watch's event to the state machine. Most are heartbeats that give the event loop nothing new
    /// to do, and then it is not woken.
    fn send(&self, event: Event) {
        let mut observer = self.observer.borrow_mut();
        let old_timeout = observer.next_timeout();
        let actions = observer.handle(event, clock::now());
        if !actions.is_empty() || observer.next_timeout() < old_timeout {
            self.actions.send(actions).ok();
        }
    }

    /// Carries out one action, and returns the event that answers it, if there is one.
    async fn perform(&self, action: Action) -> Option<Event> {
        let (agent, api) = (self.agent, &self.agent.api);
        match action {
            Action::ReadLease(request) => {
                let limit = if request.is_for_mail { &self.order_reads } else { &self.silence_reads };
                let _permit = limit.acquire().await;
                let lease = api.get(api.namespaced::<Lease>(&agent.options.namespace), &request.node).await;
                // A failed request gives `None`. A Lease that does not exist gives an empty view.
                return Some(Event::LeaseRead(
                    request,
                    lease.ok().map(|lease| lease_view(&lease.unwrap_or_default())),
                ));
            }
            Action::ReadDevice { slots } => {
                let (slots, is_replaced) = self.scanner.lock().await.read_slots(slots).await;
                slots.iter().for_each(|slots| self.last_heard.borrow_mut().saw_slots(slots, Now::read()));
                return Some(Event::DeviceRead { slots, is_replaced });
            }
            Action::WriteMail { writes, expires } => {
                let (sender, count) = (agent.options.node_name.clone(), writes.len());
                let written = self.mail_writer.lock().await.write_mail(sender, writes, expires).await;
                return Some(Event::MailWritten { is_complete: written.len() == count, written });
            }
            Action::ReadNode(node) => {
                let _permit = self.node_reads.acquire().await;
                // A Node that does not exist has no boot, so no remediation is opened for it.
                let found = match api.get(api.all::<SmallNode>(), &node).await {
                    Ok(found) => found.unwrap_or_default().into_view(),
                    Err(error) => return Some(log_and_answer(node, Err(error))),
                };
                let (boot, fenced_boot, is_excluded) = (found.boot, found.fenced, found.is_excluded());
                return Some(Event::NodeRead { node, boot, fenced_boot, is_excluded });
            }
            Action::OpenRemediation(node, boot) => {
                let _permit = self.remediation_writes.acquire().await;
                let result = remediations::create_passive(self, &node, boot).await;
                return Some(log_and_answer(node, result));
            }
            Action::RecordEvidence(node, key) => {
                let _permit = self.remediation_writes.acquire().await;
                return Some(log_and_answer(node, remediations::record_evidence(self, &key).await));
            }
            Action::AskPeers { question, peers } => agent.peers.ask(question, peers),
            Action::UpdateListener => {
                agent.peers.with_listener(|listener| self.observer.borrow_mut().update_listener(listener))
            }
            Action::PublishFindings(findings) => agent.publish_findings(findings),
            Action::LogProof(proof) => {
                let silence = format_duration(proof.silence);
                tracing::warn!(node = proof.promise.node, boot = %proof.boot(), silence, "proven dead");
            }
            Action::SetHeardMetric(node, None) => drop(agent.metrics.peers.remove_label_values(&[node])),
            Action::SetHeardMetric(node, Some(is_heard)) => {
                agent.metrics.peers.with_label_values(&[node]).set(is_heard.into())
            }
        }
        None
    }

    /// Passes on each change to the Lease of a node of this agent's SBDConfig.
    async fn watch_leases(&self) {
        let Agent { api, options, .. } = self.agent;
        let on_change = |change| match change {
            Change::Set(key, Some(lease)) => {
                let view = lease_view(&lease);
                let promise = view.promise.as_ref().map(|last| &last.promise);
                let renewed_at = lease.spec.and_then(|spec| spec.renew_time).map(|time| time.0);
                self.last_heard.borrow_mut().saw_lease(&key.name, promise, renewed_at, Now::read());
                self.last_heard.borrow_mut().saw_witnesses(&key.name, !view.witnesses.peers.is_empty());
                self.send(Event::LeaseChanged(key.name, Some(view)))
            }
            Change::Set(key, None) | Change::Undecodable(key) => {
                self.last_heard.borrow_mut().saw_lease(&key.name, None, None, Now::read());
                self.send(Event::LeaseChanged(key.name, None))
            }
            Change::Listed => {
                self.last_heard.borrow_mut().saw_all_leases(Now::read());
                self.send(Event::LeasesListed)
            }
        };
        let api = &api.with_own_pool();
        let watch = Watch::urgent().batched(api, LEASE_DELAY).labelled(&format!(
            "{}={}",
            names::CONFIG,
            options.config
        ));
        watch.follow::<Lease>(api.namespaced(&options.namespace), on_change).await;
    }

    /// Keeps the silent nodes in this agent's report up to date, and those whose peers prevent a proof.
    async fn publish_silences(&self) {
        loop {
            tokio::time::sleep(SILENCES_INTERVAL).await;
            let (observer, peers) = (&self.observer, &self.agent.peers);
            peers.with_listener(|listener| {
                self.last_heard.borrow_mut().heard_as_peer(|boot| listener.heard_at(boot), Now::read())
            });
            if peers.set_unproven(peer_findings::unproven(&observer.borrow())) {
                self.agent.send(Input::FindingsChanged);
            }
            let pace = self.observer.borrow().config().settings.pace;
            self.agent.publish_silences(self.last_heard.borrow().silences(pace, Now::read()));
        }
    }

    /// Passes on each change to a remediation, in any namespace.
    async fn watch_remediations(&self) {
        let on_change = |change| {
            let (key, view) = match change {
                Change::Set(key, remediation) => (key, remediation.as_ref().and_then(remediations::to_view)),
                Change::Undecodable(key) => (key, None),
                Change::Listed => return self.send(Event::RemediationsListed),
            };
            self.send(Event::RemediationChanged((key.namespace, key.name), view));
        };
        Watch::urgent()
            .follow(self.agent.api.with_own_pool().all::<Lenient<StorageBasedRemediation>>(), on_change)
            .await;
    }
}

/// Returns the event that ends a request about a remediation, and logs a failure. A conflict is no failure:
/// it only means that someone else wrote first.
fn log_and_answer(node: String, result: Result<(), ApiError>) -> Event {
    let result = result.map_err(|error| {
        if error.is_conflict() {
            return WriteError::Conflict;
        }
        tracing::warn!(node, %error, "cannot write a remediation, and will try again");
        WriteError::Failed
    });
    Event::EvidenceWritten { node, result }
}
