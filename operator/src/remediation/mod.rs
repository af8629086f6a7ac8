//! The remediation controller. For each node, it takes the steps that
//! [`sbd_protocol::remediation::plan`] asks for, and reads the node's objects again after each step.

mod admission;
mod brake_messages;
mod context;
mod deletion_queue;
mod history;
pub mod messages;
pub mod non_fencing_status;
mod not_ready;
mod pods;
mod refusals;
mod release_order;
mod request_guard;
mod snapshot;
mod status;
mod steps;

pub use admission::LEASE as ADMISSION_LEASE;
pub use context::{Context, State};
pub use history::prune_history;
pub use request_guard::guard_requests;

use crate::cluster::Cluster;
use crate::common::{ApiResult, Queue, Task};
use sbd_protocol::Time;
use sbd_protocol::remediation::{Brake, Progress, Stage, Step, WriteTarget};
use sbd_service::{ApiError, clock};
use snapshot::{Snapshot, Written};
use std::collections::BTreeSet;
use std::time::Duration;

/// How often an open remediation is reconciled. It also depends on other nodes, whose changes do not wake it.
const POLL: Duration = Duration::from_secs(1);

/// How often a released node is searched for pods that a finalizer still holds. A remediation that may wait
/// for days, as for a node that is drained or was never armed, is reconciled this often too.
const SLOW_POLL: Duration = Duration::from_secs(5);

/// A whole failover takes about a dozen steps. A node that needs more than this goes back into the queue.
const MAX_STEPS: usize = 32;

/// Reconciles queued nodes until the process exits.
pub async fn run(ctx: &Context<'_>, queue: &Queue) {
    let work = async |node: &str| {
        ctx.api
            .reconcile(Task::Remediation, node, reconcile(ctx, queue, node))
            .await
            .unwrap_or(clock::now() + POLL)
    };
    queue.run(work).await;
}

/// Takes steps for one node until the plan says to wait. Returns when to reconcile it again.
async fn reconcile(ctx: &Context<'_>, queue: &Queue, name: &str) -> ApiResult<Time> {
    let has_all_inputs = |cluster: &Cluster| {
        cluster.is_synced && !cluster.nodes.get(name).is_some_and(|node| cluster.awaits_templates(node))
    };
    // The node is queued again when the watches have listed, or its PodTemplate has been read.
    if !has_all_inputs(&ctx.cache.borrow()) {
        return Ok(Time::NEVER);
    }
    let mut snapshot = Snapshot::cached(&ctx.cache.borrow(), name);
    for _ in 0..MAX_STEPS {
        update_timers(ctx, &snapshot);
        if !ctx.leadership.is_leader() {
            return Ok(Time::NEVER);
        }
        // The brakes apply only to remediations, so a plain heartbeat causes no new assessment of the fleet.
        let health = if snapshot.remediations.is_empty() { ctx.fleet.last() } else { ctx.fleet.recent() };
        // Only an admission counts further nodes as out, so the set is empty here.
        let step = snapshot.next_step(ctx, &health, &BTreeSet::new());
        // Pods are not cached, so a status that lists some needs a fresh read before the wait.
        if let Step::Wait(until) = step
            && (snapshot.facts.is_fresh || !snapshot.has_remaining_pods())
        {
            refresh_statuses(ctx, &snapshot).await?;
            return Ok(next_reconcile(&snapshot, until));
        }
        // A fresh read finds only the remediations that the cache knows, so this waits for the watch to
        // bring the new one.
        if let Step::Open(_) = step {
            steps::take(ctx, &snapshot, &step).await?;
            return Ok(clock::now() + POLL);
        }
        // An admission is the step that lets a remediation past the brakes.
        let result = if step.is_admission(&snapshot.facts) {
            admission::admit(ctx, queue, &snapshot).await.map(|()| None)
        } else {
            take_and_note_refusal(ctx, queue, &snapshot, &step).await
        };
        let written = match result {
            // After a conflict, or if the object is gone, the next step is planned on the fresh read below.
            Err(error) if error.is_conflict() || error.is_not_found() => None,
            result => result?,
        };
        let wants_pods = snapshot.is_releasing() || matches!(step, Step::MarkFenced(_));
        snapshot = match written.and_then(|written| snapshot.after_write(ctx, &step, written)) {
            Some(updated) => updated,
            None => ctx.state.releases.queue.run_other_step(Snapshot::fresh(ctx, name, wants_pods)).await?,
        };
    }
    Ok(clock::now() + POLL)
}

