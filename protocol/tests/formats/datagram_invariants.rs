//! The invariants that must hold for any datagram, even an authentic one. The property tests and the fuzzer
//! share them.

use core::time::Duration;
use hmac::{Hmac, Mac};
use sbd_protocol::node::{Checkpoint, Node};
use sbd_protocol::observer::{Action, Config, Event, LeaseView, Observer};
use sbd_protocol::peer::{self, DatagramError, Key, Listener, MAX_DATAGRAM_BYTES, Message};
use sbd_protocol::{BootId, LeaseRecord, Time};

pub const SECRET: &[u8] = b"0123456789abcdef0123456789abcdef";

/// The node `worker-1` has itself and `worker-2` as its peers, and has dropped its device.
const LEASE: &str = include_str!("../../fuzz/seeds/record/promise-with-peers.json");
const LOCK_FILE: &str = include_str!("../../fuzz/seeds/record/checkpoint-with-peers.json");

const PEER: &str = "worker-2";
const PEER_BOOT: BootId = BootId::from_u128(0xbbbbbbbb_bbbb_bbbb_bbbb_bbbbbbbbbb03);
const OBSERVER_BOOT: BootId = BootId::from_u128(0xbbbbbbbb_bbbb_bbbb_bbbb_bbbbbbbbbb04);

/// When the peer and the observer started, and when the datagrams reach them.
const STARTED: Time = Time(100_000_000_000);
const NOW: Time = Time(140_000_000_000);

/// What some datagrams have led to.
#[derive(Debug, Default, PartialEq)]
pub struct Effects {
    pub replies: usize,
    pub has_moved_deadline: bool,
    pub has_proven_death: bool,
}

/// Appends the right MAC to `body`, so that it is decoded.
pub fn with_valid_mac(body: &[u8]) -> Vec<u8> {
    [body, &Hmac::<sha2::Sha256>::new_from_slice(SECRET).unwrap().chain_update(body).finalize().into_bytes()]
        .concat()
}

/// Checks that the decoder does not panic, that it accepts only what has the right MAC, and that the message is
/// unchanged by sealing and opening it again.
pub fn check_datagram(datagram: &[u8]) -> Option<Message> {
    let keys = [Key::new(SECRET).unwrap()];
    let (message, key) = peer::open(datagram, &keys).ok()?;
    assert!(
        datagram.len() <= MAX_DATAGRAM_BYTES && with_valid_mac(&datagram[..datagram.len() - 32]) == datagram
    );
    match peer::open(&key.seal(&message), &keys) {
        Ok((again, _)) => assert_eq!(again, message),
        // JSON has shorter ways to say the same, so the sealed form of a long message may not fit.
        Err(error) => assert!(matches!(error, DatagramError::Size(_))),
    }
    Some(message)
}

/// Gives each line the right MAC, and passes the messages to a peer, a node and an observer.
pub fn check_bodies(lines: &[u8]) -> Effects {
    let bodies = lines.split(|&byte| byte == b'\n');
    let messages: Vec<Message> = bodies.filter_map(|body| check_datagram(&with_valid_mac(body))).collect();
    if messages.is_empty() {
        return Effects::default();
    }
    Effects {
        replies: check_listener(&messages),
        has_moved_deadline: check_node(&messages),
        has_proven_death: check_observer(&messages),
    }
}

