//! A node that has peers is released soon after it dies, and never while they hear it.

use std::time::Duration;

use anyhow::{Result, ensure};
use sbd_e2e::{Lab, Node, Nodes, ResetCause, StorageMode, Witness, parse_unix_time, unix_time};
use serde_json::json;

use super::{TIMEOUT, diskless_lab, lab_with_peers};
use crate::support::*;

/// A proof is due 12.4 s after a death. The rest is slack for a busy machine.
const PROOF_DEADLINE: Duration = Duration::from_secs(20);

/// Cuts a node's power, does `at_once`, and checks that the node is proven dead in time and its pod moves.
fn fail_over(lab: &Lab, at_once: impl FnOnce() -> Result<()>) -> Result<Node> {
    let victim = node_without_leader(lab)?;
    let db = workload_on(lab, victim)?;
    let cut_at = unix_time();
    lab.power_off(victim)?;
    at_once()?;
    db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    let status = lab.kubectl().wait_for_reason(victim, "Released")?;
    let seconds = parse_unix_time(&status["evidence"]["provenAt"])? - cut_at;
    println!("proven after {seconds:.1} s: {}", status["evidence"]["detail"]);
    ensure!(seconds < PROOF_DEADLINE.as_secs_f64(), "the proof took {seconds:.1} s");
    Ok(victim)
}

#[test]
fn without_storage_a_dead_nodes_pod_moves_and_its_next_boot_is_a_peer_again() -> Result<()> {
    let lab = diskless_lab()?;
    sbdctl(lab.kubectl(), "status --check")?.success()?;
    sbdctl(lab.kubectl(), "preflight")?.success()?;
    let victim = fail_over(&lab, || Ok(()))?;
    for survivor in Node::ALL.into_iter().filter(|&node| node != victim) {
        lab.kubectl().wait_for_witnesses(survivor, 2, false)?;
    }
    lab.power_on(victim)?;
    lab.kubectl().wait_for_reason(victim, "Rebooted")?;
    lab.kubectl().wait_for_peers(false)?;
    lab.finish(&[])
}

#[test]
fn with_storage_a_dead_nodes_pod_moves() -> Result<()> {
    let lab = lab_with_peers(json!({}))?;
    fail_over(&lab, || Ok(()))?;
    lab.finish(&[])
}

#[test]
fn in_a_hyperconverged_cluster_a_death_that_stalls_the_storage_is_proven_in_time() -> Result<()> {
    let lab = lab_with_peers(json!({"hyperconverged": true}))?;
    fail_over(&lab, || lab.storage(Nodes::All, StorageMode::Hang))?;
    lab.finish(&[])
}

#[test]
fn nodes_drop_a_device_that_hangs_so_a_death_is_proven_and_take_it_back_only_if_it_is_shared() -> Result<()> {
    let lab = lab_with_peers(json!({}))?;
    lab.storage(Nodes::All, StorageMode::Hang)?;
    lab.kubectl().wait_for_peers(true)?;
    let victim = fail_over(&lab, || Ok(()))?;

    let survivors: Vec<_> = Node::ALL.into_iter().filter(|&node| node != victim).collect();
    lab.storage(survivors[0], StorageMode::Private)?;
    lab.storage(survivors[1], StorageMode::Ok)?;
    sbd_e2e::holds_for("a device that is not shared stays dropped", 3 * TIMEOUT, || {
        ensure!(lab.kubectl().witnesses(survivors[0])?.drops_device);
        Ok(())
    })?;
    lab.storage(survivors[0], StorageMode::Ok)?;
    survivors.iter().try_for_each(|&node| lab.kubectl().wait_for_witnesses(node, 2, false))?;
    lab.finish(&[])
}

/// This is why a death at the moment of a stall needs `hyperconverged`: the observers cannot tell it from this.
#[test]
fn a_node_that_alone_reaches_the_device_keeps_running_and_is_not_released() -> Result<()> {
    let lab = lab_with_peers(json!({}))?;
    let node = node_without_leader(&lab)?;
    workload_on(&lab, node)?;
    let uid = pod_uid(&lab)?;
    [Witness::Api, Witness::Peers].into_iter().try_for_each(|witness| lab.cut(node, witness))?;
    for other in Node::ALL.into_iter().filter(|&other| other != node) {
        lab.cut(other, Witness::Storage)?;
    }
    nothing_is_released_for(&lab, node, &uid, 3 * TIMEOUT)?;
    lab.finish(&[])
}

#[test]
fn a_node_that_is_cut_from_everything_resets_and_is_released_only_after_that() -> Result<()> {
    let lab = lab_with_peers(json!({}))?;
    let victim = node_without_leader(&lab)?;
    let db = workload_on(&lab, victim)?;
    // The peers go last, so that they have the node's newest heartbeat.
    [Witness::Api, Witness::Storage].into_iter().try_for_each(|witness| lab.cut(victim, witness))?;
    nobody_resets_for(&lab, 2 * TIMEOUT)?;
    lab.cut(victim, Witness::Peers)?;
    db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    let status = lab.kubectl().wait_for_reason(victim, "Released")?;
    let reset = lab.wait_for_reset(victim, WAIT_LIMIT)?;
    let proven = parse_unix_time(&status["evidence"]["provenAt"])?;
    ensure!(reset.cause == ResetCause::Watchdog && reset.time < proven, "{reset}, and {status}");
    lab.finish(&[victim])
}

#[test]
fn a_node_that_only_its_peers_reach_is_released_only_after_it_obeys_an_order_sent_through_them() -> Result<()>
{
    let lab = diskless_lab()?;
    let victim = node_without_leader(&lab)?;
    let db = workload_on(&lab, victim)?;
    let uid = pod_uid(&lab)?;
    lab.cut(victim, Witness::Api)?;
    nothing_is_released_for(&lab, victim, &uid, 4 * TIMEOUT)?;
    lab.ensure_no_resets()?;
    let explanation = sbdctl(lab.kubectl(), &format!("status {victim}"))?.stdout;
    ensure!(explanation.contains("peers still hear"), "{explanation}");

    lab.kubectl().request_remediation(victim, json!({"reason": "ManualFencing"}))?;
    db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    let status = lab.kubectl().wait_for_reason(victim, "Released")?;
    let reset = lab.wait_for_reset(victim, WAIT_LIMIT)?;
    let proven = parse_unix_time(&status["evidence"]["provenAt"])?;
    // Only a node that obeys an order resets through sysrq before its watchdog fires.
    ensure!(reset.cause == ResetCause::Sysrq && reset.time < proven, "{reset}, and {status}");
    lab.finish(&[victim])
}
