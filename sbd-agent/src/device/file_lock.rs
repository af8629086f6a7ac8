//! The lock under which pills are written and the device is formatted.
//!
//! It only keeps writers in order: nothing is unsafe without it. A dead NFS client keeps its lock
//! for 90 s, and losing a lock can fail I/O on that file. So it is on a file of its own, is taken
//! on a thread that may hang, and is waited for only briefly.

use super::direct_io::open_direct;
use fs2::FileExt;
use std::fs::File;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(10);

pub struct FileLock {
    device: PathBuf,
    holder: Option<JoinHandle<()>>,
}

/// Dropping it lets the lock go, without waiting.
pub struct Held {
    _release: Sender<()>,
}

impl FileLock {
    pub fn new(device: &Path) -> Self {
        Self { device: device.into(), holder: None }
    }

    /// `None` if the lock was not to be had in time, or the device is a raw one, which has none.
    pub fn lock_with_timeout(&mut self) -> Option<Held> {
        let deadline = Instant::now() + PATIENCE;
        // One hung thread is enough.
        while self.holder.as_ref().is_some_and(|holder| !holder.is_finished()) {
            pause_before(deadline)?;
        }
        let ((granted, grant), (release, released)) = (mpsc::channel(), mpsc::channel());
        let device = self.device.clone();
        let holder = std::thread::Builder::new().name("file-lock".into()).spawn(move || {
            if let Some(_file) = take(&device, deadline)
                && granted.send(()).is_ok()
            {
                released.recv().ok();
            }
        });
        self.holder = holder.ok();
        grant.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()?;
        Some(Held { _release: release })
    }
}

fn take(device: &Path, deadline: Instant) -> Option<File> {
    if device.metadata().is_ok_and(|metadata| metadata.file_type().is_block_device()) {
        return None;
    }
    let file = open_direct(&device.with_added_extension("lock"), true).ok()?;
    while file.try_lock_exclusive().is_err() {
        pause_before(deadline)?;
    }
    Some(file)
}

fn pause_before(deadline: Instant) -> Option<()> {
    (Instant::now() + RETRY < deadline).then(|| std::thread::sleep(RETRY))
}
