//! Tests of formatting, heartbeats and locking, on a real file with direct I/O.

mod growth;

use super::heartbeat::HeartbeatWriter;
use super::*;
use sbd_api::lease::DeviceState;
use sbd_protocol::device;
use sbd_protocol::mailbox::Mail;
use sbd_protocol::{BootId, Promise, Seat, State, Time};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

const ID: DeviceId = DeviceId::from_u128(1);
const BOOT: BootId = BootId::from_u128(2);
const TIMEOUT: Duration = Duration::from_secs(30);
/// The offset of the mailbox of slot 3, which the tests use.
const MAILBOX: u64 = 512 * 8;

struct Volume {
    _directory: tempfile::TempDir,
    path: PathBuf,
    cache: Option<Device>,
    writer: HeartbeatWriter,
}

impl Volume {
    fn empty() -> Self {
        // The file goes beside the test binary, because /tmp may be a tmpfs without direct I/O.
        let directory = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        Self {
            path: directory.path().join("sbd-device"),
            _directory: directory,
            cache: None,
            writer: HeartbeatWriter::new(None),
        }
    }

    fn formatted() -> Self {
        let volume = Self::empty();
        format(&volume.path, ID, TIMEOUT).unwrap();
        volume
    }

    fn heartbeat_on(&mut self, slot: u16) -> Result<Option<Mail>, DeviceError> {
        let seat = Seat { device: ID, slot };
        let promise = Promise {
            node: "n1".into(),
            boot: BOOT,
            seat,
            stamp: Time(1),
            state: State::Armed,
            bound: TIMEOUT,
        };
        Device::with_cached(&mut self.cache, &self.path, ID, |device| self.writer.write(device, &promise))
    }

    fn heartbeat(&mut self) -> Result<Option<Mail>, DeviceError> {
        self.heartbeat_on(3)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) {
        let file =
            std::fs::File::options().write(true).create(true).truncate(false).open(&self.path).unwrap();
        file.write_all_at(bytes, offset).unwrap();
    }

    fn bytes(&self) -> Vec<u8> {
        std::fs::read(&self.path).unwrap()
    }
}

#[test]
fn a_blank_device_is_formatted_once() {
    let mut volume = Volume::empty();
    assert!(matches!(volume.heartbeat(), Err(DeviceError::Blank)));
    format(&volume.path, ID, TIMEOUT).unwrap();
    assert_eq!(volume.heartbeat().unwrap(), None);
    let used = volume.bytes();
    assert_eq!(device::decode_promise(&used[512 * 7..]).unwrap().boot, BOOT);
    format(&volume.path, ID, 2 * TIMEOUT).unwrap();
    assert!(volume.bytes() == used);
}

#[test]
fn a_device_that_holds_anything_else_is_named_and_left_alone() {
    let other = Header { device: DeviceId::from_u128(9), sector_bytes: 512, slots: 9 }.encode(TIMEOUT);
    for (offset, bytes, named) in [
        (0, &b"x"[..], "other data"),
        (1080, b"\x53\xef", "ext4"),
        (3_000_000, b"x", "other data"),
        (90_000_000, b"x", "other data"),
        (0, &[&b"SBD_SBD_"[..], &[0; 504]].concat(), "ClusterLabs"),
        (0, &other, "another claim"),
    ] {
        let mut volume = Volume::empty();
        volume.write_at(offset, bytes);
        let before = volume.bytes();
        for error in [format(&volume.path, ID, TIMEOUT).unwrap_err(), volume.heartbeat().unwrap_err()] {
            assert_eq!(error.state(), DeviceState::Refused);
            assert!(error.to_string().contains(named), "{error}");
        }
        assert!(volume.bytes() == before);
    }
}

#[test]
fn a_heartbeat_on_a_file_that_was_deleted_replaced_or_truncated_fails() {
    let damages: [fn(&Path); 4] = [
        |path| std::fs::remove_file(path).unwrap(),
        |path| {
            std::fs::copy(path, path.with_extension("copy")).unwrap();
            std::fs::rename(path.with_extension("copy"), path).unwrap();
        },
        |path| std::fs::File::options().write(true).open(path).unwrap().set_len(0).unwrap(),
        |path| std::fs::File::options().write(true).open(path).unwrap().set_len(100_000).unwrap(),
    ];
    for damage in damages {
        let mut volume = Volume::formatted();
        volume.heartbeat().unwrap();
        damage(&volume.path);
        assert!(volume.heartbeat().is_err());
        format(&volume.path, ID, TIMEOUT).unwrap();
        volume.heartbeat().unwrap();
    }
}

#[test]
fn a_slot_past_the_end_is_reported_and_not_written() {
    let mut volume = Volume::formatted();
    let before = volume.bytes();
    assert!(matches!(volume.heartbeat_on(device::SLOTS), Err(DeviceError::Full(device::SLOTS))));
    assert!(volume.bytes() == before);
}

#[test]
fn a_reset_that_names_no_boot_is_for_the_boot_under_which_it_appears() {
    let mut volume = Volume::formatted();
    volume.write_at(MAILBOX, b"\x02admin");
    assert_eq!((volume.heartbeat().unwrap(), volume.heartbeat().unwrap()), (None, None));
    volume.write_at(MAILBOX, b"\x02admin");
    assert_eq!(volume.heartbeat().unwrap(), Some(Mail::Order(BOOT)));
}

#[test]
fn a_test_is_answered_by_clearing_the_mailbox() {
    let mut volume = Volume::formatted();
    volume.write_at(MAILBOX, &device::encode_test("n2"));
    assert_eq!(volume.heartbeat().unwrap(), None);
    assert_eq!(volume.bytes()[MAILBOX as usize], 0);
}

#[test]
fn the_file_lock_excludes_others_and_is_not_waited_for_without_end() {
    let volume = Volume::empty();
    let (mut first, mut second) = (FileLock::new(&volume.path), FileLock::new(&volume.path));
    let held = first.lock_with_timeout().unwrap();
    assert!(second.lock_with_timeout().is_none());
    drop(held);
    assert!((0..20).any(|_| second.lock_with_timeout().is_some()));
}
