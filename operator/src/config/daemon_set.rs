//! Renders the agents' DaemonSet. It holds no timings, because the agents read those from the SBDConfig.

use crate::cluster::Cluster;
use crate::common::PodDefaults;
use crate::options::Options;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Resource, ResourceExt};
use sbd_api::config::VolumeMode;
use sbd_api::{SBDConfig, names, peers};
use serde_json::{Value, json};
use siphasher::sip::SipHasher13;
use std::net::Ipv4Addr;

pub const AGENT_SELECTOR: &str = sbd_api::agent_pods::LABEL_SELECTOR;

/// The termination grace period. An agent that is killed stays armed, so this is long enough for the
/// agent to disarm, or for the node to reset anyway.
const GRACE_SECONDS: u32 = 660;

/// The path of the SBD device in the agent's container, on a Filesystem volume.
const FILE_DEVICE: &str = "/sbd/sbd-device";

/// The same for a Block volume. It is under /dev, because the container's other mounts may be `nodev`. CRI-O
/// refuses to start a privileged container if the node itself has this path.
const BLOCK_DEVICE: &str = "/dev/sbd-device";

/// Where the Secret with the peers' keys is mounted in the agent's container.
const KEY_DIRECTORY: &str = "/peer-keys";

pub fn name(config: &SBDConfig) -> String {
    format!("sbd-agent-{}", config.name_any())
}

/// Whether every node runs an available pod of the newest template, and no older pod. The DaemonSet's status
/// counts only the oldest pod of each node, so a node that has two is not yet counted as updated.
pub fn is_rolled_out(daemon_set: &DaemonSet) -> bool {
    daemon_set.status.as_ref().is_some_and(|status| {
        status.observed_generation == daemon_set.metadata.generation
            && status.updated_number_scheduled.unwrap_or(0) == status.desired_number_scheduled
            && status.number_available.unwrap_or(0) == status.desired_number_scheduled
    })
}

/// Whether a new agent may be started beside the old one. An agent of the first release never becomes ready
/// while another runs, so an image that is not the operator's own must first show that it is newer. The
/// reports of nodes that are down are ignored, because they may be from an image that is no longer in use.
pub fn can_surge(cluster: &Cluster, config: &SBDConfig, options: &Options) -> bool {
    if config.spec.image.is_none() && options.agent_image.is_none() {
        return true;
    }
    let reports = cluster.leases.iter().filter(|(node, view)| {
        view.config_label == config.metadata.name
            && view.lease.report.is_some()
            && cluster.nodes.get(*node).is_some_and(|node| node.is_ready())
    });
    reports.map(|(_, view)| view.can_hand_over).reduce(|all, this| all && this).unwrap_or(false)
}

/// What the DaemonSet of one config is made from.
pub struct Inputs<'a> {
    pub config: &'a SBDConfig,
    pub claim: Option<&'a PersistentVolumeClaim>,
    pub defaults: &'a PodDefaults,
    pub options: &'a Options,
    /// The result of [`can_surge`].
    pub can_surge: bool,
    /// The result of [`template_annotations`].
    pub annotations: Value,
}

/// The annotations that others have put on the DaemonSet's template, as `kubectl rollout restart` does. They
/// start a rollout, which needs a new revision like any other.
pub fn template_annotations(daemon_set: Option<&DaemonSet>) -> Value {
    let metadata = daemon_set.and_then(|found| found.spec.as_ref()?.template.metadata.as_ref());
    json!(metadata.and_then(|metadata| metadata.annotations.as_ref()))
}

