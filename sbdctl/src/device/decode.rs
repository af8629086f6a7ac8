//! Decodes as much as possible of an SBD device's bytes. The device may be damaged, or belong to
//! ClusterLabs sbd.

use sbd_protocol::device::{self, Command, Error, Header, MAX_SLOTS, RECORD_BYTES, SLOTS};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::{BootId, DeviceId, Promise, State};
use serde::Serialize;

const SECTOR_SIZES: [u16; 4] = [512, 1024, 2048, 4096];

/// What a device holds. This is also the JSON output of `device dump`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    pub format: &'static str,
    pub uuid: Option<DeviceId>,
    pub sector_bytes: Option<u16>,
    pub slot_count: Option<u16>,
    /// The slots that are not blank.
    pub slots: Vec<Slot>,
    pub problems: Vec<String>,
}

/// One slot, which holds a node's last heartbeat, and its mailbox, which holds a message to that node.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    pub slot: u16,
    pub node: Option<String>,
    pub state: Option<State>,
    #[serde(rename = "bootID")]
    pub boot_id: Option<BootId>,
    /// The time of the heartbeat, by the node's own clock.
    pub stamp_ns: Option<u64>,
    /// The longest that the node can run after this heartbeat, if it is armed.
    pub bound_ms: Option<u128>,
    pub mailbox: Option<String>,
    pub problem: Option<String>,
}

pub fn decode(bytes: &[u8]) -> Contents {
    let header = Header::decode(bytes.get(..RECORD_BYTES).unwrap_or(bytes));
    let layout = header.ok().or_else(|| infer_layout(bytes));
    let is_cluster_labs = header == Err(Error::ClusterLabs) && layout.is_none();
    let (format, layout) = match (header, layout) {
        (Ok(_), _) => ("sbd-operator", layout),
        (Err(_), Some(_)) => ("sbd-operator, going by its slots", layout),
        (Err(_), None) if is_cluster_labs => ("ClusterLabs sbd", cluster_labs_layout(bytes)),
        (Err(_), None) => ("unknown", None),
    };
    let size = bytes.len();
    let problem = if size == 0 {
        Some("it is empty".into())
    } else if size < RECORD_BYTES {
        Some(format!("it has only {size} bytes, less than a header"))
    } else {
        match header.map(|header| header.device_bytes()) {
            Ok(expected) => (size < expected).then(|| format!("it is cut short: {size} of {expected} bytes")),
            Err(_) if is_cluster_labs && layout.is_some() => None,
            Err(error) => Some(format!("its header {error}")),
        }
    };
    let slots = layout.iter().flat_map(|layout| {
        (0..layout.slots).filter_map(move |index| decode_slot(bytes, layout, index, is_cluster_labs))
    });
    Contents {
        format,
        uuid: layout.map(|layout| layout.device),
        sector_bytes: layout.map(|layout| layout.sector_bytes),
        slot_count: layout.map(|layout| layout.slots),
        slots: slots.collect(),
        problems: problem.into_iter().collect(),
    }
}

/// Finds the layout of a device whose header is unusable. Each heartbeat (a promise) holds its slot's
/// number, so its offset gives the sector size.
fn infer_layout(bytes: &[u8]) -> Option<Header> {
    bytes.chunks_exact(RECORD_BYTES).enumerate().find_map(|(index, record)| {
        let seat = device::decode_promise(record).ok()?.seat;
        let layouts =
            SECTOR_SIZES.map(|sector_bytes| Header { device: seat.device, sector_bytes, slots: SLOTS });
        let layout =
            layouts.into_iter().find(|layout| layout.slot_offset(seat.slot) == index * RECORD_BYTES)?;
        let mut after_slots =
            bytes.get(layout.device_bytes()..).unwrap_or_default().chunks_exact(RECORD_BYTES);
        let has_grown = after_slots.any(|record| device::decode_promise(record).is_ok());
        Some(if has_grown { Header { slots: MAX_SLOTS, ..layout } } else { layout })
    })
}

