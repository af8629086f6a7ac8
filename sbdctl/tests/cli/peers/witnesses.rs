//! Tests how `status`, `explain`, `confirm` and `drill` treat a node's witnesses.

use super::{NODES, answered, beat, beat_with_peers, peers, start, start_diskless};
use crate::session::Session;
use crate::status::status_of;
use crate::test_cluster::{BOOT, TestCluster};
use anyhow::Result;
use sbd_protocol::{BootId, State, WitnessSet};
use serde_json::{Value, json};

fn note_kinds(cluster: &TestCluster, node: &str) -> Value {
    status_of(cluster, node)["notes"].as_array().unwrap().iter().map(|note| note["kind"].clone()).collect()
}

/// Makes `observer` report that the peers keep this boot of a from being proven dead.
fn report_unproven(cluster: &TestCluster, observer: &str, boot: BootId, unanswered: &[&str]) -> Result<()> {
    let mut report = answered(observer);
    report["unproven"] = json!({"a": {"boot": boot, "unanswered": unanswered}});
    beat_with_peers(cluster, observer, report)
}

/// A cluster in which a has peers, and has not reached the API for 40 s.
fn start_with_silent_node() -> Result<TestCluster> {
    let cluster = start_diskless()?;
    NODES.into_iter().try_for_each(|node| beat_with_peers(&cluster, node, answered(node)))?;
    cluster.fall_silent("a", 40)?;
    Ok(cluster)
}

#[test]
fn status_shows_each_nodes_witnesses_and_what_is_wrong_with_its_peers() -> Result<()> {
    let cluster = start(json!({}))?;
    beat(&cluster, "a", WitnessSet::new(peers(), false), json!({"device": "Ok", "peers": answered("a")}))?;
    let failing = json!({"device": "Failing", "deviceProblem": "I/O error", "peers": answered("b")});
    beat(&cluster, "b", WitnessSet::new(peers(), true), failing)?;
    beat(&cluster, "c", WitnessSet::default(), json!({"device": "Ok", "peers": {"unanswered": ["a", "b"]}}))?;

    let text = (cluster.sbdctl(&["status"]).ok())
        .prints("SBDConfig default: the peers are a (127.0.0.1:9123), b (127.0.0.2:9123), c (127.0.0.3:9123)")
        .prints("c: it relies on no peers: c gets no answer from a, b on UDP port 9123")
        .stdout;
    let ends: Vec<Vec<_>> =
        text.lines().take(4).map(|line| line.split_whitespace().rev().take(2).collect()).collect();
    let expected = [
        ["NOTES", "WITNESSES"],
        ["-", "Lease,Device,Peers(3)"],
        ["-", "Lease,Peers(3)"],
        ["NoPeers", "Lease,Device"],
    ];
    assert_eq!(ends, expected, "{text}");
    let status = cluster.sbdctl(&["status", "-o", "json"]).ok().documents().remove(0);
    assert_eq!(status["configs"][0]["peers"][1]["node"], "b");
    assert_eq!(status["nodes"][1]["witnesses"], json!({"lease": true, "device": false, "peers": NODES}));
    assert_eq!(status["nodes"][2]["unansweredPeers"], json!(["a", "b"]));

    (cluster.sbdctl(&["explain", "b"]).ok())
        .prints("b is protected, but its heartbeats do not reach the SBD device: I/O error")
        .prints("b resets if it loses both the API and its peers")
        .prints("Witnesses: its Lease and a majority of its peers (a, b, c)");
    cluster.sbdctl(&["explain", "c"]).ok().prints("Next: fix that problem with its peers");

    cluster.heartbeat("c", State::Unarmed, json!({"peers": {"problem": "the port is in use"}}))?;
    cluster.age_lease("c", -3600)?;
    assert_eq!(status_of(&cluster, "c")["witnesses"], json!({"lease": false, "device": false, "peers": []}));
    assert_eq!(note_kinds(&cluster, "c"), json!(["PeerProblem"]));
    let only = cluster.sbdctl(&["status", "b", "--check", "-o", "json"]).ok().documents().remove(0);
    assert_eq!((only["nodes"].as_array().unwrap().len(), &only["nodes"][0]["name"]), (1, &json!("b")));
    assert_eq!(cluster.sbdctl(&["status", "c", "--check"]).code, Some(1));
    cluster.sbdctl(&["status", "typo"]).fails("there is no Node named typo");
    // What an earlier boot relied on is not shown.
    cluster.reboot("a")?;
    assert_eq!(status_of(&cluster, "a")["witnesses"]["peers"], json!([]));
    Ok(())
}

