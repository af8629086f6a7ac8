//! Tests what `sbdctl preflight` and the statuses say when something keeps the agents from working.

use crate::test_cluster::{TIMEOUT, TestCluster};
use anyhow::{Result, ensure};
use sbd_e2e::product::{self, NAMESPACE};
use sbd_e2e::{condition, holds_for, wait_for};
use sbd_protocol::State;
use serde_json::{Value, json};
use std::time::Duration;

const POD_SECURITY: &str = "Pod Security (baseline:latest) forbids the agents' pods";

fn start(nodes: &[&str]) -> Result<TestCluster> {
    let cluster = TestCluster::start(nodes)?;
    cluster.mark_operator_pods_ready()?;
    Ok(cluster)
}

fn enforce(cluster: &TestCluster, level: &str) -> Result<()> {
    let label = format!("pod-security.kubernetes.io/enforce={level}");
    cluster.admin().run(&["label", "namespace", NAMESPACE, &label, "--overwrite"]).map(drop)
}

/// Returns this field of each node's result.
fn column(cluster: &TestCluster, field: &str) -> Vec<String> {
    let result = cluster.sbdctl(&["preflight", "-o", "json"]).documents().remove(0);
    let nodes = result["nodes"].as_array().unwrap().iter();
    nodes.map(|node| node[field].as_str().unwrap_or_default().into()).collect()
}

/// A cluster with no SBDConfig, and a storage class `broken` that has no provisioner.
pub fn start_for_trial(binding_mode: &str) -> Result<TestCluster> {
    let cluster = start(&["a", "b"])?;
    cluster.admin().run(&["delete", "sbdconfig/default", "-n", NAMESPACE])?;
    // The stand-in agents' promises are then of the boot before.
    ["a", "b"].into_iter().try_for_each(|node| cluster.reboot(node))?;
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "broken"},
        "provisioner": "absent.invalid", "volumeBindingMode": binding_mode,
    });
    cluster.admin().apply(&class.to_string())?;
    Ok(cluster)
}

#[test]
fn pod_security_is_named_until_the_commands_in_the_message_are_run() -> Result<()> {
    let cluster = start(&["a", "b"])?;
    enforce(&cluster, "baseline")?;
    ["a", "b"].into_iter().try_for_each(|node| cluster.reboot(node))?;
    cluster.go_diskless(json!({}))?;
    let config = cluster.admin().wait_until("sbdconfig/default", |config| {
        condition(config, "Ready")["message"].to_string().contains(&format!("a (and 1 more): {POD_SECURITY}"))
    })?;
    assert_eq!(condition(&config, "Ready")["reason"], "Refused");
    assert!(condition(&config, "DaemonSetReady")["message"].to_string().contains(POD_SECURITY));
    cluster.sbdctl(&["status"]).ok().prints(&format!("\nb: {POD_SECURITY}"));
    let remedies = column(&cluster, "remedy");
    assert!(remedies.iter().all(|remedy| remedy.starts_with(POD_SECURITY)), "{remedies:?}");

    for command in remedies[0].split('`').filter_map(|part| part.strip_prefix("kubectl ")) {
        cluster.admin().run(&command.split(' ').collect::<Vec<_>>())?;
    }
    cluster.admin().wait_until("sbdconfig/default", |config| {
        !config["status"]["unprotected"].to_string().contains("Pod Security")
    })?;
    assert!(!column(&cluster, "remedy").concat().contains("Pod Security"));
    Ok(())
}

#[test]
fn sbdctl_names_any_refusal_of_the_pods_even_if_the_operator_does_not() -> Result<()> {
    let mut cluster = start(&["a", "b"])?;
    cluster.admin().run(&["create", "quota", "none", "-n", NAMESPACE, "--hard=pods=0"])?;
    cluster.admin().wait_until("quota/none", |quota| quota["status"]["used"].is_object())?;
    cluster.reboot("a")?;
    cluster.go_diskless(json!({}))?;
    assert!(cluster.admin().wait_for_config("default", "Ready", "Refused")?.contains("exceeded quota: none"));
    cluster.freeze_operator()?;
    let as_first_release = json!([{"node": "a", "reason": "NoAgent", "message": "its agent is not running"}]);
    cluster.patch_status("sbdconfig/default", json!({"unprotected": as_first_release, "conditions": []}))?;
    let cause = "the API server refuses the agents' pods: exceeded quota: none";
    cluster.sbdctl(&["status"]).ok().prints(&format!("\na: {cause}"));
    cluster.sbdctl(&["preflight"]).prints(cause);
    Ok(())
}

