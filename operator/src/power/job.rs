//! The Jobs. None ever runs on the node that it is about.

use crate::origin::Origin;
use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, PodTemplate, PodTemplateSpec};
use kube::api::ObjectMeta;
use sbd_api::config::{Machine, PowerFencing};
use sbd_api::names::{self, kube_fencing};
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

pub const OFF: &str = "off";
pub const ON: &str = "on";
pub const HOOK: &str = "hook";
pub const CHECK: &str = "check";

pub const CONTAINER: &str = "sbd-power";

/// Annotation on a Job: the silent nodes that it is kept off, separated by commas.
pub const AVOIDED_NODES: &str = "storage-based-remediation.medik8s.io/avoided-nodes";

const KEPT_SECONDS: i32 = 7 * 24 * 3600;

/// What a pod gets on top of the timeout, so that our program can say what it was waiting for.
const POD_SLACK_SECONDS: i64 = 10;

/// What a Job gets on top of that. Its own deadline deletes the pod, log and all, so it is only
/// for a pod that never starts.
const JOB_SLACK_SECONDS: i64 = 20;

/// A Job's name becomes a label, so it has room for only so much of the node's.
pub fn name(errand: &str, node: &str, suffix: &str) -> String {
    let start = node.split('.').next().unwrap_or_default();
    format!("sbd-{errand}-{}-{suffix}", start.get(..36).unwrap_or(start))
}

pub struct Order<'a> {
    pub errand: &'static str,
    pub name: String,
    pub node: &'a str,
    /// Further nodes that the Job must not run on.
    pub silent_nodes: &'a [String],
    /// The remediation's UID. `None` for a check.
    pub remediation: Option<String>,
    pub timeout: Duration,
    pub retries: i32,
}

impl Order<'_> {
    /// The kubelet gives the pod the Secrets, so the operator never reads them.
    pub fn for_agent(
        &self,
        fencing: &PowerFencing,
        machine: &Machine,
        origin: &Origin,
    ) -> serde_json::Result<Job> {
        let mut arguments = vec![
            self.errand.into(),
            format!("--agent={}", fencing.agent.as_deref().unwrap_or_default()),
            format!("--timeout-seconds={}", self.timeout.as_secs().max(1)),
            "--report=/dev/termination-log".into(),
        ];
        let mut volumes =
            vec![json!({ "name": "program", "emptyDir": {} }), json!({ "name": "tmp", "emptyDir": {} })];
        let mut mounts = vec![
            json!({ "name": "program", "mountPath": "/sbd" }),
            json!({ "name": "tmp", "mountPath": "/tmp" }),
        ];
        for (whose, secret) in [("shared", &fencing.secret_name), ("own", &machine.secret_name)] {
            let Some(secret) = secret else { continue };
            let path = format!("/secrets/{whose}/{secret}");
            // Optional, so that the pod starts, and says that it is missing.
            volumes.push(json!({ "name": whose, "secret": { "secretName": secret, "optional": true } }));
            mounts.push(json!({ "name": whose, "mountPath": path }));
            arguments.push(format!("--{whose}-secret={path}"));
        }
        // The kubelet would expand $(NAME).
        let variable = |name, values: &BTreeMap<_, _>| json!({ "name": name, "value": json!(values).to_string().replace('$', r"\u0024") });
        let security = json!({ "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": { "drop": ["ALL"] } });
        let pod = json!({ "spec": {
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 1,
            "priorityClassName": "system-cluster-critical",
            "imagePullSecrets": origin.pull_secrets,
            "nodeSelector": { "kubernetes.io/os": "linux" },
            "tolerations": [{ "key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule" }],
            "securityContext": { "runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": { "type": "RuntimeDefault" } },
            "initContainers": [{
                "name": "install", "image": origin.image, "imagePullPolicy": "IfNotPresent", "securityContext": security,
                "command": ["/sbd-power", "install", "/sbd/sbd-power"], "volumeMounts": mounts.get(..1),
            }],
            "containers": [{
                "name": CONTAINER, "image": fencing.image, "imagePullPolicy": "IfNotPresent", "securityContext": security,
                "command": ["/sbd/sbd-power"], "args": arguments, "volumeMounts": mounts,
                "env": [variable("SBD_SHARED_PARAMETERS", &fencing.parameters), variable("SBD_OWN_PARAMETERS", &machine.parameters)],
            }],
            "volumes": volumes,
        }});
        Ok(self.job(serde_json::from_value(pod)?))
    }

    pub fn for_template(&self, template: &PodTemplate, id: &str) -> Job {
        let mut pod = template.template.clone().unwrap_or_default();
        pod.metadata
            .get_or_insert_default()
            .annotations
            .get_or_insert_default()
            .insert(kube_fencing::ID.into(), id.into());
        self.job(pod)
    }

    fn job(&self, mut pod: PodTemplateSpec) -> Job {
        let remediation = self.remediation.clone().map(|uid| (names::REMEDIATION.into(), uid));
        let labels: BTreeMap<_, _> =
            remediation.into_iter().chain([(names::POWER_ACTION.into(), self.errand.into())]).collect();
        let mut annotations = BTreeMap::from([(kube_fencing::NODE.into(), self.node.into())]);
        let metadata = pod.metadata.get_or_insert_default();
        metadata.labels.get_or_insert_default().extend(labels.clone());
        metadata.annotations.get_or_insert_default().extend(annotations.clone());
        let seconds = i64::from(u32::try_from(self.timeout.as_secs()).unwrap_or(u32::MAX).min(86_400))
            + POD_SLACK_SECONDS;
        let spec = pod.spec.get_or_insert_default();
        // Each try at the power is decided afresh, and not by a kubelet.
        spec.restart_policy = Some("Never".into());
        spec.active_deadline_seconds = Some(spec.active_deadline_seconds.unwrap_or(seconds).min(seconds));
        // A template that names its node leaves the scheduler no choice.
        let silent = if spec.node_name.is_some() { &[] } else { self.silent_nodes };
        let avoided: Vec<_> = silent.iter().map(String::as_str).filter(|node| *node != self.node).collect();
        annotations.extend((!avoided.is_empty()).then(|| (AVOIDED_NODES.into(), avoided.join(","))));
        let affinity = spec.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
        let required = affinity.required_during_scheduling_ignored_during_execution.get_or_insert_default();
        std::iter::once(self.node).chain(avoided).for_each(|node| keep_away(required, node));
        Job {
            metadata: ObjectMeta {
                name: Some(self.name.clone()),
                labels: Some(labels),
                annotations: Some(annotations),
                ..ObjectMeta::default()
            },
            spec: Some(JobSpec {
                template: pod,
                backoff_limit: Some(self.retries),
                active_deadline_seconds: Some((seconds + JOB_SLACK_SECONDS) * i64::from(self.retries + 1)),
                ttl_seconds_after_finished: Some(KEPT_SECONDS),
                ..JobSpec::default()
            }),
            status: None,
        }
    }
}

/// Terms are alternatives, so each must leave the node out.
fn keep_away(selector: &mut NodeSelector, node: &str) {
    if selector.node_selector_terms.is_empty() {
        selector.node_selector_terms.push(Default::default());
    }
    for term in &mut selector.node_selector_terms {
        term.match_fields.get_or_insert_default().push(NodeSelectorRequirement {
            key: "metadata.name".into(),
            operator: "NotIn".into(),
            values: Some(vec![node.into()]),
        });
    }
}
