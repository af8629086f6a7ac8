//! Lists, creates and deletes the power Jobs, and works out the state of each from the Job and its pod.

use super::job_spec::{CONTAINER, PowerAction};
use crate::common::{ApiClient, ApiResult, Task, delete_if};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodSpec};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use sbd_api::names;
use sbd_service::{ApiError, Lenient};
use std::collections::{BTreeMap, BTreeSet};

const MAX_PROBLEM_CHARS: usize = 400;

/// The reasons for which a container waits in every normal start.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobState {
    /// The pod has not started. The text says what blocks it, if anything does.
    Waiting(Option<String>),
    Running,
    Succeeded,
    /// The text says why, if that is known.
    Failed(Option<String>),
}

/// A power Job, with what its newest pod shows.
pub struct JobView {
    pub job: Job,
    pub state: JobState,
    /// The exit code of the pod's first container, once that has ended.
    pub exit_code: Option<i32>,
    /// The node that the pod is scheduled to.
    pub host: Option<String>,
    /// Whether the kubelet has reported anything about the pod.
    pub is_taken_by_kubelet: bool,
}

/// The Jobs of each namespace that could be listed, by their names.
pub struct Jobs(BTreeMap<String, BTreeMap<String, JobView>>);

impl Jobs {
    pub async fn list(api: &ApiClient, namespaces: BTreeSet<String>) -> Self {
        let mut all = BTreeMap::new();
        for namespace in namespaces {
            let jobs = api.reconcile(Task::Power, &namespace, list(api, &namespace)).await;
            all.extend(jobs.map(|jobs| (namespace, jobs)));
        }
        Self(all)
    }

    /// `None` if the namespace could not be listed.
    pub fn within(&self, namespace: &str) -> Option<&BTreeMap<String, JobView>> {
        self.0.get(namespace)
    }

    pub fn all(&self) -> impl Iterator<Item = &JobView> {
        self.0.values().flat_map(BTreeMap::values)
    }

    pub fn of(&self, action: PowerAction) -> impl Iterator<Item = &JobView> {
        self.all().filter(move |view| action.matches(&view.job))
    }

    /// The namespaces that hold an unfinished Job, or a check whose result is still to be collected.
    pub fn busy_namespaces(&self) -> BTreeSet<String> {
        let busy = self.all().filter(|view| view.is_unfinished() || PowerAction::Check.matches(&view.job));
        busy.filter_map(|view| view.job.namespace()).collect()
    }
}

async fn list(api: &ApiClient, namespace: &str) -> ApiResult<BTreeMap<String, JobView>> {
    let ours = ListParams::default().labels(names::POWER_ACTION);
    let jobs: Vec<Job> = api.list(api.namespaced(namespace), &ours).await?;
    let pods = if jobs.is_empty() { Vec::new() } else { api.list(api.namespaced(namespace), &ours).await? };
    Ok(jobs.into_iter().map(|job| (job.name_any(), JobView::new(job, &pods))).collect())
}

/// Creates a Job. Returns why it was refused, if trying again would not help.
pub async fn create(api: &ApiClient, namespace: &str, job: &Job) -> ApiResult<Option<String>> {
    match api.create(api.namespaced(namespace), job).await {
        // These are Bad Request, Forbidden, Not Found (the namespace) and Invalid.
        Err(ApiError::Refused(status)) if [400, 403, 404, 422].contains(&status.code) => {
            Ok(Some(format!("the API server refused the power Job: {}", status.message)))
        }
        result => result.map(|_| None),
    }
}

impl JobView {
    fn new(job: Job, pods: &[Pod]) -> Self {
        let is_own = |pod: &&Pod| {
            pod.owner_references().iter().any(|owner| Some(&owner.uid) == job.metadata.uid.as_ref())
        };
        let pod = pods.iter().filter(is_own).max_by_key(|pod| pod.creation_timestamp());
        let status = pod.and_then(|pod| pod.status.as_ref());
        let container = status.and_then(|status| status.container_statuses.as_ref()?.first()?.state.as_ref());
        Self {
            state: state(&job, pod),
            exit_code: container.and_then(|container| Some(container.terminated.as_ref()?.exit_code)),
            host: pod.and_then(|pod| pod.spec.as_ref()?.node_name.clone()),
            is_taken_by_kubelet: status.is_some_and(|status| {
                status.start_time.is_some() || status.phase.as_deref() != Some("Pending")
            }),
            job,
        }
    }