#[test]
fn a_trial_blames_pod_security_and_not_the_claim_that_waits_for_a_pod() -> Result<()> {
    let cluster = start_for_trial("WaitForFirstConsumer")?;
    enforce(&cluster, "baseline")?;
    let result = cluster
        .sbdctl(&["preflight", "--storage-class=broken", "--keep"])
        .fails("is kept")
        .prints(POD_SECURITY);
    assert!(!result.stdout.contains("is not bound"), "{}", result.stdout);
    assert!(cluster.admin().wait_for_config("sbdctl-preflight", "Ready", "Refused")?.contains(POD_SECURITY));
    Ok(())
}

#[test]
fn a_trial_quotes_the_events_of_the_claim_that_it_deletes() -> Result<()> {
    let cluster = start_for_trial("Immediate")?;
    // A busy machine may need more than one trial to write the Event in time.
    let result = wait_for("the claim's Event", 2 * TIMEOUT, || {
        let result = cluster.sbdctl(&["preflight", "--storage-class=broken", "--timeout=5s"]);
        ensure!(result.stdout.contains("absent.invalid"), "{}{}", result.stdout, result.stderr);
        Ok(Some(result))
    })?;
    let result =
        result.fails("pass --keep").prints("claim sbdctl-preflight-sbd-device: ExternalProvisioning: ");
    assert!(!result.stdout.contains("describe"), "{}", result.stdout);
    assert!(cluster.admin().object("sbdconfig/sbdctl-preflight").is_err());
    Ok(())
}

#[test]
fn the_evidence_of_a_crashing_agent_is_given_for_its_own_node() -> Result<()> {
    let cluster = start(&["a", "b"])?;
    let capacity = json!({"pods": "10", "cpu": "4", "memory": "4Gi"});
    cluster.patch_status("node/a", json!({"allocatable": capacity, "capacity": capacity}))?;
    ["a", "b"].into_iter().try_for_each(|node| cluster.reboot(node))?;
    cluster.go_diskless(json!({}))?;
    let pod = wait_for("the agent's pod", TIMEOUT, || {
        let on_a = [
            "pods",
            "-n",
            NAMESPACE,
            "--field-selector=spec.nodeName=a",
            "-l",
            sbd_api::agent_pods::LABEL_SELECTOR,
        ];
        Ok(cluster.admin().get(&on_a)?["items"][0]["metadata"]["name"].as_str().map(String::from))
    })?;
    let container = json!({
        "name": "agent", "image": "none", "imageID": "", "ready": false, "restartCount": 3,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 1, "message": "starting\nerror: the port is in use\n"}},
    });
    cluster.patch_status(&format!("pod/{pod}"), json!({"containerStatuses": [container]}))?;
    let text = (cluster.sbdctl(&["preflight"]))
        .prints("its agent is not running (CrashLoopBackOff)")
        .prints(&format!("pod {pod} on a: exited with 1: error: the port is in use"))
        .stdout;
    assert!(!text.lines().any(|line| line.starts_with("b ") && line.contains("CrashLoop")), "{text}");
    cluster.admin().wait_until("sbdconfig/default", |config| {
        config["status"]["unprotected"][0]["message"]
            .to_string()
            .contains(&format!("kubectl describe pod {pod}"))
    })?;
    Ok(())
}

#[test]
fn each_node_gets_its_own_cause() -> Result<()> {
    let cluster = start(&["absent", "failing", "healthy", "new", "old"])?;
    let spec = json!({"detectOnlyMode": "Enabled", "automaticRemediation": {"enabled": false}});
    product::configure_without_provisioner(&cluster.plane, "Filesystem", spec)?;
    cluster.admin().wait_until("sbdconfig/default", |config| config["status"]["deviceUUID"].is_string())?;
    cluster.reboot("absent")?;
    let detect_only = |node, mut report: Value| {
        report["reason"] = "DetectOnly".into();
        cluster.heartbeat(node, State::Unarmed, report)
    };
    wait_for("the storage to be reported as failing", TIMEOUT, || {
        detect_only("failing", json!({"device": "Failing", "deviceProblem": "I/O error", "watchdog": {}}))?;
        let config = cluster.admin().object("sbdconfig/default")?;
        Ok((condition(&config, "SharedStorageReady")["reason"] == "DeviceFailing").then_some(()))
    })?;
    detect_only("healthy", json!({"device": "Ok", "watchdog": {}}))?;
    detect_only("new", json!({"device": "Ok", "message": "any words", "armingProblem": "no driver"}))?;
    let old = "detectOnlyMode is Enabled, and without it the agent cannot arm /dev/watchdog";
    detect_only("old", json!({"device": "Ok", "message": old}))?;
    cluster.admin().wait_until("sbdconfig/default", |config| {
        let unprotected = &config["status"]["unprotected"];
        unprotected[0]["reason"] == "NoAgent"
            && (1..5).all(|index| unprotected[index]["reason"] == "DetectOnly")
    })?;

    let remedies = column(&cluster, "remedy");
    assert!(remedies[0].starts_with("its agent is not running"), "{remedies:?}");
    assert_eq!(remedies[1], "I/O error");
    assert!(
        remedies[2].starts_with("the drill failed") && remedies[2].ends_with("fix absent, failing first"),
        "{remedies:?}"
    );
    assert_eq!(remedies[3..], ["no driver", old]);
    Ok(())
}