/// The DaemonSet, as JSON for a server-side apply.
pub fn render(inputs @ Inputs { config, can_surge, annotations, .. }: &Inputs) -> Value {
    let labels = json!({ "app.kubernetes.io/name": "sbd-agent", names::CONFIG: config.name_any() });
    // The revision tells two agents on one node apart. It is a digest of the rest of the pod.
    let revision = SipHasher13::new().hash(json!([annotations, pod_spec(inputs, 0)]).to_string().as_bytes());
    // A dead node uses up one place of the surge only until Kubernetes marks its pods as not ready. The
    // DaemonSet controller then deletes the old pod, and counts only nodes that have both.
    let rolling_update = if *can_surge {
        json!({ "maxSurge": "10%", "maxUnavailable": 0 })
    } else {
        json!({ "maxSurge": 0, "maxUnavailable": "10%" })
    };
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": { "name": name(config), "labels": labels, "ownerReferences": [config.controller_owner_ref(&())] },
        "spec": {
            "selector": { "matchLabels": labels },
            // In a surge, the DaemonSet controller can miss the end of this time, and then stalls until some pod
            // changes. So an agent that can surge delays its own readiness instead.
            "minReadySeconds": if *can_surge { 0 } else { 5 },
            "updateStrategy": { "type": "RollingUpdate", "rollingUpdate": rolling_update },
            "template": { "metadata": { "labels": labels }, "spec": pod_spec(inputs, revision) },
        },
    })
}

fn pod_spec(inputs @ Inputs { config, claim, defaults, options, .. }: &Inputs, revision: u64) -> Value {
    // Each entry is a volume's name, its path on the host, and its hostPath type. An empty type checks
    // nothing.
    let mut host_paths = vec![
        ("state", "/run/sbd-agent".into(), "DirectoryOrCreate"),
        ("cache", "/var/lib/sbd-agent".into(), "DirectoryOrCreate"),
        ("boot-id", "/proc/sys/kernel/random/boot_id".into(), ""),
    ];
    // The directory is mounted, not the file, so that the pod also starts on a kernel without that file.
    let sysrq_directory = options.sysrq_path.as_ref().and_then(|path| path.parent());
    if config.spec.has_watchdog() {
        host_paths.push(("dev", "/dev".into(), "Directory"));
        // The sockets in /run give control of the node even through a read-only mount. So only a pod that is
        // privileged anyway gets them.
        host_paths.push(("run", "/run".into(), "Directory"));
        // These hold modprobe.d and systemd's settings, which explain a missing or busy watchdog. Every host has
        // them, whereas a runtime would try to create a missing modprobe.d, and fail on a read-only host.
        host_paths.extend([("etc", "/etc".into(), "Directory"), ("usr", "/usr".into(), "Directory")]);
        host_paths.extend(sysrq_directory.map(|path| ("sysrq", path.to_string_lossy(), "DirectoryOrCreate")));
    }
    let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
    for (name, path, kind) in host_paths {
        volumes.push(json!({ "name": name, "hostPath": { "path": path, "type": kind } }));
        let is_read_only = matches!(name, "run" | "etc" | "usr");
        mounts.push(json!({ "name": name, "mountPath": format!("/host/{name}"), "readOnly": is_read_only }));
    }
    // Every agent mounts the keys, so that a change of `peerWitness` replaces no pod. A pod starts without them.
    let keys = json!({ "secretName": peers::KEY_SECRET, "optional": true, "defaultMode": 0o400 });
    volumes.push(json!({ "name": "peer-keys", "secret": keys }));
    mounts.push(json!({ "name": "peer-keys", "mountPath": KEY_DIRECTORY, "readOnly": true }));
    let source = claim.map(|claim| json!({ "claimName": claim.name_any() }));
    volumes.extend(source.map(|source| json!({ "name": "shared", "persistentVolumeClaim": source })));
    json!({
        "nodeSelector": { names::CONFIG: config.name_any() },
        "tolerations": [{ "operator": "Exists" }],
        "priorityClassName": "system-node-critical",
        "serviceAccountName": "sbd-agent",
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "enableServiceLinks": false,
        // A failure of the pod network must not cut every agent off from the API.
        "hostNetwork": true,
        "imagePullSecrets": defaults.pull_secrets,
        "containers": [container(inputs, mounts, revision)],
        "volumes": volumes,
    })
}

