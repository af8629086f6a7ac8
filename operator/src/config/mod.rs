//! Makes each SBDConfig's claim and DaemonSet, and writes its status.

mod claim;
mod daemon_set;
mod detection;
mod no_leader;
mod status;

pub use daemon_set::AGENT_SELECTOR;
pub use no_leader::report_no_leader;

use crate::Operator;
use crate::cluster::{Census, Gap};
use claim::Plan;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Resource, ResourceExt};
use kube_runtime::events::EventType;
use sbd_api::SBDConfig;
use sbd_api::conditions::{self, POWER_FENCING_READY, READY, SHARED_STORAGE_READY, STORM};
use sbd_api::config::SBDConfigStatus;
use sbd_protocol::Time;
use sbd_service::{ApiError, Key};
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;

/// Every agent is sent each version of its config. So its status is written less often the more
/// nodes it has, or a rollout's traffic would grow with the square of their number.
const PAUSE_PER_NODE: Duration = Duration::from_millis(10);

const PASSING: [&str; 9] = [
    Gap::UNCHECKED,
    "ClaimNotBound",
    "NoAgent",
    "AwaitingLease",
    "AwaitingDevice",
    "Formatting",
    "AwaitingObserver",
    "Arming",
    "NoObserver",
];

#[derive(Default)]
pub struct Controller {
    /// What was last applied to each DaemonSet, and the generation that it gave.
    applied: BTreeMap<String, (Value, Option<i64>)>,
    /// When each config's status was last written.
    written: BTreeMap<Key, Time>,
}

impl Controller {
    pub async fn reconcile(&mut self, operator: &Operator, census: &Census) {
        let keys: Vec<_> = operator.cluster.borrow().configs.keys().cloned().collect();
        self.applied.retain(|name, _| operator.cluster.borrow().daemon_sets.contains_key(name));
        self.written.retain(|key, _| keys.contains(key));
        for key in keys {
            let provided = self.provide(operator, &key).await;
            let last = self.written.entry(key.clone()).or_default();
            let written = write_status(operator, census, &key, provided.as_ref().err(), last).await;
            for error in [provided, written].into_iter().filter_map(Result::err) {
                operator.note_failure("config", &key.name, &error);
            }
        }
    }

    /// A config that is invalid, or whose new storage is not to be had, leaves its agents as they are.
    async fn provide(&mut self, operator: &Operator, key: &Key) -> Result<(), ApiError> {
        let found = {
            let cluster = operator.cluster.borrow();
            let view = cluster.config(&key.name).filter(|_| key.namespace == cluster.namespace);
            view.and_then(|view| Some((view.config.clone(), claim::plan(&cluster, view)?)))
        };
        let Some((config, plan)) = found else { return Ok(()) };
        let claims = operator.api.namespaced::<PersistentVolumeClaim>(&key.namespace);
        let claim = match &plan {
            Plan::Create(claim) => {
                return operator.api.call(claims.create(&PostParams::default(), claim)).await.map(drop);
            }
            Plan::Wait(_) => return Ok(()),
            Plan::Use(claim) => Some(claim),
            Plan::Without => None,
        };
        self.apply_daemon_set(operator, &config, claim).await?;
        let spent = claim::spent(&operator.cluster.borrow(), &config, claim);
        match spent {
            Some(name) => operator.api.call(claims.delete(&name, &DeleteParams::default())).await.map(drop),
            None => Ok(()),
        }
    }

    async fn apply_daemon_set(
        &mut self,
        operator: &Operator,
        config: &SBDConfig,
        claim: Option<&PersistentVolumeClaim>,
    ) -> Result<(), ApiError> {
        let origin = operator.origin().await?;
        let (name, wanted) =
            (daemon_set::name(config), daemon_set::render(config, claim, origin, &operator.options));
        let generation =
            operator.cluster.borrow().daemon_sets.get(&name).and_then(|it| it.metadata.generation);
        if self.applied.get(&name).is_none_or(|applied| (&applied.0, applied.1) != (&wanted, generation)) {
            let (api, params) = (
                operator.api.namespaced::<DaemonSet>(&operator.options.namespace),
                PatchParams::apply("sbd-operator").force(),
            );
            let applied = operator.api.call(api.patch(&name, &params, &Patch::Apply(&wanted))).await?;
            self.applied.insert(name, (wanted, applied.metadata.generation));
        }
        Ok(())
    }
}

