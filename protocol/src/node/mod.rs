//! How a node keeps its promise: it sends heartbeats, feeds its watchdog while they get through, and
//! obeys an order to reset (rules N1 to N9, W1, W2, W5 and W6). Start at [`Node`].

mod action;
mod armed_watchdog;
mod checkpoint;
mod feed;
mod heartbeats;
mod inputs;
mod intent;
mod new_terms;
mod peer_links;
mod peer_rounds;
mod state_machine;
mod status;
mod witness_choice;
mod witness_sets;

pub use crate::deprecated::node::*;
pub use crate::promise::Witness;
pub use action::{Action, ArmingStatus, Call, DesiredState, Reply, RoundFailed};
pub use checkpoint::Checkpoint;
pub use feed::may_ping;
pub use heartbeats::{LATE_WRITE, LEASE_DEADLINE, LEASE_INTERVAL, LONGEST_WRITE};
pub use new_terms::Shutdown;
pub use peer_rounds::PeerRound;
pub use state_machine::{Node, RESET_NOTICE};
pub use witness_choice::PeerOffer;
