//! Tells a blank device from one that holds anything, and formats only the first.

use super::direct_io::{DirectFile, FileId};
use super::{DeviceError, FileLock};
use sbd_protocol::DeviceId;
use sbd_protocol::device::{self, Error, Header, SLOTS};
use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

const CHUNK_BYTES: usize = 256 * 1024;

/// RAID and partition tables also live this close to the end of a disk.
const TAIL_BYTES: usize = 1024 * 1024;

/// How long a thread that only reports goes by its last scan of a disk.
const RESCAN: Duration = Duration::from_secs(30);

/// Signatures, by offset, that let a refusal say what it found.
const SIGNATURES: [(usize, &[u8], &str); 9] = [
    (0, b"XFSB", "an XFS file system"),
    (0, b"LUKS\xba\xbe", "a LUKS volume"),
    (1080, b"\x53\xef", "an ext2, ext3 or ext4 file system"),
    (65600, b"_BHRfS_M", "a Btrfs file system"),
    (512, b"LABELONE", "an LVM physical volume"),
    (4086, b"SWAPSPACE2", "swap space"),
    (512, b"EFI PART", "a GPT partition table"),
    (4096, b"EFI PART", "a GPT partition table"),
    (510, b"\x55\xaa", "a partition table or a boot sector"),
];

/// Writes the header, unless the device has it already. Nothing is ever erased, and every agent
/// would write the same bytes, so two at once do no harm.
pub fn format(path: &Path, id: DeviceId, timeout: Duration) -> Result<(), DeviceError> {
    let _lock = FileLock::new(path).lock_with_timeout();
    let mut raw = DirectFile::open(path, true)?;
    if examine_with(&mut raw, id, is_blank)?.is_some() {
        return Ok(());
    }
    let header = layout(&mut raw, id)?;
    if !raw.is_block && raw.len()? < header.device_bytes() {
        raw.file.set_len(header.device_bytes() as u64)?;
    }
    raw.write(0, &header.encode(timeout))?;
    tracing::info!(device = %id, slots = header.slots, sector_bytes = header.sector_bytes, "formatted the device");
    Ok(())
}

/// The device's header, or `None` if it seems blank. Nothing may be written on the word of that.
pub(super) fn examine(raw: &mut DirectFile, id: DeviceId) -> Result<Option<Header>, DeviceError> {
    examine_with(raw, id, was_blank_lately)
}

fn examine_with(
    raw: &mut DirectFile,
    id: DeviceId,
    is_blank: fn(&mut DirectFile, DeviceId) -> Result<bool, DeviceError>,
) -> Result<Option<Header>, DeviceError> {
    let (length, sector_bytes) = (raw.len()?, raw.sector_bytes);
    match Header::decode(raw.read(0, sector_bytes)?) {
        Ok(header) if header.device != id => Err(DeviceError::OtherDevice(header.device)),
        Ok(header) if usize::from(header.sector_bytes) != sector_bytes => Err(DeviceError::Occupied(
            format!("was formatted with {}-byte sectors, not {sector_bytes}", header.sector_bytes),
        )),
        Ok(header) => Ok(Some(header).filter(|header| length >= header.device_bytes())),
        Err(error @ (Error::ClusterLabs | Error::Version(_))) => {
            Err(DeviceError::Occupied(error.to_string()))
        }
        Err(_) if is_blank(raw, id)? => Ok(None),
        Err(_) => Err(DeviceError::Occupied(format!(
            "holds {}",
            name_contents(raw.read(0, CHUNK_BYTES.min(length).next_multiple_of(sector_bytes))?)
        ))),
    }
}

fn layout(raw: &mut DirectFile, id: DeviceId) -> Result<Header, DeviceError> {
    let sector_bytes = u16::try_from(raw.sector_bytes).ok().filter(|&bytes| bytes <= 4096);
    let sector_bytes = sector_bytes.ok_or(DeviceError::Occupied("has sectors of over 4096 bytes".into()))?;
    let room = if raw.is_block { (raw.len()? / raw.sector_bytes).saturating_sub(1) / 2 } else { usize::MAX };
    match u16::try_from(room).unwrap_or(SLOTS).min(SLOTS) {
        0 => Err(DeviceError::Full(0)),
        slots => Ok(Header { device: id, sector_bytes, slots }),
    }
}

/// A scan reads up to 33 MiB. Made in every round, at real-time priority, it would load the storage
/// from every node, and could keep the thread that formats from the CPU.
fn was_blank_lately(raw: &mut DirectFile, id: DeviceId) -> Result<bool, DeviceError> {
    thread_local! {
        static LAST: Cell<Option<(FileId, Instant, bool)>> = const { Cell::new(None) };
    }
    match LAST.get() {
        Some((disk, when, blank)) if raw.is_block && disk == raw.identity && when.elapsed() < RESCAN => {
            Ok(blank)
        }
        _ => is_blank(raw, id).inspect(|&blank| LAST.set(Some((raw.identity, Instant::now(), blank)))),
    }
}

/// Looks at all that we would ever write, and at the end of the device.
fn is_blank(raw: &mut DirectFile, id: DeviceId) -> Result<bool, DeviceError> {
    let length = raw.len()?;
    let ours = layout(raw, id)?.device_bytes().min(length);
    let tail = length.saturating_sub(TAIL_BYTES) / raw.sector_bytes * raw.sector_bytes;
    for offset in (0..ours).step_by(CHUNK_BYTES).chain((tail..length).step_by(CHUNK_BYTES)) {
        // Comparing whole pages first is many times faster.
        let is_blank = |page: &[u8]| page == [0; 4096] || device::is_blank(page, id);
        if !raw.read(offset, CHUNK_BYTES)?.chunks(4096).all(is_blank) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn name_contents(start: &[u8]) -> &'static str {
    let is_there = |offset: usize, signature| start.get(offset..).is_some_and(|it| it.starts_with(signature));
    SIGNATURES
        .iter()
        .find(|(offset, signature, _)| is_there(*offset, signature))
        .map_or("other data", |it| it.2)
}