async fn write_status(
    operator: &Operator,
    census: &Census,
    key: &Key,
    failure: Option<&ApiError>,
    last: &mut Time,
) -> Result<(), ApiError> {
    let found = {
        let cluster = operator.cluster.borrow();
        let refusal = failure
            .filter(|it| matches!(it, ApiError::Refused(_)) && !it.is_conflict())
            .map(ToString::to_string);
        let view = cluster.configs.get(key).and_then(Option::as_ref);
        view.map(|view| (view.config.clone(), status::render(operator, &cluster, census, view, refusal)))
    };
    let Some((mut config, new)) = found.filter(|(config, new)| config.status.as_ref() != Some(new)) else {
        return Ok(());
    };
    let old = config.status.replace(new.clone()).unwrap_or_default();
    let nodes = census.groups.get(&key.name).map_or(0, |it| it.members.len());
    if !is_due(&old, &new, nodes, census.taken.since(*last)) {
        return Ok(());
    }
    *last = census.taken;
    let configs = operator.api.namespaced::<SBDConfig>(&key.namespace);
    operator.api.call(configs.replace_status(&config.name_any(), &PostParams::default(), &config)).await?;
    announce(operator, &config, &old, &new);
    Ok(())
}

/// What a person waits for, or the operator itself reads back, is due at once.
fn is_due(old: &SBDConfigStatus, new: &SBDConfigStatus, nodes: usize, waited: Duration) -> bool {
    let gist = |it: &SBDConfigStatus| {
        let findings = it.detection.as_ref().map(|it| it.would_have_fenced.clone());
        (it.observed_generation, it.device_uuid.clone(), conditions::is_true(&it.conditions, STORM), findings)
    };
    gist(old) != gist(new) || waited >= PAUSE_PER_NODE.mul_f64(nodes as f64)
}

fn announce(operator: &Operator, config: &SBDConfig, old: &SBDConfigStatus, new: &SBDConfigStatus) {
    let mut last = None;
    for (kind, good) in
        [(READY, "True"), (SHARED_STORAGE_READY, "True"), (POWER_FENCING_READY, "True"), (STORM, "False")]
    {
        let Some(condition) = conditions::find(&new.conditions, kind) else { continue };
        let (before, is_good) = (conditions::find(&old.conditions, kind), condition.status == good);
        // The steps of an ordinary start are no news, unless they end a good state.
        let is_news = before.map_or(!is_good, |before| before.reason != condition.reason)
            && (!PASSING.contains(&&*condition.reason) || before.is_some_and(|before| before.status == good));
        if is_news && last.replace(&condition.message) != Some(&condition.message) {
            let type_ = if is_good { EventType::Normal } else { EventType::Warning };
            operator.events.emit(config.object_ref(&()), type_, &condition.reason, &condition.message);
        }
    }
    let seen = |status: &SBDConfigStatus| status.detection.clone().unwrap_or_default().would_have_fenced;
    for entry in seen(new).iter().filter(|entry| !seen(old).contains(entry)) {
        operator.events.emit(config.object_ref(&()), EventType::Warning, "WouldHaveFenced", entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sbd_api::config::Detection;

    #[test]
    fn the_status_of_a_large_config_waits_unless_it_answers_an_edit_or_holds_a_finding() {
        let old = SBDConfigStatus::default();
        let edited = SBDConfigStatus { observed_generation: Some(2), ..old.clone() };
        let detection = Detection { would_have_fenced: vec!["a".into()], ..Detection::default() };
        let found = SBDConfigStatus { detection: Some(detection), ..old.clone() };
        let is_due = |new, nodes, seconds| is_due(&old, new, nodes, Duration::from_secs(seconds));
        assert_eq!([is_due(&old, 3, 1), is_due(&old, 1000, 9), is_due(&old, 1000, 10)], [true, false, true]);
        assert!(is_due(&edited, 1000, 0) && is_due(&found, 1000, 0));
    }
}
