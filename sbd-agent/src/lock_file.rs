//! The node's lock file. Its lock allows only one active agent on the node. It also stores the checkpoint:
//! the terms that this boot is armed under and its last successful heartbeat, so that the next agent can take
//! over the running watchdog.

use fs2::FileExt as _;
use sbd_protocol::node::Checkpoint;
use sbd_protocol::record;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

pub struct LockFile(File);

impl LockFile {
    /// Creates or opens the file, without locking it.
    pub fn open(directory: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(directory)?;
        let path = directory.join("agent.lock");
        File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path).map(Self)
    }

    /// Returns false if another agent holds the lock.
    pub fn try_lock(&self) -> bool {
        self.0.try_lock_exclusive().is_ok()
    }

    /// Returns the checkpoint, or `None` if there is none or it cannot be read. The agent then does not resume,
    /// and a watchdog that is still running keeps the promise by resetting the node.
    pub fn read(&self) -> Option<Checkpoint> {
        let mut bytes = vec![0; record::MAX_BYTES];
        // An empty file is normal: this boot has not armed, or has disarmed.
        let length = self.0.read_at(&mut bytes, 0).ok().filter(|&length| length > 0)?;
        let checkpoint = Checkpoint::decode(&String::from_utf8_lossy(bytes.get(..length)?));
        checkpoint
            .inspect_err(|error| tracing::error!(%error, "cannot read the settings in the lock file"))
            .ok()
    }

    /// Replaces the contents in one write, so that a kill leaves the old checkpoint or the new one. Spaces cover
    /// the end of a longer old one.
    pub fn write(&self, checkpoint: &Checkpoint) -> io::Result<()> {
        let old_length = usize::try_from(self.0.metadata()?.len()).unwrap_or(usize::MAX);
        if old_length > record::MAX_BYTES {
            self.erase()?;
            return self.write(checkpoint);
        }
        let mut bytes = checkpoint.encode().into_bytes();
        bytes.resize(bytes.len().max(old_length), b' ');
        self.0.write_all_at(&bytes, 0)
    }

    pub fn erase(&self) -> io::Result<()> {
        self.0.set_len(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sbd_api::config::SBDConfigSpec;
    use sbd_protocol::{BootId, Seat, Terms, Timeouts};

    #[test]
    fn a_second_agent_gets_the_lock_only_when_the_first_has_gone() {
        let directory = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| LockFile::open(directory.path()).unwrap());
        assert_eq!([first.try_lock(), second.try_lock()], [true, false]);
        drop(first);
        assert!(second.try_lock());
    }

    #[test]
    fn a_damaged_file_holds_no_terms() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("agent.lock"), b"{\"version\":1,\xff").unwrap();
        assert_eq!(LockFile::open(directory.path()).unwrap().read(), None);
    }

    #[test]
    fn a_shorter_checkpoint_replaces_a_longer_one() {
        let directory = tempfile::tempdir().unwrap();
        let lock = LockFile::open(directory.path()).unwrap();
        for path in ["/dev/a-watchdog-with-a-long-name", "/dev/wächter", "/dev/w"] {
            let spec = SBDConfigSpec { diskless: true, sbd_watchdog_path: path.into(), ..Default::default() };
            let settings = spec.effective().unwrap().settings;
            let (seat, timeouts) = (Seat { device: Seat::NO_DEVICE, slot: 0 }, Timeouts::ideal(&settings));
            let checkpoint = Checkpoint::from(Terms { boot: BootId::max(), seat, settings, timeouts });
            lock.write(&checkpoint).unwrap();
            assert_eq!(lock.read(), Some(checkpoint));
        }
    }
}
