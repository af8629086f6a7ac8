//! Shared storage: one directory of this machine, seen by each node through a link that can fail.

mod filesystem;
mod link;
mod locks;
mod view;

pub use link::Link;
pub use locks::Locks;
pub use view::PrivateCopies;
