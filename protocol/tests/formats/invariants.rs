//! The invariants that the decoders must keep for any input. The property tests and the fuzzers share them.

use core::time::Duration;
use sbd_protocol::device::{self, Header, RECORD_BYTES, Record};
use sbd_protocol::node::{Action, Call, Checkpoint, Node, Reply, Shutdown, Witness};
use sbd_protocol::observer::{DirectRead, FailureDetector, required_silence};
use sbd_protocol::remediation::Strikes;
use sbd_protocol::{DeviceId, LeasePromise, LeaseRecord, Promise, State, Terms, Time, record};

/// Returns `bytes` as a sector with our magic and a correct checksum, so that its body is decoded.
pub fn with_valid_checksum(bytes: &[u8]) -> Record {
    let mut sector = [0; RECORD_BYTES];
    sector.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    sector[128..132].copy_from_slice(b"SBDk");
    let checksum = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI).checksum(&sector[128..508]);
    sector[508..].copy_from_slice(&checksum.to_be_bytes());
    sector
}

/// Checks that no decoder panics, that at most one accepts the sector, and that the decoded value is unchanged
/// by encoding and decoding it again. Returns whether a decoder accepted the sector.
pub fn check_sector(bytes: &[u8]) -> bool {
    let id = bytes.get(134..150).and_then(|id| DeviceId::from_slice(id).ok()).unwrap_or_default();
    let header = Header::decode(bytes).ok().inspect(|header| {
        assert_eq!(Header::decode(&header.encode(Duration::MAX)).as_ref(), Ok(header));
        assert!(header.mailbox_offset(header.slots - 1) + RECORD_BYTES <= header.device_bytes());
    });
    let promise = device::decode_promise(bytes).ok().inspect(|promise| {
        assert_eq!(device::decode_promise(&device::encode_promise(promise)).as_ref(), Ok(promise));
        assert!(device::short_name(&promise.node).len() <= 63);
        check_detector(promise, None);
    });
    let mail = device::decode_mail(bytes, id).inspect(|&mail| {
        assert_eq!(device::decode_mail(&device::encode_mail(Some(mail), id, "sender"), id), Some(mail));
    });
    let command = device::decode_command(bytes);
    let readers = [header.is_some(), promise.is_some(), mail.is_some(), command.is_some()];
    assert!(readers.iter().filter(|&&has_read| has_read).count() <= 1);
    let is_zero = bytes.iter().all(|&byte| byte == 0);
    let is_of_another_device = bytes.len() <= RECORD_BYTES && !is_zero;
    assert!(!(is_of_another_device && device::is_blank(bytes, DeviceId::from_u128(!id.as_u128()))));
    readers.contains(&true)
}

/// Checks that no decoder panics on a JSON record, that a decoded value is unchanged by encoding and decoding
/// it again, and that the rules can use it without a panic. Returns whether a decoder accepted the record.
pub fn check_json(text: &str) -> bool {
    let promise = record::decode::<LeasePromise>(text).ok().inspect(|lease| {
        assert_eq!(record::decode(&record::encode(lease)).as_ref(), Ok(lease));
        check_detector(&lease.promise, lease.device_stamp);
    });
    let terms = record::decode::<Terms>(text).ok().inspect(|terms| {
        assert_eq!(record::decode(&record::encode(terms)).as_ref(), Ok(terms));
        check_resume(terms);
    });
    if let Ok(checkpoint) = record::decode::<Checkpoint>(text) {
        // Default witness sets are left out when they are encoded, so the texts are compared, and not the values.
        let encoded = record::encode(&checkpoint);
        assert_eq!(record::decode::<Checkpoint>(&encoded).map(|again| record::encode(&again)), Ok(encoded));
        assert_eq!(terms.as_ref(), Some(&checkpoint.terms));
        check_shutdown(checkpoint);
    }
    let strikes = record::decode::<Strikes>(text).ok().inspect(|strikes| {
        assert_eq!(record::decode(&record::encode(strikes)).as_ref(), Ok(strikes));
    });
    promise.is_some() || terms.is_some() || strikes.is_some()
}

