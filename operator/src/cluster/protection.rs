//! Whether a node is protected: it is armed and an observer could prove its death, or its config
//! uses no watchdog and its power could be cut.

use super::{Cluster, ConfigView, NodeView, Wiring};
use sbd_api::lease::{Finding, NodeLease, Report};
use sbd_protocol::device::SLOTS;
use sbd_protocol::observer::NoProofReason;
use sbd_protocol::remediation::PowerControl;
use sbd_protocol::{Promise, State};

/// Longer reasons are not an agent's own, and would make an unbounded label.
const MAX_REASON_BYTES: usize = 32;
const MAX_MESSAGE_CHARS: usize = 400;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub reason: String,
    /// A clause that can follow the node's name and a colon.
    pub message: String,
}

impl Gap {
    pub const DEAD: &str = "Dead";
    pub const RESETTING: &str = "Resetting";
    pub const NOT_SHARED: &str = "NotShared";
    pub const OPTED_OUT: &str = "OptedOut";
    pub const UNCHECKED: &str = "Unchecked";

    /// The words may be an agent's, and must not make a condition invalid.
    pub fn new(reason: &str, message: &str) -> Self {
        let is_word = (1..=MAX_REASON_BYTES).contains(&reason.len())
            && reason.bytes().all(|it| it.is_ascii_alphabetic());
        Self {
            reason: if is_word { reason } else { "Unarmed" }.into(),
            message: message.chars().take(MAX_MESSAGE_CHARS).collect(),
        }
    }
}

/// Whether the node is armed, and why it is not protected.
pub fn assess(
    cluster: &Cluster,
    config: Option<&ConfigView>,
    node: &NodeView,
    observers: &[String],
) -> (bool, Option<Gap>) {
    let lease = cluster.lease(&node.name);
    if let Some(config) = config.filter(|it| !it.config.spec.has_watchdog()) {
        let is_armed = lease.and_then(|it| it.promise.as_ref()).map(|it| &it.promise);
        let is_armed = is_armed.is_some_and(|it| {
            it.state == State::Armed && Some(it.boot) == node.boot && node.fenced.is_none()
        });
        return (is_armed, by_power(cluster, config, node));
    }
    let promise = lease
        .and_then(|it| it.promise.as_ref())
        .map(|it| &it.promise)
        .filter(|it| Some(it.boot) == node.boot);
    let Some((lease, promise)) = lease.zip(promise) else { return (false, Some(no_agent(cluster, node))) };
    let findings: Vec<_> = (observers.iter().filter(|observer| **observer != node.name))
        .filter_map(|observer| cluster.lease(observer)?.report.as_ref()?.findings.as_ref())
        .map(|findings| findings.get(&promise.seat.slot).copied())
        .collect();
    let gap = match promise.state {
        _ if node.fenced == node.boot || findings.contains(&Some(Finding::Dead(promise.boot))) => {
            Gap::new(Gap::DEAD, "it is dead")
        }
        State::Dying => Gap::new(Gap::RESETTING, "it is obeying an order to reset"),
        _ if findings.contains(&Some(Finding::Unprovable(NoProofReason::Unarmed))) => {
            Gap::new("Unarmed", "it disarmed while cut off from the API")
        }
        State::Unarmed => unarmed(cluster, node, lease, &findings),
        State::Armed => return (true, obstacle(config, lease, promise, &findings)),
    };
    (false, Some(gap))
}

fn by_power(cluster: &Cluster, config: &ConfigView, node: &NodeView) -> Option<Gap> {
    let (spec, wiring) = (&config.config.spec, Wiring::of(cluster, Some(config), node));
    match () {
        () if node.fenced.is_some() && node.fenced == node.boot => Some(Gap::new(Gap::DEAD, "it is dead")),
        () if spec.maintenance || node.is_in_maintenance() => {
            Some(Gap::new("Maintenance", "it is in maintenance"))
        }
        () => wiring.gap(cluster, node).or_else(|| match wiring.switch {
            _ if spec.is_detect_only() => Some(Gap::new("DetectOnly", "detectOnlyMode is Enabled")),
            PowerControl::Automatic => None,
            _ => Some(no_agent(cluster, node)),
        }),
    }
}

fn no_agent(cluster: &Cluster, node: &NodeView) -> Gap {
    if cluster.leases.len() >= SLOTS.into() && !cluster.leases.contains_key(&node.name) {
        return Gap::new("NoSlot", &format!("all {SLOTS} slots are taken: select fewer nodes"));
    }
    match cluster.stuck_agents.values().find(|(on, _)| *on == node.name) {
        Some((_, why)) => Gap::new("NoAgent", &format!("its agent is not running ({why}): describe its pod")),
        None => Gap::new("NoAgent", "its agent is not running"),
    }
}

fn unarmed(cluster: &Cluster, node: &NodeView, lease: &NodeLease, findings: &[Option<Finding>]) -> Gap {
    match lease.report.as_ref().filter(|report| report.reason != Report::STOPPED) {
        None => no_agent(cluster, node),
        Some(report) => {
            let is_waiting = report.reason == "AwaitingObserver";
            not_shared(findings)
                .filter(|_| is_waiting)
                .unwrap_or_else(|| Gap::new(&report.reason, &report.message))
        }
    }
}

/// What would keep the death of an armed node from being proven.
fn obstacle(
    config: Option<&ConfigView>,
    lease: &NodeLease,
    promise: &Promise,
    findings: &[Option<Finding>],
) -> Option<Gap> {
    if config.and_then(ConfigView::device) != Some(promise.seat.device) {
        Some(Gap::new("Moving", "its agent has not moved to the new device yet"))
    } else if findings.is_empty() {
        let problem = lease.report.as_ref().and_then(|it| it.device_problem.as_ref());
        let cause = problem.map(|problem| format!(" ({problem})")).unwrap_or_default();
        let witnesses = if promise.seat.has_device() { "both the storage and the API" } else { "the API" };
        Some(Gap::new("NoObserver", &format!("no observer on another node reaches {witnesses}{cause}")))
    } else {
        not_shared(findings)
    }
}

/// One observer that sees the node's writes is enough.
fn not_shared(findings: &[Option<Finding>]) -> Option<Gap> {
    let missing = findings.iter().map(|finding| match finding {
        Some(Finding::Unprovable(missing)) => Some(*missing),
        _ => None,
    });
    Some(Gap::new(Gap::NOT_SHARED, &missing.collect::<Option<Vec<_>>>()?.first()?.to_string()))
}
