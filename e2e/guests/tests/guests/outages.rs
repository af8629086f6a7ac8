//! Checks that stalled storage, a restarted agent and SIGTERM reset no node.

use std::time::Duration;

use anyhow::Result;
use sbd_e2e::holds_for;
use sbd_guests::{GuestCluster, Storage, TIMEOUT, Watchdog};

use crate::DISK_512;
use crate::node_failures::reported_timeout_and_bound;

/// Runs `fault`, and then checks for all of `period` that no node has been reset.
pub fn nobody_is_reset(
    cluster: &GuestCluster,
    period: Duration,
    fault: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let before = cluster.victim.resets().len();
    fault()?;
    holds_for("nobody is reset", period, || cluster.ensure_victim_resets(before))
}

fn wait_for_device(cluster: &GuestCluster, state: &str) -> Result<()> {
    cluster.nodes().into_iter().try_for_each(|node| {
        cluster.product.wait_for_report(node.name, state, |report| {
            report["device"] == state && report["reason"] == "Armed"
        })?;
        Ok(())
    })
}

fn stalled_storage_resets_nobody(cluster: &GuestCluster) -> Result<()> {
    nobody_is_reset(cluster, 4 * TIMEOUT, || cluster.set_storage_stalled(true))?;
    wait_for_device(cluster, "Failing")?;
    cluster.set_storage_stalled(false)?;
    wait_for_device(cluster, "Ok")?;
    cluster.wait_until_protected()
}

fn a_restarted_agent_takes_the_watchdog_over(cluster: &GuestCluster) -> Result<()> {
    nobody_is_reset(cluster, TIMEOUT, || {
        cluster.victim.run("kill -KILL $(cat /run/agent.pid); sh /run/start-agent").map(drop)
    })?;
    cluster.wait_until_protected()
}

pub fn sigterm_resets_nobody(cluster: &GuestCluster) -> Result<()> {
    let (_, bound) = reported_timeout_and_bound(cluster)?;
    let period = (2 * TIMEOUT).max(Duration::from_secs_f64(bound));
    nobody_is_reset(cluster, period, || {
        cluster.nodes().into_iter().try_for_each(|node| cluster.stop_agent(node))
    })
}

#[test]
fn a_stalled_disk_a_restarted_agent_and_sigterm_reset_nobody() -> Result<()> {
    let cluster = GuestCluster::start_protected(DISK_512, Watchdog::I6300esb)?;
    stalled_storage_resets_nobody(&cluster)?;
    a_restarted_agent_takes_the_watchdog_over(&cluster)?;
    sigterm_resets_nobody(&cluster)
}

#[test]
fn a_stalled_nfs_server_and_sigterm_reset_nobody() -> Result<()> {
    let cluster = GuestCluster::start_protected(Storage::Nfs, Watchdog::I6300esb)?;
    stalled_storage_resets_nobody(&cluster)?;
    sigterm_resets_nobody(&cluster)
}
