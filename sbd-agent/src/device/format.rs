//! Formats the SBD device, and tells a blank device from one that holds data. Only a blank device is
//! ever formatted.

use super::direct_io::{DirectFile, IfMissing};
use super::file_system::FileId;
use super::{error::DeviceError, file_lock::FileLock};
use sbd_protocol::DeviceId;
use sbd_protocol::device::{self, Error, Header, SLOTS};
use std::cell::Cell;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

/// The size of each read in a scan for data.
const CHUNK_BYTES: usize = 256 * 1024;

/// A scan also covers this much of the end of a disk, where RAID and partition tables keep data.
const TAIL_BYTES: usize = 1024 * 1024;

/// How long [`is_blank_cached`] reuses the result of a scan.
const CACHE_TIME: Duration = Duration::from_secs(30);

/// The offset, magic bytes and name of common formats, so that an error can say what the device holds.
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

/// Writes the header to a blank device, and does nothing if the device already has it. Nothing is ever
/// erased, and every agent would write the same bytes, so two agents may safely do this at once.
///
/// `sbd_timeout` is `sbdTimeoutSeconds`. It is stored in the header only for ClusterLabs' `sbd` to show.
pub fn format(path: &Path, id: DeviceId, sbd_timeout: Duration) -> Result<(), DeviceError> {
    // If the lock cannot be taken in time, formatting goes ahead without it.
    let _lock = FileLock::new(path).lock_with_timeout();
    let mut file = DirectFile::open(path, IfMissing::Create)?;
    if read_header(&mut file, id, is_blank)?.is_some() {
        return Ok(());
    }
    let header = new_header(&mut file, id)?;
    if !file.is_block && file.len()? < header.device_bytes() {
        file.inner.set_len(header.device_bytes() as u64)?;
    }
    file.write_sector(0, &header.encode(sbd_timeout))?;
    tracing::info!(device = %id, slots = header.slots, sector_bytes = header.sector_bytes, "formatted the SBD device");
    Ok(())
}

/// Returns the device's header, or an error if the device holds anything else. Returns `None` if the
/// device needs formatting: `is_blank` says that it is blank, or it is a file that is shorter than its header says.
pub(super) fn read_header(
    file: &mut DirectFile,
    id: DeviceId,
    is_blank: fn(&mut DirectFile, DeviceId) -> Result<bool, DeviceError>,
) -> Result<Option<Header>, DeviceError> {
    let sector_bytes = file.sector_bytes;
    let why_unusable = match Header::decode(file.read(0, sector_bytes)?) {
        Ok(header) if header.device != id => return Err(DeviceError::WrongUuid(header.device)),
        Ok(header) if usize::from(header.sector_bytes) != sector_bytes => {
            format!("was formatted with {}-byte sectors, not {sector_bytes}", header.sector_bytes)
        }
        // Another node may have grown an expanded block device, whose new size this node does not see yet.
        Ok(header) if file.is_block => {
            return Ok(Some(Header { slots: slots_that_fit(file, header.slots)?, ..header }));
        }
        Ok(header) => return Ok(file.has_length(header.device_bytes())?.then_some(header)),
        Err(error @ (Error::ClusterLabs | Error::Version(_))) => error.to_string(),
        Err(_) if is_blank(file, id)? => return Ok(None),
        Err(_) => {
            let length = CHUNK_BYTES.min(file.len()?).next_multiple_of(sector_bytes);
            describe_contents(file.read(0, length)?)
        }
    };
    Err(DeviceError::Unusable(why_unusable))
}

/// Returns how many slots a block device has room for, up to `wanted`. A file can be extended, so it has room for all.
pub(super) fn slots_that_fit(file: &mut DirectFile, wanted: u16) -> Result<u16, DeviceError> {
    if !file.is_block {
        return Ok(wanted);
    }
    // The first sector is the header's, and each slot takes two.
    let room = (file.len()? / file.sector_bytes).saturating_sub(1) / 2;
    Ok(u16::try_from(room).unwrap_or(wanted).min(wanted))
}

/// Returns the header that formatting would write.
fn new_header(file: &mut DirectFile, id: DeviceId) -> Result<Header, DeviceError> {
    let sector_bytes = u16::try_from(file.sector_bytes).ok().filter(|&bytes| bytes <= 4096);
    let sector_bytes = sector_bytes.ok_or(DeviceError::Unusable("has sectors of over 4096 bytes".into()))?;
    match slots_that_fit(file, SLOTS)? {
        0 => Err(DeviceError::Full(0)),
        slots => Ok(Header { device: id, sector_bytes, slots }),
    }
}

/// Like [`is_blank`], but reuses this thread's recent result for a block device. The answer may be out
/// of date, so use it only for reports, and never to decide on a write.
///
/// A scan reads up to 33 MiB. If every heartbeat made one, at real-time priority, all nodes would load
/// the storage, and the thread that formats might get no CPU.
pub(super) fn is_blank_cached(file: &mut DirectFile, id: DeviceId) -> Result<bool, DeviceError> {
    thread_local! {
        static LAST_SCAN: Cell<Option<(FileId, Instant, bool)>> = const { Cell::new(None) };
    }
    match LAST_SCAN.get() {
        Some((disk, when, blank)) if file.is_block && disk == file.id && when.elapsed() < CACHE_TIME => {
            Ok(blank)
        }
        _ => is_blank(file, id).inspect(|&blank| LAST_SCAN.set(Some((file.id, Instant::now(), blank)))),
    }
}

/// Scans for data in the whole area of a new device's slots, and at the end of the device.
fn is_blank(file: &mut DirectFile, id: DeviceId) -> Result<bool, DeviceError> {
    let length = file.len()?;
    let slots_end = new_header(file, id)?.device_bytes().min(length);
    // Direct I/O must start at a whole sector, so this is rounded down.
    let tail_start = length.saturating_sub(TAIL_BYTES) / file.sector_bytes * file.sector_bytes;
    Ok(is_range_blank(file, id, 0..slots_end)? && is_range_blank(file, id, tail_start..length)?)
}

/// Scans a range of bytes for data. The range must start at a whole sector.
pub(super) fn is_range_blank(
    file: &mut DirectFile,
    id: DeviceId,
    range: Range<usize>,
) -> Result<bool, DeviceError> {
    for offset in range.clone().step_by(CHUNK_BYTES) {
        let length = CHUNK_BYTES.min(range.end - offset).next_multiple_of(file.sector_bytes);
        // Comparing a whole page with zeros first makes the scan many times faster.
        let is_blank_page = |page: &[u8]| page == [0; 4096] || device::is_blank(page, id);
        if !file.read(offset, length)?.chunks(4096).all(is_blank_page) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Says what a device with these first bytes holds, such as "holds an XFS file system".
fn describe_contents(start: &[u8]) -> String {
    let is_at = |offset: usize, magic| start.get(offset..).is_some_and(|bytes| bytes.starts_with(magic));
    let found = SIGNATURES.iter().find(|(offset, magic, _)| is_at(*offset, magic));
    format!("holds {}", found.map_or("other data", |(_, _, name)| name))
}
