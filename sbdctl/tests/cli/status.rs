//! Tests what `sbdctl status` notes about a node, and how `--watch` follows a failover.

use crate::failing_proxy::{FailingProxy, Failure};
use crate::session::Session;
use crate::support::sbdctl;
use crate::test_cluster::{BOOT, TIMEOUT, TestCluster, ago};
use anyhow::{Result, ensure};
use jiff::Timestamp;
use sbd_api::lease::{Annotation, Assignment, Silences};
use sbd_api::names;
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::wait_for;
use sbd_protocol::State;
use sbd_protocol::remediation::Strikes;
use serde_json::{Value, json};
use std::path::Path;

pub fn status_of(cluster: &TestCluster, node: &str) -> Value {
    let mut status = cluster.sbdctl(&["status", "-o", "json"]).ok().documents().remove(0);
    status["nodes"].as_array_mut().unwrap().iter_mut().find(|entry| entry["name"] == node).unwrap().take()
}

#[test]
fn status_shows_a_cordon_a_cap_and_each_agents_version() -> Result<()> {
    let cluster = TestCluster::start(&["capped", "drained", "old"])?;
    cluster.heartbeat("capped", State::Armed, json!({"agentVersion": "0.2.0"}))?;
    cluster.heartbeat("old", State::Armed, json!({}))?;
    let strikes = Strikes { count: 3, boot: None }.encode();
    cluster.admin().merge("lease/capped", json!({"metadata": {"annotations": {Strikes::KEY: strikes}}}))?;
    let ours =
        json!({"metadata": {"annotations": {names::CORDONED: "true"}}, "spec": {"unschedulable": true}});
    cluster.admin().merge("node/capped", ours)?;
    cluster.admin().run(&["cordon", "drained"])?;

    let fields = |node| {
        let status = status_of(&cluster, node);
        json!([status["agentVersion"], status["cordoned"], status["capped"], status["recentOrders"]])
    };
    assert_eq!(fields("capped"), json!(["0.2.0", true, true, 3]));
    assert_eq!(fields("drained"), json!([null, true, false, 0]));
    assert_eq!(fields("old"), json!([null, false, false, 0]));
    let text = (cluster.sbdctl(&["status"]).ok())
        .prints("capped: cordoned by the operator, for as long as it is capped")
        .prints("recent resets is 3, and brakes.maxOrdersPerHour is 3")
        .prints("drained: cordoned by someone other than the operator")
        .stdout;
    let row = |node| text.lines().find(|line| line.starts_with(node)).unwrap();
    assert!(row("capped ").contains("0.2.0") && row("capped ").ends_with("Cordoned,Capped"), "{text}");
    assert!(row("old ").contains("unknown"), "{text}");
    Ok(())
}

#[test]
fn a_silence_is_shown_from_the_observers_or_else_from_the_leases() -> Result<()> {
    let cluster = TestCluster::start(&["a", "b"])?;
    cluster.go_diskless(json!({}))?;
    let note = || status_of(&cluster, "a")["notes"][0]["message"].as_str().unwrap_or_default().to_owned();
    // The states last only for seconds, so each is set again until a read has seen it.
    let expect = |words: &str, set: &dyn Fn() -> Result<()>| {
        wait_for(words, TIMEOUT, || {
            set()?;
            let note = note();
            ensure!(note.contains(words) && note.is_empty() == words.is_empty(), "the note is {note:?}");
            Ok(Some(()))
        })
    };
    let beat = || cluster.heartbeat("a", State::Armed, json!({}));
    expect("", &|| beat().and(cluster.renew_kubelet("a", 0)))?;
    expect("neither its kubelet nor its agent has reached the API for", &|| cluster.fall_silent("a", 22))?;
    assert!(status_of(&cluster, "a")["silentSeconds"].as_u64() >= Some(15));
    expect("its agent has sent no heartbeat", &|| {
        cluster.fall_silent("a", 40).and(cluster.renew_kubelet("a", 0))
    })?;
    // A kubelet that has stopped does not make a node silent.
    expect("", &|| beat().and(cluster.renew_kubelet("a", 600)))?;

    let report_silence = |boot| {
        let mut silences = Silences::default();
        let entry = json!({"boot": boot, "lastHeardUnixMs": Timestamp::now().as_millisecond() - 7000});
        silences.nodes.insert("a".into(), serde_json::from_value(entry)?);
        let mut report = serde_json::to_value(silences)?;
        (report["device"], report["findings"]) = ("Unused".into(), json!({}));
        cluster.heartbeat("b", State::Armed, report)?;
        let lease = serde_json::from_value(cluster.admin().object("lease/b")?)?;
        ensure!(Assignment::read(&lease).is_some_and(|roles| roles.observer), "b is no observer yet");
        cluster.renew_kubelet("a", 0)?;
        cluster.admin().merge("lease/a", json!({"spec": {"renewTime": ago(12)}}))
    };
    expect("falling silent: the observers have seen no heartbeat for", &|| report_silence(BOOT))?;
    expect("", &|| report_silence(BOOT).and(beat()))?;
    expect("", &|| report_silence(sbd_protocol::BootId::max()))
}

