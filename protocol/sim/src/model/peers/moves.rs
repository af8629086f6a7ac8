//! The moves that lead from one state of the model to the next. A number names a peer's machine.
//!
//! A datagram that no move delivers is lost, so the search covers every partition, in either direction.

use super::agent::LockFileFault;
use sbd_protocol::node::Witness;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// Ten seconds pass.
    Tick,
    /// The heartbeat's write takes effect.
    Land(Witness),
    /// The heartbeat ends well.
    Succeed(Witness),
    /// The heartbeat ends with an error, whether or not its write has landed.
    Fail(Witness),
    /// A write that failed, or whose writer died, takes effect.
    LandLate(Witness),
    /// The newest heartbeat reaches the peer, and the acknowledgement reaches the node.
    Exchange(u8),
    /// The same, and the acknowledgement carries an order.
    Order(u8),
    /// The network keeps a copy of the newest heartbeat.
    KeepHeartbeat,
    /// The newest heartbeat reaches the peer, and the network keeps the acknowledgement.
    KeepAck(u8),
    /// The observer asks, and the network keeps the question.
    KeepQuestion,
    /// The observer's question reaches the peer, and the network keeps the answer.
    KeepAnswer(u8),
    /// The request that the network keeps reaches this peer, and the reply reaches its sender.
    ReplayRequest(u8),
    /// The reply that the network keeps reaches the node or the observer.
    ReplayReply,
    /// The peer's agent restarts.
    Restart(u8),
    /// The peer's machine boots again, and the observer does not learn that.
    Reboot(u8),
    /// The peer's machine dies, and the observer learns that at once.
    Die(u8),
    /// The node gets the next offer.
    ChangeOffer,
    /// The agent is killed and another starts.
    Kill,
    /// The agent is killed, and one of the other release starts.
    ChangeRelease,
    /// From now on, the lock file has this fault.
    BreakLockFile(LockFileFault),
    /// The node enters maintenance, and so must disarm, or leaves it.
    ToggleMaintenance,
    /// The node is given its other timeout.
    ChangeSettings,
    /// A slow observer sees what the witness holds now.
    See(Witness),
    /// The observer asks the peer, and gets its answer.
    Ask(u8),
    /// The observer reads the Lease directly, and keeps the result for its proof.
    ReadLease,
}

impl Move {
    /// Every move, for this many machines.
    pub fn all(machines: usize) -> impl Iterator<Item = Self> {
        use Move::*;
        let of_witness = |witness| [Land, Succeed, Fail, LandLate, See].map(|step| step(witness));
        let of_peer = |machine| {
            [Exchange, Order, KeepAck, KeepAnswer, ReplayRequest, Restart, Reboot, Die, Ask]
                .map(|step| step(machine))
        };
        let others = [
            Tick,
            KeepHeartbeat,
            KeepQuestion,
            ReplayReply,
            ChangeOffer,
            Kill,
            ChangeRelease,
            BreakLockFile(LockFileFault::SkipsCheckpoints),
            BreakLockFile(LockFileFault::LosesWrites),
            BreakLockFile(LockFileFault::ReportsFalseFailures),
            ToggleMaintenance,
            ChangeSettings,
            ReadLease,
        ];
        let of_witnesses = Witness::ALL.into_iter().flat_map(of_witness);
        others.into_iter().chain(of_witnesses).chain((0..machines as u8).flat_map(of_peer))
    }
}
