//! The I/O for peers, which are the third witness. This file is the main thread's side: it starts the UDP
//! threads once they are needed, reads the keys, and keeps what the agent reports.
//!
//! Until then no UDP port is open, and nothing here wakes up. From then on all of it runs until the process
//! exits, even if `peerWitness` is turned off, since a dead node may still name this agent as its peer.

mod client;
mod keys;
mod listener;
mod metrics;
mod shared;
mod socket;
mod status;
#[cfg(test)]
mod tests;

pub use client::Request;
pub use metrics::PeerMetrics;

use client::Replies;
use k8s_openapi::api::coordination::v1::Lease;
use listener::BindResult;
use sbd_api::lease::Annotation;
use sbd_api::peers::{PeerReport, PeerReportField, Unproven, read_promise};
use sbd_protocol::peer::{Ack, Answer, Listener, Message, Question};
use sbd_protocol::{BootId, Peer};
use shared::Shared;
use status::Status;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use tokio::sync::mpsc::{Receiver, UnboundedReceiver};
use tokio::sync::{Mutex, SetOnce};

/// How often the keys are read again, since the kubelet replaces their file when the Secret changes.
const KEY_INTERVAL: Duration = Duration::from_secs(5);

/// The same while something is wrong.
const RETRY: Duration = Duration::from_secs(1);

/// The most answers that wait for the observer.
const MAX_WAITING_ANSWERS: usize = 1024;

/// What the agent's pod provides for peers.
#[derive(Clone)]
pub struct Setup {
    /// The node's IP address, and the well-known port.
    pub address: SocketAddr,
    pub key_file: PathBuf,
    /// Runs first on the listener's thread.
    pub prepare_listener: fn(),
}

pub struct Peers {
    setup: Option<Setup>,
    shared: Arc<Shared>,
    status: RefCell<Status>,
    is_needed: SetOnce<()>,
    requests: mpsc::Sender<Request>,
    /// The other end of `requests`, until the thread `peer-sender` takes it.
    unsent: RefCell<Option<mpsc::Receiver<Request>>>,
    replies: Replies,
    answers: Mutex<Receiver<Answer>>,
    /// Tells the listener's thread to bind its port.
    start_listener: RefCell<Option<mpsc::Sender<()>>>,
    bind_results: Mutex<UnboundedReceiver<BindResult>>,
}

