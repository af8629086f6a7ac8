//! What must reset nobody.

use std::time::Duration;

use anyhow::Result;
use sbd_e2e::holds_for;
use sbd_guests::{Site, Storage, TIMEOUT, Watchdog};

use crate::DISK_512;
use crate::deaths::promised;

pub fn nobody_is_reset(site: &Site, period: Duration, fault: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = site.victim.resets().len();
    fault()?;
    holds_for("nobody is reset", period, || site.ensure_resets(before))
}

fn wait_for_device(site: &Site, state: &str) -> Result<()> {
    site.nodes().into_iter().try_for_each(|node| {
        site.product
            .wait_for_report(node.name, state, |it| it["device"] == state && it["reason"] == "Armed")?;
        Ok(())
    })
}

fn stalled_storage_resets_nobody(site: &Site) -> Result<()> {
    nobody_is_reset(site, 4 * TIMEOUT, || site.set_storage_stalled(true))?;
    wait_for_device(site, "Failing")?;
    site.set_storage_stalled(false)?;
    wait_for_device(site, "Ok")?;
    site.wait_until_protected()
}

fn a_restarted_agent_takes_the_watchdog_over(site: &Site) -> Result<()> {
    nobody_is_reset(site, TIMEOUT, || {
        site.victim.run("kill -KILL $(cat /run/agent.pid); sh /run/start-agent").map(drop)
    })?;
    site.wait_until_protected()
}

pub fn sigterm_resets_nobody(site: &Site) -> Result<()> {
    let (_, bound) = promised(site)?;
    let period = (2 * TIMEOUT).max(Duration::from_secs_f64(bound));
    nobody_is_reset(site, period, || site.nodes().into_iter().try_for_each(|node| site.stop_agent(node)))
}

#[test]
fn a_stalled_disk_a_restarted_agent_and_sigterm_reset_nobody() -> Result<()> {
    let site = Site::armed(DISK_512, Watchdog::I6300esb)?;
    stalled_storage_resets_nobody(&site)?;
    a_restarted_agent_takes_the_watchdog_over(&site)?;
    sigterm_resets_nobody(&site)
}

#[test]
fn a_stalled_nfs_server_and_sigterm_reset_nobody() -> Result<()> {
    let site = Site::armed(Storage::Nfs, Watchdog::I6300esb)?;
    stalled_storage_resets_nobody(&site)?;
    sigterm_resets_nobody(&site)
}
