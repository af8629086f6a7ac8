//! Leader election by compare-and-swap, on each replica's own monotonic clock.
//!
//! No proof depends on there being one leader. A replica that loses the Lease stops writing but
//! goes on watching, so that its timers are good if it leads again.

use crate::cluster::lease_duration;
use crate::{Operator, Options, config};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use sbd_protocol::node::LONGEST_WRITE;
use sbd_protocol::{Seen, Time};
use sbd_service::{ApiError, Hedge, clock};
use std::cell::Cell;
use std::time::Duration;

pub const LEASE: &str = "sbd-operator-leader";

const RENEW: Duration = Duration::from_secs(2);
/// A leader stops this long after its last renewal began, or later while writes are slow.
const SHORTEST_TENURE: Duration = Duration::from_secs(8);
/// Another replica takes over once it has seen the Lease unchanged for the tenure and this much more.
const TAKEOVER_MARGIN: Duration = Duration::from_secs(4);
/// This long without an answer from the API is a break, which restarts the timers that rely on it.
const API_BREAK: Duration = Duration::from_secs(8);
/// How long a replica fails to write the Lease before it says so in each SBDConfig.
const REPORT_AFTER: Duration = Duration::from_secs(15);

pub struct Leadership {
    identity: String,
    leads_until: Cell<Time>,
    /// The start of the current run of answers from the API, and when that run counts as broken.
    api: Cell<(Time, Time)>,
    /// How long the last two writes of the Lease took.
    latencies: Cell<[Duration; 2]>,
}

impl Leadership {
    pub fn new(options: &Options) -> Self {
        Self::named(format!("{}_{}", options.pod_name.as_deref().unwrap_or("operator"), uuid::Uuid::new_v4()))
    }

    fn named(identity: String) -> Self {
        Self { identity, leads_until: Cell::default(), api: Cell::default(), latencies: Cell::default() }
    }

    pub fn is_ours(&self) -> bool {
        clock::now() < self.leads_until.get()
    }

    /// Returns whether this begins a term. A lapse of any length ends one: work is dropped during it.
    fn extend(&self, until: Time) -> bool {
        let (before, now) = (self.leads_until.replace(until), clock::now());
        before <= now && now < until
    }

    /// Since when the API has answered without a break. [`Time::NEVER`] during one.
    pub fn api_since(&self) -> Time {
        let (since, until) = self.api.get();
        if clock::now() < until { since } else { Time::NEVER }
    }

    /// How long a write takes at present, rounded down to whole seconds.
    pub fn write_latency(&self) -> Duration {
        Duration::from_secs(self.latencies.get().into_iter().max().unwrap_or_default().as_secs())
    }
}

/// A tenure must last until the next renewal has finished, which is two writes after its start.
fn tenure(write_latency: Duration) -> Duration {
    SHORTEST_TENURE.max(2 * (write_latency + RENEW))
}

/// Runs until the process exits.
pub async fn campaign(operator: &Operator) {
    tokio::join!(keep_leading(operator), probe_the_api(operator));
}

async fn keep_leading(operator: &Operator) {
    let leadership = &operator.leadership;
    let (mut version, mut was, mut failing_since) = (Seen::default(), (false, Duration::ZERO), Time::NEVER);
    loop {
        let begun = clock::now();
        let result = try_to_lead(operator, &mut version).await;
        let is_new_term = result.as_ref().is_ok_and(|&until| leadership.extend(until));
        let is = (leadership.is_ours(), leadership.write_latency());
        if is_new_term || is != was {
            tracing::info!(is_leader = is.0, write_seconds = is.1.as_secs(), "leadership changed");
            operator.look_at_everything();
        }
        was = is;
        match result {
            Err(error) if !error.is_conflict() => {
                operator.note_failure("leader", LEASE, &error);
                failing_since = failing_since.min(begun).max(leadership.api_since().min(clock::now()));
                if !leadership.is_ours() && clock::now() >= failing_since + REPORT_AFTER {
                    config::report_no_leader(operator, &error).await;
                }
            }
            _ => failing_since = Time::NEVER,
        }
        tokio::time::sleep(clock::until(begun + RENEW)).await;
    }
}

