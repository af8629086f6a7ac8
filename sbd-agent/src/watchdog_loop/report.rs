//! Composes the report that the agent writes on its Lease: whether it is armed or why not, and the
//! state of its SBD device and watchdog. Changes in the report are also logged.

use super::executor::{Executor, Failure};
use super::heartbeat_stats::HeartbeatStats;
use super::messages::DisabledBy;
use crate::witness_names;
use sbd_api::lease::{Crashes, Report};
use sbd_api::{AgentReason as Reason, format_duration};
use sbd_protocol::node::{ArmingStatus as Status, Node};
use sbd_protocol::{Seen, Time};
use std::time::Duration;

/// A boot that ends this soon after arming may count as a crash, for [`crate::crash_loop`].
const PROBATION_AFTER_ARMING: Duration = Duration::from_secs(5);
/// The same, after the agent has crashed. The kubelet forgets a container's crashes after this long.
const PROBATION_AFTER_CRASH: Duration = Duration::from_secs(600);

/// What the report needs beyond the state machine. A boot is on probation while a reset would count as a
/// crash.
#[derive(Default)]
pub struct Reporter {
    pub disabled_by: Option<DisabledBy>,
    pub is_stopping: bool,
    pub is_shutting_down: bool,
    /// The current status, and since when the node has had it.
    status: Seen<Status>,
    crash_probation_until: Time,
    /// The last report that was sent, or for which an early heartbeat was requested.
    pub last: Report,
}

impl Reporter {
    /// `follows_crash` means that this agent takes over the watchdog from one that has died.
    pub fn new(follows_crash: bool, now: Time) -> Self {
        let crash_probation_until = if follows_crash { now + PROBATION_AFTER_CRASH } else { now };
        Self { crash_probation_until, ..Self::default() }
    }

    /// Whether the previous agent has crashed a short time ago.
    pub fn has_crashed(&self, now: Time) -> bool {
        now < self.crash_probation_until
    }

    /// Logs what has changed, and remembers the report so that each change is acted on only once.
    pub fn log_and_remember(&mut self, report: Report) {
        if (&report.reason, &report.message) != (&self.last.reason, &self.last.message) {
            tracing::info!(reason = report.reason, "{}", report.message);
        }
        match (&report.device_problem, &self.last.device_problem) {
            (Some(problem), old) if old.as_ref() != Some(problem) => tracing::warn!("{problem}"),
            (None, Some(_)) => tracing::info!("the SBD device is working"),
            _ => {}
        }
        self.last = report;
    }

    /// Returns the current report, and notes the time if the status has changed. The longest stalls, the
    /// observer's findings and the count of crashes are added later, on the way to the Lease.
    pub fn compose(&mut self, node: &Node, executor: &Executor, stats: &HeartbeatStats, now: Time) -> Report {
        let status = node.status(now);
        self.status.see(status, now);
        let (device, device_problem) = stats.device_state(now >= node.device_late_at());
        let (reason, message) = self.explain(status, node, executor, device_problem.as_deref());
        let on_probation = match status {
            _ if self.is_shutting_down => false,
            Status::Armed => self.has_crashed(now) || now < self.status.since() + PROBATION_AFTER_ARMING,
            Status::Resuming => self.has_crashed(now),
            Status::Idle | Status::ArmingDisabled | Status::AwaitingLease | Status::AwaitingDevice => false,
            Status::AwaitingObserver | Status::Arming | Status::ArmingFailed => false,
            Status::Disarming | Status::Ending => false,
        };
        Report {
            reason: reason.as_str().into(),
            message,
            device,
            device_problem,
            watchdog: executor.report.clone(),
            crashes: Crashes { shaky: on_probation, ..Crashes::default() },
            ..Report::default()
        }
    }

