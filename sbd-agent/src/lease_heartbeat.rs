//! Writes this node's heartbeats to its Lease (N1). Each one is a compare-and-swap, and the API
//! server's reply shows any order for the node. A heartbeat writes two annotations: the promise, and the
//! report, in which the agent gives its own status.

use crate::agent::Agent;
use crate::crash_loop::CrashNote;
use crate::reset_notice;
use crate::watchdog_loop::{Input, LeaseHeartbeat};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use sbd_api::lease::{
    AgentInfo, Annotation, Capabilities, LastBootReport, NodeLease, Report, ResetNotice, Silences,
};
use sbd_api::peers::PeerReport;
use sbd_protocol::node::{LEASE_DEADLINE, RoundFailed};
use sbd_protocol::{LeasePromise, LeaseRecord, State, record};
use sbd_service::{Hedge, Lenient, clock};
use serde::Serialize;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::sync::mpsc::UnboundedReceiver;

/// Writes each heartbeat that the watchdog loop asks for, and sends the result back. Returns when that
/// loop has ended.
pub async fn run(agent: &Agent, mut inbox: UnboundedReceiver<LeaseHeartbeat>) {
    let standalone = &agent.options.standalone;
    // How long a request may go unanswered before it is also sent over a new connection.
    let retry_deadline = if agent.options.is_standalone() {
        let sbd_timeout = Duration::from_secs(standalone.timeout_seconds.unsigned_abs().into());
        standalone.api_timeout.min(sbd_timeout / 6)
    } else {
        LEASE_DEADLINE
    };
    let (mut latency, mut was_failing) = (Duration::ZERO, false);
    while let Some(heartbeat) = inbox.recv().await {
        agent.peers.set_answers(heartbeat.answered_peers, heartbeat.unanswered_peers);
        let LeaseHeartbeat { record, report, has_crashed, arming_problem, is_resetting, limit, .. } =
            heartbeat;
        let note = CrashNote { has_agent_crashed: has_crashed };
        let mut info = AgentInfo::default();
        (info.version, info.arming_problem) = (Some(env!("CARGO_PKG_VERSION").into()), arming_problem);
        // The wait before a second request grows by the last heartbeat's latency, because while every write
        // is slow, a second request would only add to the load.
        let (begun, hedge) = (clock::now(), Hedge { after: retry_deadline + latency, retry_deadline, limit });
        let send = async || {
            agent.api.call_hedged(hedge, || write(agent, &record, report.clone(), note, &info)).await
        };
        if is_resetting {
            reset_notice::announce(agent, send).await;
            continue;
        }
        let result = send().await;
        latency = if result.is_ok() { clock::now().since(begun).min(limit / 2) } else { Duration::ZERO };
        // Only the first failure and the recovery are logged.
        match (&result, was_failing) {
            (Err(error), false) => tracing::warn!(%error, "cannot write a heartbeat to the node's Lease"),
            (Ok(_), true) => tracing::info!("heartbeats to the node's Lease succeed again"),
            _ => {}
        }
        was_failing = result.is_err();
        match &result {
            Ok(_) => agent.is_armed.set(record.promise.promise.state == State::Armed),
            Err(error) if error.is_overload() => agent.send(Input::ApiOverloaded),
            // The Lease was deleted. Forget its version, so that the next heartbeat begins by reading it.
            Err(error) if error.is_not_found() => *agent.lease_version.borrow_mut() = None,
            Err(_) => {}
        }
        agent.send(Input::LeaseHeartbeat(result.map(|lease| lease.order).map_err(|_| RoundFailed)));
    }
}

/// Decodes this node's Lease, and remembers its resourceVersion and its count of crashes. Call this
/// for every copy of the Lease, whether it comes from a reply or from the watch.
pub fn decode_and_remember(agent: &Agent, lease: &Lease) -> NodeLease {
    agent.boot_history.saw_lease(lease, agent.boot);
    agent.peers.saw_own_lease(lease);
    let (note, lease) = (CrashNote::read(lease).unwrap_or_default(), NodeLease::from(lease));
    agent.crash_loop.init_from(&lease, note, agent.boot);
    agent.lease_version.replace(Some(lease.resource_version.clone()));
    lease
}

