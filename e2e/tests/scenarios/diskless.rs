//! Scenarios for diskless mode, in which a node has a watchdog and its Lease is its only witness.

use std::fs::File;

use anyhow::{Context, Result, ensure};
use sbd_api::lease::Annotation;
use sbd_api::names::DECKHOUSE_MAINTENANCE;
use sbd_e2e::{
    Lab, Node, ResetCause, Witness, Workload, holds_for, parse_unix_time, paths, unix_time, wait_for,
};
use sbd_protocol::{LeasePromise, State, record};
use serde_json::{Value, json};

use crate::support::*;

const LABEL: &str = "node-manager.deckhouse.io/fencing-enabled";

fn is_reset_and_then_released(lab: &Lab, db: &Workload, victim: Node, fault: f64) -> Result<()> {
    let run = db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    let status = lab.kubectl().wait_for_reason(victim, "Released")?;
    let (reset, proven) =
        (lab.wait_for_reset(victim, WAIT_LIMIT)?, parse_unix_time(&status["evidence"]["provenAt"])?);
    println!(
        "reset at {:.1} s, proven at {:.1} s, running at {:.1} s",
        reset.time - fault,
        proven - fault,
        run.first_write - fault
    );
    ensure!(reset.cause == ResetCause::Watchdog && reset.time < proven, "{reset}, and {status}");
    ensure!(status["evidence"]["kind"] == "Silence", "{status}");
    Ok(())
}

fn wait_for_label(lab: &Lab, node: Node, is_there: bool) -> Result<()> {
    lab.kubectl()
        .wait_until(&format!("node/{node}"), |node| node["metadata"]["labels"][LABEL].is_string() == is_there)
        .map(drop)
}

