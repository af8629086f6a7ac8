//! The power controller. It cuts the power of each node whose remediation is at `PoweringOff` (rule R5 in
//! docs/protocol.md), by a Job on another node, and writes the result in `status.power`. Like an observer,
//! it only supplies evidence: the remediation controller decides when the power is cut, and whether the
//! result is believed.

mod action;
mod cancel;
mod check;
mod context;
mod job_spec;
mod job_status;
mod placement;
mod plan;
mod templates;

pub use context::Context;
pub use plan::is_pending;

use crate::cluster::Cluster;
use crate::common::Task;
use futures::StreamExt;
use job_status::Jobs;
use kube::ResourceExt;
use placement::Placement;
use sbd_protocol::Time;
use sbd_service::clock;
use std::collections::BTreeSet;
use std::time::Duration;

/// How often Jobs are listed while one runs or is wanted. They are not watched, because the namespaces
/// that hold them change.
const POLL: Duration = Duration::from_millis(500);
/// How often they are listed otherwise.
const IDLE_POLL: Duration = Duration::from_secs(10);

const CONCURRENCY: usize = 16;

/// Runs the controller until the process exits.
pub async fn run(ctx: &Context<'_>) {
    tokio::join!(templates::poll(ctx), poll_jobs(ctx));
}

/// Lists the power Jobs and acts on them, until the process exits.
async fn poll_jobs(ctx: &Context<'_>) {
    // `busy` holds the namespaces that had an unfinished Job at the last list, even if no config names them now.
    let (mut busy, mut listed_at) = (BTreeSet::new(), Time::default());
    let (mut placement, mut checks) = (Placement::default(), check::Checks::default());
    loop {
        let begun = clock::now();
        let (mut namespaces, is_wanted) = namespaces_and_demand(&ctx.cache.borrow());
        namespaces.extend(busy.iter().cloned());
        if !namespaces.is_empty() {
            placement.observe(&ctx.cache.borrow(), ctx.leadership.api_since(), begun);
        }
        let is_due = is_wanted || !busy.is_empty() || begun >= listed_at + IDLE_POLL;
        if is_due && !namespaces.is_empty() && ctx.cache.borrow().is_synced && ctx.leadership.is_leader() {
            let jobs = Jobs::list(ctx.api, namespaces).await;
            (busy, listed_at) = (jobs.busy_namespaces(), begun);
            reconcile(ctx, &jobs, &placement, &mut checks).await;
            tokio::time::sleep(clock::until(begun + POLL)).await;
        } else {
            // This short pause keeps a burst of wakeups from spinning the loop.
            tokio::time::sleep(POLL / 5).await;
            clock::sleep_until_or_woken(&ctx.wakeups.power, begun + IDLE_POLL).await;
        }
    }
}

/// Returns the namespaces that may hold power Jobs, and whether any Job is wanted now.
fn namespaces_and_demand(cluster: &Cluster) -> (BTreeSet<String>, bool) {
    let pending = || cluster.remediations.values().filter(|remediation| is_pending(remediation));
    let configured = cluster.power_fencings().map(|fencing| cluster.template_namespace(fencing));
    // A fence agent has no PodTemplate, and its Jobs run in the operator's namespace.
    let configured = configured.map(|namespace| namespace.unwrap_or(&cluster.namespace));
    let all: BTreeSet<_> = configured.chain(pending().filter_map(plan::namespace)).map(Into::into).collect();
    let is_wanted = pending().any(|remediation| !action::awaits_node_deletion(cluster, remediation))
        || !all.is_empty() && check::due(cluster).next().is_some();
    (all, is_wanted)
}

/// Deletes the Jobs that must not run, advances each remediation, and then runs the power checks.
async fn reconcile(ctx: &Context<'_>, jobs: &Jobs, placement: &Placement, checks: &mut check::Checks) {
    let Context { api, cache, .. } = ctx;
    api.reconcile(Task::Power, "cancel", cancel::delete_needless_jobs(ctx, jobs)).await;
    api.reconcile(Task::Power, "move", placement.delete_stuck_jobs(ctx, jobs)).await;
    let pending =
        Vec::from_iter(cache.borrow().remediations.values().filter(|request| is_pending(request)).cloned());
    let each = futures::stream::iter(&pending).for_each_concurrent(CONCURRENCY, |request| async {
        api.reconcile(Task::Power, &request.name_any(), action::advance(ctx, request, jobs, placement)).await;
    });
    each.await;
    api.reconcile(Task::Power, "check", check::complete_old_records(ctx)).await;
    api.reconcile(Task::Power, "check", checks.reconcile(ctx, jobs, placement)).await;
}
