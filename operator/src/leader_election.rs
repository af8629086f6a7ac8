//! Leader election by compare-and-swap on a Lease, timed by each replica's own monotonic clock.
//!
//! No proof depends on there being only one leader. A replica that loses the Lease stops writing, but
//! it keeps watching, so that its timers are correct if it leads again.

use crate::cluster::{Cache, lease_duration};
use crate::common::{ApiClient, ApiResult, Leadership, Task, Wakeups};
use crate::reasons::Reason;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use kube::api::{ObjectMeta, PostParams};
use sbd_api::conditions::{self, READY};
use sbd_protocol::node::LONGEST_WRITE;
use sbd_protocol::{Seen, Time};
use sbd_service::{ApiError, Hedge, clock};
use std::time::Duration;
use tracing::Instrument;

pub const LEASE: &str = "sbd-operator-leader";

const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// A term is how long one renewal of the Lease lets a replica lead, counted from when the write began. It
/// is longer than this while writes are slow.
const SHORTEST_TERM: Duration = Duration::from_secs(8);
/// Another replica takes over once it has seen the Lease unchanged for the term and this much more.
const TAKEOVER_MARGIN: Duration = Duration::from_secs(4);
/// After this long without an answer the API counts as lost, which restarts the timers that rely on it.
const API_LOST_AFTER: Duration = Duration::from_secs(8);
/// How long a replica fails to write the Lease before it reports that in each SBDConfig.
const REPORT_AFTER: Duration = Duration::from_secs(15);

pub struct Context<'a> {
    pub api: &'a ApiClient,
    pub cache: &'a Cache,
    pub leadership: &'a Leadership,
    pub wakeups: &'a Wakeups<'a>,
}

/// Competes for the Lease, and keeps [`Leadership`] up to date, until the process exits.
pub async fn run(ctx: &Context<'_>) {
    let span = || Task::LeaderElection.span(LEASE);
    tokio::join!(campaign(ctx).instrument(span()), probe_api(ctx).instrument(span()));
}

/// Tries regularly to take or renew the Lease, and wakes the controllers when the leadership changes.
async fn campaign(ctx @ Context { leadership, .. }: &Context<'_>) {
    let (mut version, mut failing_since) = (Seen::default(), Time::NEVER);
    let (mut was_leader, mut last_latency) = (false, Duration::ZERO);
    loop {
        let begun = clock::now();
        let result = try_to_lead(ctx, &mut version).await;
        let is_new_term = result.as_ref().is_ok_and(|&until| leadership.lead_until(until));
        let (is_leader, latency) = (leadership.is_leader(), leadership.write_latency());
        if is_new_term || is_leader != was_leader || latency != last_latency {
            (was_leader, last_latency) = (is_leader, latency);
            tracing::info!(is_leader, write_seconds = latency.as_secs(), "leadership changed");
            ctx.wakeups.wake_all();
        }
        match result {
            Err(error) if !error.is_conflict() => {
                ctx.api.note_failure(Task::LeaderElection, LEASE, &error);
                // Failures count only while the API answers reads. An outage of the API restarts the wait.
                failing_since = failing_since.min(begun).max(leadership.api_since().min(clock::now()));
                if !leadership.is_leader() && clock::now() >= failing_since + REPORT_AFTER {
                    report_no_leader(ctx, &error).await;
                }
            }
            // The Lease can be written: either nothing failed, or a conflict shows that another replica
            // wrote it.
            _ => failing_since = Time::NEVER,
        }
        tokio::time::sleep(clock::until(begun + RENEW_INTERVAL)).await;
    }
}

/// Reads the Lease regularly, even while a write waits, so that a slow API is not taken for a lost one.
async fn probe_api(ctx: &Context<'_>) {
    let mut last_since = Time::NEVER;
    loop {
        let begun = clock::now();
        if read_lease(ctx.api).await.is_ok() {
            ctx.leadership.note_answer(API_LOST_AFTER);
        }
        let since = ctx.leadership.api_since();
        if std::mem::replace(&mut last_since, since) != since {
            tracing::info!(reaches_api = since != Time::NEVER, "the connection to the API changed");
            ctx.wakeups.wake_all();
        }
        tokio::time::sleep(clock::until(begun + RENEW_INTERVAL)).await;
    }
}

async fn read_lease(api: &ApiClient) -> ApiResult<Option<Lease>> {
    let hedge = Hedge { after: RENEW_INTERVAL, retry_deadline: RENEW_INTERVAL, limit: API_LOST_AFTER };
    api.call_hedged(hedge, async || api.ours::<Lease>().get_opt(LEASE).await).await
}

