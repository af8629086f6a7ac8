//! Runs the UDP threads on loopback sockets. No watchdog is involved.

use super::metrics::DropReason;
use super::*;
use sbd_api::peers::KeyRing;
use sbd_protocol::peer::{self, Heartbeat, Key};
use sbd_protocol::{Time, record};
use sbd_service::clock;
use sbd_service::metrics::MetricsRegistry;
use serde_json::json;
use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

const OLD: &str = "the old key, which has enough bytes";
const NEW: &str = "the new key, which has enough bytes";
const PATIENCE: Duration = Duration::from_secs(60);

/// The boot of a node that a test plays itself.
const OTHER_BOOT: BootId = BootId::from_u128(99);

fn key(text: &str) -> Key {
    Key::new(text.as_bytes()).unwrap()
}

struct Agent {
    peers: Peers,
    acks: mpsc::Receiver<Vec<Ack>>,
    _directory: tempfile::TempDir,
}

impl Agent {
    fn new(number: u128, address: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let key_file = directory.path().join("keys.json");
        let setup = Setup { address: address.parse().unwrap(), key_file, prepare_listener: || () };
        let (identity, (on_acks, acks)) =
            ((format!("n{number}"), BootId::from_u128(number)), mpsc::channel());
        let metrics = PeerMetrics::new(&MetricsRegistry::default()).unwrap();
        let on_acks = move |batch| drop(on_acks.send(batch));
        let peers = Peers::new(Some(setup), identity, metrics, mpsc::channel(), on_acks).unwrap();
        Self { peers, acks, _directory: directory }
    }

    fn listening(number: u128, address: &str) -> Self {
        let agent = Self::new(number, address);
        agent.write_keys(1, &[OLD]);
        agent.peers.set_enabled(true);
        agent.run_until(|report| report.address.is_some());
        agent
    }

    fn key_file(&self) -> &PathBuf {
        &self.peers.setup.as_ref().unwrap().key_file
    }

    fn write_keys(&self, generation: u64, keys: &[&str]) {
        let ring = KeyRing { generation, keys: keys.iter().map(|&key| key.into()).collect() };
        std::fs::write(self.key_file(), record::encode(&ring)).unwrap();
    }

    /// Runs the main thread's task until it announces a report that meets the condition.
    fn run_until(&self, condition: impl Fn(&PeerReport) -> bool) -> PeerReport {
        let is_met = SetOnce::new();
        let check = || {
            if condition(&self.peers.report()) {
                is_met.set(()).ok();
            }
        };
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
            tokio::select! {
                () = self.peers.run(check) => panic!("the task has ended"),
                met = tokio::time::timeout(PATIENCE, is_met.wait()) => assert!(met.is_ok(), "{:?}", self.peers.report()),
            }
        });
        self.peers.report()
    }

    fn as_peer(&self) -> Peer {
        let Shared { node, boot, .. } = &*self.peers.shared;
        Peer { node: node.clone(), boot: *boot, address: self.peers.report().address.unwrap() }
    }

    fn send_heartbeat(&self, peers: &[Peer]) -> Heartbeat {
        let heartbeat = Heartbeat { boot: self.peers.shared.boot, stamp: clock::now() };
        self.peers
            .requests
            .send(Request { message: Message::Heartbeat(heartbeat), peers: peers.into() })
            .unwrap();
        heartbeat
    }

    /// Waits for batches with at least this many acknowledgements in all.
    fn take_acks(&self, count: usize) -> Vec<(Heartbeat, BootId)> {
        let mut acks = Vec::new();
        while acks.len() < count {
            acks.extend(
                self.acks.recv_timeout(PATIENCE).unwrap().iter().map(|ack| (ack.heartbeat, ack.peer_boot)),
            );
        }
        acks
    }

    fn drops(&self) -> [u64; 3] {
        let reasons = [DropReason::Unauthentic, DropReason::Malformed, DropReason::Stale];
        reasons.map(|reason| self.peers.shared.metrics.drops(reason))
    }
}

/// A socket through which a test plays another agent.
struct Remote(UdpSocket);

impl Remote {
    fn new() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    fn as_peer(&self) -> Peer {
        Peer { node: "other".into(), boot: OTHER_BOOT, address: self.0.local_addr().unwrap() }
    }

    fn send(&self, datagram: &[u8], to: SocketAddr) {
        self.0.send_to(datagram, to).unwrap();
    }

    /// Returns the next message, which must have been made with this key, and its source.
    fn receive(&self, secret: &str) -> (Message, SocketAddr) {
        let mut buffer = socket::buffer();
        let (length, from) = self.0.recv_from(&mut buffer).unwrap();
        (peer::open(&buffer[..length], &[key(secret)]).unwrap().0, from)
    }

    fn acknowledged_stamp(&self, secret: &str) -> u64 {
        let (Message::Ack(ack), _) = self.receive(secret) else { panic!("the reply is no acknowledgement") };
        ack.heartbeat.stamp.0
    }
}

fn heartbeat(secret: &str, stamp: u64) -> Vec<u8> {
    key(secret).seal(&Message::Heartbeat(Heartbeat { boot: OTHER_BOOT, stamp: Time(stamp) }))
}

