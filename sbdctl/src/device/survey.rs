//! What a device's bytes hold, as far as that can be told.

use sbd_protocol::device::{self, Command, Error, Header, RECORD_BYTES, SLOTS};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::{BootId, DeviceId, Promise, State};
use serde::Serialize;

const SECTOR_SIZES: [u16; 4] = [512, 1024, 2048, 4096];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    pub format: &'static str,
    pub uuid: Option<DeviceId>,
    pub sector_bytes: Option<u16>,
    pub slot_count: Option<u16>,
    /// Those that are not blank.
    pub slots: Vec<Slot>,
    pub problems: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    pub slot: u16,
    pub node: Option<String>,
    pub state: Option<State>,
    #[serde(rename = "bootID")]
    pub boot_id: Option<BootId>,
    pub stamp_ns: Option<u64>,
    pub bound_ms: Option<u128>,
    pub mailbox: Option<String>,
    pub problem: Option<String>,
}

pub fn survey(bytes: &[u8]) -> Survey {
    let decoded = Header::decode(bytes.get(..RECORD_BYTES).unwrap_or(bytes));
    let (format, layout) = match decoded {
        Ok(header) => ("sbd-operator", Some(header)),
        Err(Error::ClusterLabs) if infer(bytes).is_none() => ("ClusterLabs sbd", cluster_labs(bytes)),
        Err(_) => infer(bytes).map_or(("unknown", None), |it| ("sbd-operator, going by its slots", Some(it))),
    };
    let mut problems = Vec::new();
    match (decoded, layout) {
        _ if bytes.is_empty() => problems.push("it is empty".into()),
        _ if bytes.len() < RECORD_BYTES => {
            problems.push(format!("it has only {} bytes, less than a header", bytes.len()))
        }
        (Err(Error::ClusterLabs), Some(_)) if format == "ClusterLabs sbd" => {}
        (Err(error), _) => problems.push(format!("its header {error}")),
        (Ok(header), _) if bytes.len() < header.device_bytes() => {
            problems.push(format!("it is cut short: {} of {} bytes", bytes.len(), header.device_bytes()));
        }
        _ => {}
    }
    let is_theirs = format == "ClusterLabs sbd";
    let slots = layout
        .iter()
        .flat_map(|layout| (0..layout.slots).filter_map(move |it| slot(bytes, layout, it, is_theirs)));
    Survey {
        format,
        uuid: layout.map(|it| it.device),
        sector_bytes: layout.map(|it| it.sector_bytes),
        slot_count: layout.map(|it| it.slots),
        slots: slots.collect(),
        problems,
    }
}

/// A promise names its own slot, so where it lies gives the sector size.
fn infer(bytes: &[u8]) -> Option<Header> {
    bytes.chunks_exact(RECORD_BYTES).enumerate().find_map(|(index, record)| {
        let seat = device::decode_promise(record).ok()?.seat;
        let layouts =
            SECTOR_SIZES.map(|sector_bytes| Header { device: seat.device, sector_bytes, slots: SLOTS });
        layouts.into_iter().find(|it| it.slot_offset(seat.slot) == index * RECORD_BYTES)
    })
}

fn cluster_labs(bytes: &[u8]) -> Option<Header> {
    let sector_bytes = u32::from_be_bytes(bytes.get(12..16)?.try_into().ok()?).try_into().ok()?;
    let device = DeviceId::from_slice(bytes.get(33..49)?).ok()?;
    let slots = (*bytes.get(9)?).into();
    SECTOR_SIZES.contains(&sector_bytes).then_some(Header { device, sector_bytes, slots })
}

fn slot(bytes: &[u8], layout: &Header, index: u16, is_theirs: bool) -> Option<Slot> {
    let record = |offset: usize| bytes.get(offset..offset + RECORD_BYTES);
    let name = record(layout.slot_offset(index))?;
    let mail =
        record(layout.mailbox_offset(index)).map_or(Ok(None), |it| mailbox(it, layout.device, is_theirs));
    let mut slot = match (device::decode_promise(name), name) {
        (Ok(promise), _) => promised(promise, layout, index),
        (Err(Error::Blank), _) if mail == Ok(None) => return None,
        (Err(Error::Blank), _) => Slot::default(),
        (Err(Error::Foreign), [1, name @ ..]) if is_theirs => {
            Slot { node: Some(text(name)), ..Slot::default() }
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

fn promised(promise: Promise, layout: &Header, index: u16) -> Slot {
    let seat = promise.seat;
    let is_astray = (seat.device, seat.slot) != (layout.device, index);
    Slot {
        node: Some(promise.node),
        state: Some(promise.state),
        boot_id: Some(promise.boot),
        stamp_ns: Some(promise.stamp.0),
        bound_ms: Some(promise.bound.as_millis()),
        problem: is_astray
            .then(|| format!("it was written for slot {} of device {}", seat.slot, seat.device)),
        ..Slot::default()
    }
}

fn mailbox(record: &[u8], device: DeviceId, is_theirs: bool) -> Result<Option<String>, &'static str> {
    let what = match (device::decode_mail(record, device), device::decode_command(record), record.first()) {
        (Some(Mail::Order(boot)), ..) => format!("reset boot {boot}"),
        (Some(Mail::Greeting(_)), ..) => "greeting".into(),
        (_, Some(Command::Test), _) => "test".into(),
        (_, Some(Command::Reset), _) => "reset".into(),
        (.., Some(4)) if is_theirs => "exit".into(),
        // ClusterLabs' tool leaves its name in a mailbox that it clears.
        (.., Some(0)) if record.iter().skip(65).all(|&byte| byte == 0) => return Ok(None),
        _ => return Err("the mailbox is damaged"),
    };
    Ok(Some(format!("{what}, from {}", text(record.get(1..).unwrap_or_default()))))
}

fn text(field: &[u8]) -> String {
    let bytes: Vec<_> = field.iter().copied().take(64).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into()
}