#[test]
fn every_node_whose_power_cannot_be_cut_fails_and_an_older_crd_is_survived() -> Result<()> {
    let cluster = start(&["a", "b"])?;
    let fencing = json!({"agent": "fence_ipmilan", "image": "none", "nodes": {"other": {"parameters": {"ip": "127.0.0.1"}}}});
    cluster.go_diskless(json!({"powerFencing": fencing, "maintenance": true}))?;
    for node in ["a", "b"] {
        cluster.heartbeat(node, State::Unarmed, json!({"reason": "Maintenance"}))?;
    }
    let config = cluster.admin().wait_until("sbdconfig/default", |config| {
        (0..2).all(|index| config["status"]["unprotected"][index]["reason"] == "Maintenance")
    })?;
    let problems = [0, 1].map(|index| config["status"]["powerProblems"][index]["message"].as_str().unwrap());
    assert_eq!(column(&cluster, "remedy"), problems);

    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/powerProblems";
    let patch = json!([{"op": "remove", "path": path}]).to_string();
    cluster.admin().run(&[
        "patch",
        "crd/sbdconfigs.storage-based-remediation.medik8s.io",
        "--type=json",
        "-p",
        &patch,
    ])?;
    cluster.admin().wait_until("sbdconfig/default", |config| config["status"]["powerProblems"].is_null())?;
    assert_eq!(column(&cluster, "remedy"), [problems[0], ""]);
    assert!(column(&cluster, "warning")[1].contains("its power fencing was not checked"));

    // The operator passes over the configs every second, and must not write the dropped field each time.
    let writes = || {
        let metrics = cluster.admin().run(&["get", "--raw", "/metrics"])?;
        let is_write = |line: &&str| {
            ["apiserver_request_total", "\"sbdconfigs\"", "verb=\"PUT\""]
                .iter()
                .all(|part| line.contains(part))
        };
        anyhow::Ok(metrics.lines().filter(is_write).collect::<String>())
    };
    wait_for("the operator to stop writing", TIMEOUT, || {
        let before = writes()?;
        ensure!(!before.is_empty());
        holds_for("no write", Duration::from_secs(4), || {
            ensure!(writes()? == before);
            Ok(())
        })
        .map(Some)
    })
}

#[test]
fn stateful_set_pods_that_a_release_would_leave_behind_are_named() -> Result<()> {
    let cluster = start(&["a", "b"])?;
    let sets = [
        ("all", json!({"operator": "Exists"})),
        ("keyed", json!({"operator": "Exists", "key": "node.kubernetes.io/out-of-service"})),
        ("scheduling", json!({"operator": "Exists", "effect": "NoSchedule"})),
        ("timed", json!({"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 600})),
    ];
    for (name, toleration) in &sets {
        let pod = json!({"tolerations": [toleration], "containers": [{"name": "main", "image": "none"}]});
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name}}, "spec": pod}});
        let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name, "namespace": "default"}, "spec": spec});
        cluster.admin().apply(&set.to_string())?;
        wait_for("its pod", TIMEOUT, || {
            cluster.admin().get(&["pod", &format!("{name}-0"), "-n", "default"]).map(Some)
        })?;
    }
    let result = cluster.sbdctl(&["preflight", "-o", "json"]);
    let result = (result.says("default/all (all-0) tolerate every taint, so they stay on a dead node"))
        .says("default/keyed (keyed-0) tolerate the out-of-service taint")
        .says("default/timed (timed-0) tolerate every taint for a time");
    assert_eq!(result.documents()[0]["warnings"].as_array().unwrap().len(), 3);
    Ok(())
}
