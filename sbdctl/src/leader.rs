//! Whether an operator is at work. Ready pods do not show that: one of them must also lead.

use crate::cluster::{Cluster, poll};
use crate::output;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use sbd_api::format_duration;
use std::time::Duration;

pub const LEASE: &str = "sbd-operator-leader";

/// The duration to assume for a Lease that states none.
const USUAL_DURATION: Duration = Duration::from_secs(12);
/// How far past its duration a renewal may be, by this machine's clock, and still count as recent.
const CLOCK_SLACK: Duration = Duration::from_secs(15);
/// How much longer than the Lease's duration another replica may take to become the leader.
const HANDOVER: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// What keeps the operator from working, as a clause. What the user may not read is not judged.
pub async fn problem(cluster: &Cluster) -> Option<String> {
    let namespace = &cluster.namespace;
    if let Ok(deployment) = cluster.get(cluster.ours::<Deployment>(), "sbd-operator").await
        && deployment.and_then(|deployment| deployment.status?.ready_replicas).unwrap_or(0) == 0
    {
        return Some(format!("no operator is ready in {namespace}: see `kubectl get pods -n {namespace}`"));
    }
    let cause = why_nobody_leads(cluster).await?;
    Some(format!(
        "no operator leads in {namespace}: the Lease {LEASE} {cause}. See `kubectl logs -n {namespace} deployment/sbd-operator`, and look for a slow or failing admission webhook"
    ))
}

/// A Lease that looks stale is watched before we say so, because the leader's clock may differ from
/// ours, or another replica may be about to take over.
async fn why_nobody_leads(cluster: &Cluster) -> Option<String> {
    let read = async || {
        let lease = cluster.get(cluster.ours::<Lease>(), LEASE).await?;
        anyhow::Ok(lease.map(|lease| lease.spec.unwrap_or_default()))
    };
    let first = read().await.ok()?;
    let stated = first.as_ref().and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
    let duration = stated.map_or(USUAL_DURATION, Duration::from_secs);
    let is_recent = |time| Timestamp::now().duration_since(time).unsigned_abs() < duration + CLOCK_SLACK;
    let before = first.as_ref().and_then(renewal);
    if before.is_some_and(is_recent) {
        return None;
    }
    let wait = (duration + HANDOVER).min(LONGEST_WAIT);
    output::note(&format!(
        "Waiting up to {} for an operator to renew the Lease {LEASE}",
        format_duration(wait)
    ));
    let mut latest = first;
    let renewed = poll(wait, async || {
        latest = read().await?;
        Ok(latest.as_ref().and_then(renewal).filter(|&time| Some(time) != before))
    });
    match (renewed.await, latest) {
        (Ok(Some(_)), _) => None,
        (Err(error), _) => Some(format!("showed no recent renewal, and then could not be read ({error})")),
        (Ok(None), None) => Some("does not exist".into()),
        (Ok(None), Some(spec)) => Some(match renewal(&spec) {
            Some(time) => format!("was last renewed at {time:.0}"),
            None => "has no holder".into(),
        }),
    }
}

/// When the holder last renewed the Lease, on its own clock. `None` if there is no holder.
fn renewal(spec: &LeaseSpec) -> Option<Timestamp> {
    spec.holder_identity.as_ref().filter(|holder| !holder.is_empty())?;
    Some(spec.renew_time.as_ref()?.0)
}
