//! Decides whether a node is protected. The operator and `sbdctl` both ask here, so that they agree.
//!
//! A node is protected if it is armed and an observer could prove its death. If its config uses no
//! watchdog, it is protected if its power could be cut.

use crate::lease::{DeviceState, Finding, NodeLease};
use crate::node::NodeView;
use crate::{AgentReason, SBDConfig, string_enum};
use sbd_protocol::observer::NoProofReason;
use sbd_protocol::remediation::PowerControl;
use sbd_protocol::{DeviceId, Promise, Seat, State, WitnessSet};

/// The limit on a reason's length, because the reason becomes a metric label. No agent sends a longer one.
const MAX_CODE_BYTES: usize = 32;
const MAX_MESSAGE_CHARS: usize = 400;

string_enum! {
    /// Why a node is not protected, apart from the [`AgentReason`]s that its agent can report.
    #[non_exhaustive]
    pub enum Cause {
        Dead = "Dead",
        Resetting = "Resetting",
        Unarmed = "Unarmed",
        NoAgent = "NoAgent",
        NoSlot = "NoSlot",
        /// The agent is still on the previous SBD device.
        Moving = "Moving",
        NoObserver = "NoObserver",
        /// No observer sees the node's writes to the SBD device.
        NotShared = "NotShared",
        /// No observer gets answers from enough of the node's peers.
        PeersUnreachable = "PeersUnreachable",
        // The node's power cannot be cut.
        Maintenance = "Maintenance",
        DetectOnly = "DetectOnly",
        OptedOut = "OptedOut",
        NoMachine = "NoMachine",
        BadAnnotation = "BadAnnotation",
        BadTemplate = "BadTemplate",
        TemplateMissing = "TemplateMissing",
        Unchecked = "Unchecked",
        PowerCheckFailed = "PowerCheckFailed",
        // Only `sbdctl` gives these two.
        NotSelected = "NotSelected",
        Unknown = "Unknown",
    }
}

impl Cause {
    /// Pairs this cause with its message.
    pub fn because(self, message: impl AsRef<str>) -> UnprotectedReason {
        UnprotectedReason::new(self.as_str(), message.as_ref())
    }
}

/// Why a node is not protected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnprotectedReason {
    /// A [`Cause`] or an [`AgentReason`]. It is a string because an agent may be of a later release.
    pub code: String,
    /// A clause that can follow the node's name and a colon.
    pub message: String,
}

impl UnprotectedReason {
    /// Both texts may come from an agent, so they are limited to what is valid in a condition. An invalid
    /// code is replaced by `Unarmed`.
    pub fn new(code: &str, message: &str) -> Self {
        let is_word = code.bytes().all(|byte| byte.is_ascii_alphabetic());
        let is_valid = is_word && (1..=MAX_CODE_BYTES).contains(&code.len());
        let code = if is_valid { code } else { Cause::Unarmed.as_str() };
        Self { code: code.into(), message: message.chars().take(MAX_MESSAGE_CHARS).collect() }
    }

    pub fn is(&self, cause: Cause) -> bool {
        self.code == cause.as_str()
    }

    /// Whether the node is dead, or is obeying an order to reset.
    pub fn is_down(&self) -> bool {
        self.is(Cause::Dead) || self.is(Cause::Resetting)
    }
}

/// The device that the config's agents must be on. `None` until the config's status names it.
pub fn device_of(config: &SBDConfig) -> Option<DeviceId> {
    if !config.spec.has_storage() {
        return Some(Seat::NO_DEVICE);
    }
    config.status.as_ref()?.device_uuid.as_ref()?.parse().ok()
}

/// The promise on a Lease, unless an earlier boot of the node left it there.
pub fn current_promise<'a>(node: &NodeView, lease: &'a NodeLease) -> Option<&'a Promise> {
    Some(&lease.promise.as_ref()?.promise).filter(|promise| Some(promise.boot) == node.boot)
}

/// Whether the agent of the Node's current boot reports that the node is shutting down.
pub fn is_shutting_down(node: &NodeView, lease: &NodeLease) -> bool {
    let report = current_promise(node, lease).and(lease.report.as_ref());
    report.is_some_and(|report| report.has_reason(AgentReason::ShuttingDown))
}

/// Whether a Lease is that of an observer that can prove deaths on the config's device. The caller must also
/// check that its heartbeats are recent. It may be able to prove only those of nodes that do not rely on the
/// device: see [`reads_device`].
pub fn is_working_observer(config: Option<&SBDConfig>, lease: &NodeLease) -> bool {
    let device = lease.promise.as_ref().map(|last| last.promise.seat.device);
    lease.assignment.as_ref().is_some_and(|assignment| assignment.observer)
        && lease.report.as_ref().is_some_and(|report| report.findings.is_some())
        && device.is_some_and(|device| config.and_then(device_of) == Some(device))
}

