//! Debian's `sbd`, run on the peer against the device that the agents use.

use anyhow::{Result, ensure};
use sbd_e2e::unix_time;
use sbd_guests::{Site, TIMEOUT, Watchdog};

use crate::DISK_512;
use crate::outages::nobody_is_reset;

const SBD: &str = "sbd -d /dev/vda";

fn has_line(text: &str, words: &str) -> bool {
    text.lines().any(|line| line.split_whitespace().collect::<Vec<_>>().join(" ").contains(words))
}

pub fn their_tool_reads_the_device_and_is_answered(site: &Site, sector_bytes: u16) -> Result<()> {
    let status = site.product.wait_for_status("the UUID", |it| it["deviceUUID"].is_string())?;
    let dump = site.peer.run(&format!("{SBD} dump"))?;
    for line in [
        format!("UUID : {}", status["deviceUUID"].as_str().unwrap_or_default()),
        format!("Sector size : {sector_bytes}"),
        format!("Timeout (watchdog) : {}", TIMEOUT.as_secs()),
    ] {
        ensure!(has_line(&dump, &line), "no `{line}` in:\n{dump}");
    }
    let list = site.peer.run(&format!("{SBD} list"))?;
    ensure!(has_line(&list, "victim clear") && has_line(&list, "peer clear"), "{list}");
    site.peer.run(&format!("{SBD} ping victim")).map(drop)
}

#[test]
fn clusterlabs_sbd_lists_pings_and_resets_a_node_with_the_api_down() -> Result<()> {
    let mut site = Site::armed(DISK_512, Watchdog::I6300esb)?;
    their_tool_reads_the_device_and_is_answered(&site, 512)?;

    let reset_victim = |site: &Site| {
        let sent = unix_time();
        site.peer.run(&format!("{SBD} message victim reset"))?;
        let (returned, reset) = (unix_time(), site.victim.wait_for_reset(sent)?);
        println!(
            "sbd message: reset after {:.2} s, returned after {:.2} s",
            reset.time - sent,
            returned - sent
        );
        ensure!(reset.time < returned, "their tool reported success before the reset");
        Ok(())
    };
    reset_victim(&site)?;
    let list = site.peer.run(&format!("{SBD} list"))?;
    ensure!(has_line(&list, "victim reset peer"), "{list}");
    // That message is still in the mailbox, and is not for the next boot.
    nobody_is_reset(&site, TIMEOUT / 2, || site.recover())?;

    site.plane.stop_api()?;
    site.peer.run(&format!("{SBD} ping victim"))?;
    reset_victim(&site)?;
    site.ensure_resets(2)
}
