//! Tests of the datagrams between agents: their bytes, and what is refused.

use crate::datagram_invariants::{Effects, SECRET, check_bodies, check_datagram, with_valid_mac};
use crate::golden;
use crate::seeded::{SEEDS, for_each_seed, mangle};
use sbd_protocol::peer::{
    self, DatagramError, Heartbeat, Key, Listener, MAX_DATAGRAM_BYTES, MIN_KEY_BYTES, Message,
};
use sbd_protocol::{BootId, Time, record};

/// The JSON of a heartbeat, its acknowledgement, a question and its answer.
const BODIES: [&str; 4] = [
    concat!(
        r#"{"version":1,"kind":"Heartbeat","#,
        r#""boot":"bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbb02","stampNs":72623860790382856}"#,
    ),
    concat!(
        r#"{"version":1,"kind":"Ack","#,
        r#""heartbeat":{"boot":"bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbb02","stampNs":72623860790382856},"#,
        r#""peerBoot":"bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbb03","isOrdered":false,"slotStampNs":5}"#,
    ),
    concat!(
        r#"{"version":1,"kind":"Question","#,
        r#""boot":"bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbb02","leaseStampNs":72623859790382856,"#,
        r#""observerBoot":"bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbb04","askedAtNs":140000000000}"#,
    ),
    concat!(
        r#"{"version":1,"kind":"Answer","#,
        r#""question":{"boot":"bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbb02","leaseStampNs":72623859790382856,"#,
        r#""observerBoot":"bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbb04","askedAtNs":140000000000},"#,
        r#""peerNode":"worker-2","silenceMs":40000}"#,
    ),
];

/// The MAC of each, as computed by Python's `hmac.new(SECRET, body, "sha256").hexdigest()`.
const MACS: [&str; 4] = [
    "1509f9817547453f55e635a13f96e1bf2f653e725b553a304d31fb1dd0344265",
    "64c8845903bc4b3f98cf6458a387e92cd0a95c46eeca8657deed4489d44aa4e3",
    "35513a57dd4df82706db56c4f4b1f6f036faa8e19ee9ccf23fd041d92a11b6e2",
    "6870fb453c66433b12e237b0fc0a4e538d892be04733d3260e97e274662202ed",
];

fn datagrams() -> [Vec<u8>; 4] {
    std::array::from_fn(|index| {
        let digits = MACS[index].as_bytes().chunks(2);
        let mac = digits.map(|pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap());
        BODIES[index].bytes().chain(mac).collect()
    })
}

fn key() -> Key {
    Key::new(SECRET).unwrap()
}

fn open(datagram: &[u8]) -> Result<Message, DatagramError> {
    peer::open(datagram, &[key()]).map(|(message, _)| message)
}

fn boot(last_digit: u128) -> BootId {
    BootId::from_u128(0xbbbbbbbb_bbbb_bbbb_bbbb_bbbbbbbbbb00 + last_digit)
}

#[test]
fn each_datagram_is_as_documented() {
    let heartbeat = Heartbeat { boot: boot(2), stamp: Time(72_623_860_790_382_856) };
    let Ok(Message::Question(question)) = open(&datagrams()[2]) else { panic!("the third is a question") };
    assert_eq!(
        (question.boot, question.lease_stamp, question.observer_boot, question.asked_at),
        (boot(2), golden::promise().stamp, boot(4), Time(140_000_000_000))
    );
    let [heartbeat, question] = [Message::Heartbeat(heartbeat), Message::Question(question)];
    let mut listener = Listener::new("worker-2".into(), boot(3), Time(0));
    let answer = listener.reply(&question, Time(40_000_000_000)).unwrap();
    let Some(Message::Ack(mut ack)) = listener.reply(&heartbeat, Time(0)) else { panic!("there is no ack") };
    ack.slot_stamp = Some(Time(5));
    for (message, datagram) in [heartbeat, Message::Ack(ack), question, answer].into_iter().zip(datagrams()) {
        assert_eq!(key().seal(&message), datagram);
        assert_eq!(open(&datagram), Ok(message));
    }
}

