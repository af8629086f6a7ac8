//! What the agent says of itself, on its Lease and in its log.

use super::executor::Executor;
use super::heartbeat_stats::HeartbeatStats;
use sbd_api::format_duration;
use sbd_api::lease::{Crashes, Report};
use sbd_protocol::node::{ArmingStatus, Node};
use sbd_protocol::{Seen, Time};
use std::time::Duration;

/// An agent that has stayed up this long after arming did not crash of it.
const STEADY_AFTER_ARMING: Duration = Duration::from_secs(5);
/// The kubelet forgets a container's crashes after as long.
const STEADY_AFTER_RESTART: Duration = Duration::from_secs(600);

/// An observer greets a node only once it has seen the slot keep up with a new promise on the
/// Lease, so a node that has just begun to wait makes one that often.
const KNOCK: Duration = Duration::from_secs(1);
const KNOCK_FOR: Duration = Duration::from_secs(15);

/// Why a node that could arm does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DisabledBy {
    Maintenance,
    DetectOnly,
    /// The config uses no watchdog. The agent only shows that the node was not shut down.
    PowerOnly,
    CrashLoop,
}

pub struct Reporter {
    pub rest: Option<DisabledBy>,
    pub is_stopping: bool,
    standing: Seen<ArmingStatus>,
    steady_from: Time,
    /// The last report that was sent, or that a round has been asked for.
    told: Report,
    told_at: Time,
}

impl Reporter {
    pub fn new(is_resumed: bool, now: Time) -> Self {
        let steady_from = if is_resumed { now + STEADY_AFTER_RESTART } else { now };
        Self {
            rest: None,
            is_stopping: false,
            standing: Seen::default(),
            steady_from,
            told: Report::default(),
            told_at: now,
        }
    }

    /// Whether a Lease round should be brought forward. Each piece of news counts once.
    pub fn has_news(
        &mut self,
        node: &Node,
        executor: &Executor,
        witnesses: &HeartbeatStats,
        now: Time,
    ) -> bool {
        let report = self.compose(node, executor, witnesses, now);
        let knocks = self.standing.value() == Some(&ArmingStatus::AwaitingObserver)
            && now >= self.told_at + KNOCK
            && now < self.standing.since() + KNOCK_FOR;
        let has_news = knocks || report != self.told;
        if has_news {
            self.tell(report, now);
        }
        has_news
    }

    pub fn send(
        &mut self,
        node: &Node,
        executor: &Executor,
        witnesses: &HeartbeatStats,
        now: Time,
    ) -> Report {
        let report = self.compose(node, executor, witnesses, now);
        self.tell(report.clone(), now);
        Report { stalls: witnesses.stalls, ..report }
    }

    fn tell(&mut self, report: Report, now: Time) {
        if (&report.reason, &report.message) != (&self.told.reason, &self.told.message) {
            tracing::info!(reason = report.reason, "{}", report.message);
        }
        match (&report.device_problem, &self.told.device_problem) {
            (Some(problem), old) if old.as_ref() != Some(problem) => tracing::warn!("{problem}"),
            (None, Some(_)) => tracing::info!("the device works"),
            _ => {}
        }
        (self.told, self.told_at) = (report, now);
    }

    fn compose(&mut self, node: &Node, executor: &Executor, witnesses: &HeartbeatStats, now: Time) -> Report {
        let standing = node.status(now);
        self.standing.see(standing, now);
        let (device, device_problem) = witnesses.device(now >= node.device_late_at());
        let (reason, message) = self.explain(standing, node, executor, device_problem.as_deref());
        let shaky = match standing {
            ArmingStatus::Armed => now < self.steady_from.max(self.standing.since() + STEADY_AFTER_ARMING),
            ArmingStatus::AwaitingObserver | ArmingStatus::Arming | ArmingStatus::Resuming => true,
            _ => false,
        };
        let crashes = Crashes { shaky, ..Crashes::default() };
        Report {
            reason: reason.into(),
            message,
            device,
            device_problem,
            watchdog: executor.report.clone(),
            crashes,
            ..Report::default()
        }
    }

    fn explain(
        &self,
        standing: ArmingStatus,
        node: &Node,
        executor: &Executor,
        device_problem: Option<&str>,
    ) -> (&'static str, String) {
        let (reason, message) = match (standing, self.rest, &executor.failure) {
            // These may be its last words.
            (ArmingStatus::Idle | ArmingStatus::Disarming, ..) if self.is_stopping => {
                (Report::STOPPED, "its agent was stopped")
            }
            (ArmingStatus::Idle, ..) => ("Idle", "its agent has no slot yet"),
            (ArmingStatus::ArmingDisabled, Some(DisabledBy::DetectOnly), Some(failure)) => {
                return (
                    "DetectOnly",
                    format!("detectOnlyMode is Enabled, and without it the agent {}", failure.message),
                );
            }
            (ArmingStatus::ArmingDisabled, Some(DisabledBy::DetectOnly), None) => {
                ("DetectOnly", "detectOnlyMode is Enabled")
            }
            (ArmingStatus::ArmingDisabled, Some(DisabledBy::CrashLoop), _) => (
                "CrashLoop",
                "several boots in a row ended just after the agent armed or restarted: read its log, then delete its pod to arm again",
            ),
            (ArmingStatus::ArmingDisabled, Some(DisabledBy::PowerOnly), _) => {
                ("PowerOnly", "its SBDConfig uses no watchdog")
            }
            (ArmingStatus::ArmingDisabled, ..) => ("Maintenance", "it is in maintenance"),
            (ArmingStatus::AwaitingLease, ..) => ("AwaitingLease", "waiting for the API"),
            (ArmingStatus::AwaitingDevice, ..) => {
                ("AwaitingDevice", device_problem.unwrap_or("waiting for the device"))
            }
            (ArmingStatus::AwaitingObserver, ..) => {
                ("AwaitingObserver", "waiting for an agent on another node to see its writes on the device")
            }
            (ArmingStatus::ArmingFailed, _, Some(failure)) => (failure.reason, failure.message.as_str()),
            (ArmingStatus::ArmingFailed | ArmingStatus::Arming, ..) => ("Arming", "arming the watchdog"),
            (ArmingStatus::Resuming, ..) => ("Resuming", "taking over the watchdog from the last agent"),
            (ArmingStatus::Armed, ..) if executor.is_rehearsal => {
                ("Rehearsal", "feeding a plain file, which resets nothing, so the node is not armed")
            }
            (ArmingStatus::Armed, ..) => {
                let (timeout, bound) =
                    node.terms().map(|it| (it.timeouts.long(), it.bound())).unwrap_or_default();
                let (timeout, bound) = (format_duration(timeout), format_duration(bound));
                let has_device = node.terms().is_some_and(|it| it.seat.has_device());
                let witnesses = if has_device { "both witnesses" } else { "the API" };
                return (
                    "Armed",
                    format!(
                        "armed, with a watchdog timeout of {timeout}; it ends within {bound} of losing {witnesses}"
                    ),
                );
            }
            (ArmingStatus::Disarming, ..) => ("Disarming", "disarming, once a witness has heard that"),
            (ArmingStatus::Ending, ..) => ("Resetting", "obeying an order to reset"),
        };
        (reason, message.into())
    }
}