#[test]
fn watch_follows_a_failover_and_outlasts_the_api_server() -> Result<()> {
    let mut cluster = TestCluster::start(&["a", "b"])?;
    cluster.mark_operator_pods_ready()?;
    let all = Session::start(&cluster, &["status", "--watch"])?;
    let json = Session::start(&cluster, &["explain", "a", "--watch", "-o", "json"])?;
    let other = Session::start(&cluster, &["explain", "b", "--watch"])?;
    [&all, &json, &other].into_iter().try_for_each(|session| session.wait_for("Watching for changes"))?;

    cluster.fall_silent("a", 20)?;
    all.wait_for("silent: neither its kubelet nor its agent")?;
    cluster.prove_dead("a")?;
    let steps = ["a  proven dead by b", "a  workloads released", "a  node booted again"];
    all.wait_for(steps[1])?;
    all.wait_for("a  cordoned by the operator")?;
    cluster.reboot("a")?;
    all.wait_for(steps[2])?;
    let text = all.text();
    assert!(steps.map(|step| text.find(step)).is_sorted() && text.matches(steps[0]).count() == 1, "{text}");

    json.wait_for("node booted again")?;
    let text = json.text();
    let line = text.lines().find(|line| line.starts_with("{\"time\"") && line.contains("proven dead by b"));
    assert_eq!(serde_json::from_str::<Value>(line.unwrap())?["node"], "a");

    cluster.plane.stop_api()?;
    all.wait_for("no changes are shown until the cluster can be read again")?;
    cluster.plane.start_api()?;
    cluster.admin().run(&["cordon", "b"])?;
    all.wait_for("b  cordoned by someone other")?;
    other.wait_for("b  cordoned by someone other")?;
    assert!(!other.text().contains("proven dead by b"), "{}", other.text());
    Ok(())
}

#[test]
fn status_is_shown_with_less_detail_if_its_optional_reads_are_forbidden_or_fail() -> Result<()> {
    let mut cluster = TestCluster::start(&["a", "b"])?;
    let kubectl =
        |cluster: &TestCluster, command: &str| cluster.admin().run(&command.split(' ').collect::<Vec<_>>());
    kubectl(&cluster, "create quota none -n sbd-system --hard=pods=0")?;
    cluster.admin().wait_until("quota/none", |quota| quota["status"]["used"].is_object())?;
    cluster.reboot("a")?;
    cluster.go_diskless(json!({}))?;
    cluster.admin().wait_for_config("default", "Ready", "Refused")?;
    cluster.freeze_operator()?;
    // Only the Events now name the quota, and only the kubelet's Lease shows the silence.
    let unprotected = json!([{"node": "a", "reason": "NoAgent", "message": "its agent is not running"}]);
    cluster.patch_status("sbdconfig/default", json!({"unprotected": unprotected}))?;
    cluster.fall_silent("a", 600)?;
    for command in [
        "create serviceaccount viewer -n sbd-system",
        "create clusterrole viewer --verb=get,list --resource=nodes",
        "create clusterrolebinding viewer --clusterrole=viewer --serviceaccount=sbd-system:viewer",
        "create role viewer -n sbd-system --verb=get,list --resource=leases,sbdconfigs",
        "create rolebinding viewer -n sbd-system --role=viewer --serviceaccount=sbd-system:viewer",
    ] {
        kubectl(&cluster, command)?;
    }
    let viewer = cluster.plane.service_account_kubeconfig(NAMESPACE, "viewer")?;
    let expect_detail = |kubeconfig: &Path, has_detail: bool| {
        wait_for("the status", TIMEOUT, || {
            let output = sbdctl(
                &[
                    "status",
                    "-o",
                    "json",
                    "--request-timeout=1m",
                    "--kubeconfig",
                    &kubeconfig.to_string_lossy(),
                ],
                "",
            );
            ensure!(
                output.code == Some(0) && !output.stderr.contains("no node will be fenced"),
                output.stderr
            );
            let node = output.documents().remove(0)["nodes"][0].take();
            let details =
                [node["message"].to_string().contains("exceeded quota"), node["silentSeconds"].is_u64()];
            ensure!(node["reason"] == "NoAgent" && details == [has_detail; 2], "{node}");
            Ok(Some(()))
        })
    };
    expect_detail(&viewer, false)?;
    expect_detail(&FailingProxy::start(&cluster, &[], Failure::ServerError)?.kubeconfig, true)?;
    let optional = &["/kube-node-lease/", "/pods", "/events", "/daemonsets", "/deployments"];
    for failure in [Failure::ServerError, Failure::Disconnect] {
        expect_detail(&FailingProxy::start(&cluster, optional, failure)?.kubeconfig, false)?;
    }
    Ok(())
}
