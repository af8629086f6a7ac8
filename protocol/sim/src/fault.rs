//! The faults and the admin actions that can be injected into a simulated cluster.

use crate::state::link::Health;
use sbd_protocol::remediation::{AfterFencing, Power, PowerControl, WriteTarget};
use std::time::Duration;

/// The probability of each random fault at each step of a process, in thousandths.
/// A routine watchdog ping has a twentieth of that probability.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FaultRates {
    pub stall: u16,
    pub kill: u16,
    pub failed_call: u16,
    pub stale_watch: u16,
    pub operator_crash: u16,
}

/// A fault applies to one node, except `SlowWrites`, `SetRates`, and those of the operator or its leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    PowerOff {
        off_for: Duration,
    },
    /// The kernel hangs. The node's pods still count as running.
    Freeze,
    /// Sets the health of the node's link to the storage.
    Storage(Health),
    /// Sets the health of the node's link to the API.
    Api(Health),
    /// Flips one bit of the node's slot, on both devices.
    CorruptSlot,
    /// The node's writes to the storage succeed, but no other node sees them.
    /// This breaks an assumption of the protocol.
    LoseWrites,
    /// The node's reads keep returning what the storage holds now, except for its own promises.
    CacheReads,
    /// Ends `LoseWrites` and `CacheReads`.
    RepairStorage,
    /// Every write to the API, by anyone, takes `delay`.
    SlowWrites {
        delay: Duration,
        duration: Duration,
    },
    /// The API server refuses the operator's writes to one of the node's objects.
    RefuseOperator {
        object: WriteTarget,
        duration: Duration,
    },
    /// The API server refuses the kubelet's writes. A new kubelet still reads and starts its pods.
    RefuseKubelet {
        duration: Duration,
    },
    /// The Node is Ready, and has an unhealthy condition of this type, or none.
    Condition(Option<&'static str>),
    KillAgent {
        restart_after: Duration,
    },
    /// Kills the agent a millisecond before its watchdog would fire, unless the watchdog is fed first.
    KillAgentLate {
        restart_after: Duration,
    },
    StallAgent(Duration),
    /// Stops the agent cleanly, as an upgrade does.
    StopAgent {
        replaced_after: Duration,
    },
    StopKubelet,
    StartKubelet,
    Maintenance(bool),
    /// Gives the node this `sbdTimeoutSeconds`, and gives every node device 0 or 1.
    Configure {
        timeout: Duration,
        device: u8,
    },
    Uninstall,
    /// Sets or removes the label that excludes the node from remediation.
    Exclude(bool),
    /// Sets whether the node's power can be cut, and what happens to its workloads afterwards.
    SetPowerFencing(PowerControl, AfterFencing),
    /// The Job of each remediation that is cutting the power reports this result, which may be false.
    ReportPower(Power),
    /// An admin cordons or uncordons the Node.
    Cordon(bool),
    /// An admin creates a remediation.
    Request,
    /// Node Health Check creates a remediation.
    HealthCheckRequest,
    DeleteRemediations,
    DeleteOldestRemediation,
    /// An admin confirms that the machine is off, or takes that confirmation back.
    ConfirmPoweredOff(bool),
    DeleteLease {
        restored_after: Duration,
    },
    DeleteNode,
    /// Sets the health of the operator's link to the API.
    OperatorApi(Health),
    CrashLeader {
        down_for: Duration,
    },
    CrashOperators {
        down_for: Duration,
    },
    /// Both replicas crash after this many more writes.
    CrashOperatorsAfter {
        writes: usize,
    },
    StallLeader(Duration),
    /// Sets how often random faults happen from now on.
    SetRates(FaultRates),
}
