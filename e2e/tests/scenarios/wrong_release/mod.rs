//! Scenarios that try to make the product release a node's pods while the node still runs.

mod announced_reset;
mod slow_kubelet;
mod stale_storage;

use std::fs;

use anyhow::{Result, ensure};
use sbd_api::names;
use sbd_e2e::{KubeletAction, Lab, Node, Nodes, ResetCause, StorageMode, WatchdogMode, Witness};
use sbd_e2e::{Workload, condition, parse_unix_time, product, unix_time, wait_for};
use serde_json::{Value, json};

use crate::support::*;

/// How long a node may be NotReady before it gets a remediation.
const TOLERATED_SECONDS: f64 = 15.0;

/// `fault` leaves the node alive but NotReady. The node must get a pill, reset and be proven dead, and only
/// then be released.
fn is_fenced_only_after_its_unhealthy_period(fault: fn(&Lab, Node) -> Result<()>) -> Result<()> {
    let unhealthy =
        json!([{"type": "Ready", "status": "Unknown", "duration": format!("{TOLERATED_SECONDS}s")}]);
    let lab = short_timeout_lab(json!({"automaticRemediation": {"unhealthyConditions": unhealthy}}))?;
    let victim = node_without_leader(&lab)?;
    let db = workload_on(&lab, victim)?;
    fault(&lab, victim)?;
    let status = lab.kubectl().wait_for_reason(victim, "Released")?;
    let node = lab.kubectl().object(&format!("node/{victim}"))?;
    let not_ready = parse_unix_time(&condition(&node, "Ready")["lastTransitionTime"])?;
    let reset = lab.wait_for_reset(victim, WAIT_LIMIT)?;
    let proven = parse_unix_time(&status["evidence"]["provenAt"])?;
    let steps = [
        not_ready + TOLERATED_SECONDS,
        parse_unix_time(&status["orderedAt"])?,
        reset.time,
        proven,
        parse_unix_time(&status["releasedAt"])?,
    ];
    ensure!(steps.is_sorted() && reset.cause == ResetCause::Sysrq, "{steps:?}, {reset}, {status}");
    ensure!(status["pillWrittenAt"].is_string(), "{status}");
    db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    lab.finish(&[victim])
}

#[test]
fn a_node_whose_kubelet_stops_is_not_dead_until_it_is_fenced() -> Result<()> {
    is_fenced_only_after_its_unhealthy_period(|lab, node| lab.kubelet(node, KubeletAction::Stop))
}

#[test]
fn a_node_cut_from_the_api_is_not_dead_until_it_is_fenced() -> Result<()> {
    is_fenced_only_after_its_unhealthy_period(|lab, node| lab.cut(node, Witness::Api))
}

#[test]
fn a_node_that_has_lost_the_device_gets_its_order_through_its_lease() -> Result<()> {
    let lab = short_timeout_lab(json!({}))?;
    let victim = node_without_leader(&lab)?;
    let db = workload_on(&lab, victim)?;
    lab.cut(victim, Witness::Storage)?;
    let is_marked = |node: &Value| condition(node, names::STORAGE_UNHEALTHY)["status"] == "True";
    lab.kubectl().wait_until(&format!("node/{victim}"), is_marked)?;
    nobody_resets_for(&lab, SHORT_TIMEOUT)?;
    lab.kubectl().request_remediation(victim, json!({}))?;
    db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    ensure!(lab.wait_for_reset(victim, WAIT_LIMIT)?.cause == ResetCause::Sysrq);
    lab.finish(&[victim])
}

#[test]
fn a_node_that_outlives_its_proof_is_released_only_on_a_true_confirmation() -> Result<()> {
    let lab = short_timeout_lab(json!({}))?;
    let (kubectl, victim) = (lab.kubectl(), node_without_leader(&lab)?);
    let (db, uid) = (workload_on(&lab, victim)?, pod_uid(&lab)?);
    lab.watchdog(victim, WatchdogMode::Broken)?;
    kubectl.request_remediation(victim, json!({}))?;
    let boot = kubectl.wait_for_reason(victim, "Outlived")?["bootID"].take();
    let remediation = kubectl.remediation(victim)?;
    ensure!(condition(&remediation, "OutlivedProof")["status"] == "True");
    ensure!(condition(&remediation, "FencingSucceeded")["status"] == "False");
    let alarm = format!("sbd_remediations_open{{node=\"{victim}\",phase=\"Failed\",reason=\"Outlived\"}} 1");
    let page = wait_for("the alert's metric", WAIT_LIMIT, || {
        Ok(Some(metrics(&lab, &leader(&lab)?)?).filter(|page| page.contains(&alarm)))
    })?;
    ensure!(page.contains("sbd_remediations_total{outcome=\"outlived\"} 1"));

    let confirm =
        |boot: &Value| kubectl.merge(&format!("sbr/{victim}"), json!({"spec": {"confirmPoweredOff": boot}}));
    confirm(&boot)?;
    kubectl.wait_for_remediation(victim, |status| status["vetoedAt"].is_string())?;
    // Neither the discredited proof nor the vetoed confirmation counts once the kubelet falls silent.
    lab.cut(victim, Witness::Api)?;
    nothing_is_released_for(&lab, victim, &uid, 2 * SHORT_TIMEOUT)?;

    lab.power_off(victim)?;
    confirm(&Value::Null)?;
    kubectl.wait_for_remediation(victim, |status| status["vetoedAt"].is_null())?;
    confirm(&boot)?;
    ensure!(kubectl.wait_for_reason(victim, "Released")?["evidence"]["kind"] == "Confirmation");
    db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    lab.finish(&[])
}

