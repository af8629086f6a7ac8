//! The observer's writes to remediations: it creates one for a dead node, and records a proof or the
//! time of a poison pill in a status.

use super::Driver;
use crate::witness_names;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use sbd_api::conditions::{self, ConditionUpdate, FENCING_SUCCEEDED};
use sbd_api::remediation::{Evidence, EvidenceKind, RemediationStatus};
use sbd_api::{StorageBasedRemediation as Remediation, format_duration};
use sbd_protocol::observer::{Proof, RemediationKey, RemediationView};
use sbd_protocol::{BootId, State, Time, WitnessSet};
use sbd_service::{ApiError, Lenient, ObjectKey, clock};
use serde_json::{Map, json};

/// A remediation with one of these reasons will never release its node, whatever the evidence.
const REJECTED: [&str; 5] = ["UnknownNode", "NoBootId", "WrongBoot", "NodeGone", "TooManyRemediations"];

/// Returns what the observer needs of a remediation. Returns `None` if it can take no evidence, because it
/// does not ask for fencing, is being deleted, was rejected, or names no boot yet.
pub fn to_view(remediation: &Remediation) -> Option<RemediationView> {
    let no_status = RemediationStatus::default();
    let status = remediation.status.as_ref().unwrap_or(&no_status);
    let is_rejected = status.reason.as_deref().is_some_and(|reason| REJECTED.contains(&reason));
    let is_open = remediation.is_fence() && remediation.metadata.deletion_timestamp.is_none() && !is_rejected;
    Some(RemediationView {
        node: remediation.node_name().into(),
        boot: remediation.boot().filter(|_| is_open)?,
        lacks_proof: status.evidence.is_none(),
        lacks_pill_time: status.ordered_at.is_some() && status.pill_written_at.is_none(),
    })
}

/// Creates a passive remediation for a dead boot, unless another observer has, and records the proof in it.
/// A passive remediation releases a dead node's workloads, and never resets a live node.
pub async fn create_passive(
    driver @ Driver { agent, .. }: &Driver<'_>,
    node: &str,
    boot: BootId,
) -> Result<(), ApiError> {
    let (api, namespace) = (&agent.api, &agent.options.namespace);
    // `true` says that the death is proven, which makes the remediation passive.
    let remediation = Remediation::automatic(node, boot, true);
    let remediation = Lenient::from(remediation);
    match api.call(api.namespaced(namespace).create(&PostParams::default(), &remediation)).await {
        Ok(Lenient { object: Ok(created), .. }) => record_in(driver, created).await,
        Err(error) if !error.is_conflict() => Err(error),
        _ => record_evidence(driver, &(namespace.clone(), remediation.name_any())).await,
    }
}

/// Reads a remediation, and writes the observer's new evidence into its status.
pub async fn record_evidence(
    driver: &Driver<'_>,
    (namespace, name): &RemediationKey,
) -> Result<(), ApiError> {
    let api = &driver.agent.api;
    match api.get(api.namespaced::<Remediation>(namespace), name).await? {
        Some(remediation) => record_in(driver, remediation).await,
        None => Ok(()),
    }
}

/// The write is a compare-and-swap, so the first observer wins.
async fn record_in(
    Driver { agent, observer, last_heard, .. }: &Driver<'_>,
    remediation: Remediation,
) -> Result<(), ApiError> {
    let (api, ObjectKey { namespace, name }) = (&agent.api, &ObjectKey::of(&remediation));
    let Some(new) = to_view(&remediation).and_then(|view| observer.borrow().new_evidence(&view)) else {
        return Ok(());
    };
    let mut status = Map::new();
    status.extend(new.pill_written_at.map(|time| ("pillWrittenAt".into(), json!(wall_time(time)))));
    if let Some((proof, proven_at)) = new.proof {
        let witnesses = observer.borrow().witnesses_of(&proof.promise.node).cloned().unwrap_or_default();
        let mut evidence = describe(&proof, &witnesses, wall_time(proven_at), &agent.options.node_name);
        // The proof's timer may have started long after the last heartbeat, as after an outage of the storage.
        let last_heard = last_heard.borrow().of(&proof.promise.node, proof.boot());
        evidence.silent_since = last_heard.map(MicroTime).or(evidence.silent_since);
        let mut conditions = remediation.status.unwrap_or_default().conditions;
        // A proof sets the condition to `True`.
        let update = ConditionUpdate::new(true, evidence.kind.as_str(), &evidence.detail);
        conditions::set(
            &mut conditions,
            FENCING_SUCCEEDED,
            update,
            remediation.metadata.generation,
            evidence.proven_at.0,
        );
        status.extend([("evidence".into(), json!(evidence)), ("conditions".into(), json!(conditions))]);
    }
    let patch =
        json!({ "metadata": { "resourceVersion": remediation.metadata.resource_version }, "status": status });
    let remediations = api.namespaced::<Lenient<Remediation>>(namespace);
    api.call(remediations.patch_status(name, &PatchParams::default(), &Patch::Merge(patch))).await.map(drop)
}

/// Converts a past reading of the monotonic clock to the time of day.
fn wall_time(time: Time) -> MicroTime {
    MicroTime(Timestamp::now().checked_sub(clock::now().since(time)).unwrap_or_default())
}

/// Turns a proof into the evidence that a status shows.
fn describe(proof: &Proof, witnesses: &WitnessSet, proven_at: MicroTime, observer: &str) -> Evidence {
    let (node, bound, silence) =
        (&proof.promise.node, format_duration(proof.promise.bound), format_duration(proof.silence));
    let witnesses = witness_names::list(proof.promise.seat, witnesses, "or");
    let (kind, detail) = if proof.promise.state == State::Dying {
        let what = "acknowledged the reset and stopped feeding its watchdog";
        (
            EvidenceKind::LastWords,
            format!("{node} {what}, which was set to {bound}, and was then silent for {silence}"),
        )
    } else {
        (
            EvidenceKind::Silence,
            format!("{node} sent no heartbeat to {witnesses} for {silence}, so its watchdog has reset it"),
        )
    };
    Evidence {
        kind,
        boot_id: proof.boot().to_string(),
        observer: Some(observer.into()),
        detail,
        silent_since: proven_at.0.checked_sub(proof.silence).ok().map(MicroTime),
        proven_at,
    }
}