    /// Returns the reason and the message for a status. Users read the message after the node's name.
    fn explain(
        &self,
        status: Status,
        node: &Node,
        executor: &Executor,
        device_problem: Option<&str>,
    ) -> (Reason, String) {
        let (reason, message) = match status {
            // Any report of a stopping agent may be its last, so it already says that it has stopped.
            Status::Idle | Status::Disarming if self.is_stopping => {
                (Reason::Stopped, "its agent was stopped")
            }
            Status::Armed | Status::Resuming if self.is_shutting_down => (
                Reason::ShuttingDown,
                "it is shutting down, and stays armed so that its workloads can be released",
            ),
            Status::Idle | Status::Disarming if self.is_shutting_down => {
                (Reason::ShuttingDown, "it is shutting down, and does not stay armed")
            }
            Status::Idle => (Reason::Idle, "the operator has not assigned it a slot yet"),
            Status::ArmingDisabled => return explain_disabled(self.disabled_by, executor.failure.as_ref()),
            Status::AwaitingLease => (Reason::AwaitingLease, "waiting for a heartbeat to reach the API"),
            Status::AwaitingDevice => {
                (Reason::AwaitingDevice, device_problem.unwrap_or("waiting for the SBD device"))
            }
            Status::AwaitingObserver => {
                (Reason::AwaitingObserver, "waiting for another node to see its heartbeats on the SBD device")
            }
            Status::ArmingFailed if let Some(failure) = &executor.failure => {
                (failure.reason, &*failure.message)
            }
            Status::ArmingFailed | Status::Arming => (Reason::Arming, "arming the watchdog"),
            Status::Resuming => (Reason::Resuming, "taking over the watchdog from the previous agent"),
            Status::Armed if executor.uses_plain_file => {
                (Reason::Rehearsal, "not armed: the watchdog is a plain file, which cannot reset the node")
            }
            Status::Armed => return (Reason::Armed, explain_armed(node)),
            Status::Disarming => (Reason::Disarming, "disarming, as soon as a heartbeat has announced it"),
            Status::Ending => (Reason::Resetting, "obeying an order to reset"),
        };
        (reason, message.into())
    }
}

/// In detect-only mode, what would keep the watchdog from being armed.
pub fn arming_problem(report: &Report, executor: &Executor) -> Option<String> {
    let failure = executor.failure.as_ref().filter(|_| report.has_reason(Reason::DetectOnly))?;
    Some(failure.message.clone())
}

/// In detect-only mode, `failure` is what would keep the watchdog from being armed.
fn explain_disabled(disabled_by: Option<DisabledBy>, failure: Option<&Failure>) -> (Reason, String) {
    let (reason, message) = match (disabled_by, failure) {
        // The first release's `sbdctl preflight` shows the text after "without it the agent ".
        (Some(DisabledBy::DetectOnly), Some(Failure { message, .. })) => {
            (Reason::DetectOnly, &*format!("detectOnlyMode is Enabled, and without it the agent {message}"))
        }
        (Some(DisabledBy::DetectOnly), None) => (Reason::DetectOnly, "detectOnlyMode is Enabled"),
        (Some(DisabledBy::CrashLoop), _) => (
            Reason::CrashLoop,
            "the node went down several times in a row just after its agent armed or restarted: read the agent's log, then delete its pod to arm again",
        ),
        (Some(DisabledBy::PowerOnly), _) => (Reason::PowerOnly, "its SBDConfig uses no watchdog"),
        (Some(DisabledBy::Maintenance) | None, _) => (Reason::Maintenance, "it is in maintenance"),
    };
    (reason, message.into())
}

fn explain_armed(node: &Node) -> String {
    // An armed node always has terms, so the default is never used.
    let (timeout, bound) =
        node.terms().map(|terms| (terms.timeouts.long(), terms.bound())).unwrap_or_default();
    let (timeout, bound) = (format_duration(timeout), format_duration(bound));
    let named = node.terms().zip(node.witnesses());
    let lost =
        named.map(|(terms, witnesses)| witness_names::list(terms.seat, witnesses, "and")).unwrap_or_default();
    let both = if lost.contains(" and ") && !lost.contains(',') { "both " } else { "" };
    format!(
        "armed, with a watchdog timeout of {timeout}; the node resets within {bound} of losing {both}{lost}"
    )
}
