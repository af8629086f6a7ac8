//! The FUSE filesystem of the shared storage. It queues each request on the node's connection. The kernel is
//! told to cache nothing, so that faults affect every request.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fuser::{
    BsdFileFlags, Errno, FileAttr, FileHandle, Filesystem, FopenFlags, Generation, INodeNo, InitFlags,
    KernelConfig, LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData,
    ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyWrite, Request, RequestId, TimeOrNow, WriteFlags,
};
use nix::libc::{F_UNLCK, F_WRLCK, O_EXCL, O_TRUNC};

use super::connection::Queue;

const UNCACHED: Duration = Duration::ZERO;
const DIRECT: FopenFlags = FopenFlags::FOPEN_DIRECT_IO;

pub struct StorageFilesystem(pub(super) Arc<Queue>);

fn answer_entry(reply: ReplyEntry, result: io::Result<FileAttr>) {
    match result {
        Ok(attributes) => reply.entry(&UNCACHED, &attributes, Generation(0)),
        Err(error) => reply.error(error.into()),
    }
}

fn answer_attributes(reply: ReplyAttr, result: io::Result<FileAttr>) {
    match result {
        Ok(attributes) => reply.attr(&UNCACHED, &attributes),
        Err(error) => reply.error(error.into()),
    }
}

fn answer(reply: ReplyEmpty, result: io::Result<()>) {
    match result {
        Ok(()) => reply.ok(),
        Err(error) => reply.error(error.into()),
    }
}

impl Filesystem for StorageFilesystem {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // Without this, the kernel handles `flock` within each mount, and nodes would not see each other's
        // locks.
        let added = config.add_capabilities(InitFlags::FUSE_FLOCK_LOCKS);
        added.map_err(|_| io::Error::other("this kernel's FUSE does not pass on flock"))
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        // EAGAIN makes fuser ask again, because a fatal signal may follow a harmless one.
        if self.0.abandon_if_killed(request) { Ok(()) } else { Err(Errno::EAGAIN) }
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let name = name.to_owned();
        self.0.send(request, move |files| answer_entry(reply, files.lookup(parent, &name)));
    }

    fn forget(&self, _: &Request, ino: INodeNo, lookups: u64) {
        self.0.clean_up(move |files| files.forget(ino, lookups));
    }

    fn getattr(&self, request: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.0.send(request, move |files| answer_attributes(reply, files.attributes(ino)));
    }

    /// Sets the size, and ignores changes of owner, mode and times.
    fn setattr(
        &self,
        request: &Request,
        ino: INodeNo,
        _mode: Option<u32>,
        _uid: Option<u32>,
        _gid: Option<u32>,
        size: Option<u64>,
        _: Option<TimeOrNow>,
        _: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        self.0.send(request, move |files| {
            let resized = size.map_or(Ok(()), |size| files.truncate(ino, size));
            answer_attributes(reply, resized.and_then(|()| files.attributes(ino)));
        });
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        _mode: u32,
        _umask: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let name = name.to_owned();
        self.0.send(request, move |files| answer_entry(reply, files.make_directory(parent, &name)));
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.to_owned();
        self.0.send(request, move |files| {
            answer(reply, files.path(parent).and_then(|dir| fs::remove_file(dir.join(name))));
        });
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.to_owned();
        self.0.send(request, move |files| {
            answer(reply, files.path(parent).and_then(|dir| fs::remove_dir(dir.join(name))));
        });
    }

    fn rename(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        if !flags.is_empty() {
            return reply.error(Errno::EINVAL); // NFS also refuses the flags of renameat2.
        }
        let (name, new_name) = (name.to_owned(), new_name.to_owned());
        self.0.send(request, move |files| {
            let rename =
                || fs::rename(files.path(parent)?.join(name), files.path(new_parent)?.join(new_name));
            answer(reply, rename());
        });
    }

    fn readdir(
        &self,
        request: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        self.0.send(request, move |files| match files.list(ino) {
            Ok(entries) => {
                for (next, (name, ino, kind)) in (1..).zip(entries) {
                    if next > offset && reply.add(ino, next, kind, name) {
                        break;
                    }
                }
                reply.ok();
            }
            Err(error) => reply.error(error.into()),
        });
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        _mode: u32,
        _umask: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let name = name.to_owned();
        self.0.send(request, move |files| {
            let created = files.create(parent, &name, flags & O_EXCL != 0).and_then(|file| {
                // Another node may have made the file since this one looked for it.
                if flags & O_TRUNC != 0 {
                    files.truncate(file.ino, 0)?;
                }
                Ok((files.attributes(file.ino)?, files.open(file.ino)?))
            });
            match created {
                Ok((file, handle)) => reply.created(&UNCACHED, &file, Generation(0), handle, DIRECT),
                Err(error) => reply.error(error.into()),
            }
        });
    }

    fn open(&self, request: &Request, ino: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        self.0.send(request, move |files| match files.open(ino) {
            Ok(handle) => reply.opened(handle, DIRECT),
            Err(error) => reply.error(error.into()),
        });
    }

    fn read(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        self.0.send(request, move |files| match files.read(ino, handle, offset, size) {
            Ok(data) => reply.data(&data),
            Err(error) => reply.error(error.into()),
        });
    }

    fn write(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let data = data.to_vec();
        self.0.send(request, move |files| match files.write(ino, handle, offset, &data) {
            Ok(()) => reply.written(data.len() as u32),
            Err(error) => reply.error(error.into()),
        });
    }

    /// Writes nothing, because this machine's page cache already survives a node's death. The request is
    /// still queued, so that faults affect it.
    fn fsync(&self, request: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.0.send(request, move |_| reply.ok());
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _flush: bool,
        reply: ReplyEmpty,
    ) {
        self.0.clean_up(move |files| files.close(handle));
        reply.ok();
    }

    fn flock(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        _: LockOwner,
        kind: i32,
        _pid: u32,
        wait: bool,
        reply: ReplyEmpty,
    ) {
        if kind == F_UNLCK {
            return self.0.send(request, move |files| {
                files.unlock(handle);
                reply.ok();
            });
        }
        let mut reply = Some(reply);
        self.0.send_until_done(request, move |files| {
            let result = match files.try_lock(ino, handle, kind == F_WRLCK) {
                // Another holder has the lock. A caller that waits stays in the queue, and is tried again.
                Ok(false) if wait => return false,
                Ok(false) => Err(nix::Error::EWOULDBLOCK.into()),
                result => result.map(drop),
            };
            if let Some(reply) = reply.take() {
                answer(reply, result);
            }
            true
        });
    }
}
