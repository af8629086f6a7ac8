//! Encodes and decodes the sectors of the SBD device. The format is a superset of the one that ClusterLabs'
//! `sbd` tool uses. `docs/formats.md` has the tables.
//!
//! That tool reads the first 128 bytes of a sector, which we call the head, and ignores the rest. Our
//! records are in the rest, with a version and a checksum, and none is ever decoded from the head.

use crate::mailbox::Mail;
use crate::promise::{DeviceId, Promise, Seat, State};
use crate::time::{Time, millis};
use alloc::format;
use alloc::string::String;
use core::mem::offset_of;
use core::time::Duration;
use crc::{CRC_32_ISCSI, CRC_64_XZ, Crc, Table};
use uuid::Uuid;
use zerocopy::byteorder::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, transmute};

/// A record fills the start of its sector. The rest of a larger sector is zero.
pub const RECORD_BYTES: usize = 512;
pub type Record = [u8; RECORD_BYTES];

/// How many slots a device is formatted with.
pub const SLOTS: u16 = 4096;

/// How many slots a device grows to once a node needs more, and so the most nodes that a cluster can have. With
/// the largest sectors they fit in a volume of 64 MiB.
pub const MAX_SLOTS: u16 = 8000;

const MAGIC: [u8; 4] = *b"SBDk";
const VERSION: u8 = 1;
/// This constant and the other `SBD_` ones are ClusterLabs': its magic number, its commands in a mailbox,
/// and its limit on a node's name.
const SBD_MAGIC: [u8; 8] = *b"SBD_SBD_";
const SBD_TEST: u8 = 1;
const SBD_RESET: u8 = 2;
const SBD_OFF: u8 = 3;
const SBD_CRASHDUMP: u8 = 5;
const SBD_NAME_BYTES: usize = 63;

static CHECKSUM: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISCSI);
static NAME_HASH: Crc<u64> = Crc::<u64>::new(&CRC_64_XZ);

/// Why a sector holds no record of the kind asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Error {
    #[error("is blank")]
    Blank,
    #[error("belongs to ClusterLabs sbd")]
    ClusterLabs,
    #[error("holds other data")]
    Foreign,
    #[error("is damaged")]
    Damaged,
    #[error("has format version {0}, which needs a later release")]
    Version(u8),
}

#[derive(Clone, Copy)]
enum Kind {
    Header = 1,
    Promise = 2,
    Mail = 3,
}

/// The layout of every record. `head` is for ClusterLabs' tool, and is not covered by the checksum.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Frame {
    head: [u8; 128],
    magic: [u8; 4],
    version: u8,
    kind: u8,
    device: [u8; 16],
    body: [u8; 358],
    checksum: U32,
}

impl Frame {
    fn encode(head: &[u8], kind: Kind, device: DeviceId, body: &[u8]) -> Record {
        let mut frame = Self {
            head: padded(head),
            magic: MAGIC,
            version: VERSION,
            kind: kind as u8,
            device: device.into_bytes(),
            body: padded(body),
            checksum: U32::ZERO,
        };
        frame.checksum = frame.compute_checksum().into();
        transmute!(frame)
    }

    fn compute_checksum(&self) -> u32 {
        let covered = offset_of!(Self, magic)..offset_of!(Self, checksum);
        CHECKSUM.checksum(self.as_bytes().get(covered).unwrap_or_default())
    }

    /// Returns the frame in a sector, if its magic number, checksum and version are ours.
    fn check(sector: &[u8]) -> Result<&Self, Error> {
        let (frame, _) = Self::ref_from_prefix(sector).map_err(|_| Error::Damaged)?;
        if frame.magic != MAGIC {
            let other = if sector.starts_with(&SBD_MAGIC) { Error::ClusterLabs } else { Error::Foreign };
            Err(if is_zeroed(sector) { Error::Blank } else { other })
        } else if frame.checksum.get() != frame.compute_checksum() {
            Err(Error::Damaged)
        } else if frame.version != VERSION {
            Err(Error::Version(frame.version))
        } else {
            Ok(frame)
        }
    }

