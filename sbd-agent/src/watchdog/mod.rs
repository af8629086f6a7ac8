//! The Linux watchdog. Opening it starts it, and only [`Watchdog::disarm`] stops it.

mod softdog;
mod sysfs;

use crate::sys;
use sbd_api::lease::WatchdogReport;
use sbd_protocol::driver::{Driver, TimeoutControl, UnusableWatchdog};
use sbd_protocol::{Settings, Timeouts};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use sysfs::Sysfs;

/// `WDIOF_CARDRESET`
const ENDED_LAST_BOOT: i32 = 0x20;

#[derive(Debug, thiserror::Error)]
pub enum WatchdogError {
    #[error("it does not exist: load the watchdog's driver, or set sbdWatchdogPath")]
    Missing,
    #[error("another program holds it: turn off systemd's RuntimeWatchdogSec, or any watchdog daemon")]
    Busy,
    #[error("it is not a watchdog: set sbdWatchdogPath")]
    NotAWatchdog,
    #[error("it is softdog with soft_noboot, which never resets: load it without that option")]
    NeverResets,
    #[error("its action is none, so it never resets: load ipmi_watchdog with action=reset")]
    NoAction,
    #[error(transparent)]
    Unfit(#[from] UnusableWatchdog),
    #[error("it cannot be opened: {0}")]
    Io(io::Error),
}

impl WatchdogError {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Missing => "WatchdogMissing",
            Self::Busy => "WatchdogBusy",
            Self::NotAWatchdog | Self::NeverResets | Self::NoAction | Self::Unfit(_) => "WatchdogUnfit",
            Self::Io(_) => "WatchdogFailed",
        }
    }
}

impl From<io::Error> for WatchdogError {
    fn from(error: io::Error) -> Self {
        match (error.kind(), error.raw_os_error()) {
            (ErrorKind::NotFound, _) | (_, Some(libc::ENODEV | libc::ENXIO)) => Self::Missing,
            (ErrorKind::ResourceBusy, _) => Self::Busy,
            _ => Self::Io(error),
        }
    }
}

pub struct Watchdog {
    file: File,
    options: u32,
    /// The timeout that a plain file pretends to have.
    pretence: Option<u16>,
    pub report: WatchdogReport,
}

impl Watchdog {
    /// Refuses what it can without starting it. Detect-only mode gets no further than this.
    pub fn inspect(dev_dir: &Path, settings: &Settings) -> Result<WatchdogReport, WatchdogError> {
        let sysfs = Sysfs::of(&locate(dev_dir, settings))?;
        let driver = sysfs.driver();
        driver.check(settings.allow_softdog)?;
        let never_resets = if driver.is_softdog() { softdog::never_resets(dev_dir) } else { Some(false) };
        if never_resets == Some(true) {
            return Err(WatchdogError::NeverResets);
        }
        if driver.is_ipmi() && sysfs::ipmi_never_resets() {
            return Err(WatchdogError::NoAction);
        }
        let warning = match (never_resets, driver.nowayout) {
            (None, _) => Some(
                "the kernel's log does not show soft_noboot: if that is set, softdog never resets the node",
            ),
            (_, None) => Some("sysfs does not show nowayout: if that is set, disarming resets the node"),
            _ => None,
        };
        Ok(WatchdogReport {
            identity: driver.identity.into(),
            ended_last_boot: sysfs.boot_status.is_some_and(|status| status & ENDED_LAST_BOOT != 0),
            warning: warning.map(Into::into),
        })
    }

    /// N3. After a refusal the watchdog is stopped.
    pub fn arm(dev_dir: &Path, settings: &Settings) -> Result<(Self, Timeouts), WatchdogError> {
        Self::inspect(dev_dir, settings)?;
        let mut watchdog = Self::open(dev_dir, settings)?;
        match watchdog.calibrate(settings) {
            Ok(timeouts) => {
                if watchdog.report.ended_last_boot {
                    tracing::warn!("the watchdog ended this node's last boot");
                }
                Ok((watchdog, timeouts))
            }
            Err(refusal) => {
                watchdog.disarm()?;
                Err(refusal)
            }
        }
    }

