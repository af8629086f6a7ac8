//! Measures how long it takes to fence a live QEMU guest: first with sbd-operator, and then with ClusterLabs
//! sbd on the same disk and watchdog.

use anyhow::{Result, ensure};
use sbd_e2e::unix_time;
use sbd_guests::{GuestCluster, Storage, Watchdog};

use crate::measurement::Measurement;

/// The start of a ClusterLabs sbd command line for the shared disk.
const SBD: &str = "sbd -d /dev/vda";

pub fn measure(runs: usize) -> Result<Vec<Measurement>> {
    let cluster = GuestCluster::start_protected(Storage::Disk { sector_bytes: 512 }, Watchdog::I6300esb)?;
    let operator_times = (0..runs).map(|run| time_sbd_operator(&cluster, run)).collect::<Result<Vec<_>>>()?;
    cluster.nodes().into_iter().try_for_each(|node| cluster.stop_agent(node))?;
    cluster.peer.run(&format!("{SBD} create"))?;
    let clusterlabs_times = (0..runs).map(|_| time_clusterlabs_sbd(&cluster)).collect::<Result<Vec<_>>>()?;
    cluster.ensure_victim_resets(2 * runs)?;
    let ratios =
        clusterlabs_times.iter().zip(&operator_times).map(|(clusterlabs, operator)| clusterlabs / operator);
    Ok(vec![
        Measurement::new("A live guest: request to FencingSucceeded", "s", operator_times.clone()),
        Measurement::new("A live guest: `sbd message reset` returns", "s", clusterlabs_times.clone()),
        Measurement::new("A live guest: times as fast", "", ratios).at_least(2.5),
    ])
}

/// Returns the seconds from a remediation request to `FencingSucceeded`.
fn time_sbd_operator(cluster: &GuestCluster, run: usize) -> Result<f64> {
    let (name, requested_at) = (format!("run-{run}"), unix_time());
    cluster.product.fence(cluster.victim.name, &name)?;
    let (proven_at, _) = cluster.product.wait_for_proof(&name)?;
    ensure!(cluster.victim.wait_for_reset(requested_at)?.time < proven_at, "the proof came before the reset");
    cluster.recover()?;
    Ok(proven_at - requested_at)
}

/// Returns the seconds that `sbd message reset` takes, with the default timeouts of ClusterLabs sbd.
fn time_clusterlabs_sbd(cluster: &GuestCluster) -> Result<f64> {
    let driver = cluster.watchdog.driver_script();
    cluster.victim.run(&format!(
        "load virtio_blk; {driver}; mkdir -p /var/run
         SBD_PACEMAKER=no SBD_SYNC_RESOURCE_STARTUP=no {SBD} -n victim watch </dev/null >/dev/console 2>&1"
    ))?;
    cluster.peer.run(&format!("{SBD} ping victim"))?;
    let requested_at = unix_time();
    cluster.peer.run(&format!("{SBD} message victim reset"))?;
    let returned_at = unix_time();
    cluster.victim.wait_for_reset(requested_at)?;
    cluster.victim.boot_again()?;
    cluster.victim.wait_for_boot()?;
    Ok(returned_at - requested_at)
}
