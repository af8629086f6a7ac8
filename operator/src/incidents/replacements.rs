//! Finds the pod that replaces each released one, and when it was Ready.
//!
//! No pod is cached or watched. Each search lists the pods with one name or label from the API server's cache.
//! The time comes from the pod's status, so a search that has to wait for its turn loses no accuracy.

use super::incident::Incident;
use super::workloads::running_since;
use super::{Context, Tracker, for_first, poll_interval, short};
use crate::common::{ApiResult, Task};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference, Time as ApiTime};
use kube::api::ListParams;
use kube::core::Request;
use sbd_api::incident::{IncidentWorkload, WorkloadState};
use sbd_api::names;
use sbd_protocol::Time;
use sbd_service::clock;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The pods to list: those of a namespace with a label selector, or the one with a name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Query {
    namespace: String,
    by: By,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum By {
    Labels(String),
    Name(String),
}

impl Query {
    /// Returns `None` unless the workload may have a replacement that is not known yet.
    fn of(workload: &IncidentWorkload, incident: &Incident) -> Option<Self> {
        let is_deleting = || incident.pods.iter().flatten().any(|pod| pod.is(workload) && pod.is_deleting);
        let may_be_replaced = match workload.state {
            WorkloadState::Released => true,
            // A ReplicaSet replaces a pod as soon as it is terminating.
            WorkloadState::Stuck | WorkloadState::Restarting => {
                workload.released_at.is_some() || workload.selector.is_some() && is_deleting()
            }
            _ => false,
        };
        let by = workload.selector.clone().map_or_else(|| By::Name(workload.pod.clone()), By::Labels);
        (may_be_replaced && names::is_name(&workload.namespace))
            .then(|| Self { namespace: workload.namespace.clone(), by })
    }

    /// Whether this search would find the workload's replacement, if it has one.
    fn covers(&self, workload: &IncidentWorkload) -> bool {
        let (By::Labels(text) | By::Name(text)) = &self.by;
        workload.namespace == self.namespace && workload.selector.as_ref().unwrap_or(&workload.pod) == text
    }
}

/// The only fields of a pod that are decoded, since one selector may match thousands of pods.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Candidate {
    metadata: Metadata,
    spec: Spec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    creation_timestamp: Option<ApiTime>,
    owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

#[derive(Deserialize)]
struct Candidates {
    items: Vec<Candidate>,
}

/// When each search was first needed, and when it last ran.
#[derive(Default)]
pub struct Searches(BTreeMap<Query, (Time, Time)>);

impl Searches {
    pub async fn run_due(&mut self, ctx: &Context<'_>) {
        let (mut needed, now) = (BTreeMap::new(), clock::now());
        for incident in ctx.tracker.borrow().incidents.values() {
            for query in incident.status.workloads.iter().filter_map(|workload| Query::of(workload, incident))
            {
                let times = self.0.get(&query).copied().unwrap_or((now, Time::default()));
                needed.insert(query, times);
            }
        }
        self.0 = needed;
        let is_due = |(first, last): &(Time, Time)| *last + poll_interval(now.since(*first)) <= now;
        let mut due: Vec<_> = self.0.iter_mut().filter(|(_, times)| is_due(times)).collect();
        due.sort_by_key(|(_, (_, last))| *last);
        for_first(due, async |(query, (_, last))| {
            *last = now;
            if let Some(found) = ctx.api.reconcile(Task::Incidents, &query.namespace, list(ctx, query)).await
            {
                assign(&mut ctx.tracker.borrow_mut(), query, found);
            }
        })
        .await;
    }
}

async fn list(ctx: &Context<'_>, query: &Query) -> ApiResult<Vec<Candidate>> {
    let params = match &query.by {
        By::Labels(labels) => ListParams::default().labels(labels),
        By::Name(name) => ListParams::default().fields(&format!("metadata.name={name}")),
    };
    let request =
        Request::new(ctx.api.namespaced::<Pod>(&query.namespace).resource_url()).list(&params.match_any());
    let send =
        async { ctx.api.client().request::<Candidates>(request.map_err(kube::Error::BuildRequest)?).await };
    Ok(ctx.api.call(send).await?.items)
}

/// Gives each workload that needs this search one of the pods that were found, those that ran first going first.
fn assign(tracker: &mut Tracker, query: &Query, mut found: Vec<Candidate>) {
    let all = tracker.incidents.values().flat_map(|incident| &incident.status.workloads);
    let matched = all.filter(|workload| workload.namespace == query.namespace && workload.selector.is_some());
    let taken: BTreeSet<_> = matched.filter_map(|workload| workload.replacement.clone()).collect();
    found.retain(|pod| !taken.contains(&pod.metadata.name));
    found.sort_by_key(|pod| running_since(&pod.status).unwrap_or(jiff::Timestamp::MAX));
    let is_concerned =
        |incident: &&mut Incident| incident.status.workloads.iter().any(|workload| query.covers(workload));
    for incident in tracker.incidents.values_mut().filter(is_concerned) {
        let mut workloads = std::mem::take(&mut incident.status.workloads);
        let originals: BTreeSet<_> = workloads.iter().map(|workload| workload.uid.clone()).collect();
        for workload in &mut workloads {
            if Query::of(workload, incident).as_ref() != Some(query) {
                continue;
            }
            let replaces = |pod: &Candidate| {
                let Metadata { uid, creation_timestamp, owner_references, .. } = &pod.metadata;
                let mut owners =
                    owner_references.iter().map(|owner| format!("{}/{}", owner.kind, owner.name));
                // A creation time has whole seconds.
                let is_new = creation_timestamp
                    .iter()
                    .any(|time| time.0.as_second() >= incident.noticed_after.as_second());
                !originals.contains(uid)
                    && (workload.selector.is_none()
                        || is_new && owners.any(|owner| workload.owner == Some(owner)))
            };
            let replacement = found.iter().position(replaces).map(|index| found.remove(index));
            if replacement.as_ref().is_some_and(|pod| !has_started(&pod.status)) {
                incident.not_awaiting_volumes.remove(&workload.uid);
            } else {
                incident.not_awaiting_volumes.insert(workload.uid.clone());
            }
            note_replacement(workload, replacement);
        }
        incident.status.workloads = workloads;
    }
}

fn note_replacement(workload: &mut IncidentWorkload, replacement: Option<Candidate>) {
    // A list may show a deletion late. The pod was gone when another took its name, and that time is cut to seconds.
    let successor = replacement.as_ref().filter(|_| workload.selector.is_none());
    let created_at = successor.and_then(|pod| pod.metadata.creation_timestamp.as_ref());
    if let Some(gone_by) = created_at.and_then(|time| time.0.checked_add(Duration::from_secs(1)).ok()) {
        workload.released_at = workload.released_at.take().min(Some(MicroTime(gone_by)));
    }
    let message = match replacement {
        None => "no pod has been created to replace it".into(),
        Some(Candidate { metadata, spec, status }) => match running_since(&status) {
            None => format!("its replacement {} is not Ready: {}", metadata.name, why_not_ready(&status)),
            Some(since) => {
                (workload.state, workload.reason, workload.message) = (WorkloadState::Running, None, None);
                workload.running_at = Some(MicroTime(since));
                (workload.replacement, workload.running_on) = (Some(metadata.name), spec.node_name);
                return;
            }
        },
    };
    if workload.state == WorkloadState::Released {
        workload.message = Some(short(&message));
    }
}

/// Whether any of the pod's containers has run, which it does only once the volumes are mounted.
fn has_started(status: &PodStatus) -> bool {
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    containers.any(|container| {
        container.restart_count > 0
            || container.state.iter().any(|state| state.running.is_some() || state.terminated.is_some())
    })
}

fn why_not_ready(status: &PodStatus) -> &str {
    let mut conditions = status.conditions.iter().flatten();
    let unscheduled =
        conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let mut waiting =
        containers.filter_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.as_ref());
    let cause = unscheduled.and_then(|condition| condition.message.as_ref()).or(waiting.next());
    cause.or(status.phase.as_ref()).map_or("Pending", String::as_str)
}