/// Reads go on while a slow write waits, so that a slow API is not taken for a break.
async fn probe_the_api(operator: &Operator) {
    let (leadership, mut was) = (&operator.leadership, Time::NEVER);
    loop {
        let begun = clock::now();
        if read(operator).await.is_ok() {
            let now = clock::now();
            leadership.api.set((leadership.api_since().min(now), now + API_BREAK));
        }
        let since = leadership.api_since();
        if std::mem::replace(&mut was, since) != since {
            tracing::info!(reaches_api = since != Time::NEVER, "the connection to the API changed");
            operator.look_at_everything();
        }
        tokio::time::sleep(clock::until(begun + RENEW)).await;
    }
}

async fn read(operator: &Operator) -> Result<Option<Lease>, ApiError> {
    let request = async || operator.api.namespaced::<Lease>(&operator.options.namespace).get_opt(LEASE).await;
    operator.api.call_hedged(Hedge { after: RENEW, retry_deadline: RENEW, limit: API_BREAK }, request).await
}

/// Returns until when this replica leads, which is in the past if it does not.
async fn try_to_lead(operator: &Operator, version: &mut Seen<Option<String>>) -> Result<Time, ApiError> {
    let (leadership, begun) = (&operator.leadership, clock::now());
    let found = read(operator).await?;
    // A leader that does not know the cluster would fence nothing.
    if !operator.is_synced.get() {
        return Ok(Time::default());
    }
    if let Some(found) = &found {
        version.see(found.metadata.resource_version.clone(), clock::now());
        let other_tenure = lease_duration(found).saturating_sub(TAKEOVER_MARGIN);
        let wait = other_tenure.clamp(SHORTEST_TENURE, tenure(LONGEST_WRITE)) + TAKEOVER_MARGIN;
        if holder(found).is_some_and(|holder| holder != leadership.identity) && begun < version.since() + wait
        {
            return Ok(Time::default());
        }
    }
    let (tenure, sent) = (tenure(leadership.write_latency()), clock::now());
    write(operator, found.map(|found| found.metadata), tenure).await?;
    leadership.latencies.update(|[_, last]| [last, clock::now().since(sent)]);
    Ok(sent + tenure)
}

/// Replaces the version in `metadata`, or creates the Lease if there is none.
async fn write(operator: &Operator, metadata: Option<ObjectMeta>, tenure: Duration) -> Result<(), ApiError> {
    let (leadership, exists) = (&operator.leadership, metadata.is_some());
    let lease = Lease {
        metadata: metadata.unwrap_or(ObjectMeta { name: Some(LEASE.into()), ..ObjectMeta::default() }),
        spec: Some(LeaseSpec {
            holder_identity: Some(leadership.identity.clone()),
            lease_duration_seconds: (tenure + TAKEOVER_MARGIN).as_secs().try_into().ok(),
            renew_time: Some(MicroTime(jiff::Timestamp::now())),
            ..LeaseSpec::default()
        }),
    };
    let request = async || {
        let (leases, params) =
            (operator.api.namespaced::<Lease>(&operator.options.namespace), PostParams::default());
        if exists {
            leases.replace(LEASE, &params, &lease).await
        } else {
            leases.create(&params, &lease).await
        }
    };
    let hedge =
        Hedge { after: RENEW + leadership.write_latency(), retry_deadline: RENEW, limit: LONGEST_WRITE };
    operator.api.call_hedged(hedge, request).await.map(drop)
}

/// Saves the other replica its wait.
pub async fn resign(operator: &Operator) {
    let leases = operator.api.namespaced::<Lease>(&operator.options.namespace);
    let resignation = async {
        let lease = leases.get(LEASE).await?;
        if holder(&lease) == Some(&operator.leadership.identity) {
            leases.replace(LEASE, &PostParams::default(), &Lease { spec: None, ..lease }).await?;
        }
        Ok(())
    };
    operator.api.call_within(RENEW, resignation).await.ok();
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_that_comes_late_begins_a_new_term() {
        let leading = |until| Leadership { leads_until: Cell::new(until), ..Leadership::named("a".into()) };
        let (now, next) = (clock::now(), clock::now() + 100 * SHORTEST_TENURE);
        assert!(leading(now).extend(next));
        assert!(!leading(next).extend(next));
        assert!(!leading(now).extend(Time::default()));
    }
}
