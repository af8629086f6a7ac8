//! Carries out [`Call`]s on the node's watchdog, lock file and `sysrq-trigger`.

use crate::Options;
use crate::lock_file::LockFile;
use crate::metrics::Metrics;
use crate::watchdog::{Watchdog, WatchdogError};
use sbd_api::lease::WatchdogReport;
use sbd_protocol::Settings;
use sbd_protocol::driver::TimeoutControl;
use sbd_protocol::node::{Call, Reply};
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub reason: &'static str,
    pub message: String,
}

pub struct Executor {
    dev_dir: PathBuf,
    sysrq_path: Option<PathBuf>,
    lock: LockFile,
    watchdog: Option<Watchdog>,
    metrics: Arc<Metrics>,
    may_rehearse: bool,
    /// The last arming found a plain file. Nothing may then be promised, or kept for a successor.
    pub is_rehearsal: bool,
    /// The watchdog, as it was when it was last looked at.
    pub report: Option<WatchdogReport>,
    /// The last call that failed, unless the node has armed since.
    pub failure: Option<Failure>,
}

impl Executor {
    pub fn new(options: &Options, lock: LockFile, metrics: Arc<Metrics>) -> Self {
        let (dev_dir, sysrq_path) = (options.dev_dir.clone(), options.sysrq_path.clone());
        Self {
            dev_dir,
            sysrq_path,
            lock,
            watchdog: None,
            metrics,
            may_rehearse: options.is_standalone(),
            is_rehearsal: false,
            report: None,
            failure: None,
        }
    }

    pub fn inspect(&mut self, settings: &Settings) {
        let result = Watchdog::inspect(&self.dev_dir, settings);
        self.failure = result.as_ref().err().map(|refusal| refused(settings, refusal));
        self.report = result.ok();
    }

    pub fn make(&mut self, call: &Call) -> Reply {
        self.try_make(call).unwrap_or_else(|failure| {
            if self.failure.as_ref() != Some(&failure) {
                tracing::error!(reason = failure.reason, "{}", failure.message);
            }
            self.failure = Some(failure);
            Reply::Failed
        })
    }

    fn try_make(&mut self, call: &Call) -> Result<Reply, Failure> {
        let lock_failed = |error| failed("LockFileFailed", "the lock file cannot be written", error);
        match call {
            Call::Arm(settings) => {
                let armed = match Watchdog::arm(&self.dev_dir, settings) {
                    Err(WatchdogError::NotAWatchdog) if self.may_rehearse => {
                        Watchdog::plain_file(&self.dev_dir, settings)
                    }
                    armed => armed,
                };
                let (watchdog, timeouts) = armed.map_err(|it| refused(settings, &it))?;
                self.is_rehearsal = watchdog.is_plain_file();
                self.keep(watchdog);
                return Ok(Reply::Armed(timeouts));
            }
            Call::Reopen(settings) => {
                self.keep(Watchdog::open(&self.dev_dir, settings).map_err(|it| refused(settings, &it))?)
            }
            &Call::Ping { seconds, set } => {
                self.on_watchdog("fed", |watchdog| match set {
                    true => watchdog
                        .set(seconds)
                        .filter(|&granted| granted == seconds)
                        .map(drop)
                        .ok_or_else(unusable),
                    false => watchdog.ping(),
                })?;
                self.metrics.pets.inc();
            }
            Call::ReadTimeout => {
                return self.on_watchdog("read", |it| it.get().map(Reply::Seconds).ok_or_else(unusable));
            }
            Call::Disarm => {
                self.on_watchdog("stopped", Watchdog::disarm)?;
                self.watchdog = None;
            }
            Call::Close => self.watchdog = None,
            Call::WriteTerms(_) | Call::Reset if self.is_rehearsal => {}
            Call::WriteTerms(terms) => self.lock.write(terms).map_err(lock_failed)?,
            Call::EraseTerms => self.lock.erase().map_err(lock_failed)?,
            Call::Reset => self
                .reset()
                .map_err(|error| failed("ResetFailed", "only the watchdog can reset this node", error))?,
        }
        Ok(Reply::Done)
    }

    fn keep(&mut self, watchdog: Watchdog) {
        self.report = Some(watchdog.report.clone());
        self.watchdog = Some(watchdog);
        self.failure = None;
    }

    fn on_watchdog<T>(
        &mut self,
        verb: &str,
        call: impl FnOnce(&mut Watchdog) -> io::Result<T>,
    ) -> Result<T, Failure> {
        let result = self.watchdog.as_mut().ok_or_else(|| io::Error::other("it is not open")).and_then(call);
        result.map_err(|error| failed("WatchdogFailed", &format!("the watchdog cannot be {verb}"), error))
    }

    /// Never reboot(2): that stops the watchdog first, and can then hang.
    fn reset(&self) -> io::Result<()> {
        let path = self.sysrq_path.as_ref().ok_or_else(|| io::Error::other("there is no --sysrq-path"))?;
        File::options().write(true).open(path)?.write_all(b"b")
    }
}

fn unusable() -> io::Error {
    io::Error::other("its driver no longer grants the timeout")
}

fn failed(reason: &'static str, what: &str, error: io::Error) -> Failure {
    Failure { reason, message: format!("{what}: {error}") }
}

fn refused(settings: &Settings, refusal: &WatchdogError) -> Failure {
    Failure { reason: refusal.reason(), message: format!("cannot arm {}: {refusal}", settings.watchdog_path) }
}
