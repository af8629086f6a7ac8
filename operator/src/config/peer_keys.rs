//! Creates, repairs and rotates the Secret with the peers' keys, and makes the PeerKeyReady condition.

use super::context::Context;
use super::key_rotation::{self, Change, KEY_BYTES, Step};
use crate::cluster::{Cluster, FleetHealth, list_names};
use crate::common::{ApiResult, EventType, Task};
use crate::reasons::Reason;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Resource, ResourceExt};
use sbd_api::conditions::ConditionUpdate;
use sbd_api::names::ROTATE_KEY;
use sbd_api::peers::{KEY_FILE, KEY_SECRET};
use sbd_protocol::record;
use serde_json::json;

/// Takes the next step on the Secret, and returns the PeerKeyReady condition. It does nothing unless a config has
/// `peerWitness`.
pub async fn reconcile(ctx: &Context<'_>, health: &FleetHealth) -> Option<ConditionUpdate> {
    if !ctx.cache.borrow().valid_configs().any(|view| view.config.spec.peer_witness) {
        ctx.cache.borrow_mut().key_secret.trust_stored();
        return None;
    }
    let failed = |problem: &dyn std::fmt::Display| {
        let message = format!("the operator cannot write the Secret {KEY_SECRET}: {problem}");
        Some(Reason::KeyWriteFailed.condition(false, message))
    };
    let step = key_rotation::next_step(&ctx.cache.borrow(), health);
    if matches!(step, Step::Write(_)) {
        let mut random = [0; KEY_BYTES];
        if let Err(error) = getrandom::fill(&mut random) {
            return failed(&format!("the system gives no random bytes for a key: {error}"));
        }
        match write(ctx, health, random).await {
            Err(error) if !error.is_conflict() => {
                ctx.api.note_failure(Task::Config, KEY_SECRET, &error);
                return failed(&error);
            }
            Ok(()) | Err(_) => {}
        }
    }
    Some(condition(&ctx.cache.borrow(), health))
}

/// Reads the Secret, decides again from that version, and replaces it only if it is still the same.
async fn write(
    ctx @ Context { api, cache, .. }: &Context<'_>,
    health: &FleetHealth,
    random: [u8; KEY_BYTES],
) -> ApiResult {
    let found = api.get(api.ours::<Secret>(), KEY_SECRET).await?;
    let secret = if let Some(secret) = found { secret } else { create_empty(ctx).await? };
    cache.borrow_mut().key_secret.see(Some(&secret));
    let Step::Write(change) = key_rotation::next_step(&cache.borrow(), health) else { return Ok(()) };
    let ring = change.ring(random);
    let annotations = match change {
        Change::Restore(_) => json!({ ROTATE_KEY: "true" }),
        Change::Create(_) | Change::AddKey(_) => json!({ ROTATE_KEY: null }),
        Change::SendWithNewKey(_) | Change::DropOldKeys(_) => json!({}),
    };
    let patch = json!({
        "metadata": { "resourceVersion": secret.resource_version(), "annotations": annotations },
        "data": { KEY_FILE: ByteString(record::encode(&ring).into_bytes()) },
    });
    let written = api.merge(api.ours::<Secret>(), KEY_SECRET, patch).await?;
    cache.borrow_mut().key_secret.see(Some(&written));
    tracing::info!(generation = ring.generation, keys = ring.keys.len(), "wrote the peers' keys");
    report_repair(ctx, &change);
    Ok(())
}

/// RBAC can limit a create to one name only if it is a server-side apply. That would overwrite keys that another
/// replica has just written, so it applies none.
async fn create_empty(Context { api, .. }: &Context<'_>) -> ApiResult<Secret> {
    let metadata =
        json!({ "name": KEY_SECRET, "labels": { "app.kubernetes.io/managed-by": "sbd-operator" } });
    let patch = Patch::Apply(json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata }));
    api.call(api.ours::<Secret>().patch(KEY_SECRET, &PatchParams::apply("sbd-operator").force(), &patch))
        .await
}

fn report_repair(ctx: &Context<'_>, change: &Change) {
    let repair = match change {
        Change::Restore(_) => "The operator has put the agents' key back, and now rotates it",
        Change::Create(Some(_)) => {
            "The operator has made a new key. Until each agent has it, some nodes rely only on their other witnesses"
        }
        Change::Create(None) | Change::AddKey(_) | Change::SendWithNewKey(_) | Change::DropOldKeys(_) => {
            return;
        }
    };
    let note = format!("The Secret {KEY_SECRET} was deleted or damaged. {repair}");
    for view in ctx.cache.borrow().valid_configs().filter(|view| view.config.spec.peer_witness) {
        ctx.events.emit(view.config.object_ref(&()), EventType::Warning, Reason::KeyRepaired.as_str(), &note);
    }
}

fn condition(cluster: &Cluster, health: &FleetHealth) -> ConditionUpdate {
    let ring = cluster.key_secret.newest.as_ref();
    let generation = ring.map_or(0, |ring| ring.generation);
    let is_requested = cluster.key_secret.stored.as_ref().is_some_and(|stored| stored.is_rotation_requested);
    let if_off = "If a node is off and cannot be proven dead, run `sbdctl confirm NODE`";
    match key_rotation::next_step(cluster, health) {
        Step::Done => Reason::KeyInUse
            .condition(true, format!("the Secret {KEY_SECRET} has one key, in generation {generation}")),
        Step::Write(_) => Reason::KeyRotating.condition(false, format!("writing the Secret {KEY_SECRET}")),
        Step::AwaitAgents(nodes) => {
            let next = match ring.filter(|ring| ring.keys.len() > 1) {
                None if is_requested => "a new key is added",
                None => "the change of keys is complete",
                Some(ring) if key_rotation::sends_with_newest(ring) => "the old key is removed",
                Some(_) => "the agents send with the new key",
            };
            let nodes = list_names(&nodes);
            let message = format!(
                "waiting for {nodes} to report generation {generation} of the keys, before {next}. A kubelet can take 90s to update a Secret. {if_off}"
            );
            Reason::KeyRotating.condition(false, message)
        }
        Step::AwaitCutOffNodes(nodes) => {
            let nodes = list_names(&nodes);
            let message = format!(
                "the Secret {KEY_SECRET} was deleted or damaged. A new key could reset a node that only its peers hear, so it waits until the API hears {nodes}. {if_off}"
            );
            Reason::KeyLost.condition(false, message)
        }
    }
}
