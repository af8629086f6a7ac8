//! A live guest is fenced by us, and then by ClusterLabs sbd, with the same disk and watchdog.

use anyhow::{Result, ensure};
use sbd_e2e::unix_time;
use sbd_guests::{Site, Storage, Watchdog};

use crate::figure::Figure;

const SBD: &str = "sbd -d /dev/vda";

pub fn measure(runs: usize) -> Result<Vec<Figure>> {
    let site = Site::armed(Storage::Disk { sector_bytes: 512 }, Watchdog::I6300esb)?;
    let ours = (0..runs).map(|run| by_us(&site, run)).collect::<Result<Vec<_>>>()?;
    site.nodes().into_iter().try_for_each(|node| site.stop_agent(node))?;
    site.peer.run(&format!("{SBD} create"))?;
    let theirs = (0..runs).map(|_| by_them(&site)).collect::<Result<Vec<_>>>()?;
    site.ensure_resets(2 * runs)?;
    let ratios = theirs.iter().zip(&ours).map(|(theirs, ours)| theirs / ours);
    Ok(vec![
        Figure::new("A live guest: request to FencingSucceeded", "s", ours.clone()),
        Figure::new("A live guest: `sbd message reset` returns", "s", theirs.clone()),
        Figure::new("A live guest: times as fast", "", ratios).at_least(2.5),
    ])
}

fn by_us(site: &Site, run: usize) -> Result<f64> {
    let (name, asked) = (format!("run-{run}"), unix_time());
    site.product.fence(site.victim.name, &name)?;
    let (proven, _) = site.product.wait_for_proof(&name)?;
    ensure!(site.victim.wait_for_reset(asked)?.time < proven, "the proof came before the reset");
    site.recover()?;
    Ok(proven - asked)
}

/// With their default timeouts.
fn by_them(site: &Site) -> Result<f64> {
    let driver = site.watchdog.driver();
    site.victim.run(&format!(
        "load virtio_blk; {driver}; mkdir -p /var/run
         SBD_PACEMAKER=no SBD_SYNC_RESOURCE_STARTUP=no {SBD} -n victim watch </dev/null >/dev/console 2>&1"
    ))?;
    site.peer.run(&format!("{SBD} ping victim"))?;
    let asked = unix_time();
    site.peer.run(&format!("{SBD} message victim reset"))?;
    let returned = unix_time();
    site.victim.wait_for_reset(asked)?;
    site.victim.boot_again()?;
    site.victim.wait_for_boot()?;
    Ok(returned - asked)
}
