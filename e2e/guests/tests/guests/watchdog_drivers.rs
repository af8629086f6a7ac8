//! Checks that the agent refuses watchdogs that cannot guarantee a reset, and that it reports whether the
//! watchdog ended the last boot.

use anyhow::{Context, Result, ensure};
use sbd_guests::{GuestCluster, Reset, TIMEOUT, Watchdog};
use serde_json::{Value, json};

use crate::DISK_512;
use crate::outages::nobody_is_reset;

pub fn ensure_agent_reports_cause_of_last_reset(cluster: &GuestCluster, reset: Reset) -> Result<()> {
    let report =
        cluster.product.wait_for_report("victim", "its watchdog", |report| report["reason"] == "Armed")?;
    // Only the i6300esb driver records that it caused the last reset.
    let expected = reset.by_watchdog && cluster.watchdog == Watchdog::I6300esb;
    ensure!((report["watchdog"]["endedLastBoot"] == true) == expected, "after {reset:?}: {report}");
    Ok(())
}

/// Runs the script `before`, starts the victim's agent, and waits until the status lists the victim as
/// unprotected with `reason` and `words`. Then it stops the agent and runs the script `after`.
fn ensure_refused(
    cluster: &GuestCluster,
    before: &str,
    reason: &str,
    words: &str,
    after: &str,
) -> Result<()> {
    cluster.victim.run(before)?;
    cluster.start_agent(&cluster.victim)?;
    let says_why = |entry: &Value| {
        entry["node"] == "victim"
            && entry["reason"] == reason
            && entry["message"].as_str().is_some_and(|message| message.contains(words))
    };
    let refusal = cluster.product.wait_for_status(words, |status| {
        status["unprotected"].as_array().is_some_and(|nodes| nodes.iter().any(says_why))
    });
    refusal.with_context(|| format!("after `{before}`"))?;
    cluster.stop_agent(&cluster.victim)?;
    cluster.victim.run(after).map(drop)
}

#[test]
fn a_watchdog_that_cannot_keep_the_promise_is_not_armed_and_the_status_says_why() -> Result<()> {
    let cluster = GuestCluster::start(DISK_512, Watchdog::I6300esb)?;
    cluster.start_agent(&cluster.peer)?;
    let unfit = |before, words, after| ensure_refused(&cluster, before, "WatchdogUnfit", words, after);
    let never_started = "grep -qx inactive /sys/class/watchdog/watchdog0/state; rmmod i6300esb";

    ensure_refused(&cluster, "true", "WatchdogMissing", "does not exist", "true")?;
    unfit("load i6300esb nowayout=1 heartbeat=5", "nowayout=0", never_started)?;
    unfit("load sbc_epx_c3", "no magic close", "rmmod sbc_epx_c3")?;
    unfit("load acquirewdt wdt_stop=0x441", "no usable timeout", "rmmod acquirewdt")?;
    unfit("load softdog soft_margin=5", "allowSoftdog", "rmmod softdog")?;
    cluster.product.configure(&json!({"allowSoftdog": true}))?;
    unfit("load softdog soft_noboot=1", "soft_noboot", "rmmod softdog")?;

    let hold = "load i6300esb; watchdog -F -T 60 -t 1 /dev/watchdog >/dev/console 2>&1 & echo $! >/run/holder
                until grep -qx active /sys/class/watchdog/watchdog0/state; do sleep 0.1; done";
    ensure_refused(&cluster, hold, "WatchdogBusy", "another program holds it", "true")?;
    nobody_is_reset(&cluster, TIMEOUT, || {
        cluster.start_agent(&cluster.victim)?;
        cluster
            .product
            .wait_for_report("victim", "the refusal", |report| report["reason"] == "WatchdogBusy")?;
        cluster.victim.run("kill $(cat /run/holder)")?;
        cluster
            .product
            .wait_for_report("victim", "it to arm by itself", |report| report["reason"] == "Armed")
            .map(drop)
    })?;
    cluster.ensure_victim_resets(0)
}

#[test]
fn an_ipmi_watchdog_that_is_set_up_wrongly_is_not_armed() -> Result<()> {
    let cluster = GuestCluster::start(DISK_512, Watchdog::Ipmi)?;
    cluster.start_agent(&cluster.peer)?;
    cluster.victim.run("load ipmi_si")?;
    for (parameter, words) in [("nowayout=1", "nowayout=0"), ("action=none", "action=reset")] {
        let before = format!("load ipmi_watchdog timeout=5 {parameter}");
        ensure_refused(&cluster, &before, "WatchdogUnfit", words, "rmmod ipmi_watchdog")?;
    }
    nobody_is_reset(&cluster, TIMEOUT, || cluster.ensure_victim_resets(0))
}