/// Patches the promise and the report into the Lease, and tries again after each conflict.
///
/// The patch names a resourceVersion, so a request that was abandoned cannot overwrite a later one.
async fn write(
    agent: &Agent,
    promise: &LeaseRecord,
    mut report: Report,
    note: CrashNote,
    info: &AgentInfo,
) -> kube::Result<NodeLease> {
    let (leases, name) =
        (agent.api.namespaced::<Lenient<Lease>>(&agent.options.namespace), &agent.options.node_name);
    report.findings = agent.findings.borrow().clone();
    loop {
        let known_version = agent.lease_version.borrow().clone();
        let version = match known_version {
            Some(version) => version,
            None => decode_and_remember(agent, &read_or_create(agent, &leases, name).await?).resource_version,
        };
        // The count of crashes is known only once the Lease has been read, so it is filled in here.
        report.crashes = agent.crash_loop.report(report.crashes.shaky, report.watchdog.as_ref());
        let patch = Patch::Merge(heartbeat_patch(agent, &version, promise, &report, note, info));
        match leases.patch(name, &PatchParams::default(), &patch).await.and_then(Lenient::into_result) {
            // Forget the version that conflicted. If the watch has already brought a newer one, keep that,
            // which saves a request.
            Err(kube::Error::Api(status)) if status.code == 409 => {
                agent.lease_version.borrow_mut().take_if(|known| *known == version);
            }
            result => return result.map(|lease| decode_and_remember(agent, &lease)),
        }
    }
}

/// Reads the Lease. A standalone agent has no operator to create it, so it creates a missing one.
///
/// The read is an empty patch, because patches go through the agents' own queue in the API server.
/// GETs are kept out of that queue, since observers would fill it when many nodes die.
async fn read_or_create(agent: &Agent, leases: &Api<Lenient<Lease>>, name: &str) -> kube::Result<Lease> {
    match leases.patch(name, &PatchParams::default(), &Patch::Merge(json!({}))).await {
        Err(kube::Error::Api(status)) if status.code == 404 && agent.options.is_standalone() => {
            let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
            leases.create(&PostParams::default(), &Lease { metadata, spec: None }.into()).await?.into_result()
        }
        result => result?.into_result(),
    }
}

/// The report's annotation, with the fields that the first release's [`Report`] lacks.
#[derive(Serialize)]
struct FullReport<'a> {
    #[serde(flatten)]
    report: &'a Report,
    #[serde(flatten)]
    capabilities: Capabilities,
    #[serde(flatten)]
    note: CrashNote,
    #[serde(flatten)]
    reset: ResetNotice,
    #[serde(flatten)]
    info: &'a AgentInfo,
    #[serde(flatten)]
    last_boot: LastBootReport,
    #[serde(flatten)]
    silences: Option<Silences>,
    peers: PeerReport,
}

fn heartbeat_patch(
    agent: &Agent,
    version: &str,
    promise: &LeaseRecord,
    report: &Report,
    note: CrashNote,
    info: &AgentInfo,
) -> Value {
    let mut capabilities = Capabilities::default();
    capabilities.can_hand_over = true;
    let (last_boot, silences) = (agent.boot_history.report(), agent.silences.borrow().clone());
    let (reset, peers) = (agent.reset_notice.get(), agent.peers.report());
    let mut full = FullReport { report, capabilities, note, reset, info, last_boot, silences, peers };
    let mut report = record::encode(&full);
    // A report that is too long would count as missing, and these two lists are only for information.
    if report.len() > record::MAX_BYTES {
        full.silences = None;
        full.peers.unproven.clear();
        report = record::encode(&full);
    }
    json!({
        "metadata": {
            "resourceVersion": version,
            "annotations": { LeasePromise::KEY: promise.encode(), Report::KEY: report },
        },
        // These fields are for `kubectl get lease` and the incident records. No decision reads them.
        "spec": { "holderIdentity": agent.boot, "renewTime": MicroTime(jiff::Timestamp::now()) },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each part is decoded by its own reader, so a field that is renamed, retyped or moved changes the result.
    #[test]
    fn a_full_report_keeps_its_bytes() {
        let golden = include_str!("../tests/golden/full-report.json").trim();
        let mut lease = Lease::default();
        lease.metadata.annotations = Some([(Report::KEY.into(), golden.into())].into());
        let full = FullReport {
            report: &Report::read(&lease).unwrap(),
            capabilities: Capabilities::read(&lease).unwrap(),
            note: CrashNote::read(&lease).unwrap(),
            reset: ResetNotice::read(&lease).unwrap(),
            info: &AgentInfo::read(&lease).unwrap(),
            last_boot: LastBootReport::read(&lease).unwrap(),
            silences: Silences::read(&lease),
            peers: sbd_api::peers::NodePeers::read(&lease).report.unwrap(),
        };
        assert_eq!(record::encode(&full), golden);
    }
}
