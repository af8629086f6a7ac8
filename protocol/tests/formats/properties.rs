//! Property tests of the decoders, with random and damaged inputs.

use crate::seeded::{SEEDS, for_each_seed, mangle};
use crate::{golden, invariants};
use core::time::Duration;
use fastrand::Rng;
use sbd_protocol::device::{self, Command, Error, Header, RECORD_BYTES};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::{BootId, DeviceId, LeasePromise, Promise, Seat, State, Time, record};

fn random_promise(random: &mut Rng) -> Promise {
    Promise {
        node: (0..random.usize(1..=253)).map(|_| random.lowercase()).collect(),
        boot: BootId::from_u128(random.u128(..)),
        seat: Seat { device: DeviceId::from_u128(random.u128(..)), slot: random.u16(..) },
        stamp: Time(random.u64(..)),
        state: [State::Unarmed, State::Armed, State::Dying][random.usize(..3)],
        bound: Duration::from_millis(random.u32(..).into()),
    }
}

#[test]
fn any_promise_survives_the_device_and_the_lease() {
    for_each_seed(|random| {
        let promise = random_promise(random);
        assert_eq!(device::decode_promise(&device::encode_promise(&promise)).as_ref(), Ok(&promise));
        let lease = LeasePromise { promise, device_stamp: random.bool().then(|| Time(random.u64(..))) };
        assert_eq!(record::decode(&record::encode(&lease)), Ok(lease));
    });
}

#[test]
fn a_stored_bound_is_never_shorter() {
    for_each_seed(|random| {
        let promise =
            Promise { bound: Duration::from_nanos(random.u64(..1 << 50)), ..random_promise(random) };
        let on_device = device::decode_promise(&device::encode_promise(&promise)).unwrap();
        let on_lease: Promise = record::decode(&record::encode(&promise)).unwrap();
        assert!(on_device.bound >= promise.bound && on_lease.bound == on_device.bound);
    });
}

#[test]
fn mangled_sectors_keep_the_invariants_with_or_without_a_correct_checksum() {
    let (samples, mut accepted) = (golden::sectors(), 0);
    for_each_seed(|random| {
        let sample = samples[random.usize(..samples.len())];
        let bytes = mangle(random, &sample, &[0, 1, 2, 3, 0xff], false);
        invariants::check_sector(&bytes);
        assert!(!invariants::check_sector(&bytes[..random.usize(..RECORD_BYTES)]));
        accepted += u64::from(invariants::check_sector(&invariants::with_valid_checksum(&bytes)));
    });
    assert!(0 < accepted && accepted < SEEDS);
}

#[test]
fn noise_is_never_a_record_or_a_command() {
    for_each_seed(|random| {
        let mut bytes = vec![0; [512, 4096][random.usize(..2)]];
        random.fill(&mut bytes);
        assert!(
            !invariants::check_sector(&bytes) && !invariants::check_json(&String::from_utf8_lossy(&bytes))
        );
    });
}

#[test]
fn mangled_records_keep_the_invariants() {
    let mut accepted = 0;
    for_each_seed(|random| {
        let sample = golden::RECORDS[random.usize(..golden::RECORDS.len())];
        let bytes = mangle(random, sample.as_bytes(), b"0199-.e\"{}[],:\\", true);
        accepted += u64::from(invariants::check_json(&String::from_utf8_lossy(&bytes)));
    });
    assert!(0 < accepted && accepted < SEEDS);
}

#[test]
fn a_flipped_bit_in_our_part_of_a_sector_is_always_noticed() {
    for mut sector in golden::sectors() {
        for bit in 128 * 8..RECORD_BYTES * 8 {
            sector[bit / 8] ^= 1 << (bit % 8);
            assert!(!invariants::check_sector(&sector), "bit {bit}");
            sector[bit / 8] ^= 1 << (bit % 8);
        }
    }
}

#[test]
fn a_torn_write_reads_as_one_of_its_two_promises_or_as_damage() {
    for_each_seed(|random| {
        let promises = [random_promise(random), random_promise(random)];
        let ([old, new], tear) =
            (promises.each_ref().map(device::encode_promise), random.usize(..RECORD_BYTES));
        match device::decode_promise(&[&new[..tear], &old[tear..]].concat()) {
            Ok(promise) => assert!(promises.contains(&promise)),
            Err(error) => assert_eq!(error, Error::Damaged),
        }
    });
}

#[test]
fn mail_for_another_device_is_ignored() {
    let (ours, theirs) = (DeviceId::from_u128(1), DeviceId::from_u128(2));
    let pill = device::encode_mail(Some(Mail::Order(BootId::nil())), theirs, "observer");
    assert_eq!((device::decode_mail(&pill, ours), device::decode_command(&pill)), (None, None));
}

#[test]
fn only_a_mailbox_exactly_as_clusterlabs_writes_it_is_a_command() {
    let mut sector = device::encode_test("peer");
    for (byte, command) in [(0, None), (1, Some(Command::Test)), (2, Some(Command::Reset)), (4, None)] {
        sector[0] = byte;
        assert_eq!(device::decode_command(&sector), command);
    }
    (sector[0], sector[300]) = (2, 1);
    assert_eq!(device::decode_command(&sector), None);
}

#[test]
fn a_sector_without_a_header_says_what_it_holds() {
    let [header, promise, ..] = golden::sectors();
    let (mut theirs, mut later) = (header, header);
    theirs[128..].fill(0);
    later[132] = 2;
    let errors = [[0; 512], theirs, [7; 512], promise, invariants::with_valid_checksum(&later)]
        .map(|sector| Header::decode(&sector).unwrap_err());
    assert_eq!(errors, [Error::Blank, Error::ClusterLabs, Error::Foreign, Error::Damaged, Error::Version(2)]);
}

#[test]
fn a_record_may_gain_fields_but_not_a_version_or_any_length() {
    let decode = record::decode::<LeasePromise>;
    let with = |start: &str| golden::RECORDS[0].replace(r#""version":1"#, start);
    assert_eq!(decode(&with(r#""version":1,"new":[{}]"#)).unwrap(), decode(golden::RECORDS[0]).unwrap());
    assert_eq!(decode(&with(r#""version":2"#)), Err(record::Error::Version(2)));
    let nested = with(&format!(r#""version":1,"new":{}{}"#, "[".repeat(7_000), "]".repeat(7_000)));
    assert!(matches!(decode(&nested), Err(record::Error::Damaged(_))));
    assert!(matches!(decode(&" ".repeat(record::MAX_BYTES + 1)), Err(record::Error::TooLong(_))));
}

#[test]
fn names_of_253_characters_that_differ_only_at_the_end_get_distinct_short_names() {
    let names = (0..5_000).map(|number| device::short_name(&format!("{}{number:04}", "n".repeat(249))));
    assert_eq!(names.filter(|name| name.len() <= 63).collect::<std::collections::BTreeSet<_>>().len(), 5_000);
}
