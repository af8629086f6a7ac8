//! What to do next about one remediation's power. No I/O.
//!
//! A try is written in the status before its Job is made, and names that Job. So it is made once,
//! whichever replica carries on.

use super::job::{self, HOOK, OFF, ON};
use super::run::Progress;
use crate::remedy::reasons;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use sbd_api::StorageBasedRemediation as Remediation;
use sbd_api::remediation::{Outcome, PowerStatus};
use sbd_protocol::remediation::Stage;

const TIMED_OUT: &str = "its Job did not finish in time: see the Job's events";

#[derive(Debug, PartialEq)]
pub enum Chore {
    Rest,
    /// Make the Job that is [`awaited`].
    Start,
    Record(Box<PowerStatus>),
}

fn power(remediation: &Remediation) -> Option<&PowerStatus> {
    remediation.status.as_ref()?.power.as_ref()
}

/// Whether a Job is to be made, or its result recorded.
pub fn is_pending(remediation: &Remediation) -> bool {
    let is_to_begin =
        power(remediation).is_none() && reasons::record(remediation).stage == Stage::PoweringOff;
    remediation.metadata.deletion_timestamp.is_none() && (is_to_begin || awaited(remediation).is_some())
}

pub fn namespace(remediation: &Remediation) -> Option<&str> {
    Some(power(remediation)?.job.as_ref()?.split_once('/')?.0)
}

/// The errand that is next, and the name of its Job.
pub fn awaited(remediation: &Remediation) -> Option<(&'static str, String)> {
    let (power, record) = (power(remediation)?, reasons::record(remediation));
    let Some(outcome) = power.outcome else { return Some((OFF, name(remediation, OFF, power.attempts))) };
    let errand =
        if power.sequel.as_ref().filter(|it| it.outcome.is_none())?.hook.is_some() { HOOK } else { ON };
    // A try that was stopped for a new boot may have cut that one's power all the same.
    let may_be_off = errand == ON && matches!(record.stage, Stage::Rebooted | Stage::Recovered);
    (record.has_succeeded() && (outcome == Outcome::Succeeded || may_be_off))
        .then(|| (errand, name(remediation, errand, 1)))
}

fn name(remediation: &Remediation, errand: &str, attempt: i32) -> String {
    let uid = remediation.uid().unwrap_or_default();
    job::name(errand, remediation.node_name(), &format!("{}-{attempt}", uid.get(..8).unwrap_or(&uid)))
}

pub fn next_try(remediation: &Remediation, power: PowerStatus, namespace: &str) -> PowerStatus {
    let attempts = power.attempts.saturating_add(1);
    PowerStatus { attempts, job: Some(format!("{namespace}/{}", name(remediation, OFF, attempts))), ..power }
}

/// `progress` is that of the [`awaited`] Job, if it exists.
pub fn plan(
    remediation: &Remediation,
    progress: Option<&Progress>,
    max_attempts: i32,
    now: Timestamp,
) -> Chore {
    let (Some(old), Some((errand, _))) = (power(remediation), awaited(remediation)) else {
        return Chore::Rest;
    };
    let (record, mut new) = (reasons::record(remediation), old.clone());
    let is_wanted = record.stage == Stage::PoweringOff;
    let is_over = record.has_succeeded() || record.stage.is_final() || record.is_overdue;
    let (outcome, problem) = match progress {
        None if errand != OFF || is_wanted => return Chore::Start,
        None if is_over => (Some(Outcome::Failed), Some("it was called off, perhaps midway".into())),
        None | Some(Progress::Running | Progress::Waiting(None)) => return Chore::Rest,
        Some(Progress::Waiting(problem)) => (None, problem.clone()),
        Some(Progress::Succeeded) => (Some(Outcome::Succeeded), None),
        Some(Progress::Failed(problem)) => {
            let problem =
                problem.clone().or(old.problem.clone().filter(|_| errand == OFF)).or(Some(TIMED_OUT.into()));
            let may_retry = errand == OFF && !is_over && old.attempts < max_attempts;
            if may_retry && is_wanted {
                new = next_try(remediation, new, namespace(remediation).unwrap_or_default());
            }
            ((!may_retry).then_some(Outcome::Failed), problem)
        }
    };
    let result = (outcome, outcome.map(|_| MicroTime(now)), problem);
    match &mut new.sequel {
        Some(sequel) if errand != OFF => (sequel.outcome, sequel.ended_at, sequel.problem) = result,
        _ => (new.outcome, new.ended_at, new.problem) = result,
    }
    if new == *old { Chore::Rest } else { Chore::Record(new.into()) }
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

    fn after(reason: &str, attempts: i32, progress: Progress) -> PowerStatus {
        let remediation = at(reason, json!({"attempts": attempts, "job": "ns/job"}));
        match plan(&remediation, Some(&progress), 3, Timestamp::UNIX_EPOCH) {
            Chore::Record(power) => *power,
            chore => panic!("{chore:?}"),
        }
    }

    #[test]
    fn a_failed_try_is_repeated_until_none_is_left_or_the_node_has_rebooted() {
        let failed = || Progress::Failed(Some("refused".into()));
        let second = after("PoweringOff", 1, failed());
        assert_eq!((second.job.as_deref(), second.outcome), (Some("ns/sbd-off-a-12345678-2"), None));
        for last in [after("PoweringOff", 3, failed()), after("Rebooted", 1, failed())] {
            assert_eq!((last.job.as_deref(), last.outcome), (Some("ns/job"), Some(Outcome::Failed)));
        }
    }

    #[test]
    fn no_job_cuts_the_power_unless_the_remediation_asks_for_that_now() {
        let starts = |reason| {
            plan(&at(reason, json!({"attempts": 1})), None, 3, Timestamp::UNIX_EPOCH) == Chore::Start
        };
        assert!(starts("PoweringOff"));
        assert!(!["Fencing", "AwaitingKubelet", "Released", "Rebooted", "NodeGone"].into_iter().any(starts));
    }

    #[test]
    fn the_power_goes_on_only_after_it_went_off_and_the_release() {
        let errand =
            |reason, outcome| awaited(&at(reason, json!({"outcome": outcome, "sequel": {}}))).map(|it| it.0);
        assert_eq!([errand("Released", "Succeeded"), errand("Rebooted", "Failed")], [Some(ON); 2]);
        assert_eq!([errand("Releasing", "Succeeded"), errand("Released", "Failed")], [None, None]);
    }
}
