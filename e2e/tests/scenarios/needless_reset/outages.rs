//! Checks that an outage of the storage, an outage of the API, or a short outage of both resets no node.

use std::time::Duration;

use anyhow::{Result, ensure};
use sbd_e2e::{ApiAction, Lab, Node, Nodes, StorageMode, Witness, condition, wait_for};
use serde_json::json;

use crate::support::*;

#[test]
fn storage_that_hangs_everywhere_resets_nobody_and_a_live_node_can_still_be_fenced() -> Result<()> {
    let lab = short_timeout_lab(json!({}))?;
    let victim = node_without_leader(&lab)?;
    let db = workload_on(&lab, victim)?;
    lab.storage(Nodes::All, StorageMode::Hang)?;
    nobody_resets_for(&lab, 4 * SHORT_TIMEOUT)?;
    lab.kubectl().request_remediation(victim, json!({}))?;
    let status = lab.kubectl().wait_for_reason(victim, "Released")?;
    ensure!(status["evidence"]["kind"] == "LastWords" && status["pillWrittenAt"].is_null(), "{status}");
    db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    lab.finish(&[victim])
}

#[test]
fn storage_that_fails_everywhere_resets_nobody_and_a_dead_node_waits_for_it() -> Result<()> {
    let lab = short_timeout_lab(json!({}))?;
    let victim = node_without_leader(&lab)?;
    let (db, uid) = (workload_on(&lab, victim)?, pod_uid(&lab)?);
    lab.storage(Nodes::All, StorageMode::Fail)?;
    nobody_resets_for(&lab, 2 * SHORT_TIMEOUT)?;
    lab.power_off(victim)?;
    lab.kubectl().request_remediation(victim, json!({}))?;
    lab.kubectl().wait_for_remediation(victim, |status| {
        message_contains(status, "cannot be proven dead yet") && message_contains(status, "SBD device")
    })?;
    nothing_is_released_for(&lab, victim, &uid, 2 * SHORT_TIMEOUT)?;
    lab.storage(Nodes::All, StorageMode::Ok)?;
    db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    lab.finish(&[])
}

fn survives_api_outage(outage: ApiAction) -> Result<()> {
    // The duration is short, so that a node that is slow to come back gets a remediation. The simulator's
    // tests force that case.
    let unhealthy = json!([{"type": "Ready", "status": "Unknown", "duration": "20s"}]);
    let lab = short_timeout_lab(json!({"automaticRemediation": {"unhealthyConditions": unhealthy}}))?;
    lab.api(outage)?;
    nobody_resets_for(&lab, 5 * SHORT_TIMEOUT)?;
    lab.api(ApiAction::Start)?;
    // Kubernetes may now mark every node NotReady for a while. The brakes must block the remediations that
    // this opens.
    nobody_resets_for(&lab, 2 * SHORT_TIMEOUT)?;
    for node in Node::ALL {
        lab.kubectl()
            .wait_until(&format!("node/{node}"), |node| condition(node, "Ready")["status"] == "True")?;
    }
    wait_for("every remediation to be withdrawn", WAIT_LIMIT, || ensure_no_remediations(&lab).map(Some))?;
    wait_until_protected(&lab)?;
    lab.finish(&[])
}

#[test]
fn an_api_that_is_down_resets_nobody_then_or_afterwards() -> Result<()> {
    survives_api_outage(ApiAction::Stop)
}

#[test]
fn an_api_that_hangs_resets_nobody_then_or_afterwards() -> Result<()> {
    survives_api_outage(ApiAction::Hang)
}

#[test]
fn losing_both_witnesses_for_five_seconds_less_than_t_resets_nobody() -> Result<()> {
    let lab = Lab::start()?;
    lab.cut(Nodes::All, Witness::Api)?;
    lab.cut(Nodes::All, Witness::Storage)?;
    // This wait can last up to half a second longer than asked.
    nobody_resets_for(&lab, DEFAULT_TIMEOUT - Duration::from_secs(5))?;
    lab.heal(Nodes::All, Witness::Storage)?;
    lab.heal(Nodes::All, Witness::Api)?;
    nobody_resets_for(&lab, DEFAULT_TIMEOUT / 2)?;
    Node::ALL.into_iter().try_for_each(|node| wait_until_armed(&lab, node, true))?;
    ensure_no_remediations(&lab)?;
    lab.finish(&[])
}