    fn decode<Body: FromBytes>(sector: &[u8], kind: Kind) -> Result<(DeviceId, Body), Error> {
        let frame = Self::check(sector)?;
        match Body::read_from_prefix(&frame.body) {
            Ok((body, _)) if frame.kind == kind as u8 => Ok((Uuid::from_bytes(frame.device), body)),
            _ => Err(Error::Damaged),
        }
    }
}

fn is_zeroed(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// Copies `bytes` into an array, cutting them short or filling the rest with zeros.
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut array = [0; N];
    array.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    array
}

/// The device's first sector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub device: DeviceId,
    pub sector_bytes: u16,
    pub slots: u16,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct HeaderBody {
    sector_bytes: U16,
    slots: U16,
}

impl Header {
    /// Encodes the header. `timeout` only informs ClusterLabs' tool: every promise carries its own bound.
    pub fn encode(&self, timeout: Duration) -> Record {
        let timeout = u32::try_from(timeout.as_secs()).unwrap_or(u32::MAX);
        // ClusterLabs' sector size, and its watchdog, allocate, loop and msgwait timeouts.
        let numbers = [self.sector_bytes.into(), timeout, 2, 1, timeout.saturating_mul(2)].map(U32::new);
        let slots = u8::try_from(self.slots).unwrap_or(u8::MAX);
        // Its header has version 2 and two bytes of padding before those, and minor version 1 after them.
        let head =
            [&SBD_MAGIC[..], &[2, slots, 0, 0], numbers.as_bytes(), &[1], self.device.as_bytes()].concat();
        let body = HeaderBody { sector_bytes: self.sector_bytes.into(), slots: self.slots.into() };
        Frame::encode(&head, Kind::Header, self.device, body.as_bytes())
    }

    pub fn decode(sector: &[u8]) -> Result<Self, Error> {
        let (device, body) = Frame::decode::<HeaderBody>(sector, Kind::Header)?;
        let header = Self { device, sector_bytes: body.sector_bytes.get(), slots: body.slots.get() };
        let sane = matches!(header.sector_bytes, 512 | 1024 | 2048 | 4096) && header.slots > 0;
        sane.then_some(header).ok_or(Error::Damaged)
    }

    /// Returns the `timeout` that [`encode`](Self::encode) has stored in this sector.
    pub fn stored_timeout(sector: &[u8]) -> Duration {
        let field = sector.get(16..).and_then(|rest| rest.first_chunk()).copied().unwrap_or_default();
        Duration::from_secs(u32::from_be_bytes(field).into())
    }

    /// Whether this is the header of the same device after it has grown. Every slot then keeps its place.
    pub fn has_grown_from(&self, earlier: &Self) -> bool {
        self.slots > earlier.slots && *earlier == Self { slots: earlier.slots, ..*self }
    }

    /// Where a slot's promise starts. Its mailbox is the next sector.
    pub fn slot_offset(&self, slot: u16) -> usize {
        (1 + 2 * usize::from(slot)) * usize::from(self.sector_bytes)
    }

    pub fn mailbox_offset(&self, slot: u16) -> usize {
        self.slot_offset(slot) + usize::from(self.sector_bytes)
    }

    /// How many bytes the header and all the slots and mailboxes take.
    pub fn device_bytes(&self) -> usize {
        self.slot_offset(self.slots)
    }
}

