//! The agents' DaemonSet. Timings are not in it: agents read those from the SBDConfig.

use crate::Options;
use crate::origin::Origin;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Resource, ResourceExt};
use sbd_api::config::VolumeMode;
use sbd_api::{SBDConfig, names};
use serde_json::{Value, json};

pub const AGENT_SELECTOR: &str = "app.kubernetes.io/name=sbd-agent";

/// An agent that is killed stays armed. In this time it has disarmed, or the node has reset anyway.
const GRACE_SECONDS: u32 = 660;

const DEVICE: &str = "/sbd/sbd-device";

pub fn name(config: &SBDConfig) -> String {
    format!("sbd-agent-{}", config.name_any())
}

pub fn claim_name(daemon_set: &DaemonSet) -> Option<&String> {
    let volumes = daemon_set.spec.as_ref()?.template.spec.as_ref()?.volumes.as_ref()?;
    volumes.iter().find_map(|volume| Some(&volume.persistent_volume_claim.as_ref()?.claim_name))
}

pub fn is_rolled_out(daemon_set: &DaemonSet) -> bool {
    daemon_set.status.as_ref().is_some_and(|status| {
        status.observed_generation == daemon_set.metadata.generation
            && status.updated_number_scheduled.unwrap_or(0) == status.desired_number_scheduled
            && status.number_available.unwrap_or(0) == status.desired_number_scheduled
    })
}

pub fn render(
    config: &SBDConfig,
    claim: Option<&PersistentVolumeClaim>,
    origin: &Origin,
    options: &Options,
) -> Value {
    let labels = json!({ "app.kubernetes.io/name": "sbd-agent", names::CONFIG: config.name_any() });
    let mut host_paths = vec![
        ("state", "/run/sbd-agent".into(), "DirectoryOrCreate"),
        ("boot-id", "/proc/sys/kernel/random/boot_id".into(), ""),
    ];
    // The directory, so that a kernel without the file does not stop the pod.
    let sysrq_directory = options.sysrq_path.as_ref().and_then(|path| path.parent());
    if config.spec.has_watchdog() {
        host_paths.push(("dev", "/dev".into(), "Directory"));
        host_paths.extend(sysrq_directory.map(|path| ("sysrq", path.to_string_lossy(), "DirectoryOrCreate")));
    }
    let volumes = host_paths
        .iter()
        .map(|(name, path, kind)| json!({ "name": name, "hostPath": { "path": path, "type": kind } }));
    let shared =
        claim.map(|it| json!({ "name": "shared", "persistentVolumeClaim": { "claimName": it.name_any() } }));
    let mounts =
        host_paths.iter().map(|(name, ..)| json!({ "name": name, "mountPath": format!("/host/{name}") }));
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": { "name": name(config), "labels": labels, "ownerReferences": [config.controller_owner_ref(&())] },
        "spec": {
            "selector": { "matchLabels": labels },
            "minReadySeconds": 5,
            "updateStrategy": { "type": "RollingUpdate", "rollingUpdate": { "maxUnavailable": "10%" } },
            "template": {
                "metadata": { "labels": labels },
                "spec": {
                    "nodeSelector": { names::CONFIG: config.name_any() },
                    "tolerations": [{ "operator": "Exists" }],
                    "priorityClassName": "system-node-critical",
                    "serviceAccountName": "sbd-agent",
                    "terminationGracePeriodSeconds": GRACE_SECONDS,
                    "enableServiceLinks": false,
                    "imagePullSecrets": origin.pull_secrets,
                    "containers": [container(config, claim, origin, options, mounts.collect())],
                    "volumes": volumes.chain(shared).collect::<Vec<_>>(),
                },
            },
        },
    })
}

/// It has no liveness probe and no limit, since either would turn a hiccup into a reset.
fn container(
    config: &SBDConfig,
    claim: Option<&PersistentVolumeClaim>,
    origin: &Origin,
    options: &Options,
    mut mounts: Vec<Value>,
) -> Value {
    let spec = &config.spec;
    let mut devices = Vec::new();
    match spec.shared_storage_volume_mode {
        _ if claim.is_none() => {}
        VolumeMode::Filesystem => mounts.push(json!({ "name": "shared", "mountPath": "/sbd" })),
        VolumeMode::Block => devices.push(json!({ "name": "shared", "devicePath": DEVICE })),
    }
    let mut arguments = vec![
        format!("--config={}", config.name_any()),
        "--dev-dir=/host/dev".into(),
        "--state-dir=/host/state".into(),
        "--boot-id-path=/host/boot-id".into(),
        format!("--log-level={}", spec.log_level.as_str()),
    ];
    match claim.and_then(ResourceExt::uid) {
        Some(uid) => arguments.extend([format!("--device={DEVICE}"), format!("--device-uuid={uid}")]),
        None => arguments.push("--no-device".into()),
    }
    let sysrq_file =
        options.sysrq_path.as_ref().and_then(|path| path.file_name()).filter(|_| spec.has_watchdog());
    arguments.extend(sysrq_file.map(|file| format!("--sysrq-path=/host/sysrq/{}", file.display())));
    let field = |name, path| json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } });
    json!({
        "name": "agent",
        "image": spec.image.as_ref().or(origin.image.as_ref()),
        "imagePullPolicy": spec.image_pull_policy,
        "command": ["/sbd-agent"],
        "args": arguments,
        "env": [field("NODE_NAME", "spec.nodeName"), field("POD_NAMESPACE", "metadata.namespace"), field("POD_UID", "metadata.uid")],
        "ports": [{ "name": "metrics", "containerPort": 8082 }],
        "readinessProbe": { "httpGet": { "path": "/readyz", "port": "metrics" }, "periodSeconds": 10 },
        "resources": { "requests": { "cpu": options.agent_cpu, "memory": options.agent_memory } },
        "securityContext": { "privileged": spec.has_watchdog(), "runAsUser": 0, "readOnlyRootFilesystem": true },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
        "volumeDevices": devices,
    })
}