impl Peers {
    /// Starts the listener's thread, which waits until it is needed. `on_acks` is called on another thread.
    pub fn new(
        setup: Option<Setup>,
        (node, boot): (String, BootId),
        metrics: PeerMetrics,
        (requests, unsent): (mpsc::Sender<Request>, mpsc::Receiver<Request>),
        on_acks: impl Fn(Vec<Ack>) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared::new(node, boot, metrics));
        let ((start_listener, started), (on_prepared, prepared)) = (mpsc::channel(), mpsc::channel::<()>());
        let (on_bind, bind_results) = tokio::sync::mpsc::unbounded_channel();
        if let Some(Setup { address, prepare_listener, .. }) = setup {
            let shared = shared.clone();
            socket::spawn("peer-listener", move || {
                prepare_listener();
                drop(on_prepared);
                if started.recv().is_ok() {
                    listener::run(address, &shared, &on_bind);
                }
            })?;
            prepared.recv().ok();
        }
        let (to_observer, answers) = tokio::sync::mpsc::channel(MAX_WAITING_ANSWERS);
        Ok(Self {
            setup,
            shared,
            status: RefCell::default(),
            is_needed: SetOnce::new(),
            requests,
            unsent: Some(unsent).into(),
            replies: Replies { on_acks: Arc::new(on_acks), answers: to_observer },
            answers: answers.into(),
            start_listener: Some(start_listener).into(),
            bind_results: bind_results.into(),
        })
    }

    /// Lets [`run`](Self::run) open the sockets.
    pub fn start(&self) {
        self.status.borrow_mut().is_started = true;
        self.is_needed.set(()).ok();
    }

    /// Takes the SBDConfig's `peerWitness`.
    pub fn set_enabled(&self, is_enabled: bool) {
        self.status.borrow_mut().is_enabled = Some(is_enabled);
        if is_enabled {
            self.start();
        }
    }

    /// Runs until the process exits. Only the agent that holds the lock file may call this. It calls `announce`
    /// when the report has a new address or a new problem.
    pub async fn run(&self, announce: impl Fn()) {
        self.is_needed.wait().await;
        let update = |change: &dyn Fn(&mut Status)| {
            if self.status.borrow_mut().update(change) {
                announce();
            }
        };
        let refresh = async {
            loop {
                let result = self.refresh();
                update(&|status| status.problem = result.clone().err());
                tokio::time::sleep(if result.is_ok() { KEY_INTERVAL } else { RETRY }).await;
            }
        };
        let follow_listener = async {
            while let Some(result) = self.bind_results.lock().await.recv().await {
                result.iter().for_each(|address| tracing::info!(%address, "listening for peers on UDP"));
                update(&|status| status.port = Some(result.clone()));
            }
        };
        tokio::join!(refresh, follow_listener);
    }

    /// Reads the keys, and opens the sockets that are not open yet. Returns what is wrong.
    fn refresh(&self) -> Result<(), String> {
        let result = self.read_keys_and_open_sockets();
        // Requests that cannot be sent must not pile up.
        self.unsent.borrow().iter().flat_map(mpsc::Receiver::try_iter).for_each(drop);
        result
    }

    fn read_keys_and_open_sockets(&self) -> Result<(), String> {
        let unset = "the agent's pod lacks SBD_NODE_IP or SBD_PEER_KEYS: upgrade the operator";
        let setup = self.setup.as_ref().ok_or(unset)?;
        let read = self.shared.keys.reload(&setup.key_file);
        let old = self.status.borrow().key_generation;
        let generation =
            read.clone().or_else(|problem| old.ok_or(format!("the agent has no key: {problem}")))?;
        self.status.borrow_mut().update(|status| status.key_generation = Some(generation));
        if let Some(start_listener) = self.start_listener.take() {
            start_listener.send(()).ok();
        }
        let ip = setup.address.ip();
        self.start_client((ip, 0).into()).map_err(|error| format!("cannot send UDP from {ip}: {error}"))?;
        read.map(drop)
            .map_err(|problem| format!("the agent keeps its keys of generation {generation}: {problem}"))
    }

    /// Starts the two threads of [`client`], unless they run already.
    fn start_client(&self, address: SocketAddr) -> io::Result<()> {
        if self.unsent.borrow().is_none() {
            return Ok(());
        }
        let socket = Arc::new(socket::bind(address)?);
        // The sender gets the requests only once both threads run, so a failure can be retried.
        let (hand_over, handed_over) = mpsc::channel();
        let (sending, shared) = (socket.clone(), self.shared.clone());
        socket::spawn("peer-sender", move || {
            if let Ok(Some(requests)) = handed_over.recv() {
                client::send_requests(&sending, &shared, requests);
            }
        })?;
        let (shared, replies) = (self.shared.clone(), self.replies.clone());
        socket::spawn("peer-receiver", move || client::receive_replies(&socket, &shared, &replies))?;
        hand_over.send(self.unsent.take()).ok();
        Ok(())
    }

    /// Sends an observer's question. A dead node may name peers although `peerWitness` has been turned off.
    pub fn ask(&self, question: Question, peers: Vec<Peer>) {
        self.start();
        self.requests.send(Request { message: Message::Question(question), peers }).ok();
    }

    /// Waits for an authentic answer to one of this boot's questions.
    pub async fn next_answer(&self) -> Option<Answer> {
        self.answers.lock().await.recv().await
    }

    /// Runs `task` on the listener, if there is one. Heartbeats wait meanwhile, so it must be short.
    pub fn with_listener(&self, task: impl FnOnce(&mut Listener)) {
        self.shared.listener().as_mut().map(task);
    }

    /// Takes a copy of this node's Lease. Only the first call has an effect.
    pub fn saw_own_lease(&self, lease: &Lease) {
        self.status.borrow_mut().inherited.get_or_insert_with(|| {
            let is_own =
                read_promise(lease).is_some_and(|last| last.promise.promise.boot == self.shared.boot);
            PeerReportField::read(lease).and_then(|field| field.peers).filter(|_| is_own).unwrap_or_default()
        });
    }

    /// Takes the nodes of the peers that acknowledge this node's heartbeats, and of those that do not.
    pub fn set_answers(&self, answered: Vec<String>, unanswered: Vec<String>) {
        let findings = &mut self.status.borrow_mut().findings;
        if findings.unanswered != unanswered {
            match unanswered.join(", ") {
                peers if peers.is_empty() => tracing::info!("no peer is unanswered any more"),
                peers => tracing::warn!(peers, "some peers do not acknowledge this node's heartbeats"),
            }
            self.shared.metrics.set_unanswered(&unanswered);
        }
        (findings.answered, findings.unanswered) = (answered, unanswered);
    }

    /// Takes the observer's findings about other nodes' peers, and returns whether they have changed.
    pub fn set_unproven(&self, nodes: BTreeMap<String, Unproven>) -> bool {
        let findings = &mut self.status.borrow_mut().findings;
        std::mem::replace(&mut findings.unproven, nodes) != findings.unproven
    }

    pub fn report(&self) -> PeerReport {
        self.status.borrow().report()
    }
}