/// Whether formatting `bytes` with the UUID `device` would destroy nothing. Records with that UUID count as
/// blank, because running agents put them back into a file that was emptied.
pub fn is_blank(bytes: &[u8], device: DeviceId) -> bool {
    bytes.chunks(RECORD_BYTES).all(|sector| {
        is_zeroed(sector) || Frame::check(sector).is_ok_and(|frame| frame.device == device.into_bytes())
    })
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PromiseBody {
    slot: U16,
    boot: [u8; 16],
    stamp_ns: U64,
    state: u8,
    bound_ms: U32,
    node: [u8; 253],
}

pub fn encode_promise(promise: &Promise) -> Record {
    let body = PromiseBody {
        slot: promise.seat.slot.into(),
        boot: promise.boot.into_bytes(),
        stamp_ns: promise.stamp.0.into(),
        state: match promise.state {
            State::Unarmed => 1,
            State::Armed => 2,
            State::Dying => 3,
        },
        bound_ms: millis::of(promise.bound).into(),
        node: padded(promise.node.as_bytes()),
    };
    // The 1 tells ClusterLabs' tool that the slot is in use.
    let head = [&[1], short_name(&promise.node).as_bytes()].concat();
    Frame::encode(&head, Kind::Promise, promise.seat.device, body.as_bytes())
}

pub fn decode_promise(sector: &[u8]) -> Result<Promise, Error> {
    let (device, body) = Frame::decode::<PromiseBody>(sector, Kind::Promise)?;
    let node = body.node.split(|&byte| byte == 0).next().unwrap_or_default();
    Ok(Promise {
        node: str::from_utf8(node).map_err(|_| Error::Damaged)?.into(),
        boot: Uuid::from_bytes(body.boot),
        seat: Seat { device, slot: body.slot.get() },
        stamp: Time(body.stamp_ns.get()),
        state: match body.state {
            1 => State::Unarmed,
            2 => State::Armed,
            3 => State::Dying,
            _ => return Err(Error::Damaged),
        },
        bound: Duration::from_millis(body.bound_ms.get().into()),
    })
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct MailBody {
    /// 1 for a greeting, and 2 for an order.
    what: u8,
    boot: [u8; 16],
}

/// Encodes a mailbox. `None` gives a sector of zeros, which clears it.
pub fn encode_mail(mail: Option<Mail>, device: DeviceId, sender: &str) -> Record {
    // `command` is for ClusterLabs' tool, to which 0 means an empty mailbox.
    let (command, what, boot) = match mail {
        None => return Record::new_zeroed(),
        Some(Mail::Greeting(boot)) => (0, 1, boot),
        Some(Mail::Order(boot)) => (SBD_RESET, 2, boot),
    };
    let head = [&[command], short_name(sender).as_bytes()].concat();
    Frame::encode(&head, Kind::Mail, device, MailBody { what, boot: boot.into_bytes() }.as_bytes())
}

/// Decodes a mailbox. One that is damaged counts as empty, as lost mail can only cause a delay.
pub fn decode_mail(sector: &[u8], device: DeviceId) -> Option<Mail> {
    let (_, body) = Frame::decode::<MailBody>(sector, Kind::Mail).ok().filter(|(id, _)| *id == device)?;
    match body.what {
        1 => Some(Mail::Greeting(Uuid::from_bytes(body.boot))),
        2 => Some(Mail::Order(Uuid::from_bytes(body.boot))),
        _ => None,
    }
}

/// A message in ClusterLabs' own form, which names no boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Command {
    /// A test, which the node answers by clearing its mailbox.
    Test,
    /// A `reset`, `off` or `crashdump`. It is for the boot that was running when it appeared.
    Reset,
}

pub fn encode_test(sender: &str) -> Record {
    padded(&[&[SBD_TEST], short_name(sender).as_bytes()].concat())
}

/// Decodes a message of ClusterLabs' tool. Such a message has no checksum, so it counts only if the mailbox
/// is exactly as that tool writes it: a command, a sender's name, and nothing else.
pub fn decode_command(sector: &[u8]) -> Option<Command> {
    let (&command, rest) = sector.get(..RECORD_BYTES)?.split_first()?;
    let (sender, tail) = rest.split_at_checked(rest.iter().position(|byte| !byte.is_ascii_graphic())?)?;
    let is_theirs = (1..=64).contains(&sender.len()) && is_zeroed(tail);
    match command {
        SBD_TEST if is_theirs => Some(Command::Test),
        SBD_RESET | SBD_OFF | SBD_CRASHDUMP if is_theirs => Some(Command::Reset),
        _ => None,
    }
}

/// Shortens a name to 63 bytes. A hash keeps names distinct that differ only at the end.
pub fn short_name(name: &str) -> String {
    if name.len() <= SBD_NAME_BYTES {
        return name.into();
    }
    // The hash takes 17 bytes: a dash and 16 hex digits.
    let start = name.get(..name.floor_char_boundary(SBD_NAME_BYTES - 17)).unwrap_or_default();
    format!("{}-{:016x}", start.trim_end_matches(['.', '-']), NAME_HASH.checksum(name.as_bytes()))
}
