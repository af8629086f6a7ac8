//! Finds softdog's `soft_noboot` option, with which softdog never resets the node. sysfs does not show
//! the option, so it is read from the kernel's log.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// The start of the line that softdog logs when it is loaded.
const LOG_PREFIX: &str = "softdog: initialized. soft_noboot=";

/// The most log records to read, so that a kernel that floods its log cannot delay the agent.
const MAX_RECORDS: usize = 100_000;

/// Returns whether `soft_noboot` is set. Returns `None` if the log cannot be read, or no longer goes
/// back to when softdog was loaded.
pub fn soft_noboot(dev_dir: &Path) -> Option<bool> {
    let mut log =
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(dev_dir.join("kmsg")).ok()?;
    let (mut buffer, mut latest) = ([0; 8192], None);
    for _ in 0..MAX_RECORDS {
        match log.read(&mut buffer) {
            // Some records were overwritten before they were read.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Ok(0) | Err(_) => break,
            // Each read returns one record. The last load of softdog is the one that counts.
            Ok(length) => latest = parse_record(buffer.get(..length)?).or(latest),
        }
    }
    latest
}

/// Returns whether the record says that `soft_noboot` is set, or `None` if it is about something else.
fn parse_record(record: &[u8]) -> Option<bool> {
    // A record is a header, a semicolon, and the message.
    let (_, message) = str::from_utf8(record).ok()?.split_once(';')?;
    Some(!message.strip_prefix(LOG_PREFIX)?.starts_with("0 "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_softdogs_own_log_line_is_believed() {
        let line =
            |value| format!("6,512,9000,-;softdog: initialized. soft_noboot={value} soft_margin=60 sec\n");
        assert_eq!(parse_record(line(0).as_bytes()), Some(false));
        assert_eq!(parse_record(line(1).as_bytes()), Some(true));
        assert_eq!(parse_record(b"6,1,0,-;Command line: softdog.soft_noboot=1\n"), None);
        assert_eq!(parse_record(b"\xff"), None);
    }
}
