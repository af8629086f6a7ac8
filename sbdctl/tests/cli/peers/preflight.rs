//! Tests preflight's check of the peers' UDP port, and its advice.

use super::{NODES, answered, beat, beat_with_peers, start, start_diskless};
use crate::preflight::start_for_trial;
use crate::session::Session;
use crate::test_cluster::TestCluster;
use anyhow::Result;
use sbd_e2e::product::NAMESPACE;
use sbd_protocol::WitnessSet;
use serde_json::{Value, json};

const NOT_KNOWN: &str = "it is not known whether the peers' UDP port is open";

fn preflight(cluster: &TestCluster) -> Value {
    cluster.sbdctl(&["preflight", "--timeout=1s", "-o", "json"]).documents().remove(0)
}

/// Asserts that the first node fails with this word for its port, and with a remedy that has these words.
#[track_caller]
fn assert_fails(cluster: &TestCluster, port: &str, words: &str) {
    let node = preflight(cluster)["nodes"][0].take();
    assert_eq!((&node["passed"], &node["peerPort"]), (&json!(false), &json!(port)), "{node}");
    assert!(node["remedy"].as_str().unwrap().contains(words), "{node}");
}

#[test]
fn the_port_is_open_only_once_every_peer_has_answered() -> Result<()> {
    let cluster = start_diskless()?;
    NODES.into_iter().try_for_each(|node| beat_with_peers(&cluster, node, answered(node)))?;
    beat_with_peers(&cluster, "a", json!({"keyGeneration": 1, "answered": ["b"]}))?;
    assert_fails(&cluster, "Unknown", &format!("{NOT_KNOWN}: a has had no answer from c yet"));

    let mut session = Session::start(&cluster, &["preflight"])?;
    session.wait_for("Waiting up to 2m for the peers to answer")?;
    beat_with_peers(&cluster, "a", answered("a"))?;
    assert_eq!(session.finish()?.code(), Some(0), "{}", session.text());
    let result = preflight(&cluster);
    assert!((0..3).all(|index| result["nodes"][index]["peerPort"] == "Open"), "{result}");
    assert_eq!(result["advice"], json!([]));
    Ok(())
}

#[test]
fn a_blocked_port_is_named_and_no_other_cause_is_taken_for_one() -> Result<()> {
    let cluster = start_diskless()?;
    NODES.into_iter().try_for_each(|node| beat_with_peers(&cluster, node, answered(node)))?;
    beat_with_peers(&cluster, "a", json!({"keyGeneration": 1, "answered": ["b"], "unanswered": ["c"]}))?;
    let blocked = "a gets no answer from c on UDP port 9123: open it between the nodes";
    assert_fails(&cluster, "Blocked", blocked);
    assert_eq!(cluster.sbdctl(&["preflight"]).prints(blocked).code, Some(1));
    assert_eq!(preflight(&cluster)["nodes"][1]["passed"], true);

    let outdated =
        |node| json!({"peerProblems": [{"node": node, "reason": "NoPeerKey", "message": "an outdated key"}]});
    cluster.patch_status("sbdconfig/default", outdated("a"))?;
    assert_fails(&cluster, "Unknown", "an outdated key");
    cluster.patch_status("sbdconfig/default", outdated("c"))?;
    assert_fails(&cluster, "Unknown", "the agent on c does not work as a peer");
    cluster.patch_status("sbdconfig/default", json!({"peerProblems": null}))?;
    cluster.age_lease("c", 600)?;
    assert_fails(&cluster, "Unknown", "the agent on c does not work as a peer");
    beat_with_peers(&cluster, "a", json!({"keyGeneration": 1, "problem": "another program has the port"}))?;
    assert_fails(&cluster, "Unknown", "another program has the port");

    beat_with_peers(&cluster, "a", json!({"keyGeneration": 1}))?;
    cluster.patch_status("sbdconfig/default", json!({"peers": null}))?;
    assert_fails(&cluster, "Unknown", "the operator lists no peers");
    beat(&cluster, "a", WitnessSet::default(), json!({}))?;
    assert_fails(&cluster, "Unknown", "the agent on a is of a release that has no peers");
    Ok(())
}

