//! softdog keeps `soft_noboot` out of sysfs, and tells it only to the kernel's log.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const ANNOUNCEMENT: &str = "softdog: initialized. soft_noboot=";

/// A kernel that floods its log must not hold the agent up.
const MAX_RECORDS: usize = 100_000;

/// `None` if the log cannot be read, or no longer goes back to when softdog was loaded.
pub fn never_resets(dev_dir: &Path) -> Option<bool> {
    let mut log =
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(dev_dir.join("kmsg")).ok()?;
    let (mut buffer, mut latest) = ([0; 8192], None);
    for _ in 0..MAX_RECORDS {
        match log.read(&mut buffer) {
            // Some records were overwritten before they were read.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Ok(0) | Err(_) => break,
            Ok(length) => latest = announced(buffer.get(..length)?).or(latest),
        }
    }
    latest
}

fn announced(record: &[u8]) -> Option<bool> {
    let (_, message) = str::from_utf8(record).ok()?.split_once(';')?;
    Some(!message.strip_prefix(ANNOUNCEMENT)?.starts_with("0 "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_softdogs_own_line_tells() {
        let line =
            |value| format!("6,512,9000,-;softdog: initialized. soft_noboot={value} soft_margin=60 sec\n");
        assert_eq!(announced(line(0).as_bytes()), Some(false));
        assert_eq!(announced(line(1).as_bytes()), Some(true));
        assert_eq!(announced(b"6,1,0,-;Command line: softdog.soft_noboot=1\n"), None);
        assert_eq!(announced(b"\xff"), None);
    }
}
