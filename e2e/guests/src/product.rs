//! `config/default` on a control plane, with the shipped operator running beside it.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use sbd_e2e::product::{API_VERSION, NAMESPACE};
use sbd_e2e::{ControlPlane, Kubectl, paths, wait_for};
use serde_json::{Value, json};

use crate::image::shipped;
use crate::pod::Pod;
use crate::process::Process;
use crate::remediations::Remediations;
use crate::{PATIENCE, Storage, TIMEOUT};

const REPORT: &str = "storage-based-remediation.medik8s.io/report";

pub struct Product {
    kubectl: Kubectl,
    remediations: Remediations,
    _operator: Process,
}

impl Product {
    pub(crate) fn install(plane: &ControlPlane, storage: Storage, logs: &Path) -> Result<Self> {
        let kubectl = plane.kubectl().clone();
        let manifests = paths::repository().join("config/default");
        kubectl.run(&["apply", "--server-side", "-k", &manifests.to_string_lossy()])?;
        kubectl.run(&["wait", "--for=condition=Established", "crd", "--all", "--timeout=60s"])?;
        let mode = if storage == Storage::Nfs { "Filesystem" } else { "Block" };
        kubectl.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects(mode)}).to_string())?;

        let log = logs.join("operator.log");
        let mut command = Process::command(&shipped("sbd-operator")?)?;
        command
            .env_clear()
            .env("KUBECONFIG", plane.service_account_kubeconfig(NAMESPACE, "sbd-operator")?)
            // The operator only copies this path into the DaemonSet.
            .args(["--sysrq-path=/proc/sysrq-trigger", "--agent-image=none", "--listen=127.0.0.1:0"])
            .stdout(File::options().create(true).append(true).open(&log)?);
        let _operator = Process::spawn(&mut command, &log)?;
        Ok(Self { remediations: Remediations::watch(&kubectl, logs)?, kubectl, _operator })
    }

    /// Sets these fields of the SBDConfig's spec.
    pub fn configure(&self, spec: &Value) -> Result<()> {
        let patch = json!({"spec": spec}).to_string();
        self.kubectl
            .run(&["patch", "sbdconfig/default", "-n", NAMESPACE, "--type=merge", "-p", &patch])
            .map(drop)
    }

    /// Posts what a kubelet would after a boot. Returns a token for the node's agent.
    pub(crate) fn register(&self, node: &str, boot: &str) -> Result<String> {
        let metadata = json!({"name": node, "labels": {"kubernetes.io/os": "linux"}});
        self.kubectl.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}).to_string())?;
        let status =
            json!({"nodeInfo": {"bootID": boot}, "conditions": [{"type": "Ready", "status": "True"}]});
        let patch = json!({"status": status}).to_string();
        self.kubectl.run(&["patch", "node", node, "--subresource=status", "-p", &patch])?;
        let request = format!(
            "create token sbd-agent -n {NAMESPACE} --duration=24h --bound-object-kind=Node --bound-object-name={node}"
        );
        Ok(self.kubectl.run(&request.split(' ').collect::<Vec<_>>())?.trim().to_owned())
    }

    pub(crate) fn agent_pod(&self) -> Result<Pod> {
        wait_for("the agents' DaemonSet", PATIENCE, || {
            let daemon_set = self.kubectl.get(&["daemonset/sbd-agent-default", "-n", NAMESPACE])?;
            Ok(Some(Pod(daemon_set["spec"]["template"]["spec"].clone())))
        })
    }

    /// The SBDConfig's status, once it passes `test`.
    pub fn wait_for_status(&self, what: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        let mut last = Value::Null;
        let status = wait_for(what, PATIENCE, || {
            last = self.kubectl.get(&["sbdconfig/default", "-n", NAMESPACE])?["status"].take();
            Ok(test(&last).then(|| last.clone()))
        });
        status.with_context(|| format!("the SBDConfig's status is {last:#}"))
    }

    /// What a node's agent says of itself on its Lease, once that passes `test`.
    pub fn wait_for_report(&self, node: &str, what: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        let mut last = Value::Null;
        let report = wait_for(what, PATIENCE, || {
            let lease = self.kubectl.get(&["lease", node, "-n", NAMESPACE])?;
            last = serde_json::from_str(lease["metadata"]["annotations"][REPORT].as_str().unwrap_or("null"))?;
            Ok(test(&last).then(|| last.clone()))
        });
        report.with_context(|| format!("{node} reports {last:#}"))
    }

    /// Creates the remediation `name`.
    pub fn fence(&self, node: &str, name: &str) -> Result<()> {
        let remediation = json!({
            "apiVersion": API_VERSION,
            "kind": "StorageBasedRemediation",
            "metadata": {"name": name, "namespace": NAMESPACE},
            "spec": {"nodeName": node},
        });
        self.kubectl.apply(&remediation.to_string())
    }

    /// When `FencingSucceeded` appeared, and the evidence.
    pub fn wait_for_proof(&self, name: &str) -> Result<(f64, Value)> {
        let is_proof = |it: &Value| it["type"] == "FencingSucceeded" && it["status"] == "True";
        let has_proof =
            |status: &Value| status["conditions"].as_array().is_some_and(|it| it.iter().any(is_proof));
        let (time, mut status) = self.remediations.first(name, "FencingSucceeded", has_proof)?;
        Ok((time, status["evidence"].take()))
    }

    /// When a field of the remediation's status appeared.
    pub fn wait_for_field(&self, name: &str, field: &str) -> Result<f64> {
        Ok(self.remediations.first(name, field, |status| !status[field].is_null())?.0)
    }

    pub(crate) fn dump(&self) -> Result<String> {
        let kinds = "sbdconfig,sbdremediation,leases,nodes";
        self.kubectl.run(&["get", kinds, "-n", NAMESPACE, "--output=yaml", "--request-timeout=3s"])
    }
}

/// A claim, a volume that only stands for the guests' storage, and a config with its brakes off.
fn objects(mode: &str) -> Value {
    let metadata = json!({"name": "default", "namespace": NAMESPACE});
    let (access, size) = (["ReadWriteMany"], json!({"storage": "64Mi"}));
    json!([
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "default"}, "spec": {
            "accessModes": access, "volumeMode": mode, "capacity": size,
            "csi": {"driver": "lab.invalid", "volumeHandle": "shared"},
        }},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {
            "accessModes": access, "volumeMode": mode, "resources": {"requests": size}, "volumeName": "default",
        }},
        {"apiVersion": API_VERSION, "kind": "SBDConfig", "metadata": metadata, "spec": {
            "sharedStoragePVC": "default",
            "sharedStorageVolumeMode": mode,
            "sbdTimeoutSeconds": TIMEOUT.as_secs(),
            "petIntervalMultiple": 10,
            "automaticRemediation": {"enabled": false},
            "brakes": {"backoff": "1ms", "maxOrdersPerHour": 100, "maxUnhealthy": "100%"},
        }},
    ])
}
