//! Checks that the operator gives the brakes the true state of the cluster. The brakes' own rules are tested
//! in `protocol`.

use anyhow::{Result, ensure};
use sbd_api::lease::Order;
use sbd_api::names;
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::wait_for;
use sbd_protocol::remediation::Strikes;
use serde_json::{Value, json};

use crate::fixture::*;

fn ensure_held_by(node: &Node, brake: &str) -> Result<()> {
    ensure!(kubectl().wait_for_reason(&node.0, &format!("HeldBy{brake}"))?["phase"] == "Held");
    ensure!(node.annotation::<Order>()?.is_none(), "{} is held, and has an order", node.0);
    Ok(())
}

fn set_sick(node: &Node, status: &str) -> Result<()> {
    node.patch_status(json!({"conditions": [{"type": "Sick", "status": status}]}))
}

fn sick_after(duration: &str) -> Value {
    json!({"unhealthyConditions": [{"type": "Sick", "status": "True", "duration": duration}]})
}

#[test]
fn of_many_requests_at_once_only_the_budget_is_ordered() -> Result<()> {
    let nodes: [Node; 6] = armed_nodes("many", json!({}))?;
    apply_all(
        kubectl(),
        nodes.iter().map(|node| resource("StorageBasedRemediation", NAMESPACE, &node.0, json!({}))),
    )?;
    let reasons = wait_for("a verdict on each", WAIT_LIMIT, || {
        let reasons = nodes.iter().map(|node| Ok(kubectl().remediation(&node.0)?["status"]["reason"].take()));
        Ok(Some(reasons.collect::<Result<Vec<_>>>()?)
            .filter(|all| all.iter().all(|reason| reason == "Fencing" || reason == "HeldByBudget")))
    })?;
    ensure!(reasons.iter().filter(|reason| *reason == "Fencing").count() == 2, "{reasons:?}");
    Ok(())
}

#[test]
fn a_storm_is_held_and_so_is_its_last_node_until_the_cooldown_ends() -> Result<()> {
    let [first, second, ..]: [Node; 4] =
        armed_nodes("storm", json!({"automaticRemediation": {"enabled": false}}))?;
    [&first, &second].into_iter().try_for_each(|node| set_sick(node, "True"))?;
    let mut automatic = sick_after("1s");
    automatic["enabled"] = true.into();
    kubectl().merge("sbdconfig/storm", json!({"spec": {"automaticRemediation": automatic}}))?;
    [&first, &second].into_iter().try_for_each(|node| ensure_held_by(node, "Budget"))?;
    kubectl().wait_for_config("storm", "Storm", "Storm")?;

    set_sick(&first, "False")?;
    wait_for("the needless remediation to go", WAIT_LIMIT, || {
        Ok(kubectl().remediation(&first.0).is_err().then_some(()))
    })?;
    ensure_held_by(&second, "Cooldown")?;
    kubectl().merge("sbdconfig/storm", json!({"spec": {"brakes": {"cooldown": "1s"}}}))?;
    kubectl().wait_for_reason(&second.0, "Fencing").map(drop)
}

#[test]
fn a_dead_control_plane_node_is_released_and_a_live_one_is_then_held() -> Result<()> {
    let [dead, live, third] = armed_nodes("plane", json!({"brakes": {"maxUnhealthy": "100%"}}))?;
    kubectl().run(&[
        "label",
        "node",
        &dead.0,
        &live.0,
        &third.0,
        "node-role.kubernetes.io/control-plane=",
    ])?;
    dead.stop_kubelet();
    kubectl().request_remediation(&dead.0, json!({"passive": true}))?;
    dead.write_proof(&dead.0)?;
    kubectl().wait_for_reason(&dead.0, "Released")?;
    kubectl().request_remediation(&live.0, json!({}))?;
    ensure_held_by(&live, "ControlPlane")
}

#[test]
fn an_excluded_node_gets_no_order_but_is_released_on_a_proof() -> Result<()> {
    let [node, _] = armed_nodes("excluded", json!({}))?;
    kubectl().run(&["label", &node.object(), &format!("{}=true", names::EXCLUDE)])?;
    node.stop_kubelet();
    kubectl().request_remediation(&node.0, json!({}))?;
    ensure_held_by(&node, "Excluded")?;
    node.write_proof(&node.0)?;
    kubectl().wait_for_reason(&node.0, "Released")?;
    ensure!(node.get()?["metadata"]["labels"][names::EXCLUDE] == "true");
    Ok(())
}

#[test]
fn a_node_that_has_had_its_orders_is_held() -> Result<()> {
    let [node, _] = armed_nodes("capped", json!({"brakes": {"backoff": "10m"}}))?;
    let strike = |count| {
        let strikes = sbd_api::lease::Annotation::encode(&Strikes { count, boot: Some(NEXT_BOOT) });
        let key = <Strikes as sbd_api::lease::Annotation>::KEY;
        kubectl().merge(&format!("lease/{}", node.0), json!({"metadata": {"annotations": {key: strikes}}}))
    };
    strike(1)?;
    kubectl().request_remediation(&node.0, json!({}))?;
    ensure_held_by(&node, "Backoff")?;
    strike(3)?;
    ensure_held_by(&node, "Cap")
}
