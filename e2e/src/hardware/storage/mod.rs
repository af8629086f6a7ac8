//! The lab's shared storage. It is one directory of this machine, which each node reaches through its own
//! FUSE mount, where faults can be injected. With some faults a node sees its own copy of each file, as if
//! the storage were not shared. [`PrivateCopies`] keeps those copies.

mod backing_files;
mod connection;
mod filesystem;
mod locks;

pub use backing_files::PrivateCopies;
pub use connection::StorageConnection;
pub use locks::Locks;
