//! Checks that fencing does not wait for a dead node's file lock, which an NFS server keeps for 90 s.

use anyhow::{Result, ensure};
use sbd_guests::{GuestCluster, Storage, Watchdog};

use crate::node_failures::{self, Failure};

const LOCK: &str = "/sbd/sbd-device.lock";

/// Panics the victim's kernel. Returns the seconds from the order to the pill, and from the panic to the
/// proof.
fn time_fencing(cluster: &GuestCluster) -> Result<(f64, f64)> {
    let proof = node_failures::ensure_reset_precedes_proof(cluster, Failure::Panic)?;
    let time_of = |field| cluster.product.wait_for_field(&proof.remediation, field);
    Ok((time_of("pillWrittenAt")? - time_of("orderedAt")?, proof.seconds))
}

#[test]
fn a_node_that_dies_holding_the_nfs_lock_delays_its_fencing_by_under_a_second() -> Result<()> {
    let cluster = GuestCluster::start(Storage::Nfs, Watchdog::I6300esb)?;
    // With the default intervals, the waits for the next write and the next read could differ by over a
    // second between the two runs.
    cluster
        .product
        .configure(&serde_json::json!({"sbdUpdateInterval": "200ms", "peerCheckInterval": "200ms"}))?;
    cluster.protect()?;
    let (pill, proof) = time_fencing(&cluster)?;
    cluster.recover()?;

    cluster.victim.run(&format!("exec 9>>{LOCK}; /bin/flock 9; sleep 1000 >/dev/null 2>&1 &"))?;
    let (locked_pill, locked_proof) = time_fencing(&cluster)?;
    println!("the pill took {pill:.2} s, and {locked_pill:.2} s with the lock held");
    println!("the proof took {proof:.2} s, and {locked_proof:.2} s with the lock held");
    let attempt =
        cluster.peer.run(&format!("timeout -s KILL 5 /bin/flock -n {LOCK} echo free || echo held"))?;
    ensure!(attempt.ends_with("held"), "the lock did not outlive its holder");
    ensure!(locked_pill - pill < 1.0 && locked_proof - proof < 1.0);
    cluster.ensure_victim_resets(2)
}
