//! Performs one node's file operations on the directory that backs the shared storage. It tracks the inodes,
//! open files and locks of one boot.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Result};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Instant, UNIX_EPOCH};

use fuser::{FileAttr, FileHandle, FileType, INodeNo};
use nix::libc::{ESTALE, O_NOFOLLOW, O_PATH};
use parking_lot::Mutex;

use super::locks::{Holder, Locks};

/// A node's own copies of shared files, by inode number, for the modes `private` and `cached`. They last
/// across the node's reboots.
#[derive(Default)]
pub struct PrivateCopies(Mutex<HashMap<u64, PrivateCopy>>);

struct PrivateCopy {
    contents: Arc<File>,
    /// Held open so that the kernel cannot reuse the inode number for a new file.
    _original: File,
}

impl PrivateCopies {
    pub fn discard(&self) {
        self.0.lock().clear();
    }

    /// Returns the node's copy of a file, and makes the copy on first use.
    fn get_or_copy(&self, ino: INodeNo, original: &Path) -> Result<Arc<File>> {
        Ok(match self.0.lock().entry(ino.0) {
            Entry::Occupied(entry) => entry.get().contents.clone(),
            Entry::Vacant(entry) => {
                let (mut original, mut copy) = (File::open(original)?, tempfile::tempfile()?);
                io::copy(&mut original, &mut copy)?;
                let contents = Arc::new(copy);
                entry.insert(PrivateCopy { contents: contents.clone(), _original: original });
                contents
            }
        })
    }
}

/// A file that the node has looked up. It is held by descriptor, so that it stays the same file when its name
/// is deleted or replaced.
struct Inode {
    file: File,
    /// How many references the kernel holds. It gives them back with `forget`.
    lookups: u64,
}

/// The backing directory, as one boot of one node sees it.
pub struct BackingFiles {
    /// Identifies this boot as a holder of locks.
    client: u64,
    /// Keyed by the backing file's inode number, which is also the number that the node sees.
    inodes: HashMap<INodeNo, Inode>,
    handles: HashMap<FileHandle, Arc<File>>,
    locks: Arc<Locks>,
    /// When set, reads, writes and locks use the node's own copies of the files.
    pub private_copies: Option<Arc<PrivateCopies>>,
    /// Whether a write to a private copy also goes to the shared file.
    pub writes_through: bool,
}

fn unique_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn stale() -> io::Error {
    io::Error::from_raw_os_error(ESTALE)
}

/// Returns a path that reaches an open file, even after its name has been deleted.
fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn open_for_io(path: &Path) -> Result<Arc<File>> {
    File::options().read(true).write(true).open(path).map(Arc::new)
}

impl BackingFiles {
    pub fn new(root: &Path, locks: Arc<Locks>) -> Result<Self> {
        // The root is never forgotten.
        let root = Inode { file: File::open(root)?, lookups: u64::MAX };
        Ok(Self {
            client: unique_number(),
            inodes: HashMap::from([(INodeNo::ROOT, root)]),
            handles: HashMap::new(),
            locks,
            private_copies: None,
            writes_through: false,
        })
    }

    pub fn path(&self, ino: INodeNo) -> Result<PathBuf> {
        Ok(path_of(&self.inodes.get(&ino).ok_or_else(stale)?.file))
    }

    pub fn lookup(&mut self, parent: INodeNo, name: &OsStr) -> Result<FileAttr> {
        let path = self.path(parent)?.join(name);
        let file = File::options().read(true).custom_flags(O_PATH | O_NOFOLLOW).open(path)?;
        let ino = INodeNo(file.metadata()?.ino());
        self.inodes.entry(ino).or_insert(Inode { file, lookups: 0 }).lookups += 1;
        self.attributes(ino)
    }

    pub fn forget(&mut self, ino: INodeNo, lookups: u64) {
        if let Entry::Occupied(mut inode) = self.inodes.entry(ino) {
            inode.get_mut().lookups = inode.get().lookups.saturating_sub(lookups);
            if inode.get().lookups == 0 {
                inode.remove();
            }
        }
    }

    pub fn attributes(&self, ino: INodeNo) -> Result<FileAttr> {
        let metadata = self.inodes.get(&ino).ok_or_else(stale)?.file.metadata()?;
        let size = match &self.private_copies {
            Some(copies) if metadata.is_file() => {
                copies.get_or_copy(ino, &self.path(ino)?)?.metadata()?.len()
            }
            _ => metadata.len(),
        };
        Ok(attributes(ino, &metadata, size))
    }

