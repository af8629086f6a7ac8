//! The state that the operator's two replicas share, and that outlasts their crashes.

use super::api_objects::Versioned;
use super::link::Link;
use crate::executor::Pid;
use sbd_protocol::Time;
use sbd_protocol::remediation::RemediationId;
use std::rc::Rc;

#[derive(Default)]
pub struct OperatorState {
    /// The link from both replicas to the API.
    pub api: Rc<Link>,
    /// How many of the operator's writes have landed.
    pub writes: usize,
    /// Both replicas crash when `writes` reaches this number.
    pub crash_at_write: Option<usize>,
    /// The end of the last fault that delays the operator or the observers.
    pub delayed_until: Time,
    /// The last remediation that a replica announced it would let past the brakes: its node, its id, and its
    /// version. The real operator keeps this on a Lease.
    pub admission: Versioned<Option<(usize, RemediationId, u64)>>,
    /// When the peers that are offered to the nodes last changed.
    pub offered_peers_at: Time,
    /// The process of each replica, or `None` while that replica is down.
    pub replicas: [Option<Pid>; 2],
    /// The index of the replica that leads.
    pub leader: usize,
}
