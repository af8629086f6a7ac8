//! The SBDConfig controller. For each config, it creates the PersistentVolumeClaim that holds the SBD
//! device and the agents' DaemonSet, and writes the status. It also keeps the Secret with the peers' keys.

mod claim;
mod context;
mod daemon_set;
mod detect_only;
mod key_rotation;
mod peer_keys;
mod peers;
mod status;

pub use context::Context;
pub use daemon_set::AGENT_SELECTOR;

use crate::cluster::FleetHealth;
use crate::common::{ApiResult, EventType, Events, Task};
use crate::reasons::Reason;
use claim::Plan;
use daemon_set::Inputs;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Resource;
use kube::api::{DeleteParams, Patch, PatchParams};
use sbd_api::conditions::{self, ConditionUpdate, PEER_KEY_READY, PEERS_READY};
use sbd_api::conditions::{POWER_FENCING_READY, READY, SHARED_STORAGE_READY, STORM};
use sbd_api::config::SBDConfigStatus;
use sbd_api::peers::PeerProblem;
use sbd_api::protection::Cause;
use sbd_api::{AgentReason, SBDConfig};
use sbd_protocol::Time;
use sbd_service::{ApiError, ObjectKey};
use std::collections::BTreeMap;
use std::time::Duration;

/// Every agent is sent each version of its config. So the more nodes a config has, the less often its
/// status is written. Otherwise the traffic of a rollout would grow with the square of their number.
const PAUSE_PER_NODE: Duration = Duration::from_millis(10);

/// What the controller remembers between passes.
#[derive(Default)]
pub struct Controller {
    /// What was last applied to each DaemonSet, and the generation that resulted.
    applied: BTreeMap<String, (serde_json::Value, Option<i64>)>,
    status_written_at: BTreeMap<ObjectKey, Time>,
    /// The status that was last written to each config, and the version that resulted. An older CRD drops the
    /// fields that it does not know, and the same status must not be written again for that.
    written: BTreeMap<ObjectKey, (SBDConfigStatus, Option<String>)>,
    /// The PeerKeyReady condition of this pass, which all configs with `peerWitness` share.
    key_ready: Option<ConditionUpdate>,
}

impl Controller {
    /// Reconciles every config.
    pub async fn reconcile(&mut self, ctx: &Context<'_>, health: &FleetHealth) {
        let keys: Vec<_> = ctx.cache.borrow().configs.keys().cloned().collect();
        self.applied.retain(|name, _| ctx.cache.borrow().daemon_sets.contains_key(name));
        self.status_written_at.retain(|key, _| keys.contains(key));
        self.written.retain(|key, _| keys.contains(key));
        // A pod that starts after the Secret exists has its key at once.
        self.key_ready = peer_keys::reconcile(ctx, health).await;
        for key in &keys {
            ctx.api.reconcile(Task::Config, &key.name, self.reconcile_one(ctx, health, key)).await;
        }
    }

    /// Deploys the agents, and then writes the status, even if the deployment failed.
    async fn reconcile_one(&mut self, ctx: &Context<'_>, health: &FleetHealth, key: &ObjectKey) -> ApiResult {
        let deployed = self.deploy(ctx, key).await;
        if let Err(error) = &deployed {
            ctx.api.note_failure(Task::Config, &key.name, error);
        }
        let refusal =
            deployed.err().filter(|error| matches!(error, ApiError::Refused(_)) && !error.is_conflict());
        let (mut config, new) = match ctx.cache.borrow().configs.get(key) {
            Some(Some(view)) => {
                (view.config.clone(), status::render(ctx, health, view, refusal, self.key_ready.as_ref()))
            }
            // The config was deleted, or cannot be decoded.
            _ => return Ok(()),
        };
        let is_written =
            |(status, version): &(_, _)| (status, version) == (&new, &config.metadata.resource_version);
        let is_changed =
            config.status.as_ref() != Some(&new) && !self.written.get(key).is_some_and(is_written);
        let old = config.status.replace(new.clone()).unwrap_or_default();
        let nodes = health.groups.get(&key.name).map_or(0, |group| group.members.len());
        let written_at = self.status_written_at.entry(key.clone()).or_default();
        if is_changed && is_due(&old, &new, nodes, health.assessed_at.since(*written_at)) {
            *written_at = health.assessed_at;
            let stored = ctx.api.replace_status(&config).await?;
            emit_events(ctx.events, &config, &old, &new);
            self.written.insert(key.clone(), (new, stored.metadata.resource_version));
        }
        Ok(())
    }