#[test]
fn a_node_that_lives_through_its_peers_is_shown_as_running_and_cannot_be_confirmed() -> Result<()> {
    let cluster = start_with_silent_node()?;
    let watch = Session::start(&cluster, &["status", "--watch"])?;
    watch.wait_for("Watching for changes")?;
    report_unproven(&cluster, "b", BootId::max(), &[])?;
    assert_eq!(note_kinds(&cluster, "a"), json!(["Silent"]));

    report_unproven(&cluster, "b", BOOT, &["c"])?;
    report_unproven(&cluster, "c", BOOT, &[])?;
    watch.wait_for("a  a is cut off from the API, but its peers still hear it")?;
    assert_eq!(note_kinds(&cluster, "a"), json!(["OnlyPeers"]));
    assert_eq!(status_of(&cluster, "a")["unproven"]["heardByPeers"], true);
    cluster.sbdctl(&["status", "a"]).ok().prints("peers still hear it");
    let explain = || {
        let text =
            cluster.sbdctl(&["explain", "a"]).ok().prints("a is running: it is cut off from the API").stdout;
        let next = text.lines().find(|line| line.starts_with("Next: ")).unwrap();
        assert!(next.contains("sbdctl fence a") && !next.contains("confirm"), "{text}");
    };
    explain();
    cluster
        .sbdctl(&["confirm", "a", "--yes"])
        .fails("a is not off: the observer c reports that its peers hear it");
    assert!(cluster.admin().remediations()?.is_empty());

    cluster.admin().request_remediation("a", json!({}))?;
    let labels = json!({sbd_api::names::TRIGGER: sbd_api::names::TRIGGER_UNHEALTHY});
    cluster.admin().merge("sbr/a", json!({"metadata": {"labels": labels}}))?;
    let failed =
        json!({"phase": "Failed", "reason": "Watching", "message": "confirm that it is off", "bootID": BOOT});
    cluster.patch_status("sbr/a", failed)?;
    explain();

    // The report of an observer that has gone silent itself no longer counts.
    cluster.age_lease("c", 600)?;
    assert_eq!(status_of(&cluster, "a")["unproven"]["unanswered"], json!(["c"]));
    Ok(())
}

#[test]
fn explain_names_the_peers_whose_missing_answers_prevent_a_proof() -> Result<()> {
    let cluster = start_with_silent_node()?;
    report_unproven(&cluster, "b", BOOT, &["c"])?;
    assert_eq!(note_kinds(&cluster, "a"), json!(["Silent", "Unproven"]));
    (cluster.sbdctl(&["explain", "a"]).ok())
        .prints("Also: a cannot be proven dead because its peer c does not answer")
        .prints("Next: check the agents on c, and that b reaches their UDP port")
        .prints("sbdctl confirm a");
    cluster.sbdctl(&["confirm", "a", "--yes", "--timeout=1s"]).fails("the remediation has not finished");
    Ok(())
}

#[test]
fn a_node_that_the_operator_has_not_judged_is_judged_by_its_witnesses() -> Result<()> {
    let cluster = start(json!({}))?;
    cluster.patch_status("sbdconfig/default", json!({"readyNodes": 0}))?;
    for node in NODES {
        let report = json!({"device": "Failing", "peers": answered(node)});
        beat(&cluster, node, WitnessSet::new(peers(), true), report)?;
    }
    assert_eq!(status_of(&cluster, "a")["reason"], "Armed");
    beat_with_peers(&cluster, "b", json!({"unanswered": ["c"]}))?;
    beat_with_peers(&cluster, "c", json!({"unanswered": ["b"]}))?;
    assert_eq!(status_of(&cluster, "a")["reason"], "PeersUnreachable");
    Ok(())
}

#[test]
fn a_drill_is_not_asked_of_an_observer_that_works_without_the_device() -> Result<()> {
    let cluster = start(json!({}))?;
    for node in NODES {
        beat(
            &cluster,
            node,
            WitnessSet::new(peers(), true),
            json!({"device": "Failing", "peers": answered(node)}),
        )?;
    }
    let drill = cluster.sbdctl(&["drill"]);
    assert_eq!(
        drill.stdout.matches("no observer on another node can reach the SBD device").count(),
        3,
        "{}",
        drill.stdout
    );
    Ok(())
}
