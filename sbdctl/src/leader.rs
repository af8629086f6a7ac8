//! Checks that an operator is working. Ready pods are not enough: one of them must also hold the leader
//! Lease.

use crate::cluster::{Cluster, poll};
use crate::output;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use sbd_api::format_duration;
use std::time::Duration;

pub const LEASE_NAME: &str = "sbd-operator-leader";

/// The duration to assume for a Lease that states none.
const DEFAULT_DURATION: Duration = Duration::from_secs(12);
/// How far past its duration a renewal may be, by this machine's clock, and still count as recent.
const CLOCK_SLACK: Duration = Duration::from_secs(15);
/// How long after the Lease expires another replica may take to become the leader.
const HANDOVER_TIME: Duration = Duration::from_secs(5);
const MAX_WAIT: Duration = Duration::from_secs(60);

/// Returns why no operator is working, or `None` if one is. A check that the user has no permission for is
/// skipped.
pub async fn find_problem(cluster: &Cluster) -> Option<String> {
    let namespace = &cluster.namespace;
    if let Ok(deployment) = cluster.get(cluster.our_api::<Deployment>(), "sbd-operator").await
        && deployment.and_then(|deployment| deployment.status?.ready_replicas).unwrap_or(0) == 0
    {
        return Some(format!("no operator is ready in {namespace}: see `kubectl get pods -n {namespace}`"));
    }
    let cause = why_no_leader(cluster).await?;
    Some(format!(
        "no operator is the leader in {namespace}: the Lease {LEASE_NAME} {cause}. See `kubectl logs -n {namespace} deployment/sbd-operator`, and look for a slow or failing admission webhook"
    ))
}

/// Returns what is wrong with the leader Lease, if anything. A Lease that looks stale is watched for a
/// while first, because the leader's clock may differ from ours, or another replica may be taking over.
async fn why_no_leader(cluster: &Cluster) -> Option<String> {
    let read = async || {
        let lease = cluster.get(cluster.our_api::<Lease>(), LEASE_NAME).await?;
        anyhow::Ok(lease.map(|lease| lease.spec.unwrap_or_default()))
    };
    // If the Lease cannot be read, the check is skipped. `first` is `None` if the Lease does not exist.
    let first = read().await.ok()?;
    let stated = first.as_ref().and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
    let duration = stated.map_or(DEFAULT_DURATION, Duration::from_secs);
    let is_recent = |time| Timestamp::now().duration_since(time).unsigned_abs() < duration + CLOCK_SLACK;
    let first_renewal = first.as_ref().and_then(renewed_at);
    if first_renewal.is_some_and(is_recent) {
        return None;
    }
    let timeout = (duration + HANDOVER_TIME).min(MAX_WAIT);
    let shown = format_duration(timeout);
    output::stderr(&format!("Waiting up to {shown} for an operator to renew the Lease {LEASE_NAME}"));
    let mut latest = first;
    let renewed = poll(timeout, async || {
        latest = read().await?;
        Ok(latest.as_ref().and_then(renewed_at).filter(|&time| Some(time) != first_renewal))
    });
    match (renewed.await, latest) {
        (Ok(Some(_)), _) => None,
        (Err(error), _) => Some(format!("showed no recent renewal, and then could not be read ({error})")),
        (Ok(None), None) => Some("does not exist".into()),
        (Ok(None), Some(spec)) => Some(match renewed_at(&spec) {
            Some(time) => format!("was last renewed at {time:.0}"),
            None => "has no holder".into(),
        }),
    }
}

/// Returns when the holder last renewed the Lease, by its own clock, or `None` if there is no holder.
fn renewed_at(spec: &LeaseSpec) -> Option<Timestamp> {
    spec.holder_identity.as_ref().filter(|holder| !holder.is_empty())?;
    Some(spec.renew_time.as_ref()?.0)
}