#[test]
fn a_node_whose_packets_are_dropped_is_reset_and_then_released() -> Result<()> {
    let lab = Lab::with_config(json!({"diskless": true}))?;
    ensure!(lab.kubectl().object(CONFIG)?["status"]["effective"]["sbdTimeoutSeconds"] == 60);
    sbdctl(lab.kubectl(), "status --check")?.success()?;
    sbdctl(lab.kubectl(), "preflight")?.success()?;
    let agent = metrics(&lab, &pods(&lab, "sbd-agent")?[0])?;
    let of_device: Vec<_> = agent.lines().filter(|line| line.contains(r#"witness="device""#)).collect();
    ensure!(
        agent.contains("sbd_agent_status_healthy 1")
            && of_device == [r#"sbd_witness_in_use{witness="device"} 0"#],
        "{agent}"
    );
    let victim = node_without_leader(&lab)?;
    let db = workload_on(&lab, victim)?;
    let fault = unix_time();
    lab.cut(victim, Witness::Api)?;
    is_reset_and_then_released(&lab, &db, victim, fault)?;
    lab.finish(&[victim])
}

#[test]
fn a_node_whose_connections_are_refused_is_reset_and_then_deleted() -> Result<()> {
    let lab = short_timeout_lab(json!({"diskless": true, "deleteNodeAfterRelease": true}))?;
    let victim = node_without_leader(&lab)?;
    let db = workload_on(&lab, victim)?;
    let fault = unix_time();
    let chains = ["output", "forward"].map(|hook| {
        format!(
            "chain {hook} {{ type filter hook {hook} priority 0; tcp dport 6443 reject with tcp reset; }};"
        )
    });
    lab.shell(victim, &format!("echo 'table ip refuse {{ {} }}' | nft -f -", chains.concat()))?.success()?;
    is_reset_and_then_released(&lab, &db, victim, fault)?;
    lab.kubectl().wait_for_remediation(victim, |status| message_contains(status, "the Node deleted"))?;
    ensure!(lab.kubectl().object(&format!("node/{victim}")).is_err());
    wait_until_armed(&lab, victim, true)?;
    lab.finish(&[victim])
}

#[test]
fn maintenance_disarms_and_an_uninstall_resets_nobody() -> Result<()> {
    let lab = short_timeout_lab(json!({"diskless": true, "armedLabel": LABEL}))?;
    let node = node_without_leader(&lab)?;
    for key in DECKHOUSE_MAINTENANCE {
        wait_for_label(&lab, node, true)?;
        annotate(&lab, node, json!({key: ""}))?;
        wait_for_label(&lab, node, false)?;
        if key == DECKHOUSE_MAINTENANCE[0] {
            lab.cut(node, Witness::Api)?;
            nobody_resets_for(&lab, 2 * SHORT_TIMEOUT)?;
            lab.heal(node, Witness::Api)?;
        }
        annotate(&lab, node, json!({key: null}))?;
    }
    wait_until_protected(&lab)?;
    ensure_no_remediations(&lab)?;
    sbdctl(lab.kubectl(), "teardown --yes")?.success()?;
    wait_for_label(&lab, node, false)?;
    lab.kubectl().run(&["delete", "--wait=false", "-k", &lab.dir().join("overlay").to_string_lossy()])?;
    nobody_resets_for(&lab, 2 * SHORT_TIMEOUT)?;
    lab.finish(&[])
}

/// Starts an agent on `node` without the operator. It has Deckhouse's environment variables and the
/// administrator's credentials.
fn start_by_hand(lab: &Lab, node: Node, watchdog: &str) -> Result<()> {
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(lab.kubectl().kubeconfig())?)?;
    kubeconfig["clusters"][0]["cluster"]["server"] = format!("https://{}:6443", sbd_e2e::bmc::ADDRESS).into();
    let script = format!(
        "cd /tmp; cat >sbd-agent; chmod +x sbd-agent; echo '{kubeconfig}' >kubeconfig; touch plain
         NODE_NAME={node} WATCHDOG_DEVICE={watchdog} KUBECONFIG=kubeconfig LOG_LEVEL=DEBUG HEALTH_PROBE_BIND_ADDRESS=:8081 \
         WATCHDOG_FEED_INTERVAL=500ms KUBERNETES_API_CHECK_INTERVAL=1s KUBERNETES_API_TIMEOUT=10s \
         SBD_TIMEOUT_SECONDS={} SBD_ARMED_LABEL={LABEL} ./sbd-agent >/var/log/by-hand 2>&1 &",
        SHORT_TIMEOUT.as_secs()
    );
    let binary = File::open(paths::shipped_binary("sbd-agent"))?;
    ensure!(lab.command(node, &["sh", "-ec", &script])?.stdin(binary).status()?.success());
    Ok(())
}

#[test]
fn by_hand_a_watchdog_is_armed_and_a_plain_file_is_only_fed() -> Result<()> {
    let (lab, plain, real) = (Lab::bare()?, Node::N1, Node::N2);
    start_by_hand(&lab, plain, "plain")?;
    start_by_hand(&lab, real, "/dev/watchdog")?;
    let state = |node: Node| -> Result<State> {
        let lease =
            lab.kubectl().read(&format!("/apis/coordination.k8s.io/v1/namespaces/default/leases/{node}"))?;
        let text = lease["metadata"]["annotations"][LeasePromise::KEY].as_str().context("no promise")?;
        Ok(record::decode::<LeasePromise>(text)?.promise.state)
    };
    let fed = || lab.shell(plain, "cat /tmp/plain")?.success();
    wait_for("the file to be fed", WAIT_LIMIT, || Ok((fed()?.len() > 6).then_some(())))?;
    lab.shell(plain, "busybox wget -qO- http://127.0.0.1:8081/healthz")?.success()?;
    wait_for_label(&lab, real, true)?;
    ensure!((state(plain)?, state(real)?) == (State::Unarmed, State::Armed));
    wait_for_label(&lab, plain, false)?;

    annotate(&lab, real, json!({DECKHOUSE_MAINTENANCE[1]: ""}))?;
    wait_for("it to disarm", WAIT_LIMIT, || Ok((state(real)? == State::Unarmed).then_some(())))?;
    ensure!(
        lab.kubectl().object("node/n2")?["metadata"]["labels"][LABEL].is_null(),
        "it disarmed under its label"
    );
    annotate(&lab, real, json!({DECKHOUSE_MAINTENANCE[1]: null}))?;
    wait_for_label(&lab, real, true)?;

    [plain, real].into_iter().try_for_each(|node| lab.cut(node, Witness::Api))?;
    lab.wait_for_reset(real, WAIT_LIMIT)?;
    wait_for("the feeding to stop", WAIT_LIMIT, || {
        let before = fed()?;
        holds_for("it is not fed", SHORT_TIMEOUT / 4, || {
            ensure!(fed()? == before);
            Ok(())
        })
        .map(Some)
    })?;
    lab.heal(plain, Witness::Api)?;
    with_agent(&lab, plain, "kill $agent")?;
    wait_for("the magic character", WAIT_LIMIT, || Ok(fed()?.ends_with('V').then_some(())))?;
    let log = lab.shell(plain, "cat /var/log/by-hand")?.success()?;
    ensure!(
        log.contains("Rehearsal") && log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()),
        "{log}"
    );
    lab.finish(&[real])
}
