//! The moves that lead from one state of the operator's model to the next.

/// Every move but the first two is an event, which happens at most once in a search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// Time passes until the operator's next timer, or until the kubelet and the agent next renew their Leases.
    Tick,
    /// The operator reads its cache and, if the plan asks for it, the API server. It makes at most one write.
    Reconcile,
    /// The operator loses its timers.
    RestartOperator,
    StopKubelet,
    /// The old boot's kubelet starts again, renews its Lease and makes its Node Ready.
    StartKubelet,
    /// Kubernetes marks the Node of a silent kubelet as NotReady.
    MarkNotReady,
    /// The agent sends no more heartbeats, and its watchdog fails to end the boot.
    StallAgent,
    /// The agent of the running boot sends heartbeats from now on.
    StartAgent,
    /// An admin cordons the Node.
    Cordon,
    /// The node's workloads go.
    RemovePods,
    /// The agent reports a shutdown, which hangs unless the power is lost.
    AgentReportsShutdown,
    /// The kubelet reports a shutdown, by making its Node NotReady.
    KubeletReportsShutdown,
    LosePower,
    /// A new boot's kubelet renews its Lease, and does not post its boot id yet.
    Boot,
    /// That kubelet posts its boot id, and makes its Node Ready.
    PostBootId,
    /// An observer proves the old boot dead, after it has ended and its promise has run out.
    Prove,
    /// An observer proves the old boot dead, although it runs.
    ProveFalsely,
    /// Node Health Check asks for a remediation of a node that is not Ready.
    HealthCheckAsks,
    PersonAsks,
    /// The agent answers its order with `Dying`, and announces its reset. It withdraws that if its boot runs on.
    Obey,
}
