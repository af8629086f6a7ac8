//! Carries out the state machine's [`Call`]s on the node's watchdog, lock file and `sysrq-trigger`.

use crate::lock_file::LockFile;
use crate::metrics::Metrics;
use crate::options::Options;
use crate::watchdog::{Watchdog, WatchdogError, diagnosis, hidden};
use sbd_api::AgentReason::{self, LockFileFailed, ResetFailed, WatchdogFailed};
use sbd_api::lease::WatchdogReport;
use sbd_protocol::driver::TimeoutControl;
use sbd_protocol::node::{Call, Checkpoint, Node, Reply};
use sbd_protocol::{Settings, Time};
use sbd_service::clock;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

/// The least time between two inspections of the watchdog in detect-only mode.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(10);

/// Why a call failed, as the agent reports it on its Lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub reason: AgentReason,
    pub message: String,
}

impl Failure {
    fn io(reason: AgentReason, context: &str, error: io::Error) -> Self {
        Self { reason, message: format!("{context}: {error}") }
    }

    fn cannot_arm(settings: &Settings, error: &WatchdogError) -> Self {
        Self { reason: error.reason(), message: format!("cannot arm {}: {error}", settings.watchdog_path) }
    }

    /// Like `cannot_arm`, but looks for the cause in the node's files, so the node must be unarmed.
    fn diagnosed(options: &Options, settings: &Settings, error: &WatchdogError) -> Self {
        let cause = diagnosis::explain(options, settings, error);
        Self { reason: error.reason(), message: format!("cannot arm {}: {cause}", settings.watchdog_path) }
    }
}

pub struct Executor {
    options: Options,
    lock: LockFile,
    metrics: Arc<Metrics>,
    watchdog: Option<Watchdog>,
    /// The last checkpoint that this process tried to store.
    stored: Option<Checkpoint>,
    /// Whether all the watchdogs' device files are hidden. It is `None` until this process has moved them.
    is_hidden: Option<bool>,
    /// Whether the last arming found a plain file in place of a watchdog, which standalone mode allows
    /// for trials. The agent then promises nothing, stores no terms, and never resets the node.
    pub uses_plain_file: bool,
    /// The description of the watchdog from when it was last opened or inspected.
    pub report: Option<WatchdogReport>,
    /// The last failure, unless the node has armed since.
    pub failure: Option<Failure>,
    /// The settings and the time of the last inspection.
    inspected: Option<(Settings, Time)>,
}

impl Executor {
    pub fn new(options: Options, lock: LockFile, metrics: Arc<Metrics>) -> Self {
        Self {
            options,
            lock,
            metrics,
            watchdog: None,
            stored: None,
            is_hidden: None,
            uses_plain_file: false,
            report: None,
            failure: None,
            inspected: None,
        }
    }

    /// Checks the watchdog without starting it, so that detect-only mode can report whether it is usable.
    pub fn inspect_watchdog(&mut self, settings: &Settings) {
        let options = &self.options;
        let result = if self.may_be_armed() {
            Watchdog::inspect(&options.dev_dir, settings)
                .map_err(|error| Failure::cannot_arm(settings, &error))
        } else {
            diagnosis::inspect_unused(options, settings)
                .map_err(|error| Failure::diagnosed(options, settings, &error))
        };
        self.failure = result.as_ref().err().cloned();
        self.report = result.ok();
        self.inspected = Some((settings.clone(), clock::now()));
    }

    /// Repeats the last inspection if that is due, so that the report follows what an admin fixes.
    pub fn inspect_watchdog_again(&mut self, now: Time) {
        let due = self.inspected.as_ref().filter(|(_, time)| now >= *time + INSPECTION_INTERVAL);
        if let Some((settings, _)) = due.filter(|_| !self.may_be_armed()).cloned() {
            self.inspect_watchdog(&settings);
        }
    }

    /// Whether this agent holds the watchdog, or an earlier one may have left it running.
    fn may_be_armed(&self) -> bool {
        self.watchdog.is_some() || self.lock.read().is_some()
    }

    /// Makes the call for `node`, and passes it the reply.
    pub fn execute(&mut self, node: &mut Node, call: &Call) {
        let reply = self.try_execute(node, call).unwrap_or_else(|failure| {
            self.note(failure);
            Reply::Failed
        });
        node.finish(call, reply, clock::now());
        if let (Call::Arm(_), Some(watchdog)) = (call, &self.watchdog) {
            node.set_longest_timeout(watchdog.longest_seconds);
        }
    }

    /// Whether [`Call::Reset`] would write to `sysrq-trigger`.
    pub fn has_sysrq(&self) -> bool {
        self.options.sysrq_path.is_some() && !self.uses_plain_file
    }

    /// Keeps a failure for the report, and logs it unless it repeats the last one.
    fn note(&mut self, failure: Failure) {
        if self.failure.as_ref() != Some(&failure) {
            tracing::error!(reason = failure.reason.as_str(), "{}", failure.message);
        }
        self.failure = Some(failure);
    }

    /// Stores the node's checkpoint if it has changed. Without it, the next agent only needs a heartbeat of its own.
    pub fn store_checkpoint(&mut self, node: &Node) {
        let new = node.checkpoint().filter(|new| !self.uses_plain_file && self.stored.as_ref() != Some(new));
        if let Some(checkpoint) = new {
            if let Err(error) = self.lock.write(&checkpoint) {
                self.note(Failure::io(LockFileFailed, "cannot write the lock file", error));
            }
            self.stored = Some(checkpoint);
        }
    }

