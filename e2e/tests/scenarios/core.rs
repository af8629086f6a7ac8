//! The main scenarios, with default settings: a failed node is fenced and its pod moves, and an outage of the
//! storage or the API resets no node.

use anyhow::{Context, Result, ensure};
use sbd_e2e::{ApiAction, Lab, Node, Nodes, ResetCause, Witness, Workload};
use sbd_e2e::{condition, parse_unix_time, product, unix_time, wait_for};
use sbd_protocol::mailbox::Mail;
use serde_json::{Value, json};

use crate::support::*;

/// The longest allowed time from a fault to the scheduling of the replacement pod.
const FAILOVER_SECONDS: f64 = 40.0;

/// Checks that the pod is replaced in time, on a proof by silence. Returns the remediation's status.
fn fails_over(lab: &Lab, db: &Workload, victim: Node, fault: f64) -> Result<Value> {
    let run = db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    let pod = lab.kubectl().read("/api/v1/namespaces/default/pods/db-0")?;
    // The API rounds this time down to the second.
    let scheduled = (parse_unix_time(&condition(&pod, "PodScheduled")["lastTransitionTime"])? + 1.0)
        .min(run.first_write)
        - fault;
    let status = lab.kubectl().wait_for_remediation(victim, |status| status["releasedAt"].is_string())?;
    let proven = parse_unix_time(&status["evidence"]["provenAt"])? - fault;
    println!(
        "proven at {proven:.1} s, scheduled by {scheduled:.1} s, running at {:.1} s",
        run.first_write - fault
    );
    ensure!(scheduled <= FAILOVER_SECONDS, "the replacement was scheduled after {scheduled:.1} s");
    ensure!(status["evidence"]["kind"] == "Silence", "{status}");
    Ok(status)
}

fn ensure_watchdog_came_first(lab: &Lab, victim: Node, status: &Value) -> Result<()> {
    let reset = *lab.resets()?.first().context("the node was released, and has not reset")?;
    ensure!((reset.node, reset.cause) == (victim, ResetCause::Watchdog), "{reset}");
    ensure!(
        reset.time < parse_unix_time(&status["evidence"]["provenAt"])?,
        "{reset} is later than the proof"
    );
    Ok(())
}

fn returns_to_service(lab: &Lab, victim: Node) -> Result<()> {
    lab.kubectl().wait_for_reason(victim, "Recovered")?;
    let node = lab.kubectl().object(&format!("node/{victim}"))?;
    ensure!(
        node["spec"]["unschedulable"].is_null() && !lab.kubectl().is_out_of_service(victim)?,
        "{}",
        node["spec"]
    );
    ensure!(lab.kubectl().remediations()?.len() == 1, "one boot got more than one remediation");
    wait_until_protected(lab)
}

fn ensure_table_shows(lab: &Lab, kind: &str, words: &[&str]) -> Result<()> {
    wait_for("the table", WAIT_LIMIT, || {
        let table = lab.kubectl().run(&["get", kind, "-n", product::NAMESPACE])?;
        ensure!(words.iter().all(|word| table.contains(word)), "{words:?} are not all in\n{table}");
        Ok(Some(()))
    })
}

#[test]
fn a_node_that_loses_power_fails_over_and_returns() -> Result<()> {
    let (lab, victim) = (Lab::start()?, Node::N2);
    let db = workload_on(&lab, victim)?;
    ensure_table_shows(&lab, "sbdconfig", &["True", "3/3", "33s", "every node is protected"])?;
    let fault = unix_time();
    lab.power_off(victim)?;
    fails_over(&lab, &db, victim, fault)?;
    ensure!(lab.kubectl().is_out_of_service(victim)?);
    ensure_table_shows(&lab, "sbdconfig", &["False", "2/3", "n2: it is dead"])?;
    ensure_table_shows(&lab, "sbdremediation", &["n2", "Succeeded", "Silence", "waiting for n2 to boot"])?;
    lab.power_on(victim)?;
    returns_to_service(&lab, victim)?;
    let events = lab.kubectl().run(&["get", "events", "-A", "-o", "jsonpath={.items[*].reason}"])?;
    ensure!(
        ["Cordoned", "Fenced", "Released", "Recovered"].iter().all(|reason| events.contains(reason)),
        "{events}"
    );
    lab.finish(&[])
}

#[test]
fn a_frozen_node_is_reset_before_it_is_released() -> Result<()> {
    let (lab, victim) = (Lab::start()?, Node::N1);
    let db = workload_on(&lab, victim)?;
    let fault = unix_time();
    lab.freeze(victim)?;
    ensure_watchdog_came_first(&lab, victim, &fails_over(&lab, &db, victim, fault)?)?;
    returns_to_service(&lab, victim)?;
    lab.finish(&[victim])
}

