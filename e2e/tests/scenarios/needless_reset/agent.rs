//! Scenarios in which the agent is killed, crashes, is starved of resources or cannot open its watchdog.

use anyhow::{Result, ensure};
use sbd_e2e::Node::{N1, N2, N3};
use sbd_e2e::{Lab, StorageMode, WatchdogMode, Witness, product, wait_for};
use serde_json::json;

use crate::support::*;

/// Returns the total restart count of the agents' containers.
fn restarts(lab: &Lab) -> Result<u64> {
    let pods = pods(lab, "sbd-agent")?;
    Ok(pods.iter().filter_map(|pod| pod["status"]["containerStatuses"][0]["restartCount"].as_u64()).sum())
}

#[test]
fn an_agent_that_is_killed_once_resumes() -> Result<()> {
    // This timeout gives the kubelet 11 s to restart the agent, which it may need on a busy machine.
    let lab = Lab::with_config(json!({"sbdTimeoutSeconds": 60}))?;
    with_agent(&lab, N2, "kill -KILL $agent")?;
    wait_for("the agent to restart", WAIT_LIMIT, || Ok((restarts(&lab)? == 1).then_some(())))?;
    nobody_resets_for(&lab, DEFAULT_TIMEOUT)?;
    wait_until_protected(&lab)?;
    // Freeze the node, to show that the new agent armed the watchdog again and did not just stop it.
    lab.freeze(N2)?;
    lab.wait_for_reset(N2, DEFAULT_TIMEOUT)?;
    lab.finish(&[N2])
}

#[test]
fn an_agent_that_crashes_after_arming_on_every_boot_stays_unarmed_after_three() -> Result<()> {
    let lab = unconfigured_lab()?;
    lab.boot_delay(N2, 0)?;
    // The script stops the agent and does not kill it, so that the kubelet starts no replacement.
    let crash = r#"setsid sh -c 'until [ -s /run/sbd-agent/agent.lock ]; do sleep 0.2; done
        kill -STOP $(grep -lx sbd-agent /proc/[0-9]*/comm | cut -d/ -f3)' </dev/null >/dev/null 2>&1 &"#;
    lab.shell(N2, crash)?.success()?;
    product::configure(
        &lab,
        json!({"sbdTimeoutSeconds": SHORT_TIMEOUT.as_secs(), "automaticRemediation": {"enabled": false}}),
    )?;
    for boots in 1..=3 {
        wait_for("a reset", WAIT_LIMIT, || Ok((lab.resets()?.len() == boots).then_some(())))?;
        if boots < 3 {
            wait_for("the next boot", WAIT_LIMIT, || lab.shell(N2, crash)?.success().map(Some))?;
        }
    }
    ensure!(lab.kubectl().wait_for_config("default", "Ready", "CrashLoop")?.contains("delete its pod"));
    lab.kubectl().run(&["delete", "pods", "-n", product::NAMESPACE, "--field-selector=spec.nodeName=n2"])?;
    wait_until_protected(&lab)?;
    lab.finish(&[N2; 3])
}

#[test]
fn a_missing_or_busy_watchdog_is_named_and_causes_no_crash_loop() -> Result<()> {
    let lab = unconfigured_lab()?;
    lab.watchdog(N1, WatchdogMode::Missing)?;
    lab.watchdog(N2, WatchdogMode::Busy)?;
    product::configure(&lab, json!({}))?;
    wait_until_armed(&lab, N3, true)?;
    lab.kubectl().wait_until(CONFIG, |config| {
        let unprotected = &config["status"]["unprotected"];
        unprotected[0]["reason"] == "WatchdogMissing" && unprotected[1]["reason"] == "WatchdogBusy"
    })?;
    ensure!(lab.kubectl().wait_for_config("default", "Ready", "WatchdogMissing")?.contains("/dev/watchdog"));
    lab.kubectl().request_remediation(N1, json!({}))?;
    lab.kubectl().wait_for_remediation(N1, |status| {
        status["reason"] == "NotArmed" && message_contains(status, "does not exist")
    })?;
    lab.kubectl().run(&["delete", "sbr", "n1", "-n", product::NAMESPACE])?;

    lab.watchdog(N1, WatchdogMode::Ok)?;
    lab.watchdog(N2, WatchdogMode::Ok)?;
    wait_until_protected(&lab)?;
    ensure!(restarts(&lab)? == 0);
    lab.finish(&[])
}

#[test]
fn busy_cpus_short_memory_and_an_unread_log_reset_nobody() -> Result<()> {
    let lab = short_timeout_lab(json!({}))?;
    let victim = node_without_leader(&lab)?;
    // All of this runs in the agent's own cgroups, where it competes with the agent the most.
    let script = r#"
        for procs in $(grep -rlx --include=cgroup.procs $agent /sys/fs/cgroup/); do echo $$ >$procs; done
        kill -STOP $(grep -lx containerd /proc/[0-9]*/comm 2>/dev/null | cut -d/ -f3)
        start() { setsid sh -c "$1" </dev/null >/dev/null 2>&1 & }
        start "yes >/proc/$agent/fd/1"
        for _ in 1 2 3 4; do start 'while :; do :; done'; done
        reclaim=$(grep -rlx --include=cgroup.procs $agent /sys/fs/cgroup/ | sed 's/cgroup.procs$//')
        start "while sleep 0.5; do for d in $(echo $reclaim); do echo 1 >\$d/memory.force_empty; echo 1G >\$d/memory.reclaim; done; done"
        grep VmLck /proc/$agent/status"#;
    let locked = with_agent(&lab, victim, script)?;
    ensure!(locked.split_whitespace().nth(1) != Some("0"), "{locked}");
    // Each change of the storage makes the agent write to its log, which nothing is reading.
    lab.storage(victim, StorageMode::Fail)?;
    nobody_resets_for(&lab, SHORT_TIMEOUT)?;
    lab.heal(victim, Witness::Storage)?;
    nobody_resets_for(&lab, SHORT_TIMEOUT)?;
    ensure_no_remediations(&lab)?;
    lab.finish(&[])
}