fn ack(secret: &str, heartbeat: Heartbeat) -> Vec<u8> {
    let mut listener = Listener::new("other".into(), OTHER_BOOT, Time(0));
    key(secret).seal(&listener.reply(&Message::Heartbeat(heartbeat), Time(0)).unwrap())
}

#[test]
fn peers_acknowledge_heartbeats_and_answer_questions_over_ipv4_and_ipv6() {
    // Some containers have no IPv6.
    let ipv6 = UdpSocket::bind("[::1]:0").is_ok().then_some("[::1]:0");
    for address in ["127.0.0.1:0"].into_iter().chain(ipv6) {
        let [node, first, second] = [1, 2, 3].map(|number| Agent::listening(number, address));
        let peers = [first.as_peer(), second.as_peer()];
        let sent = node.send_heartbeat(&peers);
        let mut acks = node.take_acks(2);
        acks.sort_by_key(|(_, boot)| *boot);
        assert_eq!(acks, peers.clone().map(|peer| (sent, peer.boot)));

        let question = json!({"boot": sent.boot, "leaseStampNs": 0, "observerBoot": peers[0].boot, "askedAtNs": clock::now()});
        let question: Question = serde_json::from_value(question).unwrap();
        first.peers.ask(question, vec![second.as_peer()]);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let answer =
            runtime.block_on(async { tokio::time::timeout(PATIENCE, first.peers.next_answer()).await });
        let answer = answer.unwrap().unwrap();
        assert_eq!((answer.question, &*answer.peer_node), (question, "n3"));
        assert!(Duration::from_millis(answer.silence_ms) <= clock::now().since(sent.stamp));
    }
}

#[test]
fn a_reply_comes_from_the_address_that_was_asked() {
    let (peer, remote) = (Agent::listening(1, "127.0.0.7:0").as_peer(), Remote::new());
    remote.send(&heartbeat(OLD, 1), peer.address);
    assert_eq!(remote.receive(OLD).1, peer.address);
}

#[test]
fn a_peer_acknowledges_no_forged_replayed_or_malformed_heartbeat() {
    let (agent, remote) = (Agent::listening(1, "127.0.0.1:0"), Remote::new());
    let mut altered = heartbeat(OLD, 8);
    altered[20] ^= 1;
    let forged = [heartbeat(NEW, 7), altered, heartbeat(OLD, 8)[1..].into()];
    let malformed = [vec![], vec![0; 31], vec![b'{'; 60_000]];
    let stale =
        [heartbeat(OLD, 5), heartbeat(OLD, 4), ack(OLD, Heartbeat { boot: OTHER_BOOT, stamp: Time(9) })];
    let all = [&[heartbeat(OLD, 5)][..], &forged, &malformed, &stale, &[heartbeat(OLD, 6)]].concat();
    all.iter().for_each(|datagram| remote.send(datagram, agent.as_peer().address));
    assert_eq!([remote.acknowledged_stamp(OLD), remote.acknowledged_stamp(OLD)], [5, 6]);
    assert_eq!(agent.drops(), [3, 3, 3]);
}

#[test]
fn no_forged_replayed_or_malformed_acknowledgement_reaches_the_watchdog_loop() {
    let (agent, remote) = (Agent::listening(1, "127.0.0.1:0"), Remote::new());
    let [first, second] = [(); 2].map(|()| agent.send_heartbeat(&[remote.as_peer()]));
    let (message, client) = remote.receive(OLD);
    assert_eq!(message, Message::Heartbeat(first));
    let (of_another_node, unsent) =
        (Heartbeat { boot: OTHER_BOOT, ..first }, Heartbeat { stamp: Time::NEVER, ..first });
    let refused = [ack(NEW, second), vec![1], ack(OLD, first), ack(OLD, of_another_node), ack(OLD, unsent)];
    let all = [&[ack(OLD, first)][..], &refused, &[ack(OLD, second)]].concat();
    all.iter().for_each(|datagram| remote.send(datagram, client));
    assert_eq!(agent.take_acks(2), [(first, OTHER_BOOT), (second, OTHER_BOOT)]);
    assert_eq!(agent.drops(), [1, 1, 3]);
}

#[test]
fn a_node_whose_port_is_flooded_loses_none_of_its_acknowledgements() {
    let [node, peer] = [1, 2].map(|number| Agent::listening(number, "127.0.0.1:0"));
    let (port, is_over, begun) = (node.as_peer().address, AtomicBool::new(false), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (remote, forged) = (Remote::new(), heartbeat(NEW, 1));
            while !is_over.load(Relaxed) && begun.elapsed() < PATIENCE {
                remote.send(&forged, port);
            }
        });
        let mut rounds = 0;
        while rounds < 20 || node.drops()[0] < 2000 {
            let sent = node.send_heartbeat(&[peer.as_peer()]);
            assert_eq!(node.take_acks(1), [(sent, peer.as_peer().boot)]);
            assert!(begun.elapsed() < PATIENCE, "the flood is not counted");
            rounds += 1;
        }
        is_over.store(true, Relaxed);
    });
    // The port's buffer may still be full, so the other node repeats its heartbeat as it always does.
    let is_acknowledged = |_| {
        peer.send_heartbeat(&[node.as_peer()]);
        peer.acks.recv_timeout(Duration::from_secs(1)).is_ok()
    };
    assert!((0..PATIENCE.as_secs()).any(is_acknowledged));
}