    /// Creates the claim, applies the DaemonSet, and deletes a claim that is no longer used. If the config
    /// is invalid, or its new storage is not available, its agents stay as they are.
    async fn deploy(&mut self, ctx @ Context { api, cache, .. }: &Context<'_>, key: &ObjectKey) -> ApiResult {
        let (config, plan) = {
            let cluster = cache.borrow();
            let view = cluster.config(&key.name).filter(|_| key.namespace == cluster.namespace);
            let Some((view, effective)) = view.zip(cluster.effective(&key.name)) else { return Ok(()) };
            (view.config.clone(), claim::plan(&cluster, &view.config, effective))
        };
        let claim = match &plan {
            Plan::Create(claim) => return api.create(api.ours(), claim).await.map(drop),
            Plan::Wait(_) => return Ok(()),
            Plan::Use(claim) => Some(claim),
            Plan::NoStorage => None,
        };
        let (name, defaults) = (daemon_set::name(&config), ctx.own_pod.defaults(api).await?);
        let can_surge = daemon_set::can_surge(&cache.borrow(), &config, ctx.options);
        let annotations = daemon_set::template_annotations(cache.borrow().daemon_sets.get(&name));
        let inputs =
            Inputs { config: &config, claim, defaults, options: ctx.options, can_surge, annotations };
        let wanted = daemon_set::render(&inputs);
        let generation = cache.borrow().daemon_sets.get(&name).and_then(|found| found.metadata.generation);
        // Apply only if what is wanted has changed, or someone else has edited the DaemonSet.
        if self.applied.get(&name).is_none_or(|last| (&last.0, last.1) != (&wanted, generation)) {
            let (params, patch) = (PatchParams::apply("sbd-operator").force(), Patch::Apply(&wanted));
            let applied = api.call(api.ours::<DaemonSet>().patch(&name, &params, &patch)).await?;
            self.applied.insert(name, (wanted, applied.metadata.generation));
        }
        let Some(unused) = claim::unused(&cache.borrow(), &config, claim) else { return Ok(()) };
        api.delete(api.ours::<PersistentVolumeClaim>(), &unused, &DeleteParams::default()).await
    }
}

/// Whether to write a changed status now. A change that a person waits for, that the agents act on, or that
/// the operator reads back, is due at once. Any other waits for [`PAUSE_PER_NODE`] times the number of nodes.
fn is_due(old: &SBDConfigStatus, new: &SBDConfigStatus, nodes: usize, waited: Duration) -> bool {
    let urgent_fields = |status: &SBDConfigStatus| {
        let detected = status.detection.as_ref().map(|detection| detection.would_have_fenced.clone());
        let is_storm = conditions::is_true(&status.conditions, STORM);
        (status.observed_generation, status.device_uuid.clone(), is_storm, detected)
    };
    urgent_fields(old) != urgent_fields(new)
        || old.peers != new.peers
        || waited >= PAUSE_PER_NODE.mul_f64(nodes as f64)
}

/// Emits an Event for each condition whose reason has changed, and for each node that detect-only mode
/// newly lists as one that would have been fenced.
fn emit_events(events: &Events, config: &SBDConfig, old: &SBDConfigStatus, new: &SBDConfigStatus) {
    let mut last_message = None;
    for kind in [READY, SHARED_STORAGE_READY, POWER_FENCING_READY, PEER_KEY_READY, PEERS_READY, STORM] {
        let Some(condition) = conditions::find(&new.conditions, kind) else { continue };
        let good = if kind == STORM { "False" } else { "True" };
        let (before, is_good) = (conditions::find(&old.conditions, kind), condition.status == good);
        // The steps of an ordinary start get no Event, unless they end a good state.
        let is_news = before.map_or(!is_good, |before| before.reason != condition.reason)
            && (!is_startup_step(&condition.reason) || before.is_some_and(|before| before.status == good));
        // Every change of peers passes through this reason.
        let is_news = is_news && condition.reason != PeerProblem::Connecting.as_str();
        // Ready often repeats the message of another condition, and one Event is enough for both.
        if is_news && last_message != Some(&condition.message) {
            last_message = Some(&condition.message);
            let type_ = if is_good { EventType::Normal } else { EventType::Warning };
            events.emit(config.object_ref(&()), type_, &condition.reason, &condition.message);
        }
    }
    let [known, found] = [old, new].map(|status| status.detection.clone().unwrap_or_default());
    for entry in found.would_have_fenced.iter().filter(|entry| !known.would_have_fenced.contains(entry)) {
        events.emit(config.object_ref(&()), EventType::Warning, Reason::WouldHaveFenced.as_str(), entry);
    }
}

/// Whether a new config ordinarily passes through this reason on its way to Ready.
fn is_startup_step(reason: &str) -> bool {
    use AgentReason::{Arming, AwaitingDevice, AwaitingLease, AwaitingObserver};
    matches!(AgentReason::parse(reason), Some(AwaitingLease | AwaitingDevice | AwaitingObserver | Arming))
        || matches!(Cause::parse(reason), Some(Cause::Unchecked | Cause::NoAgent | Cause::NoObserver))
        || matches!(
            Reason::parse(reason),
            Some(Reason::ClaimNotBound | Reason::Formatting | Reason::TooFewPeers)
        )
}

#[cfg(test)]
mod tests {
    use super::*;
    use sbd_api::config::{Detection, PeerStatus};

    #[test]
    fn the_status_of_a_large_config_waits_unless_it_answers_an_edit_or_holds_a_finding() {
        let old = SBDConfigStatus::default();
        let edited = SBDConfigStatus { observed_generation: Some(2), ..old.clone() };
        let detection = Detection { would_have_fenced: vec!["a".into()], ..Detection::default() };
        let found = SBDConfigStatus { detection: Some(detection), ..old.clone() };
        let is_due = |new, nodes, seconds| is_due(&old, new, nodes, Duration::from_secs(seconds));
        assert_eq!([is_due(&old, 3, 1), is_due(&old, 1000, 9), is_due(&old, 1000, 10)], [true, false, true]);
        assert!(is_due(&edited, 1000, 0) && is_due(&found, 1000, 0));
        let peer = PeerStatus { node: "a".into(), boot_id: String::new(), address: String::new() };
        assert!(super::is_due(
            &old,
            &SBDConfigStatus { peers: vec![peer], ..old.clone() },
            1000,
            Duration::ZERO
        ));
    }
}
