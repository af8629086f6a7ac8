//! Decides what to do next about one remediation's power. It does no I/O.
//!
//! Each attempt is written in the status before its Job is created, and names that Job. So the Job is
//! created once, whichever replica carries on.

use super::job_spec::{self, PowerAction};
use super::job_status::JobState;
use crate::cluster::{is_deleting, power_status, progress};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use sbd_api::StorageBasedRemediation as Remediation;
use sbd_api::remediation::{Outcome, PowerStatus};
use sbd_protocol::remediation::Stage;

const TIMED_OUT: &str = "the power Job did not finish in time: see the Job's events";

#[derive(Debug, PartialEq)]
pub enum NextAction {
    Wait,
    /// Create the Job that [`next_job`] names.
    StartJob,
    /// Write this to `status.power`.
    Record(Box<PowerStatus>),
}

/// Whether a Job is still to be created, or its result recorded.
pub fn is_pending(request: &Remediation) -> bool {
    let is_new = power_status(request).is_none() && progress(request).stage == Stage::PoweringOff;
    !is_deleting(request) && (is_new || next_job(request).is_some())
}

/// The namespace of the remediation's Jobs.
pub fn namespace(request: &Remediation) -> Option<&str> {
    Some(power_status(request)?.job.as_ref()?.split_once('/')?.0)
}

/// The action and the name of the Job whose result is needed next. That is the power-off until it has an
/// outcome, and then its follow-up (`sequel`), which turns the power on or runs the after-hook.
pub fn next_job(request: &Remediation) -> Option<(PowerAction, String)> {
    let (power, progress) = (power_status(request)?, progress(request));
    let job = |action, attempt| (action, job_name(request, action, attempt));
    let Some(outcome) = power.outcome else { return Some(job(PowerAction::Off, power.attempts)) };
    let follow_up = power.sequel.as_ref().filter(|follow_up| follow_up.outcome.is_none())?;
    let action = if follow_up.hook.is_some() { PowerAction::Hook } else { PowerAction::On };
    // An attempt that was stopped because of a new boot may still have cut that boot's power.
    let may_be_off =
        action == PowerAction::On && matches!(progress.stage, Stage::Rebooted | Stage::Recovered);
    // A follow-up has only one Job, which Kubernetes retries, so it is always attempt 1.
    (progress.has_succeeded() && (outcome == Outcome::Succeeded || may_be_off)).then(|| job(action, 1))
}

fn job_name(request: &Remediation, action: PowerAction, attempt: i32) -> String {
    let uid = request.uid().unwrap_or_default();
    job_spec::name(action, request.node_name(), &format!("{}-{attempt}", uid.get(..8).unwrap_or(&uid)))
}

/// Counts one more attempt to cut the power, and names its Job.
pub fn next_attempt(request: &Remediation, power: PowerStatus, namespace: &str) -> PowerStatus {
    let attempts = power.attempts.saturating_add(1);
    let job = Some(format!("{namespace}/{}", job_name(request, PowerAction::Off, attempts)));
    PowerStatus { attempts, job, ..power }
}

/// Decides the next action. `job` is the state of the [`next_job`], or `None` if that Job does not exist.
pub fn plan(request: &Remediation, job: Option<&JobState>, max_attempts: i32, now: Timestamp) -> NextAction {
    let Some((old, (action, _))) = power_status(request).zip(next_job(request)) else {
        return NextAction::Wait;
    };
    let (progress, mut new, is_off) = (progress(request), old.clone(), action == PowerAction::Off);
    let is_off_wanted = progress.stage == Stage::PoweringOff;
    let is_over = progress.has_succeeded() || progress.stage.is_final() || progress.is_overdue;
    let (outcome, problem) = match job {
        None if !is_off || is_off_wanted => return NextAction::StartJob,
        // The Job is missing and will not be wanted again. `cancel.rs` may have deleted it.
        None if is_over => (Some(Outcome::Failed), Some("it was cancelled, perhaps after it began".into())),
        None | Some(JobState::Running | JobState::Waiting(None)) => return NextAction::Wait,
        Some(JobState::Waiting(problem)) => (None, problem.clone()),
        Some(JobState::Succeeded) => (Some(Outcome::Succeeded), None),
        Some(JobState::Failed(problem)) => {
            let problem = problem.clone().or(old.problem.clone().filter(|_| is_off));
            let may_retry = is_off && !is_over && old.attempts < max_attempts;
            if may_retry && is_off_wanted {
                new = next_attempt(request, new, namespace(request).unwrap_or_default());
            }
            ((!may_retry).then_some(Outcome::Failed), problem.or(Some(TIMED_OUT.into())))
        }
    };
    // The result belongs to the follow-up, unless the Job was the power-off.
    let result = (outcome, outcome.map(|_| MicroTime(now)), problem);
    match new.sequel.as_mut().filter(|_| !is_off) {
        Some(follow_up) => (follow_up.outcome, follow_up.ended_at, follow_up.problem) = result,
        None => (new.outcome, new.ended_at, new.problem) = result,
    }
    if new == *old { NextAction::Wait } else { NextAction::Record(new.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn at(reason: &str, power: serde_json::Value) -> Remediation {
        let metadata = json!({"name": "a", "uid": "12345678-9"});
        serde_json::from_value(
            json!({"metadata": metadata, "spec": {}, "status": {"reason": reason, "power": power}}),
        )
        .unwrap()
    }

    fn after(reason: &str, attempts: i32, state: JobState) -> PowerStatus {
        let remediation = at(reason, json!({"attempts": attempts, "job": "ns/job"}));
        match plan(&remediation, Some(&state), 3, Timestamp::UNIX_EPOCH) {
            NextAction::Record(power) => *power,
            other @ (NextAction::Wait | NextAction::StartJob) => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_failed_try_is_repeated_until_none_is_left_or_the_node_has_rebooted() {
        let failed = || JobState::Failed(Some("refused".into()));
        let second = after("PoweringOff", 1, failed());
        assert_eq!((second.job.as_deref(), second.outcome), (Some("ns/sbd-off-a-12345678-2"), None));
        for last in [after("PoweringOff", 3, failed()), after("Rebooted", 1, failed())] {
            assert_eq!((last.job.as_deref(), last.outcome), (Some("ns/job"), Some(Outcome::Failed)));
        }
    }

    #[test]
    fn no_job_cuts_the_power_unless_the_remediation_asks_for_that_now() {
        let starts = |reason| {
            plan(&at(reason, json!({"attempts": 1})), None, 3, Timestamp::UNIX_EPOCH) == NextAction::StartJob
        };
        assert!(starts("PoweringOff"));
        assert!(!["Fencing", "AwaitingKubelet", "Released", "Rebooted", "NodeGone"].into_iter().any(starts));
    }

    #[test]
    fn the_power_goes_on_only_after_it_went_off_and_the_release() {
        let action = |reason, outcome| {
            next_job(&at(reason, json!({"outcome": outcome, "sequel": {}}))).map(|(action, _)| action)
        };
        assert_eq!(
            [action("Released", "Succeeded"), action("Rebooted", "Failed")],
            [Some(PowerAction::On); 2]
        );
        assert_eq!([action("Releasing", "Succeeded"), action("Released", "Failed")], [None, None]);
    }
}
