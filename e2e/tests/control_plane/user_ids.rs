//! Checks the user IDs of the operator and its power Jobs, in a namespace that enforces the restricted Pod
//! Security level. Each test has its own control plane, because the operator reads its own pod only once.

use anyhow::{Context, Result, ensure};
use sbd_api::names;
use sbd_e2e::product::{self, NAMESPACE};
use sbd_e2e::{ControlPlane, Kubectl, Process, Watch, paths, wait_for};
use serde_json::{Value, json};

use crate::fixture::{BOOT, WAIT_LIMIT, apply_all, resource};

/// The first user ID of a range such as OpenShift gives to each namespace.
const ASSIGNED_USER: u32 = 1_000_680_000;

/// Returns the user IDs that a pod and its containers ask for.
fn user_ids(pod: &Value) -> Vec<&Value> {
    let spec = &pod["spec"];
    let containers = ["initContainers", "containers"].into_iter().filter_map(|key| spec[key].as_array());
    let ids = containers.flatten().chain([spec]).map(|part| &part["securityContext"]["runAsUser"]);
    ids.filter(|id| !id.is_null()).collect()
}

/// Returns the pod of the operator's Deployment in a directory of manifests, such as `config/default`.
fn operator_pod(kubectl: &Kubectl, manifests: &str) -> Result<Value> {
    let directory = paths::repository().join(manifests);
    let selector = "--selector=app.kubernetes.io/name=sbd-operator";
    let arguments = ["create", "--dry-run=client", "-o=json", selector, "-k", &directory.to_string_lossy()];
    let output = kubectl.run(&arguments)?;
    let mut objects = serde_json::Deserializer::from_str(&output).into_iter::<Value>().flatten();
    let deployment =
        objects.find(|object| object["kind"] == "Deployment").context("there is no Deployment")?;
    let metadata = json!({"name": "operator", "namespace": NAMESPACE});
    let spec = &deployment["spec"]["template"]["spec"];
    Ok(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
}

/// Runs an operator whose own pod comes from `manifests` and is changed by `admit`. Returns the pod of its
/// first power Job. Both pods have passed the restricted level.
fn power_pod(manifests: &str, admit: impl Fn(&mut Value) -> Result<()>) -> Result<Value> {
    let control_plane = ControlPlane::without_node_monitor()?;
    let kubectl = control_plane.kubectl();
    let mut operator = product::prepare_local_operator(&control_plane, &paths::binary("sbd-operator")?)?;
    let level = "pod-security.kubernetes.io/enforce=restricted";
    kubectl.run(&["label", "--overwrite", "namespace", NAMESPACE, level])?;
    wait_for("the restricted level to be enforced", WAIT_LIMIT, || {
        let output =
            kubectl.output(&["run", "root", "--image=none", "--dry-run=server", "-n", NAMESPACE], None)?;
        Ok(output.stderr.contains("violates PodSecurity").then_some(()))
    })?;

    let mut pod = operator_pod(kubectl, manifests)?;
    admit(&mut pod)?;
    let node =
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1", "labels": {"test": "ids"}}});
    let fencing = json!({"agent": "fence_dummy", "image": "runs-as-root", "nodeNameParameter": "plug"});
    let spec = json!({"nodeSelector": {"test": "ids"}, "powerFencing": fencing});
    apply_all(kubectl, [pod, node, resource("SBDConfig", NAMESPACE, "ids", spec)])?;
    let status = json!({"nodeInfo": {"bootID": BOOT}, "conditions": [{"type": "Ready", "status": "True"}]});
    kubectl.run(&[
        "patch",
        "node/n1",
        "--subresource=status",
        "-p",
        &json!({"status": status}).to_string(),
    ])?;

    // No node can run the Job, so the operator deletes its pod within a second. Only a watch is sure to see it.
    let pods = Watch::start(kubectl, &["pods", "-n", NAMESPACE])?;
    pods.wait_for_first("operator", "the watch to begin", |_| true)?;
    let log = control_plane.dir().join("operator.log");
    operator.env("POD_NAME", "operator").stdout(sbd_e2e::append_to(&log)?);
    let _operator = Process::spawn(&mut operator, &log)?;
    wait_for("the pod of a power Job", WAIT_LIMIT, || {
        let mut seen = pods.versions().into_iter().map(|(_, pod)| pod);
        Ok(seen.find(|pod| pod["metadata"]["labels"][names::POWER_ACTION].is_string()))
    })
}

#[test]
fn on_plain_kubernetes_a_power_job_is_not_root_whatever_its_image() -> Result<()> {
    let pod = power_pod("config/default", |operator| {
        ensure!(user_ids(operator) == [65532], "the operator's image has no user of its own: {operator}");
        Ok(())
    })?;
    ensure!(user_ids(&pod) == [65532] && pod["spec"]["securityContext"]["runAsUser"] == 65532, "{pod}");
    Ok(())
}

/// No OpenShift runs here, so the test changes the operator's pod as OpenShift's admission would.
#[test]
fn where_openshift_assigns_user_ids_neither_the_operator_nor_a_power_job_asks_for_one() -> Result<()> {
    let pod = power_pod("config/openshift", |operator| {
        ensure!(user_ids(operator).is_empty(), "{operator}");
        operator["metadata"]["annotations"] = json!({"openshift.io/scc": "restricted-v2"});
        operator["spec"]["containers"][0]["securityContext"]["runAsUser"] = ASSIGNED_USER.into();
        Ok(())
    })?;
    ensure!(user_ids(&pod).is_empty() && pod["spec"]["securityContext"]["runAsNonRoot"] == true, "{pod}");
    Ok(())
}
