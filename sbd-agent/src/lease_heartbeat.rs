//! This node's Lease rounds (N1): a compare-and-swap, whose reply carries any order.

use crate::Agent;
use crate::watchdog_loop::Input;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use sbd_api::lease::{Annotation, NodeLease, Report};
use sbd_protocol::node::{LEASE_DEADLINE, RoundFailed};
use sbd_protocol::{LeasePromise, State};
use sbd_service::{Hedge, clock};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::sync::mpsc::UnboundedReceiver;

/// One round, as the watchdog's thread asks for it.
pub struct Round {
    pub promise: LeasePromise,
    pub report: Report,
    /// How long it may take in all.
    pub limit: Duration,
}

pub async fn make_rounds(agent: &Agent, mut inbox: UnboundedReceiver<Round>) {
    let (options, mut was_failing) = (&agent.options, false);
    let retry_deadline = match options.is_standalone() {
        true => options
            .standalone
            .api_timeout
            .min(Duration::from_secs(options.standalone.timeout_seconds.unsigned_abs().into()) / 6),
        false => LEASE_DEADLINE,
    };
    let mut latency = Duration::ZERO;
    while let Some(Round { promise, report, limit }) = inbox.recv().await {
        let (begun, hedge) = (clock::now(), Hedge { after: retry_deadline + latency, retry_deadline, limit });
        let result = agent.api.call_hedged(hedge, || write(agent, &promise, report.clone())).await;
        // While every write is slow, a second request would only add to the load.
        latency = if result.is_ok() { clock::now().since(begun).min(limit / 2) } else { Duration::ZERO };
        match (&result, std::mem::replace(&mut was_failing, result.is_err())) {
            (Err(error), false) => tracing::warn!(%error, "cannot renew the Lease"),
            (Ok(_), true) => tracing::info!("the Lease is renewed again"),
            _ => {}
        }
        match &result {
            Ok(_) => agent.is_armed.set(promise.promise.state == State::Armed),
            Err(error) if error.is_overload() => agent.send(Input::Overload),
            Err(error) if error.is_not_found() => drop(agent.lease_version.take()),
            Err(_) => {}
        }
        agent.send(Input::LeaseRound(result.map(|lease| lease.order).map_err(|_| RoundFailed)));
    }
}

/// Takes note of our Lease, wherever it was read.
pub fn saw(agent: &Agent, lease: &Lease) -> NodeLease {
    let lease = NodeLease::from(lease);
    agent.crashes.learn(&lease, agent.boot);
    agent.lease_version.replace(Some(lease.resource_version.clone()));
    lease
}

/// The resourceVersion keeps a round that was given up from landing over a later one.
async fn write(agent: &Agent, promise: &LeasePromise, mut report: Report) -> kube::Result<NodeLease> {
    let (leases, name) = (agent.api.namespaced::<Lease>(&agent.options.namespace), &agent.options.node_name);
    report.findings = agent.findings.borrow().clone();
    loop {
        let known = agent.lease_version.borrow().clone();
        let version = match known {
            Some(version) => version,
            None => saw(agent, &find(agent, &leases, name).await?).resource_version,
        };
        report.crashes = agent.crashes.report(report.crashes.shaky);
        match leases
            .patch(name, &PatchParams::default(), &Patch::Merge(patch(&version, promise, &report)))
            .await
        {
            // The watch may have brought the newer version already, which saves a write to find it.
            Err(kube::Error::Api(status)) if status.code == 409 => {
                agent.lease_version.borrow_mut().take_if(|known| *known == version);
            }
            result => return result.map(|lease| saw(agent, &lease)),
        }
    }
}

/// Reads with an empty patch, which has a place in the agents' own queue. A GET has none, or observers
/// would fill that queue when many nodes die. With no operator, the agent makes its own Lease.
async fn find(agent: &Agent, leases: &Api<Lease>, name: &str) -> kube::Result<Lease> {
    match leases.patch(name, &PatchParams::default(), &Patch::Merge(json!({}))).await {
        Err(kube::Error::Api(status)) if status.code == 404 && agent.options.is_standalone() => {
            let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
            leases.create(&PostParams::default(), &Lease { metadata, spec: None }).await
        }
        result => result,
    }
}

fn patch(version: &str, promise: &LeasePromise, report: &Report) -> Value {
    json!({
        "metadata": {
            "resourceVersion": version,
            "annotations": { LeasePromise::KEY: promise.encode(), Report::KEY: report.encode() },
        },
        // For `kubectl get lease`. Nothing reads these.
        "spec": { "holderIdentity": promise.promise.boot, "renewTime": MicroTime(jiff::Timestamp::now()) },
    })
}
