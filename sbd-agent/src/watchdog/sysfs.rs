//! What can be learned of a watchdog without starting it. A kernel may show any part of it, or none.

use nix::sys::stat::{major, minor};
use sbd_protocol::driver::{Driver, IPMI};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

/// `/dev/watchdog`: another name for `watchdog0`, or if there is none, a driver outside the common core.
const LEGACY_DEVICE: (u64, u64) = (10, 130);

const FIRST: &str = "/sys/class/watchdog/watchdog0";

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
            LEGACY_DEVICE if Path::new(FIRST).exists() => FIRST.into(),
            LEGACY_DEVICE => return Ok(Self::of_ipmi().unwrap_or_default()),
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

    /// That driver shows only its module's parameters.
    fn of_ipmi() -> Option<Self> {
        let nowayout = ipmi_parameter("nowayout")? != "N";
        Some(Self { identity: IPMI.into(), nowayout: Some(nowayout), ..Self::default() })
    }

    pub fn driver(&self) -> Driver<'_> {
        Driver { identity: &self.identity, options: self.options, nowayout: self.nowayout }
    }
}

pub fn ipmi_never_resets() -> bool {
    ipmi_parameter("action").is_some_and(|it| it == "none")
}

fn ipmi_parameter(name: &str) -> Option<String> {
    read(&format!("/sys/module/ipmi_watchdog/parameters/{name}"))
}

fn read(path: &str) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().into())
}
