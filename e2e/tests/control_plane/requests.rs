//! Checks which requests and node conditions lead to an order, and which must not.

use anyhow::{Context, Result, ensure};
use sbd_api::lease::Order;
use sbd_api::names;
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::{unix_time, wait_for};
use sbd_protocol::State;
use sbd_protocol::remediation::Strikes;
use serde_json::json;
use std::time::Duration;

use crate::fixture::*;

#[test]
fn two_conditions_with_the_same_duration_are_timed_apart() -> Result<()> {
    let conditions = ["A", "B"].map(|kind| json!({"type": kind, "status": "True", "duration": "10s"}));
    let [node, _, _] =
        armed_nodes("apart", json!({"automaticRemediation": {"unhealthyConditions": conditions}}))?;
    let set = |first, second| {
        node.patch_status(
            json!({"conditions": [{"type": "A", "status": first}, {"type": "B", "status": second}]}),
        )
    };
    set("True", "False")?;
    sbd_e2e::holds_for("the first condition is tolerated", Duration::from_secs(4), || {
        ensure!(kubectl().remediation(&node.0).is_err());
        Ok(())
    })?;
    let changed = unix_time();
    set("False", "True")?;
    let accepted = kubectl().wait_for_remediation(&node.0, |status| status["acceptedAt"].is_string())?;
    ensure!(unix_time() >= changed + 10.0, "it was opened early: {accepted}");
    Ok(())
}

#[test]
fn a_finished_remediation_that_is_restored_without_its_status_resets_nobody() -> Result<()> {
    let [node, _] = armed_nodes("restored", json!({"brakes": {"backoff": "1ms"}}))?;
    kubectl().request_remediation(&node.0, json!({}))?;
    wait_for("the order", WAIT_LIMIT, || node.annotation::<Order>())?;
    node.boot(NEXT_BOOT)?;
    node.write_promise_for_boot(NEXT_BOOT, State::Armed)?;
    kubectl().wait_for_reason(&node.0, "Recovered")?;

    let saved = kubectl().remediation(&node.0)?;
    ensure!(saved["status"]["message"].to_string().contains("If you run Node Health Check, delete this"));
    kubectl().run(&["delete", "sbr", &node.0, "-n", NAMESPACE])?;
    let mut restored = resource("StorageBasedRemediation", NAMESPACE, &node.0, saved["spec"].clone());
    restored["metadata"]["annotations"] = saved["metadata"]["annotations"].clone();
    apply_all(kubectl(), [restored])?;
    let status = kubectl()
        .wait_for_remediation(&node.0, |status| status["reason"].is_string() && status["reason"] != "New")?;
    ensure!(status["reason"] == "WrongBoot" && status["message"].to_string().contains("backup"), "{status}");
    ensure!(node.annotation::<Order>()?.is_none());
    Ok(())
}

#[test]
fn of_two_hundred_requests_for_one_node_ten_are_served_and_the_rest_are_refused() -> Result<()> {
    let [node, _] = armed_nodes("flood", json!({}))?;
    let spec = json!({"nodeName": node.0, "passive": true});
    let request = |number| {
        let mut request =
            resource("StorageBasedRemediation", NAMESPACE, &format!("flood-{number:03}"), spec.clone());
        request["metadata"]["labels"] = json!({"test": "flood"});
        request
    };
    apply_all(kubectl(), (0..200).map(request))?;
    node.stop_kubelet();
    node.write_proof("flood-000")?;
    let counts = wait_for("every request to end", WAIT_LIMIT, || {
        let all = kubectl().remediations()?;
        let ours = || all.iter().filter(|remediation| remediation["spec"]["nodeName"] == node.0);
        let count = |reason| ours().filter(|remediation| remediation["status"]["reason"] == reason).count();
        let counts = (count("Released"), count("TooManyRemediations"));
        ensure!(counts.0 + counts.1 == 200, "released and refused: {counts:?}");
        Ok(Some(counts))
    })?;
    ensure!(counts == (10, 190), "{counts:?}");
    // Delete these, because the other tests list all remediations at every poll.
    let these =
        format!("/apis/{}/namespaces/{NAMESPACE}/storagebasedremediations", sbd_e2e::product::API_VERSION);
    kubectl().run(&["delete", "--raw", &format!("{these}?labelSelector=test%3Dflood")]).map(drop)
}

#[test]
fn a_very_long_node_name_is_not_copied_into_the_status() -> Result<()> {
    for action in ["Fence", "Report"] {
        let name = format!("long-{}", action.to_lowercase());
        let mut request = resource("StorageBasedRemediation", NAMESPACE, &name, json!({"action": action}));
        request["metadata"]["annotations"] = json!({names::NODE_NAME: "é".repeat(50_000)});
        apply_all(kubectl(), [request])?;
        let refused =
            kubectl().wait_until(&format!("sbr/{name}"), |sbr| sbr["status"]["reason"] == "UnknownNode")?;
        let bytes = refused["status"].to_string().len();
        ensure!(bytes < 10_000, "the status of {name} has {bytes} bytes");
    }
    Ok(())
}

#[test]
fn a_request_from_node_health_check_that_failed_unarmed_is_tried_again_once_the_node_arms() -> Result<()> {
    let [node, _] = armed_nodes("retried", json!({}))?;
    node.write_promise(State::Unarmed)?;
    node.patch_status(json!({"conditions": [{"type": "Ready", "status": "False"}]}))?;
    let mut request = resource("StorageBasedRemediation", NAMESPACE, &node.0, json!({"timeoutSeconds": 1}));
    let owner = json!({"apiVersion": "remediation.medik8s.io/v1alpha1", "kind": "NodeHealthCheck", "name": "workers", "uid": BOOT});
    request["metadata"]["ownerReferences"] = json!([owner]);
    apply_all(kubectl(), [request])?;
    kubectl().wait_for_remediation(&node.0, |status| {
        status["phase"] == "Failed" && status["reason"] == "NotArmed"
    })?;
    node.write_promise(State::Armed)?;
    wait_for("the order", WAIT_LIMIT, || node.annotation::<Order>()).map(drop)
}

#[test]
fn a_node_that_died_by_itself_uses_up_none_of_its_orders() -> Result<()> {
    let [node, _] = armed_nodes("uncounted", json!({}))?;
    node.stop_kubelet();
    kubectl().request_remediation(&node.0, json!({"passive": true}))?;
    node.write_proof(&node.0)?;
    kubectl().wait_for_reason(&node.0, "Released")?;
    node.annotation::<Order>()?.context("a released boot has no order")?;
    ensure!(node.annotation::<Strikes>()?.is_none());
    Ok(())
}
