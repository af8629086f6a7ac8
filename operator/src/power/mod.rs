//! Cuts the power of each node whose remediation is at `PoweringOff` (R5), by a Job on another
//! node, and writes what came of it in `status.power`. Like an observer, it only supplies evidence:
//! [`remedy`](crate::remedy) decides when it starts, and what is believed.

mod cancel;
mod check;
mod errand;
mod hosts;
mod job;
mod plan;
mod run;
mod templates;

pub use plan::is_pending;

use crate::Operator;
use crate::cluster::Cluster;
use futures::StreamExt;
use hosts::Hosts;
use kube::ResourceExt;
use run::Runs;
use sbd_protocol::Time;
use sbd_service::{ApiError, clock};
use std::collections::BTreeSet;
use std::time::Duration;

/// While a Job runs or is wanted. Jobs are not watched, since the namespaces that hold them change.
const POLL: Duration = Duration::from_millis(500);
const IDLE_POLL: Duration = Duration::from_secs(10);

const CONCURRENCY: usize = 16;

/// Never ends.
pub async fn run(operator: &Operator) {
    tokio::join!(templates::follow(operator), supervise(operator));
}

async fn supervise(operator: &Operator) {
    // Where a Job was unfinished at the last look, even if no config names that namespace now.
    let (mut busy, mut looked) = (BTreeSet::new(), Time::default());
    let (mut hosts, mut doubts) = (Hosts::default(), check::Doubts::default());
    loop {
        let begun = clock::now();
        let (mut namespaces, is_wanted) = wants(&operator.cluster.borrow());
        namespaces.extend(busy.iter().cloned());
        if !namespaces.is_empty() {
            hosts.observe(&operator.cluster.borrow(), operator.leadership.api_since(), begun);
        }
        let is_due = is_wanted || !busy.is_empty() || begun >= looked + IDLE_POLL;
        if is_due && !namespaces.is_empty() && operator.is_synced.get() && operator.leadership.is_ours() {
            let runs = Runs::list(operator, &namespaces).await;
            (busy, looked) = (runs.busy_namespaces(), begun);
            tend(operator, &runs, &hosts, &mut doubts).await;
            tokio::time::sleep(clock::until(begun + POLL)).await;
        } else {
            tokio::time::sleep(POLL / 5).await;
            clock::sleep_until_or_woken(&operator.power_bell, begun + IDLE_POLL).await;
        }
    }
}

/// The namespaces that may hold our Jobs, and whether one is wanted.
fn wants(cluster: &Cluster) -> (BTreeSet<String>, bool) {
    let fencings = cluster.valid_configs().filter_map(|view| view.config.spec.power_fencing.as_ref());
    let mut namespaces: BTreeSet<_> =
        fencings.map(|it| cluster.template_namespace(it).unwrap_or(&cluster.namespace).into()).collect();
    let pending: Vec<_> = cluster.remediations.values().filter(|it| is_pending(it)).collect();
    namespaces.extend(pending.iter().filter_map(|it| plan::namespace(it)).map(String::from));
    let is_wanted = pending.iter().any(|it| !errand::awaits_deletion(cluster, it))
        || !namespaces.is_empty() && check::due(cluster).next().is_some();
    (namespaces, is_wanted)
}

async fn tend(operator: &Operator, runs: &Runs, hosts: &Hosts, doubts: &mut check::Doubts) {
    let note = |name: &str, result: Result<(), ApiError>| {
        result.unwrap_or_else(|error| operator.note_failure("power", name, &error));
    };
    note("cancel", cancel::needless(operator, runs).await);
    note("move", hosts.delete_stuck_jobs(operator, runs).await);
    let pending: Vec<_> =
        operator.cluster.borrow().remediations.values().filter(|it| is_pending(it)).cloned().collect();
    let each = futures::stream::iter(&pending).for_each_concurrent(CONCURRENCY, |it| async {
        note(&it.name_any(), errand::tend(operator, it, runs, hosts).await)
    });
    each.await;
    note("check", check::complete_old_records(operator).await);
    note("check", check::tend(operator, runs, hosts, doubts).await);
}