/// Whether a Lease is that of an observer that reads the device, if its config has one. `witnesses` are those that
/// the Lease names, since an observer whose node has dropped the device reports findings without reading it.
pub fn reads_device(lease: &NodeLease, witnesses: &WitnessSet) -> bool {
    let Some(report) = &lease.report else { return false };
    report.findings.as_ref().is_some_and(|findings| {
        !witnesses.drops_device
            || report.device == DeviceState::Ok && !findings.values().any(|finding| *finding == UNREAD)
    })
}

/// What an observer that cannot read the device reports about each node that relies on it.
const UNREAD: Finding = Finding::Unprovable(NoProofReason::SlotUnread);

/// What the observers on other nodes report about the node that made this promise, which names `witnesses`. Each
/// one that could prove its death gives one entry, which is `None` if it found nothing wrong.
pub fn findings_about(
    promise: &Promise,
    witnesses: &WitnessSet,
    observers: &[&NodeLease],
) -> Vec<Option<Finding>> {
    let findings = (observers.iter())
        .filter(|lease| lease.promise.as_ref().is_some_and(|last| last.promise.node != promise.node))
        .filter_map(|lease| Some(lease.report.as_ref()?.findings.as_ref()?.get(&promise.seat.slot).copied()));
    if witnesses.drops_device {
        // The proof needs nothing from the node's slot.
        findings.map(|finding| finding.filter(|finding| !matches!(finding, Finding::Unprovable(_)))).collect()
    } else {
        findings.filter(|finding| *finding != Some(UNREAD)).collect()
    }
}

/// Like [`assess_with_witnesses`], for a node that has no peers.
pub fn assess(
    node: &NodeView,
    config: Option<&SBDConfig>,
    lease: Option<&NodeLease>,
    observers: &[&NodeLease],
    power: Result<PowerControl, UnprotectedReason>,
) -> (bool, Option<UnprotectedReason>) {
    assess_with_witnesses(node, config, lease, &WitnessSet::default(), observers, power)
}

/// Returns whether the node is armed, and why it is not protected (`None` if it is). `witnesses` are those that
/// its Lease names.
///
/// `observers` are the Leases of the config's working observers. `power` says whether the node's
/// power can be cut, and counts only if the config uses no watchdog.
pub fn assess_with_witnesses(
    node: &NodeView,
    config: Option<&SBDConfig>,
    lease: Option<&NodeLease>,
    witnesses: &WitnessSet,
    observers: &[&NodeLease],
    power: Result<PowerControl, UnprotectedReason>,
) -> (bool, Option<UnprotectedReason>) {
    let promise = lease.and_then(|lease| current_promise(node, lease));
    let report = lease.and_then(|lease| lease.report.as_ref());
    let dead = || Cause::Dead.because("it is dead");
    let no_agent = || Cause::NoAgent.because("its agent is not running");

    // With power fencing alone, no watchdog or observer is needed.
    if let Some(spec) = config.map(|config| &config.spec).filter(|spec| !spec.has_watchdog()) {
        let reason = if node.is_fenced() {
            Some(dead())
        } else if spec.maintenance || node.is_in_maintenance() {
            Some(Cause::Maintenance.because("it is in maintenance"))
        } else if let Err(problem) = power {
            Some(problem)
        } else if spec.is_detect_only() {
            Some(Cause::DetectOnly.because("detectOnlyMode is Enabled"))
        } else if lease.is_some_and(|lease| is_shutting_down(node, lease)) {
            Some(UnprotectedReason::new(AgentReason::ShuttingDown.as_str(), "it is shutting down"))
        } else {
            (power != Ok(PowerControl::Automatic)).then(no_agent)
        };
        let is_armed = promise.is_some_and(|promise| promise.state == State::Armed);
        return (is_armed && node.fenced.is_none(), reason);
    }

    let Some(promise) = promise else { return (false, Some(no_agent())) };
    let findings = findings_about(promise, witnesses, observers);
    if node.is_fenced() || findings.contains(&Some(Finding::Dead(promise.boot))) {
        return (false, Some(dead()));
    }
    // The slot on the device can say that the node has disarmed while its Lease still says armed.
    let is_seen_unarmed = findings.contains(&Some(Finding::Unprovable(NoProofReason::Unarmed)));
    let reason = match promise.state {
        State::Dying => Some(Cause::Resetting.because("it is obeying an order to reset")),
        State::Armed | State::Unarmed if is_seen_unarmed => {
            Some(Cause::Unarmed.because("it disarmed its watchdog while it could not reach the API"))
        }
        State::Unarmed => match report.filter(|report| !report.has_reason(AgentReason::Stopped)) {
            None => Some(no_agent()),
            // If the agent waits for an observer, the observers may know why none has greeted it.
            Some(report) if report.has_reason(AgentReason::AwaitingObserver) => {
                unseen_writes(&findings).or(Some(UnprotectedReason::new(&report.reason, &report.message)))
            }
            Some(report) => Some(UnprotectedReason::new(&report.reason, &report.message)),
        },
        State::Armed if config.and_then(device_of) != Some(promise.seat.device) => {
            Some(Cause::Moving.because("its agent has not moved to the new SBD device yet"))
        }
        State::Armed if findings.is_empty() => {
            let problem = report.and_then(|report| report.device_problem.as_ref());
            let detail =
                problem.map(|problem| format!(". Also, on this node, {problem}")).unwrap_or_default();
            let relies_on_device = promise.seat.has_device() && !witnesses.drops_device;
            let needed = if relies_on_device { "both the SBD device and the API" } else { "the API" };
            Some(Cause::NoObserver.because(format!("no observer on another node can reach {needed}{detail}")))
        }
        State::Armed => unseen_writes(&findings),
    };
    (promise.state == State::Armed && !is_seen_unarmed, reason)
}

