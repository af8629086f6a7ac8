//! Tests the commands that change or show one node, against the real operator.

use crate::test_cluster::{BOOT, TestCluster};
use anyhow::Result;
use sbd_api::lease::Annotation;
use sbd_api::names;
use sbd_e2e::product::NAMESPACE;
use sbd_protocol::remediation::Strikes;
use serde_json::json;

#[test]
fn maintenance_ends_on_a_config_that_only_cuts_the_power() -> Result<()> {
    let cluster = TestCluster::start(&["a", "b"])?;
    let spec = json!({"sharedStoragePVC": null, "powerFencing": {"kubeFencing": {}}});
    cluster.admin().merge("sbdconfig/default", json!({"spec": spec}))?;
    // The stand-in agent's promise is of the boot before.
    cluster.reboot("a")?;
    cluster.admin().wait_until("node/a", |node| {
        let labels = &node["metadata"]["labels"];
        labels[names::CONFIG] == "default" && labels[names::ARMED].is_null()
    })?;
    cluster.sbdctl(&["maintenance", "a", "--indefinitely"]).ok();
    let end = ["maintenance", "a", "--end", "--timeout=3s"];
    assert_eq!(cluster.sbdctl(&end).ok().stdout, "a is out of maintenance\n");

    cluster.admin().merge("sbdconfig/default", json!({"spec": {"maintenance": true}}))?;
    cluster.sbdctl(&end).fails("the SBDConfig default has maintenance: true");
    Ok(())
}

#[test]
fn clear_lifts_the_hourly_cap() -> Result<()> {
    let cluster = TestCluster::start(&["a", "b"])?;
    let strikes = Strikes { count: 3, boot: None }.encode();
    cluster.admin().merge("lease/a", json!({"metadata": {"annotations": {Strikes::KEY: strikes}}}))?;
    cluster.admin().request_remediation("a", json!({}))?;
    cluster.admin().wait_for_reason("a", "HeldByCap")?;
    let cleared = cluster.sbdctl(&["clear", "a", "-o", "json"]).ok().documents();
    assert_eq!(cleared, [json!({"node": "a", "cleared": false, "marksLeft": [], "strikesCleared": 3})]);
    cluster.admin().wait_for_reason("a", "Fencing")?;
    assert!(cluster.sbdctl(&["clear", "b"]).ok().stdout.contains("nothing was done"));
    Ok(())
}

#[test]
fn the_failover_time_follows_the_kubelets_lease() -> Result<()> {
    let mut cluster = TestCluster::start(&["slow", "usual"])?;
    cluster.admin().wait_until("sbdconfig/default", |config| config["status"]["totalNodes"] == 2)?;
    cluster
        .admin()
        .wait_until("node/usual", |node| node["metadata"]["labels"][names::CONFIG] == "default")?;
    // No observer runs here, so the test says that the nodes are protected.
    cluster.kill_operator();
    let status = json!({"status": {"readyNodes": 2, "unprotected": null}}).to_string();
    let patch = [
        "patch",
        "sbdconfig/default",
        "-n",
        NAMESPACE,
        "--subresource=status",
        "--type=merge",
        "-p",
        &status,
    ];
    cluster.admin().run(&patch)?;
    let report = json!({sbd_api::lease::Report::KEY: sbd_api::lease::Report::default().encode()});
    for (node, seconds) in [("slow", 400), ("usual", 40)] {
        cluster.admin().merge(&format!("lease/{node}"), json!({"metadata": {"annotations": report}}))?;
        let metadata = json!({"name": node, "namespace": names::KUBELET_LEASES});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": {"leaseDurationSeconds": seconds}});
        cluster.admin().apply(&lease.to_string())?;
    }
    let status = cluster.sbdctl(&["status", "-o", "json"]).ok().documents().remove(0);
    assert_eq!([0, 1].map(|index| status["nodes"][index]["failoverSeconds"].as_u64()), [Some(121), Some(33)]);
    Ok(())
}

#[test]
fn confirm_does_not_use_a_remediation_that_was_refused_as_one_too_many() -> Result<()> {
    let mut cluster = TestCluster::start(&["a", "b"])?;
    cluster.kill_operator();
    cluster.admin().request_remediation("a", json!({}))?;
    let status =
        json!({"status": {"phase": "Failed", "reason": "TooManyRemediations", "bootID": BOOT}}).to_string();
    cluster.admin().run(&[
        "patch",
        "sbr/a",
        "-n",
        NAMESPACE,
        "--subresource=status",
        "--type=merge",
        "-p",
        &status,
    ])?;
    cluster.sbdctl(&["confirm", "a", "--yes", "--timeout=1s"]).fails("has not finished");
    assert_eq!(cluster.admin().object("sbr/a")?["spec"].get("confirmPoweredOff"), None);
    assert_eq!(cluster.admin().remediations()?.len(), 2);
    Ok(())
}
