//! Our Jobs in the API, and how each stands.

use crate::Operator;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use sbd_api::names;
use sbd_service::{ApiError, Lenient};
use std::collections::{BTreeMap, BTreeSet};

const MAX_PROBLEM_CHARS: usize = 400;

/// Reasons for which a container waits in every start.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// With what holds it up, if anything does.
    Waiting(Option<String>),
    Running,
    Succeeded,
    Failed(Option<String>),
}

pub struct Run {
    pub job: Job,
    pub progress: Progress,
    pub exit_code: Option<i32>,
    /// The node of its newest pod, once that has one.
    pub host: Option<String>,
    /// Whether the kubelet has reported anything about that pod.
    pub is_taken_by_kubelet: bool,
}

/// By namespace, for those that could be listed, and then by name.
pub struct Runs(BTreeMap<String, BTreeMap<String, Run>>);

impl Runs {
    pub async fn list(operator: &Operator, namespaces: &BTreeSet<String>) -> Self {
        let mut all = BTreeMap::new();
        for namespace in namespaces {
            match list(operator, namespace).await {
                Ok(runs) => drop(all.insert(namespace.clone(), runs)),
                Err(error) => operator.note_failure("power", namespace, &error),
            }
        }
        Self(all)
    }

    /// `None` if that is unknown.
    pub fn within(&self, namespace: &str) -> Option<&BTreeMap<String, Run>> {
        self.0.get(namespace)
    }

    pub fn all(&self) -> impl Iterator<Item = &Run> {
        self.0.values().flat_map(BTreeMap::values)
    }

    pub fn of<'a>(&'a self, errand: &'a str) -> impl Iterator<Item = &'a Run> {
        self.all().filter(move |run| run.label(names::POWER_ACTION) == errand)
    }

    pub fn busy_namespaces(&self) -> BTreeSet<String> {
        let busy = self.0.iter().filter(|(_, runs)| {
            runs.values()
                .any(|run| run.is_unfinished() || run.label(names::POWER_ACTION) == super::job::CHECK)
        });
        busy.map(|(namespace, _)| namespace.clone()).collect()
    }
}

async fn list(operator: &Operator, namespace: &str) -> Result<BTreeMap<String, Run>, ApiError> {
    let (api, ours) = (&operator.api, ListParams::default().labels(names::POWER_ACTION));
    let jobs = api.call(api.namespaced::<Lenient<Job>>(namespace).list(&ours)).await?;
    let pods = match jobs.items.is_empty() {
        true => Vec::new(),
        false => api.call(api.namespaced::<Lenient<Pod>>(namespace).list(&ours)).await?.items,
    };
    let pods: Vec<_> = pods.into_iter().filter_map(|it| it.object.ok()).collect();
    let runs = jobs.into_iter().filter_map(|it| it.object.ok()).map(|job| {
        let own = pods
            .iter()
            .filter(|pod| pod.owner_references().iter().any(|it| Some(&it.uid) == job.metadata.uid.as_ref()));
        let pod = own.max_by_key(|pod| pod.creation_timestamp());
        let run = Run {
            progress: progress(&job, pod),
            exit_code: pod.and_then(exit_code),
            host: pod.and_then(|pod| pod.spec.as_ref()?.node_name.clone()),
            is_taken_by_kubelet: pod.and_then(|pod| pod.status.as_ref()).is_some_and(|status| {
                status.start_time.is_some() || status.phase.as_deref() != Some("Pending")
            }),
            job,
        };
        (run.job.name_any(), run)
    });
    Ok(runs.collect())
}

/// Returns why the Job cannot be made, if trying again would not help.
pub async fn create(
    operator: &Operator,
    namespace: &str,
    job: Result<Job, String>,
) -> Result<Option<String>, ApiError> {
    let Ok(job) = job else { return Ok(job.err()) };
    match operator
        .api
        .call(operator.api.namespaced::<Job>(namespace).create(&PostParams::default(), &job))
        .await
    {
        Err(ApiError::Refused(status)) if [400, 403, 404, 422].contains(&status.code) => {
            Ok(Some(format!("its Job was refused: {}", status.message)))
        }
        result => result.map(|_| None),
    }
}

