//! The lab's shared storage. It is one directory of this machine, which each node reaches through its own
//! FUSE mount, where faults can be injected.

mod backing_files;
mod connection;
mod filesystem;
mod locks;

pub use backing_files::PrivateCopies;
pub use connection::StorageConnection;
pub use locks::Locks;