    /// Hides or restores the watchdogs' device files, and returns false if that has failed. This does nothing unless
    /// this process has the watchdog open, since one that an earlier agent closed for a shutdown must stay hidden.
    pub fn set_hidden(&mut self, is_hidden: bool) -> bool {
        if self.watchdog.is_none() || self.uses_plain_file || self.is_hidden == Some(is_hidden) {
            return true;
        }
        let dev_dir = &self.options.dev_dir;
        let result = if is_hidden { hidden::hide(dev_dir) } else { hidden::restore(dev_dir) };
        // Only hiding is tried again after a failure, since no promise depends on the other.
        self.is_hidden = (result.is_ok() || !is_hidden).then_some(is_hidden);
        result
            .map_err(|error| {
                self.note(Failure::io(WatchdogFailed, "cannot move the watchdog's file in /dev", error))
            })
            .is_ok()
    }

    /// Stops the watchdog that an earlier agent left running for a shutdown, and restores its device files.
    pub fn stop_leftover_watchdog(&mut self, settings: &Settings) {
        tracing::warn!(
            "the shutdown that the previous agent prepared for has not come, so its watchdog is stopped"
        );
        let dev_dir = &self.options.dev_dir;
        let stopped = Watchdog::open(dev_dir, settings).and_then(|mut watchdog| Ok(watchdog.disarm()?));
        if let Err(error) = stopped.and_then(|()| Ok(hidden::restore(dev_dir)?)) {
            self.note(Failure {
                reason: WatchdogFailed,
                message: format!("cannot stop {}: {error}", settings.watchdog_path),
            });
        }
    }

    fn try_execute(&mut self, node: &Node, call: &Call) -> Result<Reply, Failure> {
        let dev_dir = &self.options.dev_dir;
        let lock_failed = |error| Failure::io(LockFileFailed, "cannot write the lock file", error);
        let reset_failed = |error| Failure::io(ResetFailed, "only the watchdog can reset this node", error);
        let bad_timeout = || io::Error::other("its driver no longer accepts the timeout");
        match call {
            Call::Arm(settings) => {
                let mut armed = Watchdog::arm(dev_dir, settings);
                if matches!(armed, Err(WatchdogError::NotAWatchdog)) && self.options.is_standalone() {
                    armed = Watchdog::arm_plain_file(dev_dir, settings);
                }
                let (watchdog, timeouts) =
                    armed.map_err(|error| Failure::diagnosed(&self.options, settings, &error))?;
                self.uses_plain_file = watchdog.is_plain_file();
                self.set_watchdog(watchdog);
                return Ok(Reply::Armed(timeouts));
            }
            Call::Reopen(settings) => {
                let reopened = Watchdog::open(dev_dir, settings);
                self.set_watchdog(reopened.map_err(|error| Failure::cannot_arm(settings, &error))?);
            }
            &Call::Ping { seconds, set: sets_timeout } => {
                self.with_watchdog("cannot feed the watchdog", |watchdog| {
                    if !sets_timeout {
                        return watchdog.ping();
                    }
                    // Setting the timeout also pings the watchdog.
                    if watchdog.set(seconds) == Some(seconds) { Ok(()) } else { Err(bad_timeout()) }
                })?;
                self.metrics.watchdog_pings.inc();
            }
            Call::ReadTimeout => {
                let read = |watchdog: &mut Watchdog| watchdog.get().ok_or_else(bad_timeout);
                return self.with_watchdog("cannot read the watchdog's timeout", read).map(Reply::Seconds);
            }
            Call::Disarm => {
                self.with_watchdog("cannot stop the watchdog", Watchdog::disarm)?;
                self.set_hidden(false);
                self.watchdog = None;
            }
            // Dropping the watchdog closes its file. Unless `disarm` came first, its timer keeps running.
            Call::Close => self.watchdog = None,
            Call::WriteTerms(_) | Call::Reset if self.uses_plain_file => {}
            Call::WriteTerms(terms) => {
                self.lock.write(&node.checkpoint_of(terms.clone())).map_err(lock_failed)?
            }
            Call::EraseTerms => self.lock.erase().map_err(lock_failed)?,
            Call::Reset => self.reset_node().map_err(reset_failed)?,
        }
        Ok(Reply::Done)
    }

    /// Stores a watchdog that has just been opened, and clears the last failure.
    fn set_watchdog(&mut self, watchdog: Watchdog) {
        self.report = Some(watchdog.report.clone());
        self.watchdog = Some(watchdog);
        self.failure = None;
    }

    /// Runs `call` on the open watchdog. If that fails, the failure's message starts with `context`.
    fn with_watchdog<T>(
        &mut self,
        context: &str,
        call: impl FnOnce(&mut Watchdog) -> io::Result<T>,
    ) -> Result<T, Failure> {
        let result = self.watchdog.as_mut().ok_or_else(|| io::Error::other("it is not open")).and_then(call);
        result.map_err(|error| Failure::io(WatchdogFailed, context, error))
    }

    /// Resets the node at once, by writing the reboot command `b` to `sysrq-trigger`. This never calls
    /// reboot(2), which stops the watchdog first and can then hang.
    fn reset_node(&self) -> io::Result<()> {
        let Some(path) = &self.options.sysrq_path else {
            return Err(io::Error::other("--sysrq-path is not set"));
        };
        File::options().write(true).open(path)?.write_all(b"b")
    }
}