    fn calibrate(&mut self, settings: &Settings) -> Result<Timeouts, WatchdogError> {
        let identity = self.report.identity.clone();
        let driver = Driver { identity: &identity, options: Some(self.options), nowayout: None };
        driver.check(settings.allow_softdog)?;
        let timeouts = driver.calibrate(self, settings.long)?;
        // Neither opening IPMI's watchdog nor setting its timeout starts it.
        self.ping()?;
        Ok(timeouts)
    }

    /// N4. Nothing here pings.
    pub fn open(dev_dir: &Path, settings: &Settings) -> Result<Self, WatchdogError> {
        let warning = Self::inspect(dev_dir, settings).ok().and_then(|report| report.warning);
        let file = File::options().write(true).open(locate(dev_dir, settings))?;
        // Nothing is ever written to a file that has not answered this.
        let info = sys::watchdog_info(&file).map_err(|_| WatchdogError::NotAWatchdog)?;
        let identity = info.identity.split(|&byte| byte == 0).next().unwrap_or_default();
        let report = WatchdogReport {
            identity: String::from_utf8_lossy(identity).into(),
            ended_last_boot: sys::watchdog_boot_status(&file)
                .is_ok_and(|status| status & ENDED_LAST_BOOT != 0),
            warning,
        };
        Ok(Self { file, options: info.options, pretence: None, report })
    }

    /// For trying the agent out: each ping appends a byte.
    pub fn plain_file(dev_dir: &Path, settings: &Settings) -> Result<(Self, Timeouts), WatchdogError> {
        let file = File::options().append(true).open(locate(dev_dir, settings))?;
        if !file.metadata()?.is_file() {
            return Err(WatchdogError::NotAWatchdog);
        }
        let (timeouts, report) = (
            Timeouts::ideal(settings),
            WatchdogReport { identity: "plain file".into(), ..Default::default() },
        );
        let watchdog = Self { file, options: 0, pretence: Some(timeouts.long_seconds), report };
        watchdog.ping()?;
        Ok((watchdog, timeouts))
    }

    pub fn is_plain_file(&self) -> bool {
        self.pretence.is_some()
    }

    pub fn ping(&self) -> io::Result<()> {
        if self.is_plain_file() { (&self.file).write_all(b"1") } else { sys::ping(&self.file) }
    }

    /// After this, dropping the watchdog stops it. Otherwise that pings it once more.
    pub fn disarm(&mut self) -> io::Result<()> {
        self.file.write_all(b"V")
    }
}

impl TimeoutControl for Watchdog {
    fn set(&mut self, seconds: u16) -> Option<u16> {
        if self.is_plain_file() {
            self.pretence = Some(seconds);
            return self.ping().ok().and(self.pretence);
        }
        sys::set_timeout(&self.file, seconds.into()).ok()?.try_into().ok()
    }

    fn get(&mut self) -> Option<u16> {
        self.pretence.or_else(|| sys::get_timeout(&self.file).ok()?.try_into().ok())
    }
}

fn locate(dev_dir: &Path, settings: &Settings) -> std::path::PathBuf {
    let path = Path::new(&settings.watchdog_path);
    path.strip_prefix("/dev").map_or(path.into(), |name| dev_dir.join(name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use sbd_api::config::SBDConfigSpec;

    fn settings() -> Settings {
        SBDConfigSpec { shared_storage_class: Some("x".into()), ..SBDConfigSpec::default() }
            .effective()
            .unwrap()
            .settings
    }

    #[test]
    fn a_missing_watchdog_is_refused_and_not_created() {
        let dev = tempfile::tempdir().unwrap();
        assert!(matches!(Watchdog::arm(dev.path(), &settings()), Err(WatchdogError::Missing)));
        assert!(!dev.path().join("watchdog").exists());
    }

    #[test]
    fn a_file_that_is_no_watchdog_is_refused_and_not_written() {
        let dev = tempfile::tempdir().unwrap();
        std::fs::write(dev.path().join("watchdog"), "data").unwrap();
        assert!(matches!(Watchdog::arm(dev.path(), &settings()), Err(WatchdogError::NotAWatchdog)));
        assert_eq!(std::fs::read(dev.path().join("watchdog")).unwrap(), b"data");
    }
}
