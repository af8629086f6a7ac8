//! The node's lock file: who is its one agent, and the terms that its boot armed under.

use fs2::FileExt as _;
use sbd_protocol::{Terms, record};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

pub struct LockFile(File);

impl LockFile {
    /// `None` if another agent has it.
    pub fn try_take(directory: &Path) -> io::Result<Option<Self>> {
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

    /// Terms that cannot be read are not resumed. If the watchdog runs, it then keeps the promise.
    pub fn terms(&self) -> Option<Terms> {
        let mut bytes = vec![0; record::MAX_BYTES];
        let length = self.0.read_at(&mut bytes, 0).ok().filter(|&length| length > 0)?;
        let terms = record::decode(&String::from_utf8_lossy(bytes.get(..length)?));
        terms.inspect_err(|error| tracing::error!(%error, "cannot read the terms in the lock file")).ok()
    }

    pub fn write(&self, terms: &Terms) -> io::Result<()> {
        self.erase()?;
        self.0.write_all_at(record::encode(terms).as_bytes(), 0)
    }

    pub fn erase(&self) -> io::Result<()> {
        self.0.set_len(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_agent_gets_the_lock_only_when_the_first_has_gone() {
        let directory = tempfile::tempdir().unwrap();
        let first = LockFile::try_take(directory.path()).unwrap();
        assert!(first.is_some());
        assert!(LockFile::try_take(directory.path()).unwrap().is_none());
        drop(first);
        assert!(LockFile::try_take(directory.path()).unwrap().is_some());
    }

    #[test]
    fn a_damaged_file_holds_no_terms() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("agent.lock"), b"{\"version\":1,\xff").unwrap();
        assert_eq!(LockFile::try_take(directory.path()).unwrap().unwrap().terms(), None);
    }
}
