//! Checks the lab's emulated watchdog and `sysrq-trigger`.

use std::time::Duration;

use anyhow::{Result, ensure};
use sbd_e2e::Node::{N1, N2, N3};
use sbd_e2e::{Lab, ResetCause, WatchdogMode, holds_for, unix_time};

use super::{WAIT_LIMIT, eventually, pods};

pub fn a_watchdog_can_be_missing_busy_or_broken(lab: &Lab) -> Result<()> {
    lab.watchdog(N3, WatchdogMode::Missing)?;
    pods::run(lab, N3, "[ ! -e /host/dev/watchdog ]")?;
    lab.watchdog(N3, WatchdogMode::Busy)?;
    ensure!(pods::shell(lab, N3, "echo V >/host/dev/watchdog")?.stderr.contains("busy"));
    lab.watchdog(N3, WatchdogMode::Broken)?;
    pods::run(lab, N3, "echo b >/host/sysrq/sysrq-trigger")?;
    lab.watchdog(N3, WatchdogMode::Ok)?;
    pods::run(lab, N3, "echo V >/host/dev/watchdog")?;
    lab.ensure_no_resets()
}

pub fn a_frozen_node_is_reset_by_its_watchdog(lab: &Lab) -> Result<()> {
    pods::run(lab, N1, "watchdog -T 3 -t 200ms /host/dev/watchdog")?;
    holds_for("a fed watchdog stays quiet", Duration::from_secs(4), || lab.ensure_no_resets())?;
    let frozen = unix_time();
    lab.freeze(N1)?;
    let reset = lab.wait_for_reset(N1, WAIT_LIMIT)?;
    ensure!(reset.cause == ResetCause::Watchdog && (1.0..6.0).contains(&(reset.time - frozen)), "{reset}");
    lab.power_off(N1)?;
    ensure!(lab.shell(N1, "true")?.stderr.contains("n1 is off"));
    Ok(())
}

pub fn sysrq_resets_a_node_into_a_new_boot(lab: &Lab) -> Result<()> {
    let reported = || lab.kubectl().run(&["get", "node", "n2", "-o", "jsonpath={.status.nodeInfo.bootID}"]);
    let first = pods::run(lab, N2, ": >/state/file; cat /host/boot_id")?;
    ensure!(first == reported()?);
    lab.boot_delay(N2, 0)?;
    pods::run(lab, N2, "(exec >&- 2>&-; sleep 1; echo b >/host/sysrq/sysrq-trigger) &")?;
    ensure!(lab.wait_for_reset(N2, WAIT_LIMIT)?.cause == ResetCause::Sysrq);
    eventually("the pod to run in a new boot", || {
        let second = pods::run(lab, N2, "[ ! -e /state/file ]; cat /host/boot_id")?;
        Ok(second != first && second == reported()?)
    })
}