    /// Creates a file that every user may write, so that a scenario can damage it without being root.
    pub fn create(&mut self, parent: INodeNo, name: &OsStr, exclusive: bool) -> Result<FileAttr> {
        let path = self.path(parent)?.join(name);
        let file = File::options().append(true).create(true).create_new(exclusive).open(path)?;
        file.set_permissions(Permissions::from_mode(0o666))?;
        self.lookup(parent, name)
    }

    pub fn make_directory(&mut self, parent: INodeNo, name: &OsStr) -> Result<FileAttr> {
        let path = self.path(parent)?.join(name);
        fs::create_dir(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o777))?;
        self.lookup(parent, name)
    }

    pub fn list(&self, ino: INodeNo) -> Result<Vec<(OsString, INodeNo, FileType)>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(self.path(ino)?)? {
            let entry = entry?;
            entries.push((entry.file_name(), INodeNo(entry.ino()), kind(entry.file_type()?)));
        }
        entries.sort_by(|left, right| left.0.cmp(&right.0));
        Ok(entries)
    }

    pub fn open(&mut self, ino: INodeNo) -> Result<FileHandle> {
        let handle = FileHandle(unique_number());
        self.handles.insert(handle, open_for_io(&self.path(ino)?)?);
        Ok(handle)
    }

    pub fn close(&mut self, handle: FileHandle) {
        self.unlock(handle);
        self.handles.remove(&handle);
    }

    /// Returns the file that I/O goes to: the node's private copy if it has such copies, or else the shared
    /// file.
    fn contents(&self, ino: INodeNo, handle: Option<FileHandle>) -> Result<Arc<File>> {
        match (&self.private_copies, handle) {
            (Some(copies), _) => copies.get_or_copy(ino, &self.path(ino)?),
            (None, Some(handle)) => self.handles.get(&handle).cloned().ok_or_else(stale),
            (None, None) => open_for_io(&self.path(ino)?),
        }
    }

    pub fn read(&self, ino: INodeNo, handle: FileHandle, offset: u64, size: u32) -> Result<Vec<u8>> {
        let mut data = vec![0; size as usize];
        let length = self.contents(ino, Some(handle))?.read_at(&mut data, offset)?;
        data.truncate(length);
        Ok(data)
    }

    pub fn write(&self, ino: INodeNo, handle: FileHandle, offset: u64, data: &[u8]) -> Result<()> {
        if self.writes_through {
            self.handles.get(&handle).ok_or_else(stale)?.write_all_at(data, offset)?;
        }
        self.contents(ino, Some(handle))?.write_all_at(data, offset)
    }

    pub fn truncate(&self, ino: INodeNo, size: u64) -> Result<()> {
        if self.writes_through {
            open_for_io(&self.path(ino)?)?.set_len(size)?;
        }
        self.contents(ino, None)?.set_len(size)
    }

    /// Takes a `flock`, and returns false if another holder has a conflicting one.
    pub fn try_lock(&self, ino: INodeNo, handle: FileHandle, exclusive: bool) -> Result<bool> {
        let file = self.contents(ino, Some(handle))?;
        let inode = file.metadata()?.ino();
        Ok(self.locks.try_lock(self.holder(handle), inode, file, exclusive, Instant::now()))
    }

    pub fn unlock(&self, handle: FileHandle) {
        self.locks.unlock(self.holder(handle));
    }

    fn holder(&self, handle: FileHandle) -> Holder {
        Holder { client: self.client, handle: handle.0 }
    }
}

impl Drop for BackingFiles {
    fn drop(&mut self) {
        self.locks.client_died(self.client, Instant::now());
    }
}

fn kind(file_type: fs::FileType) -> FileType {
    FileType::from_std(file_type).unwrap_or(FileType::RegularFile)
}

fn attributes(ino: INodeNo, metadata: &Metadata, size: u64) -> FileAttr {
    let modified = metadata.modified().unwrap_or(UNIX_EPOCH);
    FileAttr {
        ino,
        size,
        blocks: size.div_ceil(512),
        atime: modified,
        mtime: modified,
        ctime: modified,
        crtime: UNIX_EPOCH,
        kind: kind(metadata.file_type()),
        perm: (metadata.mode() & 0o7777) as u16,
        nlink: metadata.nlink() as u32,
        uid: 0,
        gid: 0,
        rdev: 0,
        blksize: 4096,
        flags: 0,
    }
}