/// Injects `fault` into every node before they arm, and again into the nodes `later` after they have armed.
/// `later` must include n2.
fn is_found_before_arming_and_afterwards(fault: StorageMode, later: Nodes) -> Result<()> {
    let lab = unconfigured_lab()?;
    let kubectl = lab.kubectl();
    lab.storage(Nodes::All, fault)?;
    product::configure(&lab, json!({"sbdTimeoutSeconds": SHORT_TIMEOUT.as_secs()}))?;
    kubectl.wait_for_config("default", "SharedStorageReady", "NotShared")?;
    ensure!(kubectl.object(CONFIG)?["status"]["armedNodes"] == 0);

    lab.storage(Nodes::All, StorageMode::Ok)?;
    wait_until_protected(&lab)?;
    kubectl.wait_for_config("default", "SharedStorageReady", "Shared")?;

    lab.storage(later, fault)?;
    kubectl.wait_for_config("default", "SharedStorageReady", "NotShared")?;
    let is_named = |node: &Value| node["node"] == "n2" && node["reason"] == "NotShared";
    kubectl.wait_until(CONFIG, |config| {
        config["status"]["unprotected"].as_array().is_some_and(|nodes| nodes.iter().any(is_named))
    })?;
    // The other nodes already see no change in n2's slot. Without the API its Lease stops changing too, so n2
    // looks dead on both witnesses.
    lab.cut(Node::N2, Witness::Api)?;
    nobody_resets_for(&lab, 2 * SHORT_TIMEOUT)?;
    ensure_no_remediations(&lab)?;
    lab.finish(&[])
}

#[test]
fn a_volume_that_only_looks_shared_is_found_before_arming_and_afterwards() -> Result<()> {
    is_found_before_arming_and_afterwards(StorageMode::Private, Node::N2.into())
}

#[test]
fn a_volume_whose_reads_are_cached_is_found_before_arming_and_afterwards() -> Result<()> {
    is_found_before_arming_and_afterwards(StorageMode::Cached, Nodes::All)
}

#[test]
fn a_device_file_that_is_deleted_replaced_or_truncated_recovers_without_a_reboot() -> Result<()> {
    let lab = short_timeout_lab(json!({}))?;
    let (kubectl, path) = (lab.kubectl(), lab.device_path()?);
    let recovers = || {
        wait_for("every node to write the device again", WAIT_LIMIT, || {
            let bytes = fs::read(&path)?;
            let header = sbd_protocol::device::Header::decode(&bytes)?;
            let mut slots = (0..3).map(|slot| bytes.get(header.slot_offset(slot)..).unwrap_or_default());
            Ok(slots.all(|slot| sbd_protocol::device::decode_promise(slot).is_ok()).then_some(()))
        })?;
        kubectl.wait_for_config("default", "SharedStorageReady", "Shared")?;
        wait_until_protected(&lab)
    };
    fs::remove_file(&path)?;
    recovers()?;
    fs::File::create(&path)?;
    recovers()?;
    ensure!(
        kubectl.run(&["get", "events", "-n", product::NAMESPACE])?.contains("the SBD device is"),
        "it was not reported"
    );

    let stranger = path.with_extension("new");
    fs::write(&stranger, "someone's data")?;
    fs::rename(&stranger, &path)?;
    kubectl.wait_for_config("default", "SharedStorageReady", "DeviceRefused")?;
    nobody_resets_for(&lab, 2 * SHORT_TIMEOUT)?;
    ensure!(fs::read(&path)? == b"someone's data", "the file was overwritten");
    fs::remove_file(&path)?;
    recovers()?;
    ensure_no_remediations(&lab)?;
    lab.finish(&[])
}

#[test]
fn a_device_restored_from_a_copy_gives_no_proof_and_recovers() -> Result<()> {
    let lab = short_timeout_lab(json!({}))?;
    let (kubectl, path, victim) = (lab.kubectl(), lab.device_path()?, node_without_leader(&lab)?);
    let (_db, uid) = (workload_on(&lab, victim)?, pod_uid(&lab)?);
    // The copy shows the node as armed. The node then disarms, can record that only on the device, and keeps
    // running.
    lab.cut(victim, Witness::Api)?;
    lab.kubelet(victim, KubeletAction::Stop)?;
    let copy = path.with_extension("copy");
    fs::copy(&path, &copy)?;
    with_agent(&lab, victim, "kill $agent; while [ -e /proc/$agent ]; do sleep 0.1; done")?;
    wait_until_armed(&lab, victim, false)?;
    fs::rename(&copy, &path)?;

    kubectl.request_remediation(victim, json!({"passive": true}))?;
    kubectl.wait_for_remediation(victim, |status| message_contains(status, "restored"))?;
    nothing_is_released_for(&lab, victim, &uid, 2 * SHORT_TIMEOUT)?;
    ensure!(kubectl.remediation(victim)?["status"]["evidence"].is_null());

    kubectl.run(&["delete", "sbr", victim.name(), "-n", product::NAMESPACE])?;
    lab.heal(victim, Witness::Api)?;
    lab.kubelet(victim, KubeletAction::Start)?;
    kubectl.wait_for_config("default", "SharedStorageReady", "Shared")?;
    wait_until_protected(&lab)?;
    lab.finish(&[])
}

