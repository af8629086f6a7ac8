//! The node's lock file. Its lock allows only one agent on the node. It also stores the terms, which are
//! the seat, settings and timeouts that this boot armed with, so that a restarted agent can take over the
//! running watchdog.

use fs2::FileExt as _;
use sbd_protocol::{Terms, record};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

pub struct LockFile(File);

impl LockFile {
    /// Creates and locks the file. Returns `None` if another agent holds the lock.
    pub fn try_lock(directory: &Path) -> io::Result<Option<Self>> {
        std::fs::create_dir_all(directory)?;
        let path = directory.join("agent.lock");
        let file =
            File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
        match file.try_lock_exclusive() {
            Ok(()) => Ok(Some(Self(file))),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns the stored terms, or `None` if there are none or they cannot be read. The agent then does
    /// not resume, and a watchdog that is still running keeps the promise by resetting the node.
    pub fn terms(&self) -> Option<Terms> {
        let mut bytes = vec![0; record::MAX_BYTES];
        // An empty file is normal: this boot has not armed, or has disarmed.
        let length = self.0.read_at(&mut bytes, 0).ok().filter(|&length| length > 0)?;
        let terms = record::decode(&String::from_utf8_lossy(bytes.get(..length)?));
        terms.inspect_err(|error| tracing::error!(%error, "cannot read the settings in the lock file")).ok()
    }

    pub fn write_terms(&self, terms: &Terms) -> io::Result<()> {
        self.erase_terms()?;
        self.0.write_all_at(record::encode(terms).as_bytes(), 0)
    }

    pub fn erase_terms(&self) -> io::Result<()> {
        self.0.set_len(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_agent_gets_the_lock_only_when_the_first_has_gone() {
        let directory = tempfile::tempdir().unwrap();
        let first = LockFile::try_lock(directory.path()).unwrap();
        assert!(first.is_some());
        assert!(LockFile::try_lock(directory.path()).unwrap().is_none());
        drop(first);
        assert!(LockFile::try_lock(directory.path()).unwrap().is_some());
    }

    #[test]
    fn a_damaged_file_holds_no_terms() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("agent.lock"), b"{\"version\":1,\xff").unwrap();
        assert_eq!(LockFile::try_lock(directory.path()).unwrap().unwrap().terms(), None);
    }
}