/// Like [`check_json`], for the two records that may name witnesses. It also checks that the first release's decoder
/// accepts exactly those that name none, and that silence on the Lease and the slot alone gets past no peers.
pub fn check_witnesses(text: &str) -> bool {
    let lease = LeaseRecord::decode(text).ok().inspect(|lease| {
        assert_eq!(LeaseRecord::decode(&lease.encode()).as_ref(), Ok(lease));
        assert_eq!(record::decode::<LeasePromise>(text).is_ok(), lease.witnesses.is_default());
        let (promise, mut detector) = (&lease.promise.promise, FailureDetector::default());
        detector.saw_lease_naming(Some(lease.promise.clone()), &lease.witnesses, Time(0));
        let begun = Time(1) + required_silence(promise.bound);
        let slot = DirectRead { begun, ended: begun, value: Ok(promise.clone()) };
        detector.saw_slot(slot.value.clone(), Time(0));
        detector.ask_peers(promise.boot, |_| None, begun);
        let _ = (detector.next_question(), detector.peer_finding());
        let proof = detector
            .prove(DirectRead { begun, ended: begun, value: Some(lease.promise.clone()) }, Some(slot));
        assert!(proof.is_err() || lease.witnesses.peers.is_empty() || promise.state == State::Dying);
    });
    let checkpoint = Checkpoint::decode(text).ok().inspect(|checkpoint| {
        let encoded = checkpoint.encode();
        assert_eq!(Checkpoint::decode(&encoded).map(|again| again.encode()).as_ref(), Ok(&encoded));
        assert_eq!(record::decode::<Terms>(text).is_ok(), !encoded.contains(r#","witnesses":{"#));
        check_shutdown(checkpoint.clone());
    });
    lease.is_some() || checkpoint.is_some()
}

/// Checks that any promise proves a death only if it is binding, and only after its bound has passed.
fn check_detector(promise: &Promise, device_stamp: Option<Time>) {
    let lease = Some(LeasePromise { promise: promise.clone(), device_stamp });
    let mut detector = FailureDetector::default();
    detector.saw_lease(lease.clone(), Time(0));
    detector.saw_slot(Ok(promise.clone()), Time(0));
    let mut is_proven_at = |begun| {
        let slot = DirectRead { begun, ended: begun, value: Ok(promise.clone()) };
        detector.prove(DirectRead { begun, ended: begun, value: lease.clone() }, Some(slot)).is_ok()
    };
    assert!(!is_proven_at(Time(0) + promise.bound));
    let is_binding = match promise.state {
        State::Unarmed => false,
        State::Armed => Some(promise.stamp) >= device_stamp,
        State::Dying => true,
    };
    assert_eq!(is_proven_at(Time(1) + required_silence(promise.bound)), is_binding);
}

/// Checks that an agent that resumes under any terms does not touch the watchdog before a heartbeat succeeds.
fn check_resume(terms: &Terms) {
    let mut node = Node::new("node".into(), terms.boot, Some(terms.clone()), Time(1));
    assert!((0..4).all(|_| !matches!(node.poll(Time(1)), Action::Call(_))));
    node.round_ended(Witness::Device, Ok(None), Time(2));
    assert!(matches!(node.poll(Time(2)), Action::Call(Call::Reopen(_))));
    for now in [Time(2), Time(3), Time(1 << 40), Time::NEVER] {
        if let Action::Call(call) = node.poll(now) {
            node.finish(&call, Reply::Done, now);
        }
    }
}

/// Checks that an agent that resumes from any checkpoint can go through a shutdown without a panic.
fn check_shutdown(checkpoint: Checkpoint) {
    let mut node = Node::from_checkpoint("node".into(), checkpoint.terms.boot, Some(checkpoint), Time(1));
    node.set_shutdown(Some(Shutdown::StayArmed(Duration::from_secs(285))));
    node.stop();
    for now in (1..12).map(Time) {
        node.begin_peer_round(now);
        match node.poll(now) {
            Action::Call(call) => node.finish(&call, Reply::Done, now),
            Action::LeaseRound(_) => node.round_ended(Witness::Lease, Ok(None), now),
            Action::DeviceRound(_) | Action::Sleep(_) | Action::Exit => {}
        }
    }
}
