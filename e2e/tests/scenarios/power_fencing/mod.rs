//! Scenarios for power fencing, with real fence agents and the IPMI and Redfish simulators.

mod bad_input;
mod kube_fencing;

use anyhow::{Result, ensure};
use sbd_e2e::product::{self, NAMESPACE};
use sbd_e2e::{Lab, Node, Nodes, Witness, Workload, bmc, parse_unix_time, unix_time};
use serde_json::{Value, json};

use crate::support::*;

/// Starts a lab with the product and the IPMI simulators, and no SBDConfig yet. Returns the lab and the name
/// of the fence agents' image.
fn lab_with_bmcs() -> Result<(Lab, String)> {
    let lab = unconfigured_lab()?;
    bmc::start_ipmi(&lab)?;
    set_password(&lab, bmc::PASSWORD)?;
    let image = lab.import_peer_image("fence-agents")?;
    Ok((lab, image))
}

fn set_password(lab: &Lab, password: &str) -> Result<()> {
    let data = json!({"username": bmc::USER, "password": password});
    let metadata = json!({"name": "bmc", "namespace": NAMESPACE});
    lab.kubectl().apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}).to_string(),
    )
}

fn each_node(parameters: impl Fn(Node) -> Value) -> Value {
    Node::ALL.into_iter().map(|node| (node.name(), json!({"parameters": parameters(node)}))).collect()
}

/// Returns the `powerFencing` settings for the IPMI simulators.
fn ipmi(image: &str) -> Value {
    json!({
        "agent": "fence_ipmilan",
        "image": image,
        "secretName": "bmc",
        "parameters": {"ip": bmc::ADDRESS, "lanplus": "true", "cipher": "3"},
        "nodes": each_node(|node| json!({"ipport": bmc::ipmi_port(node).to_string()})),
    })
}

fn configure_power_only(lab: &Lab, fencing: Value) -> Result<()> {
    let unhealthy = json!([{"type": "Ready", "status": "Unknown", "duration": "1s"}]);
    let (automatic, brakes) =
        (json!({"unhealthyConditions": unhealthy}), json!({"backoff": "1s", "maxOrdersPerHour": 9}));
    product::configure(
        lab,
        json!({"diskless": false, "powerFencing": fencing, "automaticRemediation": automatic, "brakes": brakes}),
    )
}

fn is_released_after_its_power_cut(lab: &Lab, db: &Workload, victim: Node, fault: f64) -> Result<()> {
    let status = lab.kubectl().wait_for_remediation(victim, |status| status["releasedAt"].is_string())?;
    let run = db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    ensure!(status["evidence"]["kind"] == "PowerOff", "{status}");
    let [begun, off] = [&status["escalatedAt"], &status["power"]["endedAt"]]
        .map(|time| parse_unix_time(time).unwrap_or(f64::NAN) - fault);
    println!("cutting at {begun:.1} s, off at {off:.1} s, running at {:.1} s", run.first_write - fault);
    Ok(())
}

#[test]
fn ipmi_shows_a_wrong_password_early_and_powers_a_frozen_node_off_and_on() -> Result<()> {
    let (lab, image) = lab_with_bmcs()?;
    let mut fencing = ipmi(&image);
    (fencing["powerOn"], fencing["checkInterval"]) = (true.into(), "15s".into());
    set_password(&lab, "wr0ng-h0rse")?;
    configure_power_only(&lab, fencing)?;
    let message = lab.kubectl().wait_for_config("default", "PowerFencingReady", "PowerCheckFailed")?;
    ensure!(message.contains("could not read the power state"), "{message}");
    set_password(&lab, bmc::PASSWORD)?;
    wait_until_protected(&lab)?;
    reconfigure(&lab, json!({"powerFencing": {"checkInterval": "1h"}}))?;
    ensure!(metrics(&lab, &leader(&lab)?)?.contains("sbd_power_fencing_ready{"));

    let victim = node_without_leader(&lab)?;
    let db = workload_on(&lab, victim)?;
    let fault = unix_time();
    lab.freeze(victim)?;
    is_released_after_its_power_cut(&lab, &db, victim, fault)?;
    lab.kubectl().wait_for_reason(victim, "Recovered")?;

    let kubectl = lab.kubectl();
    let logs =
        kubectl.run(&["logs", "-n", NAMESPACE, "-l", sbd_api::names::REMEDIATION, "-c", "sbd-power"])?;
    ensure!(logs.contains("the power is off") && logs.contains("the power is on"), "{logs}");
    let objects = kubectl.run(&["get", "sbd,jobs,pods,leases,events", "-A", "-o", "yaml"])?;
    let story = sbdctl(kubectl, &format!("explain {victim}"))?.stdout;
    ensure!(story.contains("turning the power on succeeded"), "{story}");
    ensure!(![logs, objects, story].concat().contains("h0rse"), "a password got out");
    lab.finish(&[])
}

#[test]
fn redfish_powers_off_only_the_machine_that_is_named() -> Result<()> {
    let (lab, image) = lab_with_bmcs()?;
    bmc::start_redfish(&lab)?;
    let parameters =
        json!({"ip": bmc::ADDRESS, "ipport": bmc::REDFISH_PORT.to_string(), "ssl_insecure": "1"});
    let mut fencing =
        json!({"agent": "fence_redfish", "image": image, "secretName": "bmc", "parameters": parameters});
    fencing["nodes"] = each_node(|node| json!({"power_timeout": format!("4{}", node.number())}));
    configure_power_only(&lab, fencing.clone())?;
    let message = lab.kubectl().wait_for_config("default", "Ready", "PowerCheckFailed")?;
    ensure!(message.contains("without systems_uri"), "{message}");
    fencing["nodes"] = each_node(|node| json!({"systems_uri": bmc::systems_uri(node)}));
    configure_power_only(&lab, fencing)?;
    wait_until_protected(&lab)?;

    let victim = node_without_leader(&lab)?;
    let db = workload_on(&lab, victim)?;
    let fault = unix_time();
    sbdctl(lab.kubectl(), &format!("fence {victim} --yes --timeout=3m"))?.success()?;
    is_released_after_its_power_cut(&lab, &db, victim, fault)?;
    for node in Node::ALL {
        ensure!(lab.shell(node, "true")?.status.success() == (node != victim), "{node}");
    }
    lab.finish(&[])
}

#[test]
fn a_node_that_died_with_the_storage_down_is_released_by_escalation() -> Result<()> {
    let (lab, image) = lab_with_bmcs()?;
    let unhealthy = json!([{"type": "Ready", "status": "Unknown", "duration": "1s"}]);
    product::configure(
        &lab,
        json!({"powerFencing": ipmi(&image), "automaticRemediation": {"unhealthyConditions": unhealthy}}),
    )?;
    wait_until_protected(&lab)?;
    let victim = node_without_leader(&lab)?;
    let db = workload_on(&lab, victim)?;
    lab.cut(Nodes::All, Witness::Storage)?;
    let fault = unix_time();
    lab.power_off(victim)?;
    is_released_after_its_power_cut(&lab, &db, victim, fault)?;
    lab.finish(&[])
}
