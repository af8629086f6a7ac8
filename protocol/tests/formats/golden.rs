//! Golden tests that pin the formats, byte for byte, as `docs/formats.md` gives them.
//!
//! Running nodes keep these bytes across an upgrade, so a change here needs a new format version.

use core::time::Duration;
use sbd_protocol::device::{self, Header, RECORD_BYTES, Record};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::node::Checkpoint;
use sbd_protocol::remediation::Strikes;
use sbd_protocol::{
    BootId, DeviceId, Intervals, LeasePromise, Promise, Seat, Settings, State, Terms, Time, Timeouts, record,
};

const DEVICE: DeviceId = DeviceId::from_u128(0xdddddddd_dddd_dddd_dddd_dddddddddd01);
const BOOT: BootId = BootId::from_u128(0xbbbbbbbb_bbbb_bbbb_bbbb_bbbbbbbbbb02);
const SEAT: Seat = Seat { device: DEVICE, slot: 258 };

/// The JSON of a promise on a Lease, of the terms in a lock file, of a node's count of recent orders, and of
/// a checkpoint in a lock file.
pub const RECORDS: [&str; 4] = [
    concat!(
        r#"{"version":1,"node":"worker-1","boot":"bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbb02","#,
        r#""seat":{"device":"dddddddd-dddd-dddd-dddd-dddddddddd01","slot":258},"#,
        r#""stampNs":72623859790382856,"state":"Armed","boundMs":32000,"deviceStampNs":5}"#,
    ),
    concat!(
        r#"{"version":1,"boot":"bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbb02","#,
        r#""seat":{"device":"dddddddd-dddd-dddd-dddd-dddddddddd01","slot":258},"#,
        r#""settings":{"timeoutMs":30000,"longMs":7000,"pingsPerTimeout":4,"#,
        r#""pace":{"deviceMs":1000,"lateMs":2000,"leaseAloneMs":5000},"#,
        r#""watchdogPath":"/dev/watchdog","allowSoftdog":false,"resetAtOnce":true},"#,
        r#""timeouts":{"shortSeconds":1,"longSeconds":7,"factor":1}}"#,
    ),
    r#"{"version":1,"count":2,"boot":"bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbb02"}"#,
    concat!(
        r#"{"version":1,"boot":"bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbb02","#,
        r#""seat":{"device":"dddddddd-dddd-dddd-dddd-dddddddddd01","slot":258},"#,
        r#""settings":{"timeoutMs":30000,"longMs":7000,"pingsPerTimeout":4,"#,
        r#""pace":{"deviceMs":1000,"lateMs":2000,"leaseAloneMs":5000},"#,
        r#""watchdogPath":"/dev/watchdog","allowSoftdog":false,"resetAtOnce":true},"#,
        r#""timeouts":{"shortSeconds":1,"longSeconds":7,"factor":1},"#,
        r#""heartbeatStampNs":72623859790382856,"longestSeconds":1801}"#,
    ),
];

/// Builds a sector from the part that ClusterLabs' `sbd` reads, our own record at byte 128, and the checksum.
fn sector(head: &[&[u8]], kind: u8, body: &[&[u8]], checksum: u32) -> Record {
    let tail = [b"SBDk\x01", &[kind][..], DEVICE.as_bytes(), &body.concat()].concat();
    let mut sector = [0; RECORD_BYTES];
    for (offset, bytes) in [(0, head.concat()), (128, tail), (508, checksum.to_be_bytes().into())] {
        sector[offset..offset + bytes.len()].copy_from_slice(&bytes);
    }
    sector
}

/// Returns the sectors of a header, a promise, a greeting and a poison pill.
pub fn sectors() -> [Record; 4] {
    let (device, boot) = (DEVICE.as_bytes(), BOOT.as_bytes());
    let numbers = b"\0\0\x02\0\0\0\0\x1e\0\0\0\x02\0\0\0\x01\0\0\0\x3c";
    let stamp = b"\x01\x02\x03\x04\x05\x06\x07\x08";
    [
        sector(&[b"SBD_SBD_\x02\xff\0\0", numbers, b"\x01", device], 1, &[b"\x02\0\x10\0"], 0x8e1e0fed),
        sector(&[b"\x01worker-1"], 2, &[b"\x01\x02", boot, stamp, b"\x02\0\0\x7d\0worker-1"], 0x4574180f),
        sector(&[b"\0worker-2"], 3, &[b"\x01", boot], 0x84feb805),
        sector(&[b"\x02worker-2"], 3, &[b"\x02", boot], 0xf0185d36),
    ]
}

pub fn promise() -> Promise {
    let (stamp, bound) = (Time(0x0102_0304_0506_0708), Duration::from_secs(32));
    Promise { node: "worker-1".into(), boot: BOOT, seat: SEAT, stamp, state: State::Armed, bound }
}

