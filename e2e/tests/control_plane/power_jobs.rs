//! Checks the Jobs that cut and check a node's power. No pod runs here, so the tests write each pod's status.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sbd_api::lease::{Annotation, PowerCheck};
use sbd_api::names::{self, kube_fencing};
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::{holds_for, wait_for};
use serde_json::{Value, json};

use crate::fixture::{Node, apply_all, kubectl, nodes, resource};

/// Well under the 150 s after which a Job whose pod never starts has failed.
const WAIT_LIMIT: Duration = Duration::from_secs(45);

/// The digest that the first release stored in `tried`, for the first power settings of the node
/// `miswired-0`.
const FIRST_RELEASE_DIGEST: &str = "8c87d07568c65d11";

fn configure_power(name: &str, fencing: Value) -> Result<()> {
    let spec =
        json!({"nodeSelector": {"test": name}, "powerFencing": fencing, "brakes": {"maxUnhealthy": "100%"}});
    kubectl().apply(&resource("SBDConfig", NAMESPACE, name, spec).to_string())
}

/// Lists the pods of the Jobs that target `node`, except those that are being deleted.
fn pods_about(node: &Node) -> Result<Vec<Value>> {
    let list = kubectl().read(&format!("/api/v1/namespaces/{NAMESPACE}/pods"))?;
    let pods = list["items"].as_array().into_iter().flatten().filter(|pod| {
        pod["metadata"]["annotations"][kube_fencing::NODE] == node.0
            && pod["metadata"]["deletionTimestamp"].is_null()
    });
    Ok(pods.cloned().collect())
}

fn post_status(pod: &Value, status: Value) -> Result<()> {
    let name = pod["metadata"]["name"].as_str().context("the pod has no name")?;
    let patch = json!({"status": status}).to_string();
    kubectl().run(&["patch", "pod", name, "-n", NAMESPACE, "--subresource=status", "-p", &patch]).map(drop)
}

/// Makes every power check of `node` succeed, until its Lease has a result whose digest differs from `tried`.
fn pass_checks(node: &Node, tried: &str) -> Result<PowerCheck> {
    wait_for("the result of a new check", WAIT_LIMIT, || {
        for pod in pods_about(node)?.iter().filter(|pod| pod["status"]["phase"] == "Pending") {
            post_status(pod, json!({"phase": "Succeeded"}))?;
        }
        Ok(node.annotation::<PowerCheck>()?.filter(|check| check.tried != tried))
    })
}

#[test]
fn a_miswired_bmc_stays_unused_with_a_new_image_until_its_parameters_change() -> Result<()> {
    let [node, other] = nodes("miswired")?;
    let fencing = |image: &str, parameter: &str| json!({"agent": "fence_dummy", "image": image, "nodeNameParameter": parameter});
    configure_power("miswired", fencing("agents:1", "plug"))?;
    pass_checks(&other, "")?;
    ensure!(pass_checks(&node, "")?.tried == FIRST_RELEASE_DIGEST);
    let stored = format!(
        r#"{{"version":1,"tried":"{FIRST_RELEASE_DIGEST}","unixSeconds":1,"problem":"it is miswired","isMiswired":true}}"#
    );
    let lease = format!("lease/{}", node.0);
    kubectl().merge(&lease, json!({"metadata": {"annotations": {PowerCheck::KEY: stored}}}))?;
    wait_for("the operator to take over the first release's record", WAIT_LIMIT, || {
        pass_checks(&node, "")?;
        Ok(node.annotation::<PowerCheck>()?.filter(|check| check.unix_seconds > 1))
    })?;

    configure_power("miswired", fencing("agents:2", "plug"))?;
    let check = pass_checks(&node, FIRST_RELEASE_DIGEST)?;
    ensure!(check.is_miswired, "a new image made the operator forget the miswiring");
    let message = kubectl().wait_for_config("miswired", "PowerFencingReady", "PowerCheckFailed")?;
    ensure!(message.contains("it is miswired"), "{message}");

    configure_power("miswired", fencing("agents:2", "port"))?;
    ensure!(!pass_checks(&node, &check.tried)?.is_miswired);
    kubectl().run(&["delete", "sbdconfig", "miswired", "-n", NAMESPACE]).map(drop)
}