/// Takes or renews the Lease. Returns until when this replica leads, which is in the past if it does not.
/// `version` remembers the Lease's resource version, and since when it has been unchanged.
async fn try_to_lead(ctx: &Context<'_>, version: &mut Seen<Option<String>>) -> ApiResult<Time> {
    let (begun, not_leading) = (clock::now(), Time::default());
    let lease = read_lease(ctx.api).await?;
    // A leader whose cache is not yet filled would fence nothing.
    if !ctx.cache.borrow().is_synced {
        return Ok(not_leading);
    }
    if let Some(lease) = &lease {
        version.see(lease.resource_version(), clock::now());
        let holders_term = lease_duration(lease).saturating_sub(TAKEOVER_MARGIN);
        let takeover_wait = holders_term.clamp(SHORTEST_TERM, term_for(LONGEST_WRITE)) + TAKEOVER_MARGIN;
        let is_held_by_another = holder(lease).is_some_and(|holder| holder != ctx.leadership.identity);
        if is_held_by_another && begun < version.since() + takeover_wait {
            return Ok(not_leading);
        }
    }
    let (term, sent) = (term_for(ctx.leadership.write_latency()), clock::now());
    write_lease(ctx, lease.map(|lease| lease.metadata), term).await?;
    ctx.leadership.note_write_latency(clock::now().since(sent));
    Ok(sent + term)
}

/// A term must last until the next renewal has finished, which is two writes after the term began.
fn term_for(write_latency: Duration) -> Duration {
    SHORTEST_TERM.max(2 * (write_latency + RENEW_INTERVAL))
}

/// Replaces the version of the Lease that `metadata` names, or creates the Lease if there is none.
async fn write_lease(ctx: &Context<'_>, metadata: Option<ObjectMeta>, term: Duration) -> ApiResult {
    let exists = metadata.is_some();
    let lease = Lease {
        metadata: metadata.unwrap_or(ObjectMeta { name: Some(LEASE.into()), ..ObjectMeta::default() }),
        spec: Some(LeaseSpec {
            holder_identity: Some(ctx.leadership.identity.clone()),
            lease_duration_seconds: (term + TAKEOVER_MARGIN).as_secs().try_into().ok(),
            renew_time: Some(MicroTime(jiff::Timestamp::now())),
            ..LeaseSpec::default()
        }),
    };
    let request = async || {
        let (api, params) = (ctx.api.ours::<Lease>(), PostParams::default());
        if exists { api.replace(LEASE, &params, &lease).await } else { api.create(&params, &lease).await }
    };
    let after = RENEW_INTERVAL + ctx.leadership.write_latency();
    let hedge = Hedge { after, retry_deadline: RENEW_INTERVAL, limit: LONGEST_WRITE };
    ctx.api.call_hedged(hedge, request).await.map(drop)
}

/// Gives up the Lease, so that the other replica need not wait for it to expire.
pub async fn resign(ctx: &Context<'_>) {
    let leases = ctx.api.ours::<Lease>();
    let resignation = async {
        let lease = leases.get(LEASE).await?;
        if holder(&lease) == Some(&ctx.leadership.identity) {
            leases.replace(LEASE, &PostParams::default(), &Lease { spec: None, ..lease }).await?;
        }
        Ok(())
    };
    ctx.api.call_within(RENEW_INTERVAL, resignation).await.ok();
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// Sets each SBDConfig to not Ready because of `error`. Only a leader updates a status, so without this
/// the last status would go on saying Ready. The next leader overwrites it.
async fn report_no_leader(Context { api, cache, .. }: &Context<'_>, error: &ApiError) {
    let cause = format!("no node can fail over, because no operator can write the Lease {LEASE}: {error}");
    let message = format!("{cause}. Exempt the namespace {} from admission webhooks", api.namespace);
    let update = Reason::NoLeader.condition(false, message);
    let configs: Vec<_> = cache.borrow().valid_configs().map(|view| view.config.clone()).collect();
    for mut config in configs {
        let (generation, status) = (config.metadata.generation, config.status.get_or_insert_default());
        if conditions::find(&status.conditions, READY).is_none_or(|ready| ready.reason != update.reason) {
            conditions::set(
                &mut status.conditions,
                READY,
                update.clone(),
                generation,
                jiff::Timestamp::now(),
            );
            api.reconcile(Task::Config, &config.name_any(), api.replace_status(&config)).await;
        }
    }
}
