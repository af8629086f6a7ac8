//! Scenarios in which one node has lost the API, and stays alive only through the SBD device.

use std::time::Duration;

use anyhow::{Result, ensure};
use sbd_e2e::{Lab, Node, StorageMode, Witness, wait_for};
use serde_json::json;

use crate::support::*;

#[test]
fn an_automatic_order_that_timed_out_undelivered_does_not_reset_the_node_when_it_heals() -> Result<()> {
    let unhealthy = json!([{"type": "Ready", "status": "Unknown", "duration": "1s"}]);
    let lab = short_timeout_lab(json!({"automaticRemediation": {"unhealthyConditions": unhealthy}}))?;
    let (kubectl, victim) = (lab.kubectl(), node_without_leader(&lab)?);
    let others = || Node::ALL.into_iter().filter(|node| *node != victim);
    others().try_for_each(|node| lab.storage(node, StorageMode::Hang))?;
    lab.cut(victim, Witness::Api)?;
    kubectl.wait_for_reason(victim, "Fencing")?;
    kubectl.wait_for_remediation(victim, |status| status["phase"] == "Failed")?;
    nobody_resets_for(&lab, Duration::from_secs(5))?;

    lab.heal(victim, Witness::Api)?;
    others().try_for_each(|node| lab.storage(node, StorageMode::Ok))?;
    nobody_resets_for(&lab, SHORT_TIMEOUT)?;
    kubectl.wait_until(&format!("node/{victim}"), |node| node["spec"]["unschedulable"].is_null())?;
    ensure_no_remediations(&lab)?;
    lab.finish(&[])
}

#[test]
fn a_device_that_is_deleted_while_a_node_has_lost_the_api_is_made_again_before_it_resets() -> Result<()> {
    let timeout = Duration::from_secs(20);
    let lab = Lab::with_config(json!({"sbdTimeoutSeconds": timeout.as_secs()}))?;
    let (kubectl, victim, path) = (lab.kubectl(), node_without_leader(&lab)?, lab.device_path()?);
    // Cut the API just after a renewal, so that the node's last report of a working device is as recent as
    // possible.
    let lease = format!("lease/{victim}");
    let renewed = kubectl.object(&lease)?["spec"]["renewTime"].take();
    kubectl.wait_until(&lease, |lease| lease["spec"]["renewTime"] != renewed)?;
    lab.cut(victim, Witness::Api)?;
    std::fs::remove_file(&path)?;
    wait_for("a new device", WAIT_LIMIT, || Ok(path.exists().then_some(())))?;
    nobody_resets_for(&lab, timeout)?;
    ensure!(kubectl.remediations()?.is_empty());
    lab.finish(&[])
}
