//! Removing stale members from a real etcd. The Nodes have no kubelets.

mod restart;
mod stage;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sbd_e2e::product::{API_VERSION, NAMESPACE};
use sbd_e2e::wait_for;
use serde_json::{Value, json};

use crate::support::{PATIENCE, sbdctl};
use stage::{GRACE, Inventory, Stage};

/// An SBDConfig whose nodes may be fenced, though no Job will ever run here.
fn allow_fencing(stage: &Stage) -> Result<()> {
    let fencing = json!({"agent": "fence_dummy", "image": "none", "nodeNameParameter": "plug"});
    let spec = json!({"powerFencing": fencing, "nodeSelector": {}, "deleteNodeAfterRelease": true, "brakes": {"maxUnhealthy": "100%"}});
    let metadata = json!({"name": "default", "namespace": NAMESPACE});
    stage.kubectl().apply(
        &json!({"apiVersion": API_VERSION, "kind": "SBDConfig", "metadata": metadata, "spec": spec})
            .to_string(),
    )
}

#[test]
fn a_retired_machines_member_is_removed_after_the_grace_period_and_its_namesake_is_not() -> Result<()> {
    let mut stage = Stage::start(&["a", "b", "c", "d-0a1b2c3d"], json!({"retired": ["d"]}))?;
    stage.delete_node("d")?;
    let start = Instant::now();
    stage.etcd.kill("d-0a1b2c3d")?;
    ensure!(stage.wait_for_members(3)? == ["a", "b", "c"]);
    println!("removed {:.1?} after its grace period", start.elapsed().saturating_sub(GRACE));
    ensure!((GRACE..GRACE + Duration::from_secs(10)).contains(&start.elapsed()), "{:?}", start.elapsed());
    stage.wait_until(|it| {
        it["status"]["removed"][0]["name"] == "d-0a1b2c3d" && it["status"]["healthy"] == "3/3"
    })?;
    let text = sbdctl(stage.kubectl(), "etcd")?.success()?;
    ensure!(text.contains("Removed d-0a1b2c3d") && text.contains("HasNode"), "{text}");
    stage.etcd.add("d-0a1b2c3d", false)?;
    stage.etcd.revive("d-0a1b2c3d")?;
    stage.wait_until(|it| it["status"]["healthy"] == "4/4")?;
    stage.etcd.kill("d-0a1b2c3d")?;
    stage.is_kept("d-0a1b2c3d", "NotRetired", "spec.retired")?;
    wait_for("the Event", PATIENCE, || {
        Ok(stage.kubectl().run(&["get", "events", "-n", NAMESPACE])?.contains("MemberRemoved").then_some(()))
    })
}

#[test]
fn a_member_that_is_healthy_joining_or_only_fenced_is_kept() -> Result<()> {
    let mut stage = Stage::start(&["a", "b", "c", "d"], json!({"retired": ["c", "new", "127.0.1.5"]}))?;
    stage.delete_node("c")?;
    stage.is_kept("c", "Reachable", "still answers")?;

    stage.etcd.add("new", false)?;
    stage.is_kept("", "Joining", "has not started")?;
    stage.etcd.revive("new")?;
    stage.is_kept("new", "Reachable", "no Node")?;
    stage.etcd.add("learner", true)?;
    stage.etcd.revive("learner")?;
    stage.wait_until(|it| it["status"]["members"].to_string().contains("Learner"))?;
    stage.etcd.kill("learner")?;
    stage.reconfigure(json!({"retired": ["learner"]}))?;
    stage.is_kept("learner", "Learner", "joining")?;

    allow_fencing(&stage)?;
    stage.etcd.kill("d")?;
    stage
        .kubectl()
        .request("d", json!({"passive": true, "confirmPoweredOff": sbd_protocol::BootId::from_u128(1)}))?;
    stage
        .kubectl()
        .wait_for_remediation("d", |it| it["message"] == "workloads released, and the Node deleted")?;
    stage.is_kept("d", "NotRetired", "fencing does not")
}

#[test]
fn nothing_is_removed_on_a_doubtful_inventory_a_dry_run_or_a_wrong_certificate() -> Result<()> {
    let machines =
        |names: &str| names.chars().map(|name| json!({"name": name, "state": "on"})).collect::<Value>();
    let inventory = Inventory::start(machines("abcd"))?;
    let mut stage = Stage::start(
        &["a", "b", "c", "d"],
        json!({"inventory": {"url": inventory.url, "absentMeansRetired": true}}),
    )?;
    stage.delete_node("d")?;
    stage.etcd.kill("d")?;
    stage.is_kept("d", "NotRetired", "inventory")?;
    for (status, body, words) in [
        (503, machines("abc"), "503"),
        (200, machines(""), "empty"),
        (200, machines("ab"), "does not list c"),
    ] {
        inventory.answer(status, body);
        stage.is_kept("d", "SourceFailed", words)?;
    }
    stage.reconfigure(json!({"dryRun": true}))?;
    inventory.answer(200, machines("abc"));
    stage.is_kept("d", "DryRun", "would be removed")?;

    stage.set_secret("other-ca", "tls")?;
    stage.wait_until_ready_is("Refused")?;
    stage.set_secret("ca", "other")?;
    stage.reconfigure(json!({"dryRun": false}))?;
    ensure!(stage.wait_until_ready_is("Refused")?.contains("check the Secret"));
    stage.nothing_is_removed()?;
    stage.set_secret("ca", "tls")?;
    ensure!(stage.wait_for_members(3)? == ["a", "b", "c"]);
    Ok(())
}

#[test]
fn two_stale_members_of_five_wait_for_a_quorum_and_go_in_turn_across_a_crash() -> Result<()> {
    let mut stage = Stage::start(&["a", "b", "c", "d", "e"], json!({"retired": ["d", "e"]}))?;
    ["c", "d", "e"].into_iter().try_for_each(|name| stage.etcd.kill(name))?;
    ["d", "e"].into_iter().try_for_each(|name| stage.delete_node(name))?;
    stage.is_kept("d", "NoQuorum", "not a healthy majority")?;
    stage.wait_until_ready_is("NoQuorum")?;
    stage.etcd.revive("c")?;
    ensure!(stage.wait_for_members(4)?.len() == 4, "both went at once");
    stage.kill_operator()?;
    stage.start_operator()?;
    ensure!(stage.wait_for_members(3)? == ["a", "b", "c"]);
    stage.wait_until(|it| it["status"]["healthy"] == "3/3")?;
    stage.nothing_is_removed()
}

#[test]
fn the_control_plane_brake_goes_by_the_health_of_etcd() -> Result<()> {
    let mut stage = Stage::start(&["a", "b", "c"], json!({}))?;
    allow_fencing(&stage)?;
    // Every Node is Ready, so a count of them would let this through.
    stage.etcd.kill("c")?;
    stage.wait_until(|it| it["status"]["healthy"] == "2/3")?;
    stage.kubectl().request("a", json!({}))?;
    stage.kubectl().wait_for_reason("a", "HeldByQuorum")?;
    stage.etcd.revive("c")?;
    stage.kubectl().wait_for_remediation("a", |it| it["orderedAt"].is_string())?;
    stage.kubectl().request("b", json!({}))?;
    stage.kubectl().wait_for_reason("b", "HeldByControlPlane").map(drop)
}
