//! Implements `flock` across nodes. As on NFS, a dead node keeps its locks until its lease expires.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long a lock lasts after its holder's node has died.
const LEASE: Duration = Duration::from_secs(90);

/// Identifies one open file in one boot of one node.
#[derive(Clone, Copy, PartialEq)]
pub struct Holder {
    /// The boot.
    pub client: u64,
    /// The open file.
    pub handle: u64,
}

struct Lock {
    inode: u64,
    holder: Holder,
    exclusive: bool,
    /// `None` while the holder's node is alive.
    expires: Option<Instant>,
    /// Held open so that the kernel cannot reuse the inode number while the lock exists.
    _file: Arc<File>,
}

/// All the locks on a lab's shared storage.
#[derive(Default)]
pub struct Locks(Mutex<Vec<Lock>>);

impl Locks {
    pub(super) fn try_lock(
        &self,
        holder: Holder,
        inode: u64,
        file: Arc<File>,
        exclusive: bool,
        now: Instant,
    ) -> bool {
        let mut locks = self.0.lock();
        // Drop the expired locks. As `flock` does, also drop this holder's own lock before trying for the new
        // one.
        locks.retain(|lock| lock.holder != holder && lock.expires.is_none_or(|end| now < end));
        let conflict = |lock: &Lock| lock.inode == inode && (lock.exclusive || exclusive);
        if locks.iter().any(conflict) {
            return false;
        }
        locks.push(Lock { inode, holder, exclusive, expires: None, _file: file });
        true
    }

    pub(super) fn unlock(&self, holder: Holder) {
        self.0.lock().retain(|lock| lock.holder != holder);
    }

    pub(super) fn client_died(&self, client: u64, now: Instant) {
        for lock in self.0.lock().iter_mut().filter(|lock| lock.holder.client == client) {
            lock.expires = Some(now + LEASE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(locks: &Locks, client: u64, exclusive: bool, now: Instant) -> bool {
        let file = Arc::new(tempfile::tempfile().unwrap());
        locks.try_lock(Holder { client, handle: 1 }, 7, file, exclusive, now)
    }

    #[test]
    fn only_shared_locks_coexist() {
        let (locks, now) = (Locks::default(), Instant::now());
        assert!(take(&locks, 1, false, now) && take(&locks, 2, false, now));
        assert!(!take(&locks, 2, true, now));
        locks.unlock(Holder { client: 1, handle: 1 });
        assert!(take(&locks, 2, true, now));
        assert!(!take(&locks, 1, false, now));
    }

    #[test]
    fn a_dead_nodes_lock_lasts_its_lease() {
        let (locks, now) = (Locks::default(), Instant::now());
        assert!(take(&locks, 1, true, now));
        locks.client_died(1, now);
        assert!(!take(&locks, 2, true, now + LEASE - Duration::from_secs(1)));
        assert!(take(&locks, 2, true, now + LEASE));
    }
}
