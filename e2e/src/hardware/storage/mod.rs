//! Shared storage: one directory of this machine, seen by each node through a link that can fail.

mod backing_files;
mod connection;
mod filesystem;
mod locks;

pub use backing_files::PrivateCopies;
pub use connection::StorageConnection;
pub use locks::Locks;
