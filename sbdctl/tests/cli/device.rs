//! Tests `sbdctl device dump` on valid, damaged and foreign devices.

use crate::support::{Output, sbdctl};
use sbd_protocol::device::{self, Header, Record};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::{BootId, DeviceId, Promise, Seat, State, Time};
use serde_json::{Value, json};
use std::time::Duration;

const BOOT: BootId = BootId::from_u128(7);

fn put(bytes: &mut [u8], offset: usize, record: &Record) {
    bytes[offset..][..record.len()].copy_from_slice(record);
}

/// Builds a device with the node `a` in slot 0, and the node `name` with a poison pill in slot 2.
fn device(sector_bytes: u16, name: &str) -> (Header, Vec<u8>) {
    let header = Header { device: DeviceId::from_u128(1), sector_bytes, slots: 8 };
    let mut bytes = vec![0; header.device_bytes()];
    put(&mut bytes, 0, &header.encode(Duration::from_secs(30)));
    for (slot, node) in [(0, "a"), (2, name)] {
        let (seat, bound) = (Seat { device: header.device, slot }, Duration::from_secs(32));
        let promise =
            Promise { node: node.into(), boot: BOOT, seat, stamp: Time(5), state: State::Armed, bound };
        put(&mut bytes, header.slot_offset(slot), &device::encode_promise(&promise));
    }
    put(
        &mut bytes,
        header.mailbox_offset(2),
        &device::encode_mail(Some(Mail::Order(BOOT)), header.device, "a"),
    );
    (header, bytes)
}

fn dump(bytes: &[u8], flags: &[&str]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    sbdctl(&[&["device", "dump", file.path().to_str().unwrap()], flags].concat(), "")
}

fn column(output: &Output, key: &str) -> Value {
    output.documents()[0]["slots"].as_array().unwrap().iter().map(|slot| slot[key].clone()).collect()
}

#[test]
fn promises_and_pills_are_shown() {
    let output = dump(&device(512, "b").1, &["-o", "yaml"]).ok();
    assert_eq!(column(&output, "node"), json!(["a", "b"]));
    assert_eq!(column(&output, "mailbox"), json!([null, format!("reset boot {BOOT}, from a")]));
}

#[test]
fn slots_are_found_without_the_header_at_any_sector_size() {
    for sector_bytes in [512, 4096] {
        let (_, mut bytes) = device(sector_bytes, "b");
        bytes[200] ^= 1;
        let output = dump(&bytes, &["-ojson"]).fails("its header is damaged");
        assert_eq!(output.documents()[0]["sectorBytes"], sector_bytes);
        assert_eq!(column(&output, "node"), json!(["a", "b"]));
    }
}

#[test]
fn the_last_slot_of_the_largest_device_is_shown_even_without_the_header() {
    let (header, mut bytes) = device(4096, "b");
    let header = Header { slots: device::MAX_SLOTS, ..header };
    bytes.resize(header.device_bytes(), 0);
    let mut promise = device::decode_promise(&bytes[header.slot_offset(0)..]).unwrap();
    promise.seat.slot = header.slots - 1;
    put(&mut bytes, header.slot_offset(promise.seat.slot), &device::encode_promise(&promise));
    put(&mut bytes, 0, &header.encode(Duration::from_secs(30)));
    assert_eq!(column(&dump(&bytes, &["-ojson"]).ok(), "slot"), json!([0, 2, 7999]));
    bytes[200] ^= 1;
    assert_eq!(
        column(&dump(&bytes, &["-ojson"]).fails("its header is damaged"), "slot"),
        json!([0, 2, 7999])
    );
}

#[test]
fn a_damaged_slot_hides_no_other() {
    let (header, mut bytes) = device(512, "b");
    bytes[header.slot_offset(0) + 200] ^= 1;
    let output = dump(&bytes, &["-ojson"]).fails("slots with a problem: 1");
    assert_eq!(column(&output, "problem"), json!(["the slot is damaged", null]));
}

#[test]
fn a_device_that_is_cut_short_shows_what_is_left() {
    let output = dump(&device(512, "b").1[..1700], &["-ojson"]).fails("cut short: 1700 of 8704 bytes");
    assert_eq!(column(&output, "node"), json!(["a"]));
}

#[test]
fn a_device_of_clusterlabs_sbd_shows_its_names() {
    let (_, mut bytes) = device(512, "b");
    bytes.chunks_mut(512).for_each(|sector| sector[128..].fill(0));
    let output = dump(&bytes, &["-ojson"]).ok();
    assert_eq!(output.documents()[0]["format"], "ClusterLabs sbd");
    assert_eq!(column(&output, "node"), json!(["a", "b"]));
    assert_eq!(column(&output, "mailbox"), json!([null, "reset, from a"]));
}

#[test]
fn a_name_on_the_disk_cannot_control_the_terminal() {
    let text = dump(&device(512, "b\x1b[2J").1, &[]).ok().stdout;
    assert!(text.contains(r"b\u{1b}[2J") && !text.contains('\x1b'), "{text}");
}

#[test]
fn a_file_that_is_not_an_sbd_device_is_refused_with_the_cause() {
    dump(b"", &[]).fails("it is empty");
    dump(&[0; 4096], &[]).fails("its header is blank");
    dump(&[b'x'; 4096], &[]).fails("its header holds other data");
    sbdctl(&["device", "dump", "/dev/null"], "").fails("neither a file nor a block device");
    sbdctl(&["device", "dump", "docs"], "").fails("it is a directory");
}
