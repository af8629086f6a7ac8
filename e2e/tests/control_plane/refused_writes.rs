//! Checks that a release continues while another admission policy denies some of its writes.

use anyhow::{Result, ensure};
use sbd_api::lease::Order;
use sbd_e2e::{condition, wait_for};
use serde_json::{Value, json};

use crate::fixture::*;

fn pod_spec(node: &Node) -> Value {
    json!({"nodeName": node.0, "containers": [{"name": "main", "image": "none"}], "automountServiceAccountToken": false})
}

fn pod(name: &str, node: &Node) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": pod_spec(node)})
}

fn wait_until_gone(pod: &str) -> Result<()> {
    wait_for(&format!("{pod} to go"), WAIT_LIMIT, || {
        Ok(kubectl().run(&["get", "pod", pod, "--ignore-not-found"])?.is_empty().then_some(()))
    })
}

/// Waits until the status quotes the API server's error, and checks that it claims no success.
fn wait_until_refused(node: &Node, words: &str) -> Result<()> {
    let status = kubectl().wait_for_remediation(&node.0, |status| {
        let message = status["message"].to_string();
        status["phase"] == "Succeeded" || message.contains(REFUSAL) && message.contains(words)
    })?;
    let succeeded = condition(&json!({"status": status}), "Succeeded")["status"].clone();
    ensure!(succeeded == "Unknown", "{status}");
    Ok(())
}

#[test]
fn a_pod_whose_deletion_is_refused_holds_up_no_other_and_is_tried_until_it_goes() -> Result<()> {
    let [node, _] = armed_nodes("stubborn", json!({}))?;
    let labels = json!({"test": "stubborn"});
    let pinned = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod_spec(&node)}});
    let pinned = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "pinned"}, "spec": pinned});
    apply_all(kubectl(), [pod("guarded", &node), pod("bystander", &node), pinned])?;
    let guard = refuse("", "pods", "guarded", "DELETE", &["delete", "pod/guarded"])?;
    node.stop_kubelet();
    kubectl().request_remediation(&node.0, json!({"passive": true}))?;
    node.write_proof(&node.0)?;
    wait_until_gone("bystander")?;
    wait_for("the taint", WAIT_LIMIT, || Ok(kubectl().is_out_of_service(&node.0)?.then_some(())))?;
    wait_until_refused(&node, "default/guarded")?;

    drop(guard);
    kubectl().wait_for_reason(&node.0, "Released")?;
    kubectl().run(&["delete", "replicaset/pinned"])?;
    ensure!(kubectl().run(&["get", "pod/guarded", "--ignore-not-found"])?.is_empty());
    Ok(())
}

#[test]
fn a_node_that_cannot_be_updated_still_gets_its_order_and_loses_its_pods() -> Result<()> {
    let [node, _] = armed_nodes("locked", json!({}))?;
    apply_all(kubectl(), [pod("first", &node)])?;
    let guard = refuse("", "nodes", &node.0, "UPDATE", &["label", &node.object(), "probe=1"])?;
    kubectl().request_remediation(&node.0, json!({}))?;
    wait_for("the order", WAIT_LIMIT, || node.annotation::<Order>())?;
    node.stop_kubelet();
    node.write_proof(&node.0)?;
    wait_until_gone("first")?;
    wait_until_refused(&node, "Node")?;
    // The node cannot be cordoned, so the scheduler may choose it for a replacement.
    apply_all(kubectl(), [pod("second", &node)])?;
    wait_until_gone("second")?;

    drop(guard);
    kubectl().wait_for_reason(&node.0, "Released")?;
    ensure!(kubectl().is_out_of_service(&node.0)? && node.get()?["spec"]["unschedulable"] == true);
    Ok(())
}
