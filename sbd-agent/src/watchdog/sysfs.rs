//! What can be learned of a watchdog without starting it. A kernel may show any part of it, or none.

use nix::sys::stat::{major, minor};
use sbd_protocol::driver::Driver;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

/// `/dev/watchdog`, which is another name for the first watchdog.
const LEGACY_DEVICE: (u64, u64) = (10, 130);

#[derive(Default)]
pub struct Sysfs {
    identity: String,
    options: Option<u32>,
    nowayout: Option<bool>,
    pub boot_status: Option<i32>,
}

impl Sysfs {
    pub fn of(device: &Path) -> io::Result<Self> {
        let metadata = device.metadata()?;
        let directory = match (major(metadata.rdev()), minor(metadata.rdev())) {
            _ if !metadata.file_type().is_char_device() => return Ok(Self::default()),
            LEGACY_DEVICE => "/sys/class/watchdog/watchdog0".into(),
            (major, minor) => format!("/sys/dev/char/{major}:{minor}"),
        };
        let attribute = |name| read(&format!("{directory}/{name}"));
        Ok(Self {
            identity: attribute("identity").unwrap_or_default(),
            options: attribute("options")
                .and_then(|it| u32::from_str_radix(it.trim_start_matches("0x"), 16).ok()),
            nowayout: attribute("nowayout").map(|it| it != "0"),
            boot_status: attribute("bootstatus").and_then(|it| it.parse().ok()),
        })
    }

    pub fn driver(&self) -> Driver<'_> {
        Driver { identity: &self.identity, options: self.options, nowayout: self.nowayout }
    }
}

pub fn softdog_never_resets() -> bool {
    read("/sys/module/softdog/parameters/soft_noboot").is_some_and(|it| it != "0")
}

fn read(path: &str) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().into())
}