/// The container has no liveness probe and no resource limit, because either could turn a short stall
/// of the agent into a reset of the node.
fn container(
    Inputs { config, claim, defaults, options, .. }: &Inputs,
    mut mounts: Vec<Value>,
    revision: u64,
) -> Value {
    let (spec, mut devices) = (&config.spec, Vec::new());
    let device = match spec.shared_storage_volume_mode {
        VolumeMode::Filesystem => FILE_DEVICE,
        VolumeMode::Block => BLOCK_DEVICE,
    };
    match claim.map(|_| spec.shared_storage_volume_mode) {
        None => {}
        Some(VolumeMode::Filesystem) => mounts.push(json!({ "name": "shared", "mountPath": "/sbd" })),
        Some(VolumeMode::Block) => devices.push(json!({ "name": "shared", "devicePath": device })),
    }
    let mut arguments = vec![
        format!("--config={}", config.name_any()),
        "--dev-dir=/host/dev".into(),
        "--state-dir=/host/state".into(),
        "--boot-id-path=/host/boot-id".into(),
        format!("--log-level={}", spec.log_level.as_str()),
    ];
    // The claim's UID is the device's UUID.
    match claim.and_then(ResourceExt::uid) {
        Some(uid) => arguments.extend([format!("--device={device}"), format!("--device-uuid={uid}")]),
        None => arguments.push("--no-device".into()),
    }
    let sysrq_file =
        options.sysrq_path.as_ref().and_then(|path| path.file_name()).filter(|_| spec.has_watchdog());
    arguments.extend(sysrq_file.map(|file| format!("--sysrq-path=/host/sysrq/{}", file.display())));
    let field = |name, path| json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } });
    let value = |name, value: &str| json!({ "name": name, "value": value });
    let (port, revision_text) = (options.agent_port, format!("{revision:016x}"));
    // New settings go here and not into the arguments, because an older agent refuses an unknown flag.
    let mut env = vec![
        field("NODE_NAME", "spec.nodeName"),
        field("POD_NAMESPACE", "metadata.namespace"),
        field("POD_UID", "metadata.uid"),
        field("SBD_LISTEN_IP", "status.podIP"),
        field("SBD_NODE_IP", "status.hostIP"),
        value("HEALTH_PROBE_BIND_ADDRESS", &format!(":{port}")),
        value("SBD_REVISION", &revision_text),
        value("SBD_CACHE_DIR", "/host/cache"),
        value("SBD_PEER_KEYS", &format!("{KEY_DIRECTORY}/{}", peers::KEY_FILE)),
    ];
    env.extend(spec.has_watchdog().then(|| value("SBD_HOST_RUN_DIR", "/host/run")));
    env.extend(spec.has_watchdog().then(|| value("SBD_HOST_DIR", "/host")));
    // On the host's network, NET_RAW would let an unprivileged pod read all of the node's traffic.
    let capabilities = json!({ "drop": if spec.has_watchdog() { vec![] } else { vec!["NET_RAW"] } });
    json!({
        "name": "agent",
        "image": spec.image.as_ref().or(defaults.image.as_ref()),
        "imagePullPolicy": spec.image_pull_policy,
        "command": ["/sbd-agent"],
        "args": arguments,
        "env": env,
        "ports": [metrics_port(port, revision)],
        "readinessProbe": {
            "httpGet": { "path": format!("/readyz?revision={revision_text}"), "port": port },
            "periodSeconds": 5,
            // The DaemonSet controller deletes an old pod that is not ready without waiting for the new one.
            "failureThreshold": 6,
        },
        "resources": { "requests": { "cpu": options.agent_cpu, "memory": options.agent_memory } },
        "securityContext": {
            "privileged": spec.has_watchdog(), "capabilities": capabilities, "runAsUser": 0, "readOnlyRootFilesystem": true,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
        "volumeDevices": devices,
    })
}

/// Declares the port by name, so that a PodMonitor finds it, in a way that reserves nothing.
///
/// On the host's network every declared port is a host port, and Kubernetes never puts two pods with the same
/// protocol, host IP and port on one node. It would keep the new agent of a rollout waiting, and evict a
/// user's pod that has this TCP port. So the entry names a protocol that is hardly used, and a loopback address
/// that differs for each revision. Nothing listens there. Prometheus ignores both, and scrapes the pod's IP
/// over TCP. For the same reason, the UDP port for peers is not declared at all.
fn metrics_port(port: u16, revision: u64) -> Value {
    let [a, b, c, ..] = revision.to_be_bytes();
    json!({ "name": "metrics", "containerPort": port, "protocol": "SCTP", "hostIP": Ipv4Addr::new(127, a, b, c).to_string() })
}
