//! Adds slots to the end of an SBD device that is in use. An observer does this when a node's slot is past the end.
//!
//! No slot moves and nothing is erased, so heartbeats go on meanwhile. A file is extended first, and the header
//! is written last, in one sector. So a crash at any point leaves a valid device, and the next attempt carries on.
//! Every agent would write the same bytes, so several may safely do this at once.

use super::direct_io::{DirectFile, IfMissing};
use super::{DeviceError, FileLock, format};
use sbd_protocol::DeviceId;
use sbd_protocol::device::{Header, MAX_SLOTS, RECORD_BYTES};
use std::path::Path;
use std::time::{Duration, Instant};
use tokio::task::JoinHandle;

/// The least time between two attempts, each of which may read 30 MiB.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// Runs [`grow`] on another thread, so that no read of the slots waits for it.
#[derive(Default)]
pub struct Growth {
    last_attempt: Option<(Instant, JoinHandle<()>)>,
}

impl Growth {
    /// Starts an attempt, unless the last one is recent or still hangs on the storage.
    pub fn start(&mut self, path: &Path, id: DeviceId) {
        let is_over = |(begun, task): &(Instant, JoinHandle<()>)| {
            task.is_finished() && begun.elapsed() >= RETRY_INTERVAL
        };
        if self.last_attempt.as_ref().is_none_or(is_over) {
            let path = path.to_owned();
            let task = tokio::task::spawn_blocking(move || {
                if let Err(error) = grow(&path, id) {
                    tracing::error!(%error, "cannot add slots to the SBD device, so some nodes cannot arm");
                }
            });
            self.last_attempt = Some((Instant::now(), task));
        }
    }
}

/// Gives the device [`MAX_SLOTS`] slots, or as many as fit on a block device. Fails if it has room for no more.
pub(super) fn grow(path: &Path, id: DeviceId) -> Result<(), DeviceError> {
    // If the lock cannot be taken in time, the growth goes ahead without it.
    let _lock = FileLock::new(path).lock_with_timeout();
    grow_open_file(&mut DirectFile::open(path, IfMissing::Fail)?, id)
}

pub(super) fn grow_open_file(file: &mut DirectFile, id: DeviceId) -> Result<(), DeviceError> {
    let old = format::read_header(file, id, format::is_blank_cached)?.ok_or(DeviceError::Blank)?;
    if old.slots >= MAX_SLOTS {
        return Ok(());
    }
    let new = Header { slots: format::slots_that_fit(file, MAX_SLOTS)?, ..old };
    if !new.has_grown_from(&old) {
        return Err(DeviceError::Full(old.slots));
    }
    let length = file.len()?;
    if !format::is_range_blank(file, id, old.device_bytes()..new.device_bytes().min(length))? {
        return Err(DeviceError::NoBlankSpace(old.slots));
    }
    // Writing the last mailbox extends the file. Unlike setting the length, that is synchronous and cannot shorten it.
    if length < new.device_bytes() {
        file.write_sector(new.mailbox_offset(new.slots - 1), &[0; RECORD_BYTES])?;
    }
    let timeout = Header::stored_timeout(file.read(0, file.sector_bytes)?);
    file.write_sector(0, &new.encode(timeout))?;
    tracing::info!(device = %id, from = old.slots, to = new.slots, "added slots to the SBD device");
    Ok(())
}
