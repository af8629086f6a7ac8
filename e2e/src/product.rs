//! Installs the image and the manifests that users get.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Cluster, ControlPlane, Process, Release, STORAGE_CLASS, paths};

pub const API_VERSION: &str = "storage-based-remediation.medik8s.io/v1alpha1";
pub const NAMESPACE: &str = "sbd-system";
pub const IMAGE: &str = "lab.invalid/sbd-operator:lab";

/// Imports the image and applies `config/default`. It does not wait for the operator.
pub fn install(cluster: &Cluster) -> Result<()> {
    import_image(cluster)?;
    let overlay = Release::current().write_overlay(cluster)?;
    let kubectl = cluster.kubectl();
    kubectl.run(&["apply", "--server-side", "--force-conflicts", "-k", &overlay.to_string_lossy()])?;
    kubectl.run(&["wait", "--for=condition=Established", "crd", "--all", "--timeout=60s"]).map(drop)
}

/// Applies the SBDConfig `default`, on the class `shared` unless `spec` names another, or
/// has `diskless`.
pub fn configure(cluster: &Cluster, mut spec: Value) -> Result<()> {
    let fields = spec.as_object_mut().context("an SBDConfig's spec is an object")?;
    if !fields.contains_key("diskless") {
        fields.entry("sharedStorageClass").or_insert(STORAGE_CLASS.into());
    }
    let config = json!({
        "apiVersion": API_VERSION,
        "kind": "SBDConfig",
        "metadata": {"name": "default", "namespace": NAMESPACE},
        "spec": spec,
    });
    cluster.kubectl().apply(&config.to_string())
}

/// Waits for the Ready condition of the SBDConfig `default`.
pub fn wait_until_ready(cluster: &Cluster) -> Result<()> {
    let kubectl = cluster.kubectl();
    kubectl.wait_for_config("default", "Ready", "Protected").map(drop).with_context(|| {
        let pods = kubectl.run(&["get", "pods", "-o", "wide", "-n", NAMESPACE]).unwrap_or_default();
        format!("the product did not come up\n{pods}")
    })
}

/// Puts a rebuilt image and manifests into a running lab, whose nodes must be on, and replaces
/// the product's pods.
pub fn reload(cluster: &Cluster) -> Result<()> {
    install(cluster)?;
    let kubectl = cluster.kubectl();
    kubectl.run(&["delete", "pods", "--all", "-n", NAMESPACE, "--timeout=90s"])?;
    kubectl.run(&["rollout", "status", "deployment,daemonset", "-n", NAMESPACE, "--timeout=120s"]).map(drop)
}

/// Gives every node the image, as [`IMAGE`].
pub fn import_image(cluster: &Cluster) -> Result<()> {
    Release::current().import_image(cluster).context("run `make image`")
}

/// Applies `config/default` without the Deployment, and returns a command that runs the operator
/// with that one's rights. It dies with the thread that starts it.
pub fn operator_on(control_plane: &ControlPlane, binary: &Path) -> Result<Command> {
    let (kubectl, manifests) = (control_plane.kubectl(), paths::repository().join("config/default"));
    kubectl.run(&["apply", "--server-side", "-k", &manifests.to_string_lossy()])?;
    kubectl.run(&["delete", "deployment/sbd-operator", "-n", NAMESPACE])?;
    kubectl.run(&["wait", "--for=condition=Established", "crd", "--all", "--timeout=60s"])?;
    let mut operator = Process::command(binary)?;
    operator
        .args(["--agent-image=lab.invalid/agent", "--listen=127.0.0.1:0"])
        .env_clear()
        .env("KUBECONFIG", control_plane.service_account_kubeconfig(NAMESPACE, "sbd-operator")?);
    Ok(operator)
}

/// For a control plane, which has no provisioner: applies the SBDConfig `default` with `spec`, on a
/// claim `default` whose volume only stands for the storage that the caller gives the agents.
pub fn configure_on(control_plane: &ControlPlane, mode: &str, mut spec: Value) -> Result<()> {
    let metadata = json!({"name": "default", "namespace": NAMESPACE});
    let (access, size) = (["ReadWriteMany"], json!({"storage": "64Mi"}));
    (spec["sharedStoragePVC"], spec["sharedStorageVolumeMode"]) = ("default".into(), mode.into());
    let objects = json!([
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "default"}, "spec": {
            "accessModes": access, "volumeMode": mode, "capacity": size,
            "csi": {"driver": "lab.invalid", "volumeHandle": "shared"},
        }},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {
            "accessModes": access, "volumeMode": mode, "resources": {"requests": size}, "volumeName": "default",
        }},
        {"apiVersion": API_VERSION, "kind": "SBDConfig", "metadata": metadata, "spec": spec},
    ]);
    control_plane.kubectl().apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())
}
