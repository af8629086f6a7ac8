//! Scenarios in which the operator removes stale members from a real etcd cluster. They use a bare control
//! plane, so the Nodes have no kubelets.

mod fixture;
mod restart;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sbd_e2e::product::{API_VERSION, NAMESPACE};
use sbd_e2e::wait_for;
use serde_json::{Value, json};

use crate::support::{WAIT_LIMIT, sbdctl};
use fixture::{Fixture, GRACE, Inventory};

/// Applies an SBDConfig under which the nodes may be fenced. Its power Jobs never run, because there are no
/// kubelets.
fn allow_fencing(fixture: &Fixture) -> Result<()> {
    let fencing = json!({"agent": "fence_dummy", "image": "none", "nodeNameParameter": "plug"});
    let spec = json!({"powerFencing": fencing, "nodeSelector": {}, "deleteNodeAfterRelease": true, "brakes": {"maxUnhealthy": "100%"}});
    let metadata = json!({"name": "default", "namespace": NAMESPACE});
    fixture.kubectl().apply(
        &json!({"apiVersion": API_VERSION, "kind": "SBDConfig", "metadata": metadata, "spec": spec})
            .to_string(),
    )
}

#[test]
fn a_retired_machines_member_is_removed_after_the_grace_period_and_its_namesake_is_not() -> Result<()> {
    let mut fixture = Fixture::start(&["a", "b", "c", "d-0a1b2c3d"], json!({"retired": ["d"]}))?;
    fixture.delete_node("d")?;
    let start = Instant::now();
    fixture.etcd.kill("d-0a1b2c3d")?;
    ensure!(fixture.wait_for_members(3)? == ["a", "b", "c"]);
    println!("removed {:.1?} after its grace period", start.elapsed().saturating_sub(GRACE));
    ensure!((GRACE..GRACE + Duration::from_secs(10)).contains(&start.elapsed()), "{:?}", start.elapsed());
    fixture.wait_until(|membership| {
        membership["status"]["removed"][0]["name"] == "d-0a1b2c3d" && membership["status"]["healthy"] == "3/3"
    })?;
    let text = sbdctl(fixture.kubectl(), "etcd")?.success()?;
    ensure!(text.contains("Removed d-0a1b2c3d") && text.contains("HasNode"), "{text}");
    fixture.etcd.add("d-0a1b2c3d", false)?;
    fixture.etcd.start_member("d-0a1b2c3d")?;
    fixture.wait_until(|membership| membership["status"]["healthy"] == "4/4")?;
    fixture.etcd.kill("d-0a1b2c3d")?;
    fixture.ensure_member_is_kept("d-0a1b2c3d", "NotRetired", "spec.retired")?;
    wait_for("the Event", WAIT_LIMIT, || {
        Ok(fixture
            .kubectl()
            .run(&["get", "events", "-n", NAMESPACE])?
            .contains("MemberRemoved")
            .then_some(()))
    })
}

#[test]
fn a_member_that_is_healthy_joining_or_only_fenced_is_kept() -> Result<()> {
    let mut fixture = Fixture::start(&["a", "b", "c", "d"], json!({"retired": ["c", "new", "127.0.1.5"]}))?;
    fixture.delete_node("c")?;
    fixture.ensure_member_is_kept("c", "Reachable", "still answers")?;

    fixture.etcd.add("new", false)?;
    fixture.ensure_member_is_kept("", "Joining", "has not started")?;
    fixture.etcd.start_member("new")?;
    fixture.ensure_member_is_kept("new", "Reachable", "no Node")?;
    fixture.etcd.add("learner", true)?;
    fixture.etcd.start_member("learner")?;
    fixture.wait_until(|membership| membership["status"]["members"].to_string().contains("Learner"))?;
    fixture.etcd.kill("learner")?;
    fixture.reconfigure(json!({"retired": ["learner"]}))?;
    fixture.ensure_member_is_kept("learner", "Learner", "joining")?;

    allow_fencing(&fixture)?;
    fixture.etcd.kill("d")?;
    fixture.kubectl().request_remediation(
        "d",
        json!({"passive": true, "confirmPoweredOff": sbd_protocol::BootId::from_u128(1)}),
    )?;
    fixture.kubectl().wait_for_remediation("d", |status| {
        status["message"] == "workloads released, and the Node deleted"
    })?;
    fixture.ensure_member_is_kept("d", "NotRetired", "fencing does not")
}

