//! Tests of version 2 of the promise on a Lease and of the lock file, which name a witness set.

use crate::golden::{self, RECORDS};
use crate::invariants;
use crate::seeded::{SEEDS, for_each_seed, mangle};
use core::time::Duration;
use sbd_protocol::node::{Action, Call, Checkpoint, Node, Reply, Witness};
use sbd_protocol::observer::FailureDetector;
use sbd_protocol::record::{self, Error};
use sbd_protocol::{
    BootId, LeasePromise, LeaseRecord, MAX_PEERS, Peer, Promise, State, Terms, Time, WitnessSet,
};

const SET: &str = concat!(
    r#"{"dropsDevice":true,"peers":["#,
    r#"{"node":"worker-1","boot":"bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbb02","address":"192.0.2.1:8082"},"#,
    r#"{"node":"worker-2","boot":"bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbb03","address":"[2001:db8::2]:8082"}]}"#,
);

const DEFAULT_SET: &str = r#"{"dropsDevice":false,"peers":[]}"#;

/// Turns a golden record of version 1 into one of version 2, with this as its last field.
fn with_witnesses(record: &str, witnesses: &str) -> String {
    let fields = record.strip_prefix(r#"{"version":1,"#).unwrap().strip_suffix('}').unwrap();
    format!(r#"{{"version":2,{fields},"witnesses":{witnesses}}}"#)
}

fn promise_text(set: &str) -> String {
    with_witnesses(RECORDS[0], set)
}

fn checkpoint_text(acknowledged: &str, tried: &str) -> String {
    with_witnesses(RECORDS[3], &format!(r#"{{"acknowledged":{acknowledged},"tried":{tried}}}"#))
}

fn lease() -> LeasePromise {
    LeasePromise { promise: golden::promise(), device_stamp: Some(Time(5)) }
}

fn peer(number: u8, address: &str) -> Peer {
    let boot = BootId::from_u128(golden::promise().boot.as_u128() + u128::from(number) - 1);
    Peer { node: format!("worker-{number}"), boot, address: address.parse().unwrap() }
}

fn set() -> WitnessSet {
    WitnessSet::new(vec![peer(1, "192.0.2.1:8082"), peer(2, "[2001:db8::2]:8082")], true)
}

fn resume(text: &str) -> Node {
    let Promise { node, boot, stamp, .. } = golden::promise();
    Node::from_checkpoint(node, boot, Some(Checkpoint::decode(text).unwrap()), stamp)
}

#[test]
fn a_promise_with_peers_is_as_documented() {
    let record = LeaseRecord::new(lease(), set());
    assert_eq!(record.encode(), promise_text(SET));
    assert_eq!(LeaseRecord::decode(&promise_text(SET)), Ok(record));
}

#[test]
fn a_checkpoint_with_peers_is_as_documented() {
    let default = WitnessSet::default;
    for (text, acknowledged, newest) in [
        (checkpoint_text(SET, "null"), set(), set()),
        (checkpoint_text(DEFAULT_SET, SET), default(), set()),
        (checkpoint_text(SET, DEFAULT_SET), set(), default()),
    ] {
        let mut node = resume(&text);
        assert_eq!((node.witnesses(), node.lease_record(lease()).witnesses), (Some(&acknowledged), newest));
        node.finish(&Call::Reopen(golden::terms().settings), Reply::Done, golden::promise().stamp);
        assert_eq!(node.checkpoint().unwrap().encode(), text);
    }
}

#[test]
fn the_default_set_gives_exactly_the_bytes_of_version_1() {
    let record = LeaseRecord::new(lease(), WitnessSet::default());
    assert_eq!(record.encode(), RECORDS[0]);
    assert_eq!(LeaseRecord::decode(RECORDS[0]), Ok(record));
    assert_eq!(Checkpoint::decode(RECORDS[3]).unwrap().encode(), RECORDS[3]);
    assert_eq!(Checkpoint::decode(RECORDS[1]), Ok(golden::terms().into()));
}

#[test]
fn the_decoder_of_the_first_release_refuses_every_record_that_names_witnesses() {
    for set in [set(), WitnessSet::new(set().peers, false), WitnessSet::new(vec![], true)] {
        let text = LeaseRecord::new(lease(), set).encode();
        assert_eq!(record::decode::<LeasePromise>(&text), Err(Error::Version(2)));
    }
    for text in [checkpoint_text(SET, DEFAULT_SET), checkpoint_text(DEFAULT_SET, SET)] {
        let text = Checkpoint::decode(&text).unwrap().encode();
        assert_eq!(record::decode::<Terms>(&text), Err(Error::Version(2)));
    }
}

#[test]
fn a_version_that_does_not_agree_with_the_witnesses_is_refused() {
    let errors = |change: &dyn Fn(&str) -> String| {
        let promise = LeaseRecord::decode(&change(&promise_text(SET))).unwrap_err();
        [promise, Checkpoint::decode(&change(&checkpoint_text(SET, "null"))).unwrap_err()]
    };
    let version_1 = errors(&|text| text.replace(r#""version":2"#, r#""version":1"#));
    let renamed_field = errors(&|text| text.replace("witnesses", "other"));
    let default_set = errors(&|text| text.replace(SET, DEFAULT_SET));
    for error in [version_1, renamed_field, default_set].into_iter().flatten() {
        assert!(error.to_string().contains("must have version 2 if it names witnesses"), "{error}");
    }
    let version_3 = errors(&|text| text.replace(r#""version":2"#, r#""version":3"#));
    assert_eq!(version_3, [Error::Version(3), Error::Version(3)]);
}

#[test]
fn a_set_with_too_many_peers_or_two_on_one_machine_is_refused() {
    let peers =
        |count: usize| (1..=count as u8).map(|number| peer(number, "192.0.2.1:1")).collect::<Vec<_>>();
    let [first, second] = peers(2).try_into().unwrap();
    for (peers, is_valid) in [
        (peers(MAX_PEERS), true),
        (peers(MAX_PEERS + 1), false),
        (vec![first.clone(), Peer { boot: first.boot, ..second.clone() }], false),
        (vec![first.clone(), Peer { node: first.node, ..second }], false),
    ] {
        let set = serde_json::to_string(&WitnessSet::new(peers, false)).unwrap();
        assert_eq!(LeaseRecord::decode(&promise_text(&set)).is_ok(), is_valid, "{set}");
        assert_eq!(Checkpoint::decode(&checkpoint_text(&set, "null")).is_ok(), is_valid, "{set}");
        assert_eq!(Checkpoint::decode(&checkpoint_text(SET, &set)).is_ok(), is_valid, "{set}");
    }
}

#[test]
fn a_set_that_lacks_a_field_is_refused() {
    for set in [SET.replace("peers", "other"), SET.replace("dropsDevice", "other"), "null".into()] {
        assert!(matches!(LeaseRecord::decode(&promise_text(&set)), Err(Error::Damaged(_))), "{set}");
    }
}

/// Polls until the node sends a heartbeat to the device. Its heartbeats on the Lease stay in flight.
fn next_slot_promise(node: &mut Node, now: Time) -> Promise {
    loop {
        match node.poll(now) {
            Action::DeviceRound(promise) => return promise,
            Action::Call(call) => node.finish(&call, Reply::Done, now),
            Action::LeaseRound(_) => {}
            other => panic!("the node sends no heartbeat to the device, but returns {other:?}"),
        }
    }
}

#[test]
fn an_agent_that_resumes_with_peers_pads_the_bound_in_its_slot_until_it_has_written_its_lease() {
    let Promise { stamp, bound, .. } = golden::promise();
    let at = |second| stamp + Duration::from_secs(second);
    let mut node = resume(&checkpoint_text(&SET.replace("true", "false"), "null"));
    let slot = next_slot_promise(&mut node, at(1));
    assert_eq!(slot.bound, bound + Duration::from_millis(1 << 31));

    let bound_read_with = |state, set: &WitnessSet| {
        let lease = LeasePromise { promise: Promise { state, ..golden::promise() }, device_stamp: None };
        let mut detector = FailureDetector::default();
        detector.saw_lease_naming(Some(lease), set, Time(0));
        detector.saw_slot(Ok(slot.clone()), Time(0));
        detector.pending_proof().unwrap().promise.bound
    };
    assert_eq!(bound_read_with(State::Armed, node.witnesses().unwrap()), bound);
    assert_eq!(bound_read_with(State::Unarmed, &WitnessSet::default()), slot.bound);

    assert!(matches!(node.poll(at(1)), Action::LeaseRound(lease) if lease.promise.bound == bound));
    Witness::ALL.into_iter().for_each(|witness| node.round_ended(witness, Ok(None), at(1)));
    assert_eq!(next_slot_promise(&mut node, at(3)).bound, bound);
    assert_eq!(next_slot_promise(&mut resume(RECORDS[3]), at(1)).bound, bound);
}

#[test]
fn mangled_records_with_witnesses_keep_the_invariants() {
    let (samples, mut accepted) = ([promise_text(SET), checkpoint_text(SET, DEFAULT_SET)], 0);
    for_each_seed(|random| {
        let sample = &samples[random.usize(..samples.len())];
        let bytes = mangle(random, sample.as_bytes(), b"0129-.e\"{}[],:\\", true);
        accepted += u64::from(invariants::check_witnesses(&String::from_utf8_lossy(&bytes)));
    });
    assert!(0 < accepted && accepted < SEEDS);
}
