//! Leader election by compare-and-swap, on each replica's own monotonic clock.
//!
//! No proof depends on there being one leader. A replica that loses the Lease stops writing but
//! goes on watching, so that its timers are good if it leads again.

use crate::{Operator, Options};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use sbd_protocol::{Seen, Time};
use sbd_service::{ApiError, clock};
use std::cell::Cell;
use std::time::Duration;

pub const LEASE: &str = "sbd-operator-leader";

const RENEW: Duration = Duration::from_secs(2);
/// A leader stops this long after its last renewal began. As long without the API is a break.
const TENURE: Duration = Duration::from_secs(8);
/// Another takes over once it has seen the Lease unchanged for this long.
const TAKEOVER: Duration = Duration::from_secs(12);

pub struct Leadership {
    identity: String,
    leads_until: Cell<Time>,
    /// The start of the current run of answers from the API, and when that run counts as broken.
    api: Cell<(Time, Time)>,
}

impl Leadership {
    pub fn new(options: &Options) -> Self {
        let identity =
            format!("{}_{}", options.pod_name.as_deref().unwrap_or("operator"), uuid::Uuid::new_v4());
        Self { identity, leads_until: Cell::default(), api: Cell::default() }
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
}

/// Never ends.
pub async fn campaign(operator: &Operator) {
    let leadership = &operator.leadership;
    let (mut version, mut was) = (Seen::default(), (false, Time::NEVER));
    loop {
        let begun = clock::now();
        let is_new_term = try_to_lead(operator, &mut version)
            .await
            .inspect_err(|error| operator.note_failure("leader", LEASE, error))
            .is_ok_and(|is_ours| leadership.extend(if is_ours { begun + TENURE } else { Time::default() }));
        let is = (leadership.is_ours(), leadership.api_since());
        if is_new_term || is != was {
            tracing::info!(is_leader = is.0, reaches_api = is.1 != Time::NEVER, "leadership changed");
            operator.look_at_everything();
        }
        was = is;
        tokio::time::sleep(clock::until(begun + RENEW)).await;
    }
}

async fn try_to_lead(operator: &Operator, version: &mut Seen<Option<String>>) -> Result<bool, ApiError> {
    let (api, leadership) = (&operator.api, &operator.leadership);
    let leases = api.within::<Lease>(&operator.options.namespace);
    let begun = clock::now();
    let found = api.call_within(RENEW, leases.get_opt(LEASE)).await?;
    leadership.api.set((leadership.api_since().min(clock::now()), begun + TENURE));
    // A leader that does not know the cluster would fence nothing.
    if !operator.is_synced.get() {
        return Ok(false);
    }
    let mut lease = Lease {
        metadata: ObjectMeta { name: Some(LEASE.into()), ..ObjectMeta::default() },
        spec: Some(LeaseSpec {
            holder_identity: Some(leadership.identity.clone()),
            lease_duration_seconds: TAKEOVER.as_secs().try_into().ok(),
            renew_time: Some(MicroTime(jiff::Timestamp::now())),
            ..LeaseSpec::default()
        }),
    };
    let Some(found) = found else {
        return api.call_within(RENEW, leases.create(&PostParams::default(), &lease)).await.map(|_| true);
    };
    version.see(found.metadata.resource_version.clone(), clock::now());
    if holder(&found).is_some_and(|holder| holder != leadership.identity)
        && begun < version.since() + TAKEOVER
    {
        return Ok(false);
    }
    lease.metadata = found.metadata;
    api.call_within(RENEW, leases.replace(LEASE, &PostParams::default(), &lease)).await.map(|_| true)
}

/// Saves the other replica its wait.
pub async fn resign(operator: &Operator) {
    let leases = operator.api.within::<Lease>(&operator.options.namespace);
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
        let leading =
            |until| Leadership { identity: "a".into(), leads_until: Cell::new(until), api: Cell::default() };
        let (now, next) = (clock::now(), clock::now() + 100 * TENURE);
        assert!(leading(now).extend(next));
        assert!(!leading(next).extend(next));
        assert!(!leading(now).extend(Time::default()));
    }
}