/// Checks that each reply repeats its request, that no reply is replied to, and that a peer claims no silence from
/// before its start or over a heartbeat that it has acknowledged.
fn check_listener(messages: &[Message]) -> usize {
    let (mut listener, mut acknowledged, mut replies) =
        (Listener::new(PEER.into(), PEER_BOOT, STARTED), Vec::new(), 0);
    for message in messages {
        let Some(reply) = listener.reply(message, NOW) else { continue };
        replies += 1;
        match (message, reply) {
            (Message::Heartbeat(heartbeat), Message::Ack(ack)) => {
                assert!(ack.heartbeat == *heartbeat && !ack.is_ordered && !acknowledged.contains(heartbeat));
                acknowledged.push(*heartbeat);
            }
            (Message::Question(question), Message::Answer(answer)) => {
                let has_news = acknowledged
                    .iter()
                    .any(|heard| heard.boot == question.boot && heard.stamp > question.lease_stamp);
                let silence = if has_news { Duration::ZERO } else { NOW.since(STARTED) };
                assert_eq!((answer.question, Duration::from_millis(answer.silence_ms)), (*question, silence));
            }
            (message, reply) => panic!("{message:?} got the reply {reply:?}"),
        }
    }
    replies
}

/// Checks that the deadline moves only as far as the node's own peer has acknowledged, and never past the
/// heartbeat that was sent. Returns whether it has moved.
fn check_node(messages: &[Message]) -> bool {
    let checkpoint = Checkpoint::decode(LOCK_FILE).unwrap();
    let (boot, bound) = (checkpoint.terms.boot, checkpoint.terms.bound());
    let now = checkpoint.heartbeat_stamp.unwrap() + Duration::from_secs(1);
    let mut node = Node::from_checkpoint("worker-1".into(), boot, Some(checkpoint), now);
    let (sent, first_deadline) = (node.begin_peer_round(now).unwrap().heartbeat, node.deadline());
    let mut latest_allowed = first_deadline;
    for message in messages {
        let Message::Ack(ack) = message else { continue };
        node.peer_acknowledged(ack, now);
        if ack.heartbeat.boot == boot
            && ack.heartbeat.stamp <= sent.stamp
            && ack.peer_boot == PEER_BOOT
            && !ack.is_ordered
        {
            latest_allowed = latest_allowed.max(Some(ack.heartbeat.stamp + bound));
        }
        assert!(node.deadline() <= latest_allowed);
    }
    let has_moved = node.deadline() > first_deadline;
    node.poll(now);
    has_moved
}

/// Checks that a proof needs an answer from the node's peer, to this observer's question about this Lease, that
/// shows a silence of the whole bound. Returns whether there is a proof.
fn check_observer(messages: &[Message]) -> bool {
    let LeaseRecord { promise: lease, witnesses, .. } = LeaseRecord::decode(LEASE).unwrap();
    let (promise, settings) = (lease.promise.clone(), Checkpoint::decode(LOCK_FILE).unwrap().terms.settings);
    let config = Config { settings, scan_interval: Duration::from_millis(500), is_automatic: false };
    let mut observer = Observer::new("worker-3".into(), OBSERVER_BOOT, promise.seat.device, config);
    let view = LeaseView { promise: Some(lease), witnesses, ..LeaseView::default() };
    observer.handle(Event::LeaseChanged(promise.node.clone(), Some(view.clone())), STARTED);
    let (mut actions, mut is_justified) = (observer.handle(Event::Timeout, NOW), false);
    for message in messages {
        let Message::Answer(answer) = message else { continue };
        let question = answer.question;
        is_justified |= (question.boot, question.lease_stamp, question.observer_boot)
            == (promise.boot, promise.stamp, OBSERVER_BOOT)
            && (STARTED + promise.bound..=NOW).contains(&question.asked_at)
            && answer.peer_node == PEER
            && Duration::from_millis(answer.silence_ms) > promise.bound;
        actions.extend(observer.handle(Event::PeerAnswered(answer.clone()), NOW));
        assert!(observer.peer_findings().count() <= 1);
    }
    let mut is_proven = false;
    while let Some(action) = actions.pop() {
        is_proven |= matches!(action, Action::LogProof(_));
        if let Action::ReadLease(request) = action {
            actions.extend(observer.handle(Event::LeaseRead(request, Some(view.clone())), NOW));
        }
    }
    assert!(is_justified || !is_proven);
    is_proven
}
