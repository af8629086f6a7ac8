//! Watchdogs that cannot keep the promise, and what a driver remembers of the last boot.

use anyhow::{Context, Result, ensure};
use sbd_guests::{Reset, Site, TIMEOUT, Watchdog};
use serde_json::{Value, json};

use crate::DISK_512;
use crate::outages::nobody_is_reset;

pub fn the_next_boot_knows_how_this_one_ended(site: &Site, reset: Reset) -> Result<()> {
    let report = site.product.wait_for_report("victim", "its watchdog", |it| it["reason"] == "Armed")?;
    // The other drivers keep no record.
    let expected = reset.by_watchdog && site.watchdog == Watchdog::I6300esb;
    ensure!((report["watchdog"]["endedLastBoot"] == true) == expected, "after {reset:?}: {report}");
    Ok(())
}

/// Runs the victim's agent between the scripts `before` and `after`.
fn is_refused(site: &Site, before: &str, reason: &str, words: &str, after: &str) -> Result<()> {
    site.victim.run(before)?;
    site.start_agent(&site.victim)?;
    let says_why = |it: &Value| {
        it["node"] == "victim"
            && it["reason"] == reason
            && it["message"].as_str().is_some_and(|it| it.contains(words))
    };
    let refusal = site.product.wait_for_status(words, |status| {
        status["unprotected"].as_array().is_some_and(|nodes| nodes.iter().any(says_why))
    });
    refusal.with_context(|| format!("after `{before}`"))?;
    site.stop_agent(&site.victim)?;
    site.victim.run(after).map(drop)
}

#[test]
fn a_watchdog_that_cannot_keep_the_promise_is_not_armed_and_the_status_says_why() -> Result<()> {
    let site = Site::start(DISK_512, Watchdog::I6300esb)?;
    site.start_agent(&site.peer)?;
    let unfit = |before, words, after| is_refused(&site, before, "WatchdogUnfit", words, after);
    let never_started = "grep -qx inactive /sys/class/watchdog/watchdog0/state; rmmod i6300esb";

    is_refused(&site, "true", "WatchdogMissing", "does not exist", "true")?;
    unfit("load i6300esb nowayout=1 heartbeat=5", "nowayout=0", never_started)?;
    unfit("load sbc_epx_c3", "no magic close", "rmmod sbc_epx_c3")?;
    unfit("load acquirewdt wdt_stop=0x441", "no usable timeout", "rmmod acquirewdt")?;
    unfit("load softdog soft_margin=5", "allowSoftdog", "rmmod softdog")?;
    site.product.configure(&json!({"allowSoftdog": true}))?;
    unfit("load softdog soft_noboot=1", "soft_noboot", "rmmod softdog")?;

    let hold = "load i6300esb; watchdog -F -T 60 -t 1 /dev/watchdog >/dev/console 2>&1 & echo $! >/run/holder
                until grep -qx active /sys/class/watchdog/watchdog0/state; do sleep 0.1; done";
    is_refused(&site, hold, "WatchdogBusy", "another program holds it", "true")?;
    nobody_is_reset(&site, TIMEOUT, || {
        site.start_agent(&site.victim)?;
        site.product.wait_for_report("victim", "the refusal", |it| it["reason"] == "WatchdogBusy")?;
        site.victim.run("kill $(cat /run/holder)")?;
        site.product.wait_for_report("victim", "it to arm by itself", |it| it["reason"] == "Armed").map(drop)
    })?;
    site.ensure_resets(0)
}

#[test]
fn an_ipmi_watchdog_that_is_set_up_wrongly_is_not_armed() -> Result<()> {
    let site = Site::start(DISK_512, Watchdog::Ipmi)?;
    site.start_agent(&site.peer)?;
    site.victim.run("load ipmi_si")?;
    for (parameter, words) in [("nowayout=1", "nowayout=0"), ("action=none", "action=reset")] {
        let before = format!("load ipmi_watchdog timeout=5 {parameter}");
        is_refused(&site, &before, "WatchdogUnfit", words, "rmmod ipmi_watchdog")?;
    }
    nobody_is_reset(&site, TIMEOUT, || site.ensure_resets(0))
}