/// Returns `NotShared` if no observer sees the node's writes to the device. One that does is enough.
fn unseen_writes(findings: &[Option<Finding>]) -> Option<UnprotectedReason> {
    let mut first_problem = None;
    for finding in findings {
        match finding {
            Some(Finding::Unprovable(problem)) => first_problem = first_problem.or(Some(problem)),
            Some(Finding::Dead(_) | Finding::Silent(_) | Finding::Unknown) | None => return None,
        }
    }
    Some(Cause::NotShared.because(first_problem?.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::Report;
    use sbd_protocol::{BootId, LeasePromise};
    use serde_json::json;

    const BOOT: BootId = BootId::from_u128(1);

    fn lease(node: &str, state: State, findings: &[(u16, Finding)]) -> NodeLease {
        let (seat, stamp, bound) =
            (Seat { device: Seat::NO_DEVICE, slot: 0 }, Default::default(), Default::default());
        let promise = Promise { node: node.into(), boot: BOOT, seat, stamp, state, bound };
        let findings = Some(findings.iter().copied().collect());
        let report = Report { reason: "Stopped".into(), findings, ..Report::default() };
        let promise = Some(LeasePromise { promise, device_stamp: None });
        NodeLease { promise, report: Some(report), ..NodeLease::default() }
    }

    /// Whether the node `a` is armed, and the code of why it is not protected.
    fn assess_with(state: State, observers: &[&NodeLease]) -> (bool, String) {
        let config = serde_json::from_value(json!({"metadata": {}, "spec": {"diskless": true}})).unwrap();
        let node = NodeView { name: "a".into(), boot: Some(BOOT), ..NodeView::default() };
        let (is_armed, reason) =
            assess(&node, Some(&config), Some(&lease("a", state, &[])), observers, Ok(PowerControl::None));
        (is_armed, reason.map(|reason| reason.code).unwrap_or_default())
    }

    #[test]
    fn an_armed_node_is_protected_only_by_an_observer_on_another_node() {
        assert_eq!(assess_with(State::Armed, &[&lease("b", State::Armed, &[])]), (true, String::new()));
        assert_eq!(assess_with(State::Armed, &[&lease("a", State::Armed, &[])]), (true, "NoObserver".into()));
    }

    #[test]
    fn an_observer_that_cannot_read_the_device_protects_only_the_nodes_that_have_dropped_it() {
        let (own, observer) = (lease("a", State::Armed, &[]), lease("b", State::Armed, &[(0, UNREAD)]));
        let (promise, dropped) = (own.promise.unwrap().promise, WitnessSet::new(Vec::new(), true));
        assert_eq!(assess_with(State::Armed, &[&observer]), (true, "NoObserver".into()));
        assert_eq!(findings_about(&promise, &dropped, &[&observer]), [None]);
        assert!(!reads_device(&observer, &dropped));
    }

    #[test]
    fn a_node_that_is_proven_dead_resetting_or_stopped_is_not_armed() {
        let observer = lease("b", State::Armed, &[(0, Finding::Dead(BOOT))]);
        assert_eq!(assess_with(State::Armed, &[&observer]), (false, "Dead".into()));
        assert_eq!(assess_with(State::Dying, &[]), (false, "Resetting".into()));
        assert_eq!(assess_with(State::Unarmed, &[]), (false, "NoAgent".into()));
    }
}