#[test]
fn during_a_rotation_both_keys_are_accepted_and_each_reply_has_the_key_of_its_request() {
    let (agent, remote) = (Agent::listening(1, "127.0.0.1:0"), Remote::new());
    let port = agent.as_peer().address;
    agent.write_keys(2, &[NEW, OLD]);
    assert_eq!((agent.peers.refresh(), agent.peers.report().key_generation), (Ok(()), Some(2)));
    for (secret, stamp) in [(OLD, 1), (NEW, 2)] {
        remote.send(&heartbeat(secret, stamp), port);
        assert_eq!(remote.acknowledged_stamp(secret), stamp);
    }
    let sent = agent.send_heartbeat(&[remote.as_peer()]);
    assert_eq!(remote.receive(NEW).0, Message::Heartbeat(sent));

    agent.write_keys(3, &[NEW]);
    agent.peers.refresh().unwrap();
    [heartbeat(OLD, 3), heartbeat(NEW, 4)].iter().for_each(|datagram| remote.send(datagram, port));
    assert_eq!((remote.acknowledged_stamp(NEW), agent.drops()), (4, [1, 0, 0]));
}

#[test]
fn an_agent_keeps_its_keys_when_their_file_is_missing_or_damaged_and_never_quotes_them() {
    let (agent, remote) = (Agent::listening(1, "127.0.0.1:0"), Remote::new());
    let damages: [(&dyn Fn(), &str); 4] = [
        (&|| std::fs::remove_file(agent.key_file()).unwrap(), "is missing"),
        (
            &|| std::fs::write(agent.key_file(), json!({"version": 1, "keys": NEW}).to_string()).unwrap(),
            "is damaged",
        ),
        (&|| agent.write_keys(2, &[]), "has 0 keys"),
        (&|| agent.write_keys(2, &[NEW, "short"]), "less than 32 bytes"),
    ];
    for (stamp, (damage, expected)) in (1..).zip(damages) {
        damage();
        let report = agent.run_until(|report| report.problem.is_some());
        let problem = report.problem.unwrap();
        assert!(problem.contains(expected) && !problem.contains(NEW), "{problem}");
        assert_eq!(report.key_generation, Some(1));
        remote.send(&heartbeat(OLD, stamp), report.address.unwrap());
        assert_eq!(remote.acknowledged_stamp(OLD), stamp);
    }
}

#[test]
fn an_agent_without_a_key_says_so_and_listens_once_the_key_arrives() {
    let agent = Agent::new(1, "127.0.0.1:0");
    agent.peers.set_enabled(true);
    let report = agent.run_until(|report| report.problem.is_some());
    assert!(report.address.is_none() && report.problem.unwrap().contains("sbd-peer-keys, is missing"));
    agent.write_keys(7, &[OLD]);
    let report = agent.run_until(|report| report.address.is_some());
    assert_eq!((report.key_generation, report.problem), (Some(7), None));
}

#[test]
fn a_port_that_is_taken_is_reported_and_is_bound_once_it_is_free() {
    // No other test uses this IP address, so none can take the port in between.
    let other_program = UdpSocket::bind("127.0.0.8:0").unwrap();
    let address = other_program.local_addr().unwrap();
    let agent = Agent::new(1, &address.to_string());
    agent.write_keys(1, &[OLD]);
    agent.peers.set_enabled(true);
    let report = agent.run_until(|report| report.problem.is_some());
    let expected = format!("another program has UDP port {} of 127.0.0.8", address.port());
    assert!(report.address.is_none() && report.problem.unwrap().starts_with(&expected));
    assert!(agent.peers.shared.listener().is_none());
    drop(other_program);
    let report = agent.run_until(|report| report.address.is_some());
    assert_eq!((report.address, report.problem), (Some(address), None));
    assert_eq!(socket::bind(address).unwrap_err().kind(), io::ErrorKind::AddrInUse);
}

#[test]
fn nothing_is_opened_without_peer_witness_and_the_port_stays_open_when_that_is_turned_off() {
    let (agent, remote) = (Agent::new(1, "127.0.0.1:0"), Remote::new());
    agent.write_keys(1, &[OLD]);
    agent.peers.set_enabled(false);
    // Outside a runtime, this would panic if the task set a timer.
    assert_eq!(futures::FutureExt::now_or_never(agent.peers.run(|| ())), None);
    assert!(agent.peers.start_listener.borrow().is_some() && agent.peers.unsent.borrow().is_some());
    assert_eq!(agent.peers.report(), PeerReport::default());

    agent.peers.set_enabled(true);
    agent.run_until(|report| report.address.is_some());
    agent.peers.set_enabled(false);
    remote.send(&heartbeat(OLD, 1), agent.as_peer().address);
    assert_eq!(remote.acknowledged_stamp(OLD), 1);
}