impl Run {
    pub fn label(&self, key: &str) -> &str {
        self.job.labels().get(key).map_or("", String::as_str)
    }

    pub fn is_unfinished(&self) -> bool {
        matches!(self.progress, Progress::Waiting(_) | Progress::Running)
    }

    pub async fn delete(&self, operator: &Operator) -> Result<(), ApiError> {
        let params = DeleteParams::background()
            .preconditions(Preconditions { uid: self.job.uid(), resource_version: None });
        let jobs = operator.api.namespaced::<Lenient<Job>>(&self.job.namespace().unwrap_or_default());
        operator.api.call(jobs.delete(&self.job.name_any(), &params)).await.map(drop)
    }
}

fn exit_code(pod: &Pod) -> Option<i32> {
    Some(
        pod.status
            .as_ref()?
            .container_statuses
            .as_ref()?
            .first()?
            .state
            .as_ref()?
            .terminated
            .as_ref()?
            .exit_code,
    )
}

/// A pod knows that it has succeeded a second before its Job does.
fn progress(job: &Job, pod: Option<&Pod>) -> Progress {
    let status = job.status.clone().unwrap_or_default();
    // A Job whose pod is on a dead node never gets past FailureTarget.
    let failure = status
        .conditions
        .iter()
        .flatten()
        .find(|it| ["Failed", "FailureTarget"].contains(&&*it.type_) && it.status == "True");
    let problem =
        pod.and_then(|pod| problem(job, pod)).map(|it| it.chars().take(MAX_PROBLEM_CHARS).collect());
    match (pod.and_then(|it| it.status.as_ref()?.phase.as_deref()), failure) {
        (phase, _) if phase == Some("Succeeded") || status.succeeded > Some(0) => Progress::Succeeded,
        (_, Some(_)) => Progress::Failed(problem),
        (Some("Running" | "Failed"), _) => Progress::Running,
        _ => Progress::Waiting(problem),
    }
}

/// Only our own program's words are passed on. A user's script may print anything.
fn problem(job: &Job, pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let (namespace, name) = (job.namespace().unwrap_or_default(), job.name_any());
    let (log, pod) = match job.labels().get(names::POWER_ACTION).is_some_and(|it| it == super::job::CHECK) {
        // A check's Job is deleted as soon as it has a result.
        true => (format!("see `kubectl get events -n {namespace}`"), None),
        false => (format!("see `kubectl logs -n {namespace} job/{name}`"), Some(pod.name_any())),
    };
    let events = pod.map_or(log.clone(), |pod| format!("describe the pod {namespace}/{pod}"));
    let of_container = |container: &ContainerStatus| {
        let state = container.state.as_ref()?;
        if let Some(end) = state.terminated.as_ref().filter(|it| it.exit_code != 0) {
            let words =
                end.message.clone().filter(|it| container.name == super::job::CONTAINER && !it.is_empty());
            return Some(words.unwrap_or(format!("its Job exited with {}: {log}", end.exit_code)));
        }
        let reason = state.waiting.as_ref()?.reason.as_ref().filter(|it| !STARTING.contains(&it.as_str()))?;
        Some(format!("its Job cannot start {} ({reason}): {events}", container.image))
    };
    let unscheduled =
        status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False");
    match (status.reason.as_deref(), unscheduled) {
        (Some("DeadlineExceeded"), _) => {
            Some(format!("its Job did not finish within powerFencing.timeout: {log}"))
        }
        (_, Some(_)) => Some(format!("no other node can run its Job: {events}")),
        _ => status
            .init_container_statuses
            .iter()
            .chain(&status.container_statuses)
            .flatten()
            .find_map(of_container),
    }
}
