use std::time::Duration;

use anyhow::{Result, ensure};
use sbd_e2e::{ApiAction, Lab, Node, Nodes, StorageMode, Witness, condition, wait_for};
use serde_json::json;

use crate::support::*;

#[test]
fn storage_that_hangs_everywhere_resets_nobody_and_a_live_node_can_still_be_fenced() -> Result<()> {
    let lab = short_lab(json!({}))?;
    let victim = follower(&lab)?;
    let db = workload_on(&lab, victim)?;
    lab.storage(Nodes::All, StorageMode::Hang)?;
    nobody_resets_for(&lab, 4 * SHORT_T)?;
    lab.kubectl().request(victim, json!({}))?;
    let status = lab.kubectl().wait_for_reason(victim, "Released")?;
    ensure!(status["evidence"]["kind"] == "LastWords" && status["pillWrittenAt"].is_null(), "{status}");
    db.wait_until_moved(0, victim, PATIENCE)?;
    lab.finish(&[victim])
}

#[test]
fn storage_that_fails_everywhere_resets_nobody_and_a_dead_node_waits_for_it() -> Result<()> {
    let lab = short_lab(json!({}))?;
    let victim = follower(&lab)?;
    let (db, uid) = (workload_on(&lab, victim)?, pod_uid(&lab)?);
    lab.storage(Nodes::All, StorageMode::Fail)?;
    nobody_resets_for(&lab, 2 * SHORT_T)?;
    lab.power_off(victim)?;
    lab.kubectl().request(victim, json!({}))?;
    lab.kubectl()
        .wait_for_remediation(victim, |it| says(it, "cannot be proven dead yet") && says(it, "SBD device"))?;
    nothing_is_released_for(&lab, victim, &uid, 2 * SHORT_T)?;
    lab.storage(Nodes::All, StorageMode::Ok)?;
    db.wait_until_moved(0, victim, PATIENCE)?;
    lab.finish(&[])
}

fn outlasts(outage: ApiAction) -> Result<()> {
    // Short, so that a node which is slow to come back gets a remediation. The simulator forces that case.
    let unhealthy = json!([{"type": "Ready", "status": "Unknown", "duration": "20s"}]);
    let lab = short_lab(json!({"automaticRemediation": {"unhealthyConditions": unhealthy}}))?;
    lab.api(outage)?;
    nobody_resets_for(&lab, 5 * SHORT_T)?;
    lab.api(ApiAction::Start)?;
    // Kubernetes may now call every node NotReady for a while. The brakes hold what that opens.
    nobody_resets_for(&lab, 2 * SHORT_T)?;
    for node in Node::ALL {
        lab.kubectl().wait_until(&format!("node/{node}"), |it| condition(it, "Ready")["status"] == "True")?;
    }
    wait_for("every remediation to be withdrawn", PATIENCE, || ensure_no_remediations(&lab).map(Some))?;
    wait_until_protected(&lab)?;
    lab.finish(&[])
}

#[test]
fn an_api_that_is_down_resets_nobody_then_or_afterwards() -> Result<()> {
    outlasts(ApiAction::Stop)
}

#[test]
fn an_api_that_hangs_resets_nobody_then_or_afterwards() -> Result<()> {
    outlasts(ApiAction::Hang)
}

#[test]
fn losing_both_witnesses_for_five_seconds_less_than_t_resets_nobody() -> Result<()> {
    let lab = Lab::start()?;
    lab.cut(Nodes::All, Witness::Api)?;
    lab.cut(Nodes::All, Witness::Storage)?;
    // The wait runs up to half a second over.
    nobody_resets_for(&lab, DEFAULT_T - Duration::from_secs(5))?;
    lab.heal(Nodes::All, Witness::Storage)?;
    lab.heal(Nodes::All, Witness::Api)?;
    nobody_resets_for(&lab, DEFAULT_T / 2)?;
    Node::ALL.into_iter().try_for_each(|node| wait_until_armed(&lab, node, true))?;
    ensure_no_remediations(&lab)?;
    lab.finish(&[])
}
