//! Tests of adding slots to a device that is in use.

use super::super::direct_io::{DirectFile, IfMissing};
use super::super::growth::{grow, grow_open_file};
use super::super::{Device, DeviceError, format};
use super::{BOOT, ID, MAILBOX, TIMEOUT, Volume};
use sbd_protocol::DeviceId;
use sbd_protocol::device::{self, Header, MAX_SLOTS, SLOTS};
use sbd_protocol::mailbox::Mail;
use std::fs::File;

const FORMATTED: Header = Header { device: ID, sector_bytes: 512, slots: SLOTS };
const GROWN: Header = Header { slots: MAX_SLOTS, ..FORMATTED };

impl Volume {
    fn set_length(&self, length: usize) {
        File::options().write(true).open(&self.path).unwrap().set_len(length as u64).unwrap();
    }

    /// Grows the file as if it were a block device with 4096-byte sectors, and returns its number of slots.
    fn grow_as_disk(&self) -> Result<u16, DeviceError> {
        let mut file = DirectFile::open(&self.path, IfMissing::Fail)?;
        (file.is_block, file.sector_bytes) = (true, 4096);
        grow_open_file(&mut file, ID)?;
        Ok(Header::decode(file.read(0, 4096)?).unwrap().slots)
    }
}

#[test]
fn every_slot_and_mailbox_keeps_its_bytes_and_the_last_new_slot_works() {
    let mut volume = Volume::formatted();
    volume.heartbeat_on(SLOTS - 1).unwrap();
    volume.write_at(MAILBOX, &device::encode_mail(Some(Mail::Order(BOOT)), ID, "n2"));
    let before = volume.bytes();
    grow(&volume.path, ID).unwrap();
    let after = volume.bytes();
    assert_eq!((&after[..512], after.len()), (&GROWN.encode(TIMEOUT)[..], GROWN.device_bytes()));
    assert!(after[512..before.len()] == before[512..]);

    volume.cache = None;
    assert_eq!(volume.heartbeat().unwrap(), Some(Mail::Order(BOOT)));
    assert_eq!(volume.heartbeat_on(MAX_SLOTS - 1).unwrap(), None);
    assert!(matches!(volume.heartbeat_on(MAX_SLOTS), Err(DeviceError::Full(MAX_SLOTS))));
    let used = volume.bytes();
    grow(&volume.path, ID).unwrap();
    format(&volume.path, ID, TIMEOUT).unwrap();
    assert!(volume.bytes() == used);
}

#[test]
fn no_heartbeat_fails_while_three_observers_grow_the_device_at_once() {
    let mut volume = Volume::formatted();
    volume.heartbeat().unwrap();
    let path = volume.path.clone();
    std::thread::scope(|scope| {
        let grow_without_lock = || grow_open_file(&mut DirectFile::open(&path, IfMissing::Fail).unwrap(), ID);
        let observers = [(); 3].map(|()| scope.spawn(grow_without_lock));
        let is_over = |volume: &Volume| volume.cache.as_ref().unwrap().header == GROWN;
        while !observers.iter().all(|observer| observer.is_finished()) && !is_over(&volume) {
            volume.heartbeat().unwrap();
        }
        observers.into_iter().for_each(|observer| observer.join().unwrap().unwrap());
    });
    // One of this many heartbeats reads the header.
    (0..60).for_each(|_| assert_eq!(volume.heartbeat().unwrap(), None));
    assert_eq!(volume.cache.unwrap().header, GROWN);
}

#[test]
fn an_observer_reads_the_new_slots_without_a_failed_read() {
    let volume = Volume::formatted();
    let mut device = Device::open(&volume.path, ID).unwrap();
    grow(&volume.path, ID).unwrap();
    assert_eq!(device.read_slots(5000).unwrap().len(), FORMATTED.device_bytes());
    assert_eq!(device.read_slots(5000).unwrap().len(), GROWN.slot_offset(5000));
}

#[test]
fn a_growth_that_was_cut_short_leaves_a_working_device_and_is_finished_later() {
    for length in [FORMATTED.device_bytes() + 100, GROWN.slot_offset(5000), GROWN.device_bytes()] {
        let mut volume = Volume::formatted();
        volume.set_length(length);
        volume.heartbeat().unwrap();
        assert!(matches!(volume.heartbeat_on(SLOTS), Err(DeviceError::Full(SLOTS))));
        grow(&volume.path, ID).unwrap();
        volume.heartbeat_on(MAX_SLOTS - 1).unwrap();
    }
}

#[test]
fn a_grown_device_that_lost_its_header_is_formatted_and_grows_over_its_own_heartbeats() {
    let mut volume = Volume::formatted();
    grow(&volume.path, ID).unwrap();
    volume.heartbeat_on(7900).unwrap();
    volume.write_at(0, &[0; 512]);
    format(&volume.path, ID, TIMEOUT).unwrap();
    assert!(matches!(volume.cache.take().unwrap().read_slots(0), Err(DeviceError::Replaced)));
    grow(&volume.path, ID).unwrap();
    assert_eq!(device::decode_promise(&volume.bytes()[GROWN.slot_offset(7900)..]).unwrap().boot, BOOT);
    volume.heartbeat_on(7900).unwrap();
}

#[test]
fn other_data_after_the_slots_and_another_claims_device_are_left_alone() {
    let mut volume = Volume::formatted();
    volume.write_at(6_000_000, b"x");
    let before = volume.bytes();
    assert!(matches!(grow(&volume.path, ID), Err(DeviceError::NoBlankSpace(SLOTS))));
    assert!(matches!(grow(&volume.path, DeviceId::from_u128(9)), Err(DeviceError::WrongUuid(ID))));
    assert!(volume.bytes() == before);
    volume.heartbeat().unwrap();
}

#[test]
fn a_disk_gets_the_slots_that_fit_and_says_so_and_gets_more_once_it_is_expanded() {
    let volume = Volume::empty();
    volume.write_at(0, &Header { sector_bytes: 4096, ..FORMATTED }.encode(TIMEOUT));
    volume.set_length(40 << 20);
    assert_eq!(volume.grow_as_disk().unwrap(), 5119);
    let error = volume.grow_as_disk().unwrap_err().to_string();
    assert!(error.contains("room for only 5119 nodes") && error.contains("expand its volume"), "{error}");
    assert_eq!(volume.path.metadata().unwrap().len(), 40 << 20);
    volume.set_length(64 << 20);
    assert_eq!(volume.grow_as_disk().unwrap(), MAX_SLOTS);
}
