//! Tests that pass the messages between a node, its peers and a failure detector by hand.

use crate::support::*;
use sbd_protocol::node::{Action, DesiredState, Node, PeerOffer, Reply, Witness};
use sbd_protocol::observer::FailureDetector;
use sbd_protocol::peer::{Answer, Heartbeat, Listener, Message};
use sbd_protocol::{BootId, LeasePromise, Peer, Promise, Seat, State, Terms, Time, Timeouts, WitnessSet};

const BOOT: BootId = BootId::from_u128(100);
const OBSERVER_BOOT: BootId = BootId::from_u128(101);
const SEAT: Seat = Seat { device: Seat::NO_DEVICE, slot: 0 };

fn at(seconds: u64) -> Time {
    Time(0) + secs(seconds)
}

fn peer(number: u16) -> Peer {
    let address = ([127, 0, 0, 1], number).into();
    Peer { node: format!("peer-{number}"), boot: BootId::from_u128(number.into()), address }
}

/// Returns a peer's listener that has last heard the node at this time.
fn listener(number: u16, heard_at: Time) -> Listener {
    let mut listener = Listener::new(peer(number).node, peer(number).boot, at(0));
    listener.reply(&Message::Heartbeat(Heartbeat { boot: BOOT, stamp: heard_at }), heard_at);
    listener
}

/// Returns a detector that has seen a Lease with this many peers and a bound of 12 s since time 1.
fn detector(peers: u16) -> FailureDetector {
    let promise = Promise {
        node: "node".into(),
        boot: BOOT,
        seat: SEAT,
        stamp: at(1),
        state: State::Armed,
        bound: secs(12),
    };
    let (mut detector, witnesses) =
        (FailureDetector::default(), WitnessSet::new((0..peers).map(peer).collect(), false));
    detector.saw_lease_naming(Some(LeasePromise { promise, device_stamp: None }), &witnesses, at(1));
    detector
}

/// Asks a peer at `now`, and returns the answer that it gives when its own clock reads `peer_now`.
fn ask(detector: &mut FailureDetector, mut listener: Listener, now: Time, peer_now: Time) -> Answer {
    let (question, _) = detector.ask_peers(OBSERVER_BOOT, |_| None, now).unwrap();
    let Some(Message::Answer(answer)) = listener.reply(&Message::Question(question), peer_now) else {
        panic!("a question gets an answer")
    };
    answer
}

fn is_silence_confirmed(detector: &FailureDetector) -> bool {
    detector.pending_proof().unwrap().due != Time::NEVER
}

#[test]
fn a_recorded_answer_does_not_pass_for_a_later_silence() {
    let mut detector = detector(3);
    let recorded = ask(&mut detector, listener(0, at(10)), at(40), at(40));
    detector.saw_answer(&recorded, at(40));
    let answer = ask(&mut detector, listener(1, at(50)), at(80), at(80));
    detector.saw_answer(&answer, at(80));
    detector.saw_answer(&recorded, at(80));
    assert!(!is_silence_confirmed(&detector));
    let answer = ask(&mut detector, listener(0, at(10)), at(81), at(81));
    detector.saw_answer(&answer, at(81));
    assert!(is_silence_confirmed(&detector));
}

/// Peer 0 is known to be silent from 10 s to 100 s. Peer 1 answers 2,000 s after it last heard the node, and by
/// then its clock has gained 19 s.
#[test]
fn a_peer_whose_clock_is_fast_does_not_seem_silent_from_too_early() {
    let is_confirmed = |heard_at| {
        let mut detector = detector(3);
        let answer = ask(&mut detector, listener(0, at(10)), at(100), at(100));
        detector.saw_answer(&answer, at(100));
        let now = at(heard_at + 2000);
        let answer = ask(&mut detector, listener(1, at(heard_at)), now, now + secs(19));
        detector.saw_answer(&answer, now);
        is_silence_confirmed(&detector)
    };
    assert_eq!([is_confirmed(80), is_confirmed(95)], [true, false]);
}

#[test]
fn a_peer_that_has_just_ended_does_not_delay_a_proof_that_another_can_give() {
    let mut detector = detector(2);
    detector.ask_peers(OBSERVER_BOOT, |ended| (*ended == peer(1)).then_some(at(30)), at(30));
    for now in [at(30), at(33)] {
        assert!(detector.next_question().is_some_and(|due| due < at(33)));
        let answer = ask(&mut detector, listener(0, at(20)), now, now);
        detector.saw_answer(&answer, now);
    }
    assert!(detector.pending_proof().unwrap().due < at(33));
}

/// Sends a heartbeat to the peers, and passes back their acknowledgements at `acknowledged_at`.
fn peer_round(node: &mut Node, sent_at: Time, acknowledged_at: Time, is_ordered: bool) {
    let heartbeat = Message::Heartbeat(node.begin_peer_round(sent_at).unwrap().heartbeat);
    for number in 0..3 {
        let Some(Message::Ack(mut ack)) = listener(number, at(0)).reply(&heartbeat, sent_at) else {
            panic!("a new heartbeat is acknowledged")
        };
        ack.is_ordered = is_ordered;
        node.peer_acknowledged(&ack, acknowledged_at);
    }
}

/// Returns an armed node whose Lease names three peers at time 5.
fn node_with_peers() -> Node {
    let settings = Setup::default().settings(secs(30));
    let terms =
        Terms { boot: BOOT, seat: SEAT, timeouts: Timeouts::ideal(&settings), settings: settings.clone() };
    let mut node = Node::new("node".into(), BOOT, Some(terms), at(1));
    node.set_desired_state(DesiredState::Join { seat: SEAT, settings, arm: true });
    node.offer_peers(PeerOffer::new((0..3).map(peer), false), at(1));
    peer_round(&mut node, at(1), at(1), false);
    for now in [1, 3, 5].map(at) {
        node.announce();
        loop {
            match node.poll(now) {
                Action::Call(call) => node.finish(&call, Reply::Done, now),
                Action::LeaseRound(_) => node.round_ended(Witness::Lease, Ok(None), now),
                Action::DeviceRound(_) | Action::Sleep(_) | Action::Exit => break,
            }
        }
    }
    assert_eq!(node.witnesses().unwrap().peers.len(), 3);
    node
}

#[test]
fn an_acknowledgement_with_an_order_that_is_too_late_to_obey_does_not_move_the_deadline() {
    let deadline_after = |is_ordered| {
        let mut node = node_with_peers();
        peer_round(&mut node, at(10), at(21), is_ordered);
        node.deadline()
    };
    assert_eq!(deadline_after(false), Some(at(42)));
    assert_eq!(deadline_after(true), node_with_peers().deadline());
}