/// Gives each target its own PodTemplate with the given pod spec, and requests a remediation for it.
fn request_power_cuts(config: &str, targets: &[(&Node, Value)]) -> Result<()> {
    for (target, spec) in targets {
        let mut spec = spec.clone();
        spec["containers"] = json!([{"name": "fence", "image": "none"}]);
        let metadata = json!({"name": target.0, "namespace": NAMESPACE});
        let template = json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata, "template": {"spec": spec}});
        apply_all(kubectl(), [template])?;
        kubectl().merge(
            &target.object(),
            json!({"metadata": {"annotations": {kube_fencing::TEMPLATE: target.0}}}),
        )?;
    }
    configure_power(config, json!({"kubeFencing": {}}))?;
    wait_for("the operator to read the PodTemplates", WAIT_LIMIT, || {
        let status = kubectl().object(&format!("sbdconfig/{config}"))?["status"].take();
        let unprotected = status["unprotected"].as_array().into_iter().flatten();
        let is_wired = |entry: &&Value| entry["reason"] == "NoAgent";
        Ok((unprotected.filter(is_wired).count() == targets.len()).then_some(()))
    })?;
    targets.iter().try_for_each(|(target, _)| kubectl().request_remediation(&target.0, json!({})))
}

fn wait_for_pod_on(host: &Node, target: &Node) -> Result<Value> {
    wait_for(&format!("the Job about {} to have a pod on {}", target.0, host.0), WAIT_LIMIT, || {
        let is_there = |pod: &Value| {
            pod["spec"]["nodeName"] == host.0 && pod["metadata"]["labels"][names::POWER_ACTION] == "off"
        };
        Ok(pods_about(target)?.into_iter().find(is_there))
    })
}

#[test]
fn a_power_job_leaves_a_silent_node_unless_it_has_started_or_is_pinned_there() -> Result<()> {
    let [waiting, started, pinned, _survivor] = nodes("power-jobs")?;
    let [dying, spare] = nodes("power-hosts")?;
    for host in [&dying, &spare] {
        wait_for("the host to take pods", WAIT_LIMIT, || {
            Ok(host.get()?["spec"]["taints"].is_null().then_some(()))
        })?;
    }
    let on_dying = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [dying.0]}]});
    let preference = json!([{"weight": 100, "preference": on_dying}]);
    let movable = json!({
        "nodeSelector": {"test": "power-hosts"},
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preference}},
    });
    let targets = [(&waiting, movable.clone()), (&started, movable), (&pinned, json!({"nodeName": dying.0}))];
    request_power_cuts("power-jobs", &targets)?;
    wait_for_pod_on(&dying, &waiting)?;
    let staying =
        [(&started, wait_for_pod_on(&dying, &started)?), (&pinned, wait_for_pod_on(&dying, &pinned)?)];
    post_status(&staying[0].1, json!({"phase": "Running", "startTime": jiff::Timestamp::now().to_string()}))?;

    dying.stop_kubelet();
    wait_for_pod_on(&spare, &waiting)?;
    ensure!(kubectl().remediation(&waiting.0)?["status"]["power"]["attempts"] == 1);
    holds_for("the other Jobs keep their pods", Duration::from_secs(3), || {
        for (target, pod) in &staying {
            let uids: Vec<_> = pods_about(target)?.iter().map(|pod| pod["metadata"]["uid"].clone()).collect();
            ensure!(uids == [pod["metadata"]["uid"].clone()], "the Job about {} was replaced", target.0);
        }
        Ok(())
    })
}
