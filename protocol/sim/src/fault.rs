//! The faults and the admin actions that can be injected into a simulated cluster.

use crate::setup::{NodeSet, PeerConfig};
use crate::state::link::Health;
use crate::state::network::RouteHealth;
use crate::state::shutdown::ShutdownPlan;
use sbd_protocol::remediation::{AfterFencing, Power, PowerControl, WriteTarget};
use std::time::Duration;

/// With [`Fault::SetUnhealthyCondition`], this type of condition stands for the kubelet's graceful shutdown.
pub const KUBELET_SHUTDOWN: &str = "KubeletShutdown";

/// The probability of each random fault, in thousandths, at each point where it can happen.
///
/// Some points come very often, and so get only a twentieth of that probability: pings of the watchdog, the
/// observer's reads of the device, and the operator's reads. The operator's writes stall a tenth as often,
/// except for the deletions of pods and the taint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FaultRates {
    /// An agent pauses before or after a system call, or an observer or the operator pauses at a read or
    /// write.
    pub stall: u16,
    /// An agent is killed before or after a system call.
    pub kill: u16,
    /// An agent's system call on the watchdog, the lock file or sysrq fails.
    pub failed_call: u16,
    /// A watch delivers a change late.
    pub stale_watch: u16,
    /// An operator replica crashes after a write.
    pub operator_crash: u16,
}

/// Something that goes wrong, or that an admin does.
///
/// A fault applies to the node that is passed with it to [`Cluster::inject`](crate::Cluster::inject). The
/// exceptions are `SlowWrites`, and `OperatorApi` and all that follow it: they apply to the whole cluster,
/// and ignore that node. The operator runs as two replicas, of which one is the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The machine loses power, and boots again after `off_for`.
    PowerOff {
        off_for: Duration,
    },
    /// The kernel hangs. The node's pods still count as running.
    Freeze,
    /// Sets the health of the node's link to the storage.
    Storage(Health),
    /// Sets the health of the node's link to the API.
    Api(Health),
    /// Sets the health of the routes from the node to these nodes, but not of the routes back.
    RoutesTo(NodeSet, RouteHealth),
    /// Sets the health of the routes between the node and all others, in both directions.
    Peers(RouteHealth),
    /// Flips one bit of the node's slot. The simulator has two SBD devices, so that `Configure` can move the
    /// cluster from one to the other, and this damages the slot on both.
    CorruptSlot,
    /// The node's writes to the storage succeed, but no other node sees them.
    /// This breaks an assumption of the protocol.
    LoseWrites,
    /// The node's view of the storage freezes, as behind a stale cache. It sees no later write by another
    /// node, but still sees its own heartbeats.
    ServeStaleReads,
    /// Ends `LoseWrites` and `ServeStaleReads`.
    RepairStorage,
    /// Every write to the API, by anyone, takes `delay`.
    SlowWrites {
        delay: Duration,
        duration: Duration,
    },
    /// The API server refuses the operator's writes to the node's pods, its Node or its Lease.
    RefuseOperator {
        object: WriteTarget,
        duration: Duration,
    },
    /// The API server refuses the kubelet's writes, but not its reads. So if the node reboots meanwhile, it
    /// starts its pods although it can neither renew its Lease nor post its new boot id.
    RefuseKubelet {
        duration: Duration,
    },
    /// Makes the Node Ready, and gives it a condition of this type that the config counts as unhealthy.
    /// That replaces any such condition that it had. `None` makes the Node healthy.
    SetUnhealthyCondition(Option<&'static str>),
    /// Kills the agent as SIGKILL does, so its watchdog keeps running.
    KillAgent {
        restart_after: Duration,
    },
    /// Kills the agent a millisecond before its watchdog would fire, unless the watchdog is fed first.
    KillAgentLate {
        restart_after: Duration,
    },
    /// Sets whether every write to the agent's lock file fails, and changes nothing.
    FailLockFile(bool),
    /// Pauses every task of the agent for this long.
    StallAgent(Duration),
    /// Stops the agent cleanly, as an upgrade does.
    StopAgent {
        replaced_after: Duration,
    },
    /// A new agent waits for the lock file, and asks the running one for the watchdog. It starts this long
    /// after the old one's exit. An agent of the first release cannot be asked, and is stopped.
    HandOver {
        replaced_after: Duration,
    },
    /// Sets whether the agents that start on this node from now on are of the first release. Those store no
    /// checkpoints, disarm to take new settings, and know nothing of hand-overs, shutdowns or peers.
    UseFirstRelease(bool),
    /// The machine shuts down. This does nothing while it is shutting down already.
    ShutDown(ShutdownPlan),
    /// Cancels a shutdown that has not yet stopped the agent.
    CancelShutdown,
    /// Stops the kubelet. Its pods keep running.
    StopKubelet,
    StartKubelet,
    /// Puts this one node into maintenance, in which it disarms, or takes it out again.
    Maintenance(bool),
    /// Gives this node a config whose `sbdTimeoutSeconds` is `timeout`, which also undoes `Uninstall`.
    /// `device` is 0 or 1. If it is not the SBD device in use, every node moves to it.
    Configure {
        timeout: Duration,
        device: u8,
    },
    /// Takes this one node out of the config, so its agent disarms and stops its heartbeats.
    Uninstall,
    /// Sets or removes the label that excludes the node from remediation.
    Exclude(bool),
    /// Sets whether the node's power can be cut, and what happens to its workloads afterwards.
    SetPowerFencing(PowerControl, AfterFencing),
    /// Each remediation that is cutting the node's power gets this result from its Job. The machine itself is
    /// not touched, so a report that the power is off may be untrue.
    ReportPower(Power),
    /// An admin cordons or uncordons the Node.
    Cordon(bool),
    /// An admin cordons the Node, and evicts its pods. They stay until the kubelet has stopped them.
    Drain,
    /// An admin force-deletes the node's pods.
    ForceDeletePods,
    /// The node's reports say `ShuttingDown` for the rest of this boot, but its agent and kubelet carry on.
    HangInShutdown,
    /// Sets whether a fence agent cuts the node's power. Otherwise a user's script does.
    SetFenceAgent(bool),
    /// Sets whether a VolumeAttachment names the node.
    SetVolumeAttached(bool),
    /// An admin asks for the node to be fenced, by creating a remediation.
    RequestRemediation,
    /// Node Health Check creates a remediation. Unlike an admin's, its order is withdrawn if it times out.
    RequestByHealthCheck,
    /// Deletes all of this node's remediations.
    DeleteRemediations,
    DeleteOldestRemediation,
    /// An admin confirms that the machine is off, or takes that confirmation back.
    ConfirmPoweredOff(bool),
    /// Deletes the agent's Lease. An empty one is created after `restored_after`.
    DeleteLease {
        restored_after: Duration,
    },
    DeleteNode,
    /// Sets the health of the link to the API that both of the operator's replicas use.
    OperatorApi(Health),
    /// Changes which peers the operator offers, or the config's `peerWitness` or `hyperconverged`.
    ConfigurePeers(PeerConfig),
    /// The leading replica crashes, and the other takes over.
    CrashLeader {
        down_for: Duration,
    },
    /// Both of the operator's replicas crash.
    CrashOperators {
        down_for: Duration,
    },
    /// Both of the operator's replicas crash for a second, once the operator has made this many more writes.
    CrashOperatorsAfter {
        writes: usize,
    },
    /// The leading replica pauses for this long. The other takes over, so for a moment both act as the
    /// leader.
    StallLeader(Duration),
    /// Sets how often random faults happen from now on.
    SetRates(FaultRates),
}