#[test]
fn nothing_is_removed_on_a_doubtful_inventory_a_dry_run_or_a_wrong_certificate() -> Result<()> {
    let machines =
        |names: &str| names.chars().map(|name| json!({"name": name, "state": "on"})).collect::<Value>();
    let inventory = Inventory::start(machines("abcd"))?;
    let mut fixture = Fixture::start(
        &["a", "b", "c", "d"],
        json!({"inventory": {"url": inventory.url, "absentMeansRetired": true}}),
    )?;
    fixture.delete_node("d")?;
    fixture.etcd.kill("d")?;
    fixture.ensure_member_is_kept("d", "NotRetired", "inventory")?;
    for (status, body, words) in [
        (503, machines("abc"), "503"),
        (200, machines(""), "empty"),
        (200, machines("ab"), "does not list c"),
    ] {
        inventory.answer(status, body);
        fixture.ensure_member_is_kept("d", "SourceFailed", words)?;
    }
    fixture.reconfigure(json!({"dryRun": true}))?;
    inventory.answer(200, machines("abc"));
    fixture.ensure_member_is_kept("d", "DryRun", "would be removed")?;

    fixture.set_secret("other-ca", "tls")?;
    fixture.wait_until_ready_is("Refused")?;
    fixture.set_secret("ca", "other")?;
    fixture.reconfigure(json!({"dryRun": false}))?;
    ensure!(fixture.wait_until_ready_is("Refused")?.contains("check the Secret"));
    fixture.nothing_is_removed()?;
    fixture.set_secret("ca", "tls")?;
    ensure!(fixture.wait_for_members(3)? == ["a", "b", "c"]);
    Ok(())
}

#[test]
fn two_stale_members_of_five_wait_for_a_quorum_and_go_in_turn_across_a_crash() -> Result<()> {
    let mut fixture = Fixture::start(&["a", "b", "c", "d", "e"], json!({"retired": ["d", "e"]}))?;
    ["c", "d", "e"].into_iter().try_for_each(|name| fixture.etcd.kill(name))?;
    ["d", "e"].into_iter().try_for_each(|name| fixture.delete_node(name))?;
    fixture.ensure_member_is_kept("d", "NoQuorum", "not a healthy majority")?;
    fixture.wait_until_ready_is("NoQuorum")?;
    fixture.etcd.start_member("c")?;
    ensure!(fixture.wait_for_members(4)?.len() == 4, "both went at once");
    fixture.kill_operator()?;
    fixture.start_operator()?;
    ensure!(fixture.wait_for_members(3)? == ["a", "b", "c"]);
    fixture.wait_until(|membership| membership["status"]["healthy"] == "3/3")?;
    fixture.nothing_is_removed()
}

#[test]
fn the_control_plane_brake_goes_by_the_health_of_etcd() -> Result<()> {
    let mut fixture = Fixture::start(&["a", "b", "c"], json!({}))?;
    allow_fencing(&fixture)?;
    // Every Node is Ready, so a brake that only counted Ready Nodes would allow this request.
    fixture.etcd.kill("c")?;
    fixture.wait_until(|membership| membership["status"]["healthy"] == "2/3")?;
    fixture.kubectl().request_remediation("a", json!({}))?;
    fixture.kubectl().wait_for_reason("a", "HeldByQuorum")?;
    fixture.etcd.start_member("c")?;
    fixture.kubectl().wait_for_remediation("a", |status| status["orderedAt"].is_string())?;
    fixture.kubectl().request_remediation("b", json!({}))?;
    fixture.kubectl().wait_for_reason("b", "HeldByControlPlane").map(drop)
}
