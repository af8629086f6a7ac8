//! Checks that ClusterLabs `sbd`, as Debian packages it, works with the agents' SBD device. The tool runs on
//! the peer.

use anyhow::{Result, ensure};
use sbd_e2e::unix_time;
use sbd_guests::{GuestCluster, TIMEOUT, Watchdog};

use crate::DISK_512;
use crate::outages::nobody_is_reset;

const SBD: &str = "sbd -d /dev/vda";

/// Whether a line of `text` contains `words`, ignoring differences in spacing.
fn has_line(text: &str, words: &str) -> bool {
    text.lines().any(|line| line.split_whitespace().collect::<Vec<_>>().join(" ").contains(words))
}

pub fn sbd_tool_reads_the_device_and_pings_a_node(cluster: &GuestCluster, sector_bytes: u16) -> Result<()> {
    let status = cluster.product.wait_for_status("the UUID", |status| status["deviceUUID"].is_string())?;
    let dump = cluster.peer.run(&format!("{SBD} dump"))?;
    for line in [
        format!("UUID : {}", status["deviceUUID"].as_str().unwrap_or_default()),
        format!("Sector size : {sector_bytes}"),
        format!("Timeout (watchdog) : {}", TIMEOUT.as_secs()),
    ] {
        ensure!(has_line(&dump, &line), "no `{line}` in:\n{dump}");
    }
    let list = cluster.peer.run(&format!("{SBD} list"))?;
    ensure!(has_line(&list, "victim clear") && has_line(&list, "peer clear"), "{list}");
    cluster.peer.run(&format!("{SBD} ping victim")).map(drop)
}

#[test]
fn clusterlabs_sbd_lists_pings_and_resets_a_node_with_the_api_down() -> Result<()> {
    let mut cluster = GuestCluster::start_protected(DISK_512, Watchdog::I6300esb)?;
    sbd_tool_reads_the_device_and_pings_a_node(&cluster, 512)?;

    let reset_victim = |cluster: &GuestCluster| {
        let sent = unix_time();
        cluster.peer.run(&format!("{SBD} message victim reset"))?;
        let (returned, reset) = (unix_time(), cluster.victim.wait_for_reset(sent)?);
        println!(
            "sbd message: reset after {:.2} s, returned after {:.2} s",
            reset.time - sent,
            returned - sent
        );
        ensure!(reset.time < returned, "their tool reported success before the reset");
        Ok(())
    };
    reset_victim(&cluster)?;
    let list = cluster.peer.run(&format!("{SBD} list"))?;
    ensure!(has_line(&list, "victim reset peer"), "{list}");
    // The reset message is still in the mailbox, and must not reset the next boot.
    nobody_is_reset(&cluster, TIMEOUT / 2, || cluster.recover())?;

    cluster.control_plane.stop_api()?;
    cluster.peer.run(&format!("{SBD} ping victim"))?;
    reset_victim(&cluster)?;
    cluster.ensure_victim_resets(2)
}
