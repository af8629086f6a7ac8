//! Starts the watchdog loop's thread, which first waits until this is the only active agent on the node.

use super::{Input, Links, WatchdogLoop};
use crate::lock_file::LockFile;
use crate::options::Options;
use crate::supervisor::{Ending, Pipe, Role};
use crate::sys;
use anyhow::Context;
use sbd_protocol::node::Checkpoint;
use sbd_protocol::{BootId, Seat};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use tokio::sync::oneshot;

const LOCK_RETRY: Duration = Duration::from_millis(20);

/// How long a stopping agent stays, so that it can withdraw the announcement of a reset that has not come.
const TIME_TO_WITHDRAW: Duration = Duration::from_secs(3);

/// How long an agent that has just handed over leaves the lock to the other agent.
const SUCCESSORS_TURN: Duration = Duration::from_millis(300);

/// The lock has been taken.
pub struct Locked {
    /// The seat on which an earlier agent of this boot was armed.
    pub resumed_seat: Option<Seat>,
    /// Whether that agent relied on peers.
    pub has_peers: bool,
    /// This channel closes when the loop has ended, and the agent may exit.
    pub ended: oneshot::Receiver<()>,
}

/// Starts the thread. The returned channel is closed without a value if the agent is stopped before it has the
/// lock. Call this before any connection is made, because the thread keeps a copy of each open descriptor.
pub fn start(
    options: Options,
    role: Role,
    boot: BootId,
    links: Links,
    inbox: Receiver<Input>,
) -> anyhow::Result<oneshot::Receiver<Locked>> {
    let ((on_started, started), (on_locked, locked)) = (mpsc::channel(), oneshot::channel());
    let run = move || {
        // A killed process keeps its files open while any thread that shares them hangs on the storage. With
        // a table of its own, this thread's end closes the watchdog, frees the lock and wakes the supervisor.
        // Only an unprivileged agent is refused, and that has no watchdog.
        sys::unshare_files().ok();
        let directory = &options.state_dir;
        let hint = || format!("cannot lock a file in {}: check --state-dir", directory.display());
        let opened = LockFile::open(directory).with_context(hint).and_then(|lock| Ok((lock, Pipe::open()?)));
        let (lock, supervisor) = match opened {
            Ok(opened) => opened,
            Err(error) => return drop(on_started.send(Err(error))),
        };
        on_started.send(Ok(())).ok();
        let Some(has_waited) = wait_for_lock(&lock, role, &inbox) else {
            return supervisor.report(Ending::Stopped);
        };
        let checkpoint = lock.read().filter(|checkpoint| checkpoint.terms.boot == boot);
        let (_on_ended, ended) = oneshot::channel();
        let resumed_seat = checkpoint.as_ref().map(|stored| stored.terms.seat);
        let has_peers = checkpoint.as_ref().is_some_and(Checkpoint::has_peers);
        on_locked.send(Locked { resumed_seat, has_peers, ended }).ok();
        // An agent that hands over still has the lock when the next one starts, and one that has crashed does not.
        let follows_crash = checkpoint.is_some() && !has_waited && !role.is_retired;
        let mut watchdog_loop = WatchdogLoop::new(&options, boot, lock, checkpoint, follows_crash, links);
        let ending = watchdog_loop.run(&inbox);
        // The node should have reset by now. The watchdog is closed, so this wait can cause no harm.
        if watchdog_loop.has_announced_reset {
            std::thread::sleep(TIME_TO_WITHDRAW);
        }
        // The main thread exits when the loop is dropped, so the supervisor is told first.
        supervisor.report(ending);
    };
    std::thread::Builder::new().name("watchdog-loop".into()).spawn(run)?;
    started.recv()??;
    Pipe::close_shared_copy()?;
    Ok(locked)
}

/// Takes the lock, and returns whether another agent had it. Returns `None` if this agent is to stop and another
/// has the lock. If nobody has it, even a stopping agent takes it, since the watchdog may be running.
fn wait_for_lock(lock: &LockFile, role: Role, inbox: &Receiver<Input>) -> Option<bool> {
    if role.is_retired {
        std::thread::sleep(SUCCESSORS_TURN);
    }
    let (mut has_waited, mut is_stopping) = (false, false);
    while !lock.try_lock() {
        if is_stopping {
            return None;
        }
        if !std::mem::replace(&mut has_waited, true) {
            tracing::info!("another agent is active on this node, so this one stands by");
        }
        is_stopping = matches!(inbox.recv_timeout(LOCK_RETRY), Ok(Input::Stop));
    }
    Some(has_waited)
}