#[test]
fn the_header_and_the_layout_are_as_documented() {
    let header = Header { device: DEVICE, sector_bytes: 512, slots: device::SLOTS };
    assert_eq!(header.encode(Duration::from_secs(30)), sectors()[0]);
    assert_eq!(Header::decode(&sectors()[0]), Ok(header));
    assert_eq!(
        (header.slot_offset(3), header.mailbox_offset(3), header.device_bytes()),
        (3_584, 4_096, 4_194_816)
    );
}

#[test]
fn a_grown_header_differs_only_in_its_number_of_slots_and_fits_a_claim_of_64_mib() {
    let [formatted, ..] = sectors();
    let before = Header::decode(&formatted).unwrap();
    let grown = Header { slots: device::MAX_SLOTS, ..before };
    let mut expected = formatted;
    expected[152..154].copy_from_slice(b"\x1f\x40");
    expected[508..].copy_from_slice(&0x2893ddc1_u32.to_be_bytes());
    assert_eq!(grown.encode(Header::stored_timeout(&formatted)), expected);
    assert_eq!(
        (grown.slot_offset(3), grown.slot_offset(4096), grown.device_bytes()),
        (3_584, 4_194_816, 8_192_512)
    );
    assert!(Header { sector_bytes: 4096, ..grown }.device_bytes() <= 64 << 20);

    assert!(grown.has_grown_from(&before));
    for other in [grown, Header { sector_bytes: 4096, ..before }, Header { device: BOOT, ..before }] {
        assert!(!grown.has_grown_from(&other));
    }
    assert!(!before.has_grown_from(&grown));
}

#[test]
fn a_promise_on_the_device_is_as_documented() {
    assert_eq!(device::encode_promise(&promise()), sectors()[1]);
    assert_eq!(device::decode_promise(&sectors()[1]), Ok(promise()));
    let byte = |state| device::encode_promise(&Promise { state, ..promise() })[176];
    assert_eq!([State::Unarmed, State::Armed, State::Dying].map(byte), [1, 2, 3]);
}

#[test]
fn mail_is_as_documented() {
    let [.., greeting, pill] = sectors();
    for (mail, sector) in
        [(Some(Mail::Greeting(BOOT)), greeting), (Some(Mail::Order(BOOT)), pill), (None, [0; 512])]
    {
        assert_eq!(device::encode_mail(mail, DEVICE, "worker-2"), sector);
        assert_eq!(device::decode_mail(&sector, DEVICE), mail);
    }
}

#[test]
fn a_short_name_is_as_documented() {
    assert_eq!(device::short_name(&"n".repeat(63)), "n".repeat(63));
    assert_eq!(device::short_name(&"n".repeat(64)), "n".repeat(46) + "-f3327f85610f53e2");
}

#[test]
fn a_promise_on_the_lease_is_as_documented() {
    let lease = LeasePromise { promise: promise(), device_stamp: Some(Time(5)) };
    assert_eq!(record::encode(&lease), RECORDS[0]);
    assert_eq!(record::decode(RECORDS[0]), Ok(lease));
}

pub fn terms() -> Terms {
    let [device, late, lease_alone, long, timeout] = [1, 2, 5, 7, 30].map(Duration::from_secs);
    let settings = Settings {
        timeout,
        long,
        pings_per_timeout: 4,
        pace: Intervals { device, late, lease_alone },
        watchdog_path: "/dev/watchdog".into(),
        allow_softdog: false,
        reset_at_once: true,
    };
    Terms { boot: BOOT, seat: SEAT, timeouts: Timeouts::ideal(&settings), settings }
}

#[test]
fn terms_are_as_documented() {
    assert_eq!(record::encode(&terms()), RECORDS[1]);
    assert_eq!(record::decode(RECORDS[1]), Ok(terms()));
}

#[test]
fn a_checkpoint_is_as_documented() {
    let mut checkpoint = Checkpoint::from(terms());
    (checkpoint.heartbeat_stamp, checkpoint.longest_seconds) = (Some(promise().stamp), 1801);
    assert_eq!(record::encode(&checkpoint), RECORDS[3]);
    assert_eq!(record::decode(RECORDS[3]), Ok(checkpoint));
}

#[test]
fn the_first_release_reads_a_checkpoint_as_its_terms() {
    assert_eq!(record::decode(RECORDS[3]), Ok(terms()));
}

#[test]
fn the_terms_of_the_first_release_are_a_checkpoint_without_a_heartbeat_or_a_longest_timeout() {
    let checkpoint: Checkpoint = record::decode(RECORDS[1]).unwrap();
    assert_eq!(
        (checkpoint.terms, checkpoint.heartbeat_stamp, checkpoint.longest_seconds),
        (terms(), None, 0)
    );
}

#[test]
fn strikes_are_as_documented() {
    let strikes = Strikes { count: 2, boot: Some(BOOT) };
    assert_eq!(record::encode(&strikes), RECORDS[2]);
    assert_eq!(record::decode(RECORDS[2]), Ok(strikes));
}