/// Takes one step. If the API server refuses it, the statuses say so, and the plan goes on without it.
async fn take_and_note_refusal(
    ctx: &Context<'_>,
    queue: &Queue,
    snapshot: &Snapshot,
    step: &Step,
) -> ApiResult<Option<Written>> {
    let take = async || ctx.state.releases.queue.run_other_step(steps::take(ctx, snapshot, step)).await;
    let Some(target) = step.object() else { return take().await };
    // A failure is what was tried, in words that can follow "cannot", and the error.
    let result = match target {
        // The deletions may wait long for their turns, and a node that is reconciled later may have more urgent ones.
        WriteTarget::Pods => queue.step_aside(delete_pods(ctx, snapshot)).await.map_or(Ok(None), Err),
        WriteTarget::Lease => take().await.map_err(|error| ("update the node's Lease".into(), error)),
        WriteTarget::Node => take().await.map_err(|error| ("update the Node".into(), error)),
    };
    let result = match result {
        Err((_, error)) if !refusals::is_refusal(&error) => return Err(error),
        result => result,
    };
    if let Some(timers) = ctx.timers.borrow_mut().get_mut(&snapshot.name) {
        timers.note_write(step, result.is_err(), clock::now());
    }
    let (attempt, error) = match result {
        Ok(written) => return Ok(written),
        Err(refusal) => refusal,
    };
    ctx.api.note_failure(Task::Remediation, &snapshot.name, &error);
    ctx.state.refusals.borrow_mut().record(&snapshot.name, target, &attempt, &error);
    refresh_statuses(ctx, snapshot).await.map(|()| None)
}

/// Deletes the snapshot's pods. The deletions may wait long for their turns, so they are dropped at any sign that
/// the node runs. The next plan then decides on a fresh read.
async fn delete_pods(ctx: &Context<'_>, snapshot: &Snapshot) -> Option<(String, ApiError)> {
    let (node, pods) = snapshot.node.as_ref().zip(snapshot.pods.as_ref())?;
    let signs_of_life = || {
        let (cluster, name) = (ctx.cache.borrow(), &node.name);
        let is_resetting = cluster.leases.get(name).is_some_and(|view| view.is_resetting);
        (
            cluster.nodes.get(name).and_then(|cached| cached.boot),
            cluster.renewals.get(name).copied(),
            is_resetting,
        )
    };
    // Only a change counts, because a cache that is behind must not stop the release.
    let before = signs_of_life();
    let is_wanted = || ctx.leadership.is_leader() && signs_of_life() == before;
    let is_retry =
        ctx.timers.borrow().get(&node.name).is_some_and(|timers| timers.is_refused(WriteTarget::Pods));
    ctx.state.releases.delete(ctx.api, node, pods, is_retry, is_wanted).await
}

/// Updates the node's timers from the snapshot, and forgets what is no longer needed. A standby replica
/// does this too, so that its timers are correct if it comes to lead.
fn update_timers(ctx: &Context, snapshot @ Snapshot { name, facts, .. }: &Snapshot) {
    if !snapshot.is_releasing() && (facts.is_fresh || snapshot.node.is_none()) {
        ctx.state.releases.forget(name);
    }
    let extra = snapshot.extra_facts(ctx);
    if snapshot.node.is_none() && snapshot.remediations.is_empty() {
        ctx.timers.borrow_mut().remove(name);
        ctx.state.refusals.borrow_mut().forget(name);
    } else {
        ctx.timers.borrow_mut().entry(name.clone()).or_default().observe_with(facts, extra, clock::now());
    }
}

/// The time that the plan asked for, or an earlier one if the node waits on something that is not watched.
fn next_reconcile(snapshot: &Snapshot, planned: Time) -> Time {
    let interval = |progress: Progress| {
        if progress.stage == Stage::Held(Brake::Excluded)
            || progress.stage == Stage::NotArmed && progress.is_overdue
        {
            return Some(SLOW_POLL);
        }
        matches!(progress.stage, Stage::Held(_) | Stage::NotArmed | Stage::Fencing | Stage::Watching)
            .then_some(POLL)
    };
    let intervals = snapshot.facts.cases.iter().filter_map(|remediation| interval(remediation.record));
    // Whether a returning node is expected to arm depends on the other nodes.
    let is_returning = snapshot.node.iter().any(|node| node.is_our_cordon && node.is_ready());
    let shortest =
        intervals.chain((is_returning || snapshot.has_remaining_pods()).then_some(SLOW_POLL)).min();
    shortest.map_or(planned, |interval| planned.min(clock::now() + interval))
}

/// Writes each status again with its progress unchanged, because its message may be out of date.
async fn refresh_statuses(ctx: &Context<'_>, snapshot: &Snapshot) -> ApiResult {
    for remediation in &snapshot.facts.cases {
        status::write(ctx, snapshot, remediation.id, remediation.record).await?;
    }
    Ok(())
}
