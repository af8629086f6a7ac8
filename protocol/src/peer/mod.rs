//! The peers: a few agents that hear every node's heartbeats over UDP, and together are its third witness.
//!
//! A node sends a [`Heartbeat`] to each peer, whose [`Listener`] notes it and returns an [`Ack`]. The node lives
//! while a majority acknowledges. An observer sends a [`Question`] to each peer, and the [`Answer`]s show
//! whether a majority can still have heard the node. [`Key`] authenticates all four.

mod datagram;
mod listener;
mod messages;

pub use datagram::{DatagramError, Key, MAX_DATAGRAM_BYTES, MIN_KEY_BYTES, open};
pub use listener::Listener;
pub use messages::{Ack, Answer, Heartbeat, Message, Question};
