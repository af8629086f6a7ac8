//! The connection from one boot of a node to the shared storage. It is a queue of requests, which a storage
//! fault delays, blocks or fails.
//!
//! A request that is dropped without an answer fails with `EIO`.

use std::collections::VecDeque;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use fuser::{Request, RequestId};
use nix::libc::SIGKILL;
use parking_lot::{Condvar, Mutex};

use super::backing_files::BackingFiles;
use super::filesystem::StorageFilesystem;
use super::{Locks, PrivateCopies};
use crate::StorageMode;
use crate::hardware::Mount;

/// The pause before an unfinished job, such as a wait for a lock, is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// A node's mount of the shared storage. It is dropped when the node dies: queued requests are then
/// discarded, and no further write reaches the storage.
pub struct StorageConnection {
    queue: Arc<Queue>,
    _mount: Mount,
}

impl StorageConnection {
    pub fn mount(path: &Path, backing: &Path, locks: Arc<Locks>) -> Result<Self> {
        let queue = Arc::new(Queue {
            state: Mutex::new(State {
                mode: StorageMode::Ok,
                jobs: VecDeque::new(),
                files: Some(BackingFiles::new(backing, locks)?),
            }),
            changed: Condvar::new(),
        });
        let _mount = Mount::new(StorageFilesystem(queue.clone()), path)?;
        let worker = queue.clone();
        thread::spawn(move || worker.work());
        Ok(Self { queue, _mount })
    }

    pub fn set_mode(&self, mode: StorageMode, copies: Option<Arc<PrivateCopies>>) {
        let mut state = self.queue.state.lock();
        state.mode = mode;
        if let Some(files) = &mut state.files {
            (files.private_copies, files.writes_through) = (copies, mode == StorageMode::Cached);
        }
        self.queue.changed.notify_one();
    }
}

impl Drop for StorageConnection {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        state.files = None;
        state.jobs.clear();
        self.queue.changed.notify_one();
    }
}

pub(super) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    mode: StorageMode,
    jobs: VecDeque<Job>,
    /// `None` once the node is dead.
    files: Option<BackingFiles>,
}

struct Job {
    /// The FUSE request, and the id of the thread that made it. A clean-up job has no caller: faults can
    /// delay it, but cannot make it fail.
    caller: Option<(RequestId, u32)>,
    /// The job is due at this time plus the storage's lag.
    sent: Instant,
    /// Tries to do the job, and returns whether it is finished.
    attempt: Box<dyn FnMut(&mut BackingFiles) -> bool + Send>,
}

impl Queue {
    /// Queues `action` to run once.
    pub fn send(&self, request: &Request, action: impl FnOnce(&mut BackingFiles) + Send + 'static) {
        self.send_until_done(request, once(action));
    }

    /// Queues `attempt` to run repeatedly, until it returns true.
    pub fn send_until_done(
        &self,
        request: &Request,
        attempt: impl FnMut(&mut BackingFiles) -> bool + Send + 'static,
    ) {
        self.push(Some((request.request_id(), request.pid())), Box::new(attempt));
    }

    /// Queues an action that no caller waits for, such as closing a file.
    pub fn clean_up(&self, action: impl FnOnce(&mut BackingFiles) + Send + 'static) {
        self.push(None, Box::new(once(action)));
    }

    fn push(
        &self,
        caller: Option<(RequestId, u32)>,
        attempt: Box<dyn FnMut(&mut BackingFiles) -> bool + Send>,
    ) {
        let mut state = self.state.lock();
        if state.files.is_some() {
            let sent = Instant::now();
            state.jobs.push_back(Job { caller, sent, attempt });
            self.changed.notify_one();
        }
    }

    /// Drops a request if its thread is being killed, and returns whether it did. As on a hard NFS mount, no
    /// other signal ends a wait.
    pub fn abandon_if_killed(&self, request: RequestId) -> bool {
        let jobs = &mut self.state.lock().jobs;
        let killed = |job: &Job| job.caller.is_some_and(|(id, thread)| id == request && is_dying(thread));
        jobs.iter().position(killed).and_then(|index| jobs.remove(index)).is_some()
    }

    /// Runs the queued jobs until the node dies. A job runs with the lock held, so none is still in progress
    /// after a change of mode or the node's death.
    fn work(&self) {
        let mut state = self.state.lock();
        loop {
            let State { mode, jobs, files: Some(files) } = &mut *state else {
                return;
            };
            let lag = match *mode {
                StorageMode::Lag { millis } => Duration::from_millis(millis.into()),
                StorageMode::Ok
                | StorageMode::Hang
                | StorageMode::Fail
                | StorageMode::Private
                | StorageMode::Cached => Duration::ZERO,
            };
            let next = jobs.iter().map(|job| job.sent + lag).enumerate().min_by_key(|(_, due)| *due);
            match next.filter(|_| *mode != StorageMode::Hang) {
                // There is no job, or the storage hangs.
                None => self.changed.wait(&mut state),
                Some((_, due)) if Instant::now() < due => drop(self.changed.wait_until(&mut state, due)),
                Some((index, _)) => {
                    let Some(mut job) = jobs.remove(index) else { continue };
                    if *mode == StorageMode::Fail && job.caller.is_some() {
                        // Dropping the job fails its request with EIO.
                        continue;
                    }
                    let is_finished = (job.attempt)(files);
                    if !is_finished {
                        job.sent = Instant::now() + RETRY_PAUSE;
                        jobs.push_back(job);
                    }
                }
            }
        }
    }
}

/// Wraps `action` as an attempt that is finished after its first call.
fn once(action: impl FnOnce(&mut BackingFiles)) -> impl FnMut(&mut BackingFiles) -> bool {
    let mut action = Some(action);
    move |files| {
        if let Some(action) = action.take() {
            action(files);
        }
        true
    }
}

/// Whether SIGKILL is pending for this thread.
fn is_dying(thread: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{thread}/status")).unwrap_or_default();
    let pending = status.lines().find_map(|line| line.strip_prefix("SigPnd:"));
    let pending = pending.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    pending.is_some_and(|mask| mask & (1 << (SIGKILL - 1)) != 0)
}