#[test]
fn the_largest_messages_fit_in_a_datagram() {
    let [_, ack, _, answer] = datagrams().map(|datagram| open(&datagram).unwrap());
    let (Message::Ack(mut ack), Message::Answer(mut answer)) = (ack, answer) else {
        panic!("the kinds are wrong")
    };
    (ack.heartbeat.stamp, ack.slot_stamp) = (Time::NEVER, Some(Time::NEVER));
    (answer.question.lease_stamp, answer.question.asked_at) = (Time::NEVER, Time::NEVER);
    (answer.peer_node, answer.silence_ms) = ("n".repeat(253), u64::MAX);
    for message in [Message::Ack(ack), Message::Answer(answer)] {
        assert_eq!(open(&key().seal(&message)), Ok(message));
    }
}

#[test]
fn a_datagram_over_the_limit_is_refused_even_with_the_right_mac() {
    let of_length = |length: usize| with_valid_mac(format!("{:1$}", BODIES[0], length - 32).as_bytes());
    assert_eq!(open(&of_length(MAX_DATAGRAM_BYTES)), open(&datagrams()[0]));
    assert_eq!(open(&of_length(MAX_DATAGRAM_BYTES + 1)), Err(DatagramError::Size(MAX_DATAGRAM_BYTES + 1)));
}

#[test]
fn a_datagram_with_any_bit_flipped_is_not_authentic() {
    for mut datagram in datagrams() {
        for bit in 0..datagram.len() * 8 {
            datagram[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(open(&datagram), Err(DatagramError::NotAuthentic), "bit {bit}");
            datagram[bit / 8] ^= 1 << (bit % 8);
        }
    }
}

#[test]
fn a_datagram_that_is_cut_short_or_lengthened_is_refused() {
    for datagram in datagrams() {
        for length in 0..datagram.len() {
            let error =
                || if length < 32 { DatagramError::Size(length) } else { DatagramError::NotAuthentic };
            assert_eq!(open(&datagram[..length]), Err(error()));
            assert_eq!(open(&datagram[datagram.len() - length..]), Err(error()));
        }
        assert_eq!(open(&[&datagram[..], &[0]].concat()), Err(DatagramError::NotAuthentic));
    }
}

#[test]
fn only_the_key_that_made_a_datagram_opens_it() {
    let other = Key::new(&[7; MIN_KEY_BYTES]).unwrap();
    for datagram in datagrams() {
        for keys in [&[][..], std::slice::from_ref(&other)] {
            assert_eq!(peer::open(&datagram, keys).err(), Some(DatagramError::NotAuthentic));
        }
        let keys = [other.clone(), key()];
        let (message, maker) = peer::open(&datagram, &keys).unwrap();
        assert_eq!(maker.seal(&message), datagram);
    }
    assert!(Key::new(&[7; MIN_KEY_BYTES - 1]).is_none());
}

#[test]
fn a_message_may_gain_fields_but_not_a_version_or_a_kind() {
    let with = |old, new| open(&with_valid_mac(BODIES[0].replace(old, new).as_bytes()));
    assert_eq!(with(r#""version":1"#, r#""version":1,"new":[{}]"#), open(&datagrams()[0]));
    assert_eq!(with(r#""version":1"#, r#""version":2"#), Err(record::Error::Version(2).into()));
    assert!(matches!(with("Heartbeat", "Other"), Err(DatagramError::Record(record::Error::Damaged(_)))));
    assert!(matches!(open(&with_valid_mac(b"\xff")), Err(DatagramError::Record(record::Error::Damaged(_)))));
}

#[test]
fn the_golden_messages_get_replies_move_a_deadline_and_prove_a_death() {
    let effects = check_bodies(BODIES.join("\n").as_bytes());
    assert_eq!(effects, Effects { replies: 2, has_moved_deadline: true, has_proven_death: true });
}

#[test]
fn mangled_datagrams_keep_the_invariants_with_or_without_the_right_mac() {
    let (datagrams, mut effects) = (datagrams(), [0; 3]);
    for_each_seed(|random| {
        let (index, likely_bytes) = (random.usize(..BODIES.len()), b"01239-.e\"{}[],:\\");
        let datagram = mangle(random, &datagrams[index], likely_bytes, true);
        assert_eq!(check_datagram(&datagram).is_some(), datagram == datagrams[index]);
        let found = check_bodies(&mangle(random, BODIES[index].as_bytes(), likely_bytes, true));
        let found = [found.replies > 0, found.has_moved_deadline, found.has_proven_death];
        effects.iter_mut().zip(found).for_each(|(count, has_happened)| *count += u64::from(has_happened));
    });
    assert!(effects.iter().all(|count| (1..SEEDS).contains(count)), "{effects:?}");
}