#[test]
fn peers_are_advised_without_storage_and_hyperconverged_for_rook_and_longhorn() -> Result<()> {
    let cluster = start(json!({}))?;
    let advice_with = |spec: Value| {
        cluster.admin().merge("sbdconfig/default", json!({"spec": spec}))?;
        anyhow::Ok(preflight(&cluster)["advice"].to_string())
    };
    for (name, provisioner) in [
        ("rook", "rook-ceph.cephfs.csi.ceph.com"),
        ("longhorn", "driver.longhorn.io"),
        ("external", "cephfs.csi.ceph.com"),
    ] {
        let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}, "provisioner": provisioner});
        cluster.admin().apply(&class.to_string())?;
    }
    let spec = json!({"storageClassName": "rook", "accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "none", "namespace": NAMESPACE}, "spec": spec});
    cluster.admin().apply(&claim.to_string())?;

    let advice = advice_with(json!({}))?;
    assert!(
        advice.contains(
            "rook is Rook's. If these nodes serve it, set hyperconverged: true in the SBDConfig default"
        ),
        "{advice}"
    );
    assert_eq!(advice_with(json!({"hyperconverged": true}))?, "[]");
    let longhorn = json!({"hyperconverged": null, "peerWitness": null, "sharedStoragePVC": null, "sharedStorageClass": "longhorn"});
    let advice = advice_with(longhorn)?;
    assert!(
        advice.contains("Longhorn's") && advice.contains("peerWitness: true and hyperconverged"),
        "{advice}"
    );
    assert_eq!(advice_with(json!({"sharedStorageClass": "external"}))?, "[]");

    advice_with(json!({"sharedStorageClass": null, "diskless": true}))?;
    NODES.into_iter().try_for_each(|node| beat(&cluster, node, WitnessSet::default(), json!({})))?;
    cluster.sbdctl(&["preflight"]).ok().prints("Advice: set peerWitness: true in the SBDConfig default");
    Ok(())
}

#[test]
fn a_trial_has_peers_only_if_asked_and_says_so_if_the_crd_has_none() -> Result<()> {
    let cluster = start_for_trial("Immediate")?;
    let trial_spec = |flags: &[&str]| {
        cluster.sbdctl(&[&["preflight", "--keep", "--timeout=1s"], flags].concat()).fails("is kept");
        let spec = cluster.admin().object("sbdconfig/sbdctl-preflight")?["spec"].take();
        cluster.admin().run(&["delete", "sbdconfig/sbdctl-preflight", "-n", NAMESPACE])?;
        anyhow::Ok(["peerWitness", "diskless"].map(|field| spec[field] == true))
    };
    assert_eq!(trial_spec(&["--storage-class=broken"])?, [false, false]);
    assert_eq!(trial_spec(&["--storage-class=broken", "--peers"])?, [true, false]);
    assert_eq!(trial_spec(&["--diskless"])?, [true, true]);

    let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
    let patch = ["x-kubernetes-validations", "properties/peerWitness"]
        .map(|part| json!({"op": "remove", "path": format!("{spec}/{part}")}));
    let crd = "crd/sbdconfigs.storage-based-remediation.medik8s.io";
    cluster.admin().run(&["patch", crd, "--type=json", "-p", &json!(patch).to_string()])?;
    sbd_e2e::wait_for("the CRD to change", crate::test_cluster::TIMEOUT, || {
        let trial = cluster.sbdctl(&["preflight", "--diskless", "--timeout=1s"]);
        Ok(trial.stderr.contains("the cluster's CRD has no peerWitness").then_some(()))
    })?;
    assert!(cluster.admin().object("sbdconfig/sbdctl-preflight").is_err());
    Ok(())
}