    pub fn pod_spec(&self) -> Option<&PodSpec> {
        self.job.spec.as_ref()?.template.spec.as_ref()
    }

    pub fn is_unfinished(&self) -> bool {
        matches!(self.state, JobState::Waiting(_) | JobState::Running)
    }

    /// A span for work on this Job.
    pub fn span(&self) -> tracing::Span {
        Task::Power.span(&self.job.name_any())
    }

    /// Deletes the Job, and its pod in the background.
    pub async fn delete(&self, api: &ApiClient) -> ApiResult {
        let preconditions = delete_if(self.job.uid(), None).preconditions;
        let params = DeleteParams { preconditions, ..DeleteParams::background() };
        let jobs = api.namespaced::<Lenient<Job>>(&self.job.namespace().unwrap_or_default());
        api.delete(jobs, &self.job.name_any(), &params).await
    }
}

/// The Job's state. This reads the pod too, because a pod shows success a second before its Job does.
fn state(job: &Job, pod: Option<&Pod>) -> JobState {
    let status = job.status.clone().unwrap_or_default();
    // A Job whose pod is on a dead node never gets past FailureTarget.
    let mut holding = status.conditions.iter().flatten().filter(|condition| condition.status == "True");
    let has_failed = holding.any(|condition| ["Failed", "FailureTarget"].contains(&&*condition.type_));
    let problem = pod.and_then(|pod| Some(diagnose(job, pod)?.chars().take(MAX_PROBLEM_CHARS).collect()));
    let phase = pod.and_then(|pod| pod.status.as_ref()?.phase.as_deref());
    if phase == Some("Succeeded") || status.succeeded > Some(0) {
        return JobState::Succeeded;
    }
    if has_failed {
        return JobState::Failed(problem);
    }
    // After a pod fails, the Job may still start another, so only the Job's own condition counts as
    // failure.
    if matches!(phase, Some("Running" | "Failed")) { JobState::Running } else { JobState::Waiting(problem) }
}

/// Says what is wrong with the pod, and where to look. Only the output of `sbd-power` is quoted, because
/// a user's script may print anything.
fn diagnose(job: &Job, pod: &Pod) -> Option<String> {
    let (status, namespace) = (pod.status.as_ref()?, job.namespace().unwrap_or_default());
    // A check's Job is deleted as soon as it has a result, so only its Events remain.
    let see_events =
        PowerAction::Check.matches(job).then(|| format!("see `kubectl get events -n {namespace}`"));
    let see_log =
        see_events.clone().unwrap_or(format!("see `kubectl logs -n {namespace} job/{}`", job.name_any()));
    let see_pod = see_events.unwrap_or(format!("describe the pod {namespace}/{}", pod.name_any()));
    if status.reason.as_deref() == Some("DeadlineExceeded") {
        return Some(format!("the power Job did not finish within powerFencing.timeout: {see_log}"));
    }
    let mut failing = status.conditions.iter().flatten().filter(|condition| condition.status == "False");
    if failing.any(|condition| condition.type_ == "PodScheduled") {
        return Some(format!("no other node can run the power Job: {see_pod}"));
    }
    let problem_of = |container: &ContainerStatus| {
        let state = container.state.as_ref()?;
        if let Some(end) = state.terminated.as_ref().filter(|end| end.exit_code != 0) {
            let output =
                end.message.clone().filter(|output| container.name == CONTAINER && !output.is_empty());
            return Some(output.unwrap_or(format!("the power Job exited with {}: {see_log}", end.exit_code)));
        }
        let reason = state.waiting.as_ref()?.reason.as_deref().filter(|reason| !STARTING.contains(reason))?;
        Some(format!("the power Job cannot start {} ({reason}): {see_pod}", container.image))
    };
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten().find_map(problem_of)
}
