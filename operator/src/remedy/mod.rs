//! Carries out, for one node at a time, the steps that [`sbd_protocol::remediation::plan`] asks for.

mod act;
mod admission;
mod api_errors;
mod history;
pub mod outcome;
mod pods;
pub mod reasons;
mod requests;
mod sight;
mod status;
mod words;

pub use admission::LEASE as ADMISSION_LEASE;
pub use api_errors::ApiErrors;
pub use history::prune;
pub use pods::{CONCURRENCY as DELETIONS, Release};
pub use requests::{asked_boot, guard_requests, wrong_boot_message};
pub use sight::cached_facts;
pub use words::shown_name;

use crate::Operator;
use crate::cluster::{Census, Cluster};
use api_errors::Failure;
use sbd_protocol::Time;
use sbd_protocol::remediation::{Policy, Stage, Step, WriteTarget, plan};
use sbd_service::{ApiError, clock};
use sight::Sight;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::sync::Mutex;

/// An open remediation also depends on other nodes, whose changes do not wake it.
const POLL: Duration = Duration::from_secs(1);

/// How often a released node is searched for pods that a finalizer still holds.
const POD_POLL: Duration = Duration::from_secs(5);

/// A whole failover takes about a dozen. A node that needs more goes to the back of the queue.
const MAX_STEPS: usize = 32;

/// Never ends.
pub async fn run(operator: &Operator) {
    let admission = Mutex::new(());
    let work = async |node: &str| {
        reconcile(operator, &admission, node).await.unwrap_or_else(|error| {
            operator.note_failure("remedy", node, &error);
            clock::now() + POLL
        })
    };
    operator.queue.run(work).await;
}

/// Returns when to come back.
async fn reconcile(operator: &Operator, admission: &Mutex<()>, node: &str) -> Result<Time, ApiError> {
    let is_unknown =
        |cluster: &Cluster| cluster.nodes.get(node).is_some_and(|it| cluster.awaits_templates(it));
    if !operator.is_synced.get() || is_unknown(&operator.cluster.borrow()) {
        return Ok(Time::NEVER);
    }
    let mut sight = Sight::cached(operator, node);
    for _ in 0..MAX_STEPS {
        observe(operator, &sight);
        if !operator.leadership.is_ours() {
            return Ok(Time::NEVER);
        }
        let step = decide(operator, &sight, &operator.recent_census(), &BTreeSet::new());
        let result = match step {
            Step::Wait(_) if sight.has_stragglers() && !sight.facts.is_fresh => Ok(()),
            Step::Wait(time) => return rest(operator, &sight, time).await,
            // The watch brings the new remediation.
            Step::Open(_) => return act::take(operator, &sight, &step).await.map(|()| clock::now() + POLL),
            Step::Record(id, record)
                if record.is_admitted && sight.record(id).is_some_and(|old| !old.is_admitted) =>
            {
                admission::admit(operator, admission, &sight).await
            }
            _ => take(operator, &sight, &step).await,
        };
        result
            .or_else(|error| if error.is_conflict() || error.is_not_found() { Ok(()) } else { Err(error) })?;
        let wants_pods = sight.is_releasing() || matches!(step, Step::MarkFenced(_));
        sight = Sight::fresh(operator, node, wants_pods).await?;
    }
    Ok(clock::now() + POLL)
}

/// Takes one step. If the API server refuses it, the statuses say so, and the plan goes on without it.
async fn take(operator: &Operator, sight: &Sight, step: &Step) -> Result<(), ApiError> {
    let Some(object) = step.object() else { return act::take(operator, sight, step).await };
    let failed = |attempt: &str, error| Failure { attempt: attempt.into(), error };
    let result = match object {
        WriteTarget::Pods => pods::advance(operator, sight.pods.as_deref().unwrap_or_default()).await,
        WriteTarget::Lease => {
            act::take(operator, sight, step).await.map_err(|error| failed("update its Lease", error))
        }
        _ => act::take(operator, sight, step).await.map_err(|error| failed("update the Node", error)),
    };
    let refusal = match result {
        Ok(()) => None,
        Err(failure) if failure.is_refusal() => Some(failure),
        Err(failure) => return Err(failure.error),
    };
    if let Some(timers) = operator.timers.borrow_mut().get_mut(&sight.name) {
        timers.note_write(step, refusal.is_some(), clock::now());
    }
    let Some(refusal) = refusal else { return Ok(()) };
    operator.note_failure("remedy", &sight.name, &refusal.error);
    operator.api_errors.borrow_mut().record(&sight.name, object, &refusal);
    refresh_statuses(operator, sight).await
}

fn observe(operator: &Operator, sight: &Sight) {
    if !sight.is_releasing() && (sight.facts.is_fresh || sight.node.is_none()) {
        operator.releases.borrow_mut().remove(&sight.name);
    }
    let extra = sight.extra_facts(operator);
    let mut timers = operator.timers.borrow_mut();
    if sight.node.is_none() && sight.remediations.is_empty() {
        timers.remove(&sight.name);
        operator.api_errors.borrow_mut().forget(&sight.name);
    } else {
        timers.entry(sight.name.clone()).or_default().observe_with(&sight.facts, extra, clock::now());
    }
}

fn decide(operator: &Operator, sight: &Sight, census: &Census, also_out: &BTreeSet<String>) -> Step {
    let cluster = operator.cluster.borrow();
    let effective = sight.node.as_ref().and_then(|node| cluster.effective(cluster.config_of(node)?));
    let policy = Policy {
        is_automatic: effective.is_some_and(|it| it.is_automatic),
        brakes: effective.map(|it| it.brakes).unwrap_or_default(),
        fleet: if sight.remediations.is_empty() {
            Default::default()
        } else {
            census.fleet(&sight.name, also_out)
        },
        api_since: operator.leadership.api_since(),
    };
    let timers = operator.timers.borrow();
    timers.get(&sight.name).map_or(Step::Wait(Time::NEVER), |timers| plan(&sight.facts, timers, &policy))
}

/// Nothing is to be done, but what the statuses say may have aged.
async fn rest(operator: &Operator, sight: &Sight, wake: Time) -> Result<Time, ApiError> {
    refresh_statuses(operator, sight).await?;
    let is_waiting =
        |stage| matches!(stage, Stage::Held(_) | Stage::NotArmed | Stage::Fencing | Stage::Watching);
    Ok(if sight.facts.cases.iter().any(|case| is_waiting(case.record.stage)) {
        wake.min(clock::now() + POLL)
    } else if sight.has_stragglers() {
        wake.min(clock::now() + POD_POLL)
    } else {
        wake
    })
}

async fn refresh_statuses(operator: &Operator, sight: &Sight) -> Result<(), ApiError> {
    for (remediation, case) in sight.remediations.iter().zip(&sight.facts.cases) {
        status::write(operator, sight, remediation, case.record).await?;
    }
    Ok(())
}
