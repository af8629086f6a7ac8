//! The list of searches of the operator's model. Each scope has the events that bear on one rule.

use super::moves::Move::{self, *};
use super::state::State;
use crate::secs;
use sbd_protocol::State::{self as Watchdog, Armed, Unarmed};
use sbd_protocol::remediation::{Brake, PowerControl, Stage};
use std::time::Duration;

/// One exhaustive search.
#[derive(Clone, Copy)]
pub struct Scope {
    pub name: &'static str,
    pub(super) watchdog: Watchdog,
    pub(super) power: PowerControl,
    /// The events that have happened before the search begins.
    pub(super) given: &'static [Move],
    /// The events that may happen, each at most once.
    pub(super) events: &'static [Move],
    pub(super) events_within: Duration,
    /// How long the search goes on after the last event. This must cover the deadlines of the scope's rule.
    pub(super) followed_for: Duration,
    /// Recognises a target state, which shows that the search reaches the rule that it is meant to check.
    pub(super) is_target: fn(&State) -> bool,
}

const DEFAULTS: Scope = Scope {
    name: "",
    watchdog: Armed,
    power: PowerControl::None,
    given: &[],
    events: &[],
    events_within: secs(50),
    followed_for: secs(90),
    is_target: |_| false,
};

/// The stage of a remediation that an exemption holds back.
const SPARED: Stage = Stage::Held(Brake::Excluded);

pub const SCOPES: [Scope; 9] = [
    Scope {
        name: "a drained node",
        power: PowerControl::Automatic,
        given: &[StopKubelet, MarkNotReady],
        events: &[Cordon, RemovePods, HealthCheckAsks, PersonAsks, RestartOperator],
        is_target: |state| state.has_stage(SPARED) && state.has_stage(Stage::PoweringOff),
        ..DEFAULTS
    },
    Scope {
        name: "a reported shutdown",
        power: PowerControl::Automatic,
        events: &[
            AgentReportsShutdown,
            KubeletReportsShutdown,
            LosePower,
            MarkNotReady,
            HealthCheckAsks,
            RestartOperator,
        ],
        events_within: secs(70),
        is_target: |state| state.has_stage(SPARED) && state.truth.boot.is_none(),
        ..DEFAULTS
    },
    Scope {
        name: "planned work during a power cut",
        watchdog: Unarmed,
        power: PowerControl::Automatic,
        given: &[StopKubelet, MarkNotReady],
        events: &[AgentReportsShutdown, Cordon, RemovePods, HealthCheckAsks, RestartOperator],
        is_target: |state| {
            let is_interrupted =
                state.statuses().any(|status| status.is_escalated && status.stage == Stage::Fencing);
            is_interrupted && state.is_waiting() && !state.truth.was_ordered
        },
        ..DEFAULTS
    },
    Scope {
        name: "a shutdown that nobody reports",
        watchdog: Unarmed,
        power: PowerControl::OnRequest,
        given: &[StallAgent],
        events: &[LosePower, MarkNotReady, RemovePods, HealthCheckAsks, RestartOperator],
        events_within: secs(90),
        is_target: |state| state.has_stage(Stage::PoweringOff) && !state.has_happened(HealthCheckAsks),
        ..DEFAULTS
    },
    Scope {
        name: "stranded workloads",
        watchdog: Unarmed,
        events: &[StopKubelet, MarkNotReady, StartKubelet, Cordon, RemovePods, RestartOperator],
        followed_for: secs(30),
        is_target: |state| state.has_stage(Stage::NotArmed),
        ..DEFAULTS
    },
    Scope {
        name: "a true proof and a slow boot id",
        events: &[LosePower, MarkNotReady, Prove, Boot, StartAgent, PostBootId, RestartOperator],
        events_within: secs(30),
        followed_for: secs(330),
        is_target: |state| state.truth.is_proof_disputed && state.has_stage(Stage::Recovered),
        ..DEFAULTS
    },
    Scope {
        name: "a false proof",
        given: &[StallAgent],
        events: &[ProveFalsely, StopKubelet, StartKubelet, StartAgent, RestartOperator],
        events_within: secs(40),
        followed_for: secs(330),
        is_target: |state| state.has_stage(Stage::Outlived) && !state.truth.is_agent_running,
        ..DEFAULTS
    },
    Scope {
        name: "a release that is disputed",
        given: &[LosePower],
        events: &[MarkNotReady, Prove, Boot, StopKubelet, RestartOperator],
        followed_for: secs(30),
        is_target: |state| {
            state.truth.is_proof_disputed && state.node().fenced.is_some() && !state.truth.is_kubelet_running
        },
        ..DEFAULTS
    },
    Scope {
        name: "an announced reset",
        events: &[PersonAsks, Obey, LosePower, Prove, ProveFalsely, Boot, RestartOperator],
        events_within: secs(12),
        followed_for: secs(15),
        is_target: |state| state.node().is_tainted && state.now < state.truth.renewed_at + secs(3),
        ..DEFAULTS
    },
];