#[test]
fn a_node_cut_from_both_witnesses_is_reset_before_it_is_released() -> Result<()> {
    let (lab, victim) = (Lab::start()?, Node::N3);
    let db = workload_on(&lab, victim)?;
    let fault = unix_time();
    lab.cut(victim, Witness::Api)?;
    lab.cut(victim, Witness::Storage)?;
    ensure_watchdog_came_first(&lab, victim, &fails_over(&lab, &db, victim, fault)?)?;
    lab.heal(victim, Witness::Api)?;
    lab.heal(victim, Witness::Storage)?;
    returns_to_service(&lab, victim)?;
    lab.finish(&[victim])
}

#[test]
fn a_request_resets_a_healthy_node_once_though_it_boots_with_its_pill() -> Result<()> {
    let lab = Lab::start()?;
    let victim = node_without_leader(&lab)?;
    let db = workload_on(&lab, victim)?;
    lab.kubectl().request_remediation(victim, json!({"reason": "ManualFencing"}))?;
    let status = lab.kubectl().wait_for_reason(victim, "Released")?;
    let boot = status["bootID"].as_str().context("no boot")?.parse()?;
    ensure!(mailbox(&lab, victim)? == Some(Mail::Order(boot)), "the pill is not on the device");
    ensure!(
        status["evidence"]["bootID"] == status["bootID"] && status["evidence"]["observer"].is_string(),
        "{status}"
    );
    db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    returns_to_service(&lab, victim)?;

    let remediation = lab.kubectl().remediation(victim)?;
    for kind in ["FencingSucceeded", "Ready", "Succeeded"] {
        ensure!(condition(&remediation, kind)["status"] == "True", "{kind} in {remediation}");
    }
    let status = &remediation["status"];
    let at = |step: &str| parse_unix_time(&status[step]).context(step.to_owned());
    let (reset, proven) =
        (lab.wait_for_reset(victim, WAIT_LIMIT)?.time, parse_unix_time(&status["evidence"]["provenAt"])?);
    let steps = [
        at("acceptedAt")?,
        at("orderedAt")?,
        reset,
        proven,
        at("releasedAt")?,
        at("rebootedAt")?,
        at("recoveredAt")?,
    ];
    ensure!(steps.is_sorted() && at("pillWrittenAt")? > at("orderedAt")?, "{steps:?} in {status}");
    println!(
        "reset at {:.2} s, proven at {:.2} s, released at {:.2} s",
        reset - steps[0],
        proven - steps[0],
        steps[4] - steps[0]
    );
    lab.finish(&[victim])
}

#[test]
fn losing_the_storage_then_the_api_then_the_config_resets_nobody() -> Result<()> {
    let lab = Lab::start()?;
    lab.cut(Nodes::All, Witness::Storage)?;
    nobody_resets_for(&lab, 2 * DEFAULT_TIMEOUT)?;
    ensure_table_shows(&lab, "sbdconfig", &["0/3", "the SBD device does not answer"])?;
    lab.heal(Nodes::All, Witness::Storage)?;
    lab.api(ApiAction::Stop)?;
    nobody_resets_for(&lab, 2 * DEFAULT_TIMEOUT)?;
    lab.api(ApiAction::Start)?;
    wait_until_protected(&lab)?;
    ensure_no_remediations(&lab)?;

    lab.kubectl().run(&["delete", CONFIG, "-n", product::NAMESPACE])?;
    wait_for("the agents, their Leases and the claim to go", WAIT_LIMIT, || {
        let left = lab.kubectl().run(&[
            "get",
            "pods,leases,pvc,nodes",
            "-A",
            "-o",
            "name",
            "-l",
            sbd_api::names::CONFIG,
        ])?;
        ensure!(left.is_empty(), "there are still {left}");
        Ok(Some(()))
    })?;
    // A watchdog that was left running would fire within a quarter of the SBD timeout.
    nobody_resets_for(&lab, DEFAULT_TIMEOUT / 2)?;
    lab.finish(&[])
}

/// The image's programs have no unwind tables, which a backtrace needs.
#[test]
fn an_error_is_reported_even_if_backtraces_are_asked_for() -> Result<()> {
    let mut sbdctl = std::process::Command::new(sbd_e2e::paths::shipped_binary("sbdctl"));
    let output = sbdctl.args(["device", "dump", "/nonexistent"]).env("RUST_BACKTRACE", "1").output()?;
    let stderr = String::from_utf8(output.stderr)?;
    ensure!(output.status.code() == Some(1) && stderr.contains("cannot read"), "{}: {stderr}", output.status);
    Ok(())
}