/// Reads the sector size, UUID and slot count from the header of a ClusterLabs sbd device. The
/// offsets are those of their format.
fn cluster_labs_layout(bytes: &[u8]) -> Option<Header> {
    let sector_bytes = u32::from_be_bytes(bytes.get(12..16)?.try_into().ok()?).try_into().ok()?;
    let device = DeviceId::from_slice(bytes.get(33..49)?).ok()?;
    let slots = (*bytes.get(9)?).into();
    SECTOR_SIZES.contains(&sector_bytes).then_some(Header { device, sector_bytes, slots })
}

/// Returns `None` if the slot and its mailbox are blank, or the slot is past the end of `bytes`.
fn decode_slot(bytes: &[u8], layout: &Header, index: u16, is_cluster_labs: bool) -> Option<Slot> {
    let record_at = |offset: usize| bytes.get(offset..offset + RECORD_BYTES);
    let record = record_at(layout.slot_offset(index))?;
    let mailbox = record_at(layout.mailbox_offset(index));
    let mail = mailbox.map_or(Ok(None), |mailbox| describe_mail(mailbox, layout.device, is_cluster_labs));
    let mut slot = match (device::decode_promise(record), record) {
        (Ok(promise), _) => slot_from_promise(promise, layout, index),
        (Err(Error::Blank), _) if mail == Ok(None) => return None,
        (Err(Error::Blank), _) => Slot::default(),
        // A ClusterLabs slot holds an "in use" byte and then the node's name.
        (Err(Error::Foreign), [1, name @ ..]) if is_cluster_labs => {
            Slot { node: Some(node_name(name)), ..Slot::default() }
        }
        (Err(error), _) => Slot { problem: Some(format!("the slot {error}")), ..Slot::default() },
    };
    slot.slot = index;
    match mail {
        Ok(mail) => slot.mailbox = mail,
        Err(problem) => slot.problem = slot.problem.or(Some(problem.into())),
    }
    Some(slot)
}

fn slot_from_promise(promise: Promise, layout: &Header, index: u16) -> Slot {
    let seat = promise.seat;
    let is_misplaced = (seat.device, seat.slot) != (layout.device, index);
    Slot {
        node: Some(promise.node),
        state: Some(promise.state),
        boot_id: Some(promise.boot),
        stamp_ns: Some(promise.stamp.0),
        bound_ms: Some(promise.bound.as_millis()),
        problem: is_misplaced
            .then(|| format!("it was written for slot {} of device {}", seat.slot, seat.device)),
        ..Slot::default()
    }
}

/// Describes the message in a mailbox and its sender. It returns `None` for an empty mailbox.
///
/// The message is one of ours, or a command of ClusterLabs' tool. The first byte says which command.
fn describe_mail(record: &[u8], device: DeviceId, is_cluster_labs: bool) -> Result<Option<String>, &str> {
    let command = match (device::decode_mail(record, device), device::decode_command(record), record.first())
    {
        (Some(Mail::Order(boot)), ..) => format!("reset boot {boot}"),
        (Some(Mail::Greeting(_)), ..) => "greeting".into(),
        (_, Some(Command::Test), _) => "test".into(),
        (_, Some(Command::Reset), _) => "reset".into(),
        (.., Some(4)) if is_cluster_labs => "exit".into(),
        // ClusterLabs' tool clears a mailbox with the command 0, and leaves its name in the next 64 bytes.
        (.., Some(0)) if record.iter().skip(65).all(|&byte| byte == 0) => return Ok(None),
        _ => return Err("the mailbox is damaged"),
    };
    Ok(Some(format!("{command}, from {}", node_name(record.get(1..).unwrap_or_default()))))
}

/// Reads a name of up to 64 bytes that is padded with zeros.
fn node_name(field: &[u8]) -> String {
    let bytes: Vec<_> = field.iter().copied().take(64).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into()
}