#[test]
fn a_node_that_reboots_by_itself_before_the_proof_keeps_its_pods() -> Result<()> {
    let lab = Lab::with_config(json!({"sbdTimeoutSeconds": 120}))?;
    let victim = node_without_leader(&lab)?;
    let (_db, uid) = (workload_on(&lab, victim)?, pod_uid(&lab)?);
    lab.power_off(victim)?;
    lab.kubectl().request_remediation(victim, json!({}))?;
    lab.kubectl().wait_for_remediation(victim, |status| status["pillWrittenAt"].is_string())?;
    lab.power_on(victim)?;
    let status = lab.kubectl().wait_for_reason(victim, "Recovered")?;
    ensure!(status["evidence"]["kind"] == "NewBoot" && status["releasedAt"].is_null(), "{status}");
    ensure!(pod_uid(&lab)? == uid, "its pod was deleted");
    wait_until_protected(&lab)?;
    lab.finish(&[])
}

#[test]
fn a_node_that_comes_back_while_it_is_being_released_is_left_alone() -> Result<()> {
    let lab = short_timeout_lab(json!({"brakes": {"backoff": "1s", "maxOrdersPerHour": 9}}))?;
    let victim = node_without_leader(&lab)?;
    let db = Workload::start(&lab, "db", 3, victim)?;
    // A release begins about 2 s after an announced reset, so these boots come during it or soon after.
    for delay in [0, 1, 2] {
        wait_until_armed(&lab, victim, true)?;
        lab.boot_delay(victim, delay)?;
        lab.kubectl().request_remediation(victim, json!({}))?;
        lab.kubectl().wait_for_reason(victim, "Rebooted")?;
        lab.kubectl().run(&["delete", "sbr", victim.name(), "-n", product::NAMESPACE])?;
    }
    // This boot comes just after the release, while the pods are being replaced.
    wait_until_armed(&lab, victim, true)?;
    lab.boot_delay(victim, 600)?;
    lab.kubectl().request_remediation(victim, json!({}))?;
    lab.kubectl().wait_for_reason(victim, "Released")?;
    lab.power_on(victim)?;
    lab.kubectl().wait_for_reason(victim, "Rebooted")?;
    let now = unix_time();
    wait_for("every pod to run", WAIT_LIMIT, || {
        Ok((0..3).all(|ordinal| db.latest_run(ordinal).is_ok_and(|run| run.last_write > now)).then_some(()))
    })?;
    wait_until_protected(&lab)?;
    lab.finish(&[victim; 4])
}

#[test]
fn detect_only_mode_fences_nothing_and_says_what_it_would_have() -> Result<()> {
    let lab = unconfigured_lab()?;
    let kubectl = lab.kubectl();
    product::configure(
        &lab,
        json!({"sbdTimeoutSeconds": SHORT_TIMEOUT.as_secs(), "detectOnlyMode": "Enabled"}),
    )?;
    kubectl.wait_for_config("default", "SharedStorageReady", "Shared")?;
    kubectl.wait_for_config("default", "Ready", "DetectOnly")?;
    let victim = node_without_leader(&lab)?;
    let (_db, uid) = (workload_on(&lab, victim)?, pod_uid(&lab)?);
    kubectl.request_remediation(victim, json!({}))?;
    kubectl.wait_for_remediation(victim, |status| {
        status["reason"] == "NotArmed" && message_contains(status, "detectOnlyMode")
    })?;

    let detection = |config: &Value, field: &str| config["status"]["detection"][field].to_string();
    [Witness::Api, Witness::Storage].into_iter().try_for_each(|witness| lab.cut(victim, witness))?;
    kubectl.wait_until(CONFIG, |config| {
        detection(config, "wouldHaveFenced").contains(&format!("{victim}, boot"))
    })?;
    [Witness::Api, Witness::Storage].into_iter().try_for_each(|witness| lab.heal(victim, witness))?;
    kubectl.wait_until(CONFIG, |config| {
        sbd_api::GoDuration::from(detection(config, "worstStallOfBoth").trim_matches('"'))
            .parse()
            .is_ok_and(|stall| stall > SHORT_TIMEOUT)
    })?;
    ensure!(pod_uid(&lab)? == uid && kubectl.remediations()?.len() == 1);
    lab.finish(&[])
}
