//! Carries out, for one node at a time, the steps that [`sbd_protocol::remedy::plan`] asks for.

mod act;
mod history;
mod pods;
pub mod reasons;
mod sight;
mod status;
mod words;

pub use history::prune;
pub use pods::{CONCURRENCY as DELETIONS, Release};
pub use sight::cached_facts;

use crate::Operator;
use crate::cluster::{Census, Cluster};
use kube::api::ListParams;

use sbd_api::StorageBasedRemediation as Remediation;
use sbd_protocol::Time;
use sbd_protocol::remedy::{Policy, Stage, Step, plan};
use sbd_service::{ApiError, Lenient, clock};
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
                admit(operator, admission, &sight).await
            }
            _ => act::take(operator, &sight, &step).await,
        };
        result
            .or_else(|error| if error.is_conflict() || error.is_not_found() { Ok(()) } else { Err(error) })?;
        let wants_pods = sight.facts.is_fenced() || matches!(step, Step::MarkFenced(_));
        sight = Sight::fresh(operator, node, wants_pods).await?;
    }
    Ok(clock::now() + POLL)
}

fn observe(operator: &Operator, sight: &Sight) {
    if sight.node.as_ref().is_none_or(|node| node.fenced.is_none())
        && (sight.facts.is_fresh || sight.node.is_none())
    {
        operator.releases.borrow_mut().remove(&sight.name);
    }
    let mut timers = operator.timers.borrow_mut();
    if sight.node.is_none() && sight.remediations.is_empty() {
        timers.remove(&sight.name);
    } else {
        timers.entry(sight.name.clone()).or_default().observe(&sight.facts, clock::now());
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

/// One remediation passes the brakes at a time, and only against a fresh list of those that have.
async fn admit(operator: &Operator, admission: &Mutex<()>, sight: &Sight) -> Result<(), ApiError> {
    let _turn = admission.lock().await;
    let all = operator.api.all::<Lenient<Remediation>>();
    let listed = operator.api.call(all.list(&ListParams::default())).await?;
    let is_under_way = |it: &Remediation| {
        let record = reasons::record(it);
        record.is_admitted && !record.stage.is_final() && !record.has_succeeded()
    };
    let admitted = listed
        .into_iter()
        .filter_map(|it| it.object.ok())
        .filter(is_under_way)
        .map(|it| it.node_name().into());
    let step = decide(operator, sight, &operator.take_census(), &admitted.collect());
    match &step {
        Step::Record(..) if operator.leadership.is_ours() => act::take(operator, sight, &step).await,
        // The mirror is behind that list, and would only bring us here again.
        _ => {
            tokio::time::sleep(POLL / 4).await;
            Ok(())
        }
    }
}

/// Nothing is to be done, but what the statuses say may have aged.
async fn rest(operator: &Operator, sight: &Sight, wake: Time) -> Result<Time, ApiError> {
    let mut poll = if sight.has_stragglers() { clock::now() + POD_POLL } else { Time::NEVER };
    for (remediation, case) in sight.remediations.iter().zip(&sight.facts.cases) {
        status::write(operator, sight, remediation, case.record).await?;
        if matches!(case.record.stage, Stage::Held(_) | Stage::NotArmed | Stage::Fencing | Stage::Watching) {
            poll = clock::now() + POLL;
        }
    }
    Ok(wake.min(poll))
}
