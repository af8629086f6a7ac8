//! Scenarios with faults that could stall fencing, or make it reset one node too many.

use anyhow::{Context, Result, ensure};
use sbd_e2e::Node::{N1, N2};
use sbd_e2e::product::{API_VERSION, NAMESPACE};
use sbd_e2e::{Lab, Node, holds_for, parse_unix_time, unix_time, wait_for};
use sbd_protocol::mailbox::Mail;
use serde_json::json;

use crate::support::*;

#[test]
fn of_two_nodes_each_asked_to_fence_the_other_exactly_one_survives() -> Result<()> {
    let lab = short_timeout_lab(json!({}))?;
    let kubectl = lab.kubectl();
    kubectl.run(&["label", "node", "n1", "n2", "pair=yes"])?;
    reconfigure(&lab, json!({"nodeSelector": {"pair": "yes"}}))?;
    kubectl.wait_until(CONFIG, |config| config["status"]["protected"] == "2/2")?;
    [N1, N2].into_iter().try_for_each(|node| lab.boot_delay(node, 600))?;
    let requests = [N1, N2].map(|node| {
        let metadata = json!({"name": node.name(), "namespace": NAMESPACE});
        json!({"apiVersion": API_VERSION, "kind": "StorageBasedRemediation", "metadata": metadata})
    });
    kubectl.apply(&json!({"apiVersion": "v1", "kind": "List", "items": requests}).to_string())?;
    let loser = wait_for("a reset", WAIT_LIMIT, || Ok(lab.resets()?.first().map(|reset| reset.node)))?;
    let survivor = if loser == N1 { N2 } else { N1 };
    kubectl.wait_for_reason(loser, "Released")?;
    kubectl.wait_for_reason(survivor, "HeldByLastSurvivor")?;
    lab.power_on(loser)?;
    kubectl.wait_for_reason(loser, "Recovered")?;
    holds_for("only one has reset", SHORT_TIMEOUT, || lab.check(&[loser]))?;
    ensure!(kubectl.remediation(survivor)?["status"]["phase"] == "Failed");
    lab.finish(&[loser])
}

#[test]
fn the_leader_and_an_observer_dying_with_the_victim_cost_no_time() -> Result<()> {
    let lab = Lab::start()?;
    let victim = node_of(&leader(&lab)?)?;
    let observers = lab.kubectl().object(CONFIG)?["status"]["observers"].to_string();
    ensure!(observers.contains(victim.name()));
    let db = workload_on(&lab, victim)?;
    let fault = unix_time();
    lab.power_off(victim)?;
    let released =
        parse_unix_time(&lab.kubectl().wait_for_reason(victim, "Released")?["releasedAt"])? - fault;
    println!("released at {released:.1} s");
    ensure!(released < 40.0, "released after {released:.1} s");
    db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    lab.finish(&[])
}

#[test]
fn if_every_replica_dies_new_ones_release_within_two_minutes() -> Result<()> {
    let lab = Lab::start()?;
    let victims = pods(&lab, "sbd-operator")?.iter().map(node_of).collect::<Result<Vec<Node>>>()?;
    ensure!(victims.len() == 2 && victims[0] != victims[1], "the replicas are on {victims:?}");
    let db = workload_on(&lab, victims[0])?;
    let fault = unix_time();
    victims.iter().try_for_each(|&node| lab.power_off(node))?;
    for &victim in &victims {
        let released =
            parse_unix_time(&lab.kubectl().wait_for_reason(victim, "Released")?["releasedAt"])? - fault;
        println!("released at {released:.1} s");
        ensure!(released < 120.0, "{victim} was released after {released:.1} s");
    }
    db.wait_until_moved(0, victims[0], WAIT_LIMIT)?;
    lab.finish(&[])
}

#[test]
fn a_pill_is_written_though_a_dead_node_holds_the_file_lock() -> Result<()> {
    let lab = Lab::start()?;
    let victim = node_without_leader(&lab)?;
    let lock = "/proc/$agent/root/sbd/sbd-device.lock";
    let hold = format!(
        "setsid flock {lock} sleep 600 </dev/null >/dev/null 2>&1 & while flock -n {lock} true; do sleep 0.1; done"
    );
    with_agent(&lab, victim, &hold)?;
    lab.power_off(victim)?;
    lab.kubectl().request_remediation(victim, json!({}))?;
    let status = lab.kubectl().wait_for_remediation(victim, |status| status["pillWrittenAt"].is_string())?;
    let boot = status["bootID"].as_str().context("no boot")?.parse()?;
    ensure!(mailbox(&lab, victim)? == Some(Mail::Order(boot)));
    let other = Node::ALL.into_iter().find(|node| *node != victim).context("no other node")?;
    with_agent(&lab, other, &format!("! flock -n {lock} true")).context("the dead node's lock was gone")?;
    let waited = parse_unix_time(&status["pillWrittenAt"])? - parse_unix_time(&status["orderedAt"])?;
    println!("the pill was written {waited:.2} s after the order");
    ensure!(waited < 10.0, "the pill waited {waited:.1} s for the lock");
    lab.finish(&[])
}

#[test]
fn a_webhook_that_died_with_the_node_is_named_and_the_release_ends_when_it_is_gone() -> Result<()> {
    let lab = short_timeout_lab(json!({}))?;
    let (kubectl, victim) = (lab.kubectl(), node_without_leader(&lab)?);
    let db = workload_on(&lab, victim)?;
    let rule = |resource, operation| json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": [operation]});
    let guard = |rules| {
        let webhook = json!({
            "name": "guard.lab.invalid", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": rules,
            "failurePolicy": "Fail", "clientConfig": {"service": {"name": "guard", "namespace": "default"}},
        });
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "guard"}, "webhooks": [webhook],
        });
        kubectl.apply(&configuration.to_string())
    };
    kubectl.run(&["create", "service", "clusterip", "guard", "--tcp=443"])?;
    guard(json!([rule("pods", "DELETE"), rule("nodes", "UPDATE")]))?;
    let uid = pod_uid(&lab)?;
    lab.power_off(victim)?;
    let status = kubectl.wait_for_remediation(victim, |status| {
        message_contains(status, "default/db-0")
            && message_contains(status, "Node")
            && message_contains(status, "guard.lab.invalid")
    })?;
    ensure!(status["phase"] == "Releasing", "{status}");

    guard(json!([rule("nodes", "UPDATE")]))?;
    wait_for("the pod to be replaced", WAIT_LIMIT, || Ok((pod_uid(&lab)? != uid).then_some(())))?;
    guard(json!([]))?;
    kubectl.wait_for_reason(victim, "Released")?;
    db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    lab.finish(&[])
}
