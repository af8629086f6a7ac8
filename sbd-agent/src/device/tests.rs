use super::heartbeat::Rounds;
use super::*;
use sbd_protocol::mailbox::Mail;
use sbd_protocol::{BootId, Promise, Seat, State, Time};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

const ID: DeviceId = DeviceId::from_u128(1);
const BOOT: BootId = BootId::from_u128(2);
const TIMEOUT: Duration = Duration::from_secs(30);
const MAILBOX: u64 = 512 * 8;

struct Volume {
    _directory: tempfile::TempDir,
    path: PathBuf,
    kept: Option<Device>,
    rounds: Rounds,
}

impl Volume {
    fn empty() -> Self {
        // Beside the test binary, since /tmp may be a tmpfs without direct I/O.
        let directory = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        Self {
            path: directory.path().join("sbd-device"),
            _directory: directory,
            kept: None,
            rounds: Rounds::new(None),
        }
    }

    fn formatted() -> Self {
        let volume = Self::empty();
        format(&volume.path, ID, TIMEOUT).unwrap();
        volume
    }

    fn round_on(&mut self, slot: u16) -> Result<Option<Mail>, DeviceError> {
        let seat = Seat { device: ID, slot };
        let promise = Promise {
            node: "n1".into(),
            boot: BOOT,
            seat,
            stamp: Time(1),
            state: State::Armed,
            bound: TIMEOUT,
        };
        Device::with_cached(&mut self.kept, &self.path, ID, |device| self.rounds.make(device, &promise))
    }

    fn round(&mut self) -> Result<Option<Mail>, DeviceError> {
        self.round_on(3)
    }

    fn poke(&self, offset: u64, bytes: &[u8]) {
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
    assert!(matches!(volume.round(), Err(DeviceError::Blank)));
    format(&volume.path, ID, TIMEOUT).unwrap();
    assert_eq!(volume.round().unwrap(), None);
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
        volume.poke(offset, bytes);
        let before = volume.bytes();
        for problem in [format(&volume.path, ID, TIMEOUT).unwrap_err(), volume.round().unwrap_err()] {
            assert_eq!(problem.state(), DeviceState::Refused);
            assert!(problem.to_string().contains(named), "{problem}");
        }
        assert!(volume.bytes() == before);
    }
}

#[test]
fn a_round_on_a_file_that_was_deleted_replaced_or_cut_short_is_not_clean() {
    let harms: [fn(&Path); 4] = [
        |path| std::fs::remove_file(path).unwrap(),
        |path| {
            std::fs::copy(path, path.with_extension("copy")).unwrap();
            std::fs::rename(path.with_extension("copy"), path).unwrap();
        },
        |path| std::fs::File::options().write(true).open(path).unwrap().set_len(0).unwrap(),
        |path| std::fs::File::options().write(true).open(path).unwrap().set_len(100_000).unwrap(),
    ];
    for harm in harms {
        let mut volume = Volume::formatted();
        volume.round().unwrap();
        harm(&volume.path);
        assert!(volume.round().is_err());
        format(&volume.path, ID, TIMEOUT).unwrap();
        volume.round().unwrap();
    }
}

#[test]
fn a_slot_past_the_end_is_reported_and_not_written() {
    let mut volume = Volume::formatted();
    let before = volume.bytes();
    assert!(matches!(volume.round_on(device::SLOTS), Err(DeviceError::Full(device::SLOTS))));
    assert!(volume.bytes() == before);
}

#[test]
fn a_reset_that_names_no_boot_is_for_the_boot_under_which_it_appears() {
    let mut volume = Volume::formatted();
    volume.poke(MAILBOX, b"\x02admin");
    assert_eq!((volume.round().unwrap(), volume.round().unwrap()), (None, None));
    volume.poke(MAILBOX, b"\x02admin");
    assert_eq!(volume.round().unwrap(), Some(Mail::Order(BOOT)));
}

#[test]
fn a_test_is_answered_by_clearing_the_mailbox() {
    let mut volume = Volume::formatted();
    volume.poke(MAILBOX, &device::encode_test("n2"));
    assert_eq!(volume.round().unwrap(), None);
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
