//! Checks the lab's shared storage, its locks and its faults.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sbd_e2e::Node::{N1, N2};
use sbd_e2e::{Lab, Node, Output, StorageMode};

use super::{eventually, pods};

/// Runs a script with the volume's path in `$V`. It runs on the node, because the pod's busybox has no
/// `flock`.
fn in_volume(lab: &Lab, node: Node, script: &str) -> Result<Output> {
    let volume = lab.volume_path("default", "probe")?;
    let name = volume.file_name().unwrap_or_default().display();
    lab.shell(node, &format!("V=/run/lab/shared/{name}; {script}"))
}

pub fn nodes_share_data_and_locks(lab: &Lab) -> Result<()> {
    pods::run(lab, N1, "echo one | dd of=/shared/file bs=512 conv=sync oflag=direct")?;
    ensure!(pods::run(lab, N2, "dd if=/shared/file bs=512 iflag=direct | head -1")? == "one");
    let inode = fs::metadata(lab.volume_path("default", "probe")?.join("file"))?.ino();
    ensure!(pods::run(lab, N2, "stat -c %i /shared/file")? == inode.to_string());

    let is_free = || Ok(in_volume(lab, N2, "flock -n $V/lock true")?.status.success());
    let hold = "exec 3>$V/lock; flock 3; until [ -e $V/done ]; do sleep 0.1; done >&- 2>&- &";
    in_volume(lab, N1, hold)?.success()?;
    ensure!(!is_free()?, "two nodes held one lock");
    in_volume(lab, N2, ": >$V/done")?.success()?;
    eventually("the lock to be released", is_free)
}

pub fn each_fault_hits_one_node(lab: &Lab) -> Result<()> {
    let read = |node| in_volume(lab, node, "cat $V/file");
    in_volume(lab, N1, "echo two >$V/file")?.success()?;

    lab.storage(N1, StorageMode::Fail)?;
    ensure!(read(N1)?.stderr.contains("Input/output error"));

    lab.storage(N1, StorageMode::Lag { millis: 100 })?;
    let start = Instant::now();
    ensure!(read(N1)?.success()? == "two\n" && start.elapsed() >= Duration::from_millis(300));

    lab.storage(N1, StorageMode::Private)?;
    ensure!(in_volume(lab, N1, "echo mine >$V/file; cat $V/file")?.success()? == "mine\n");
    ensure!(read(N2)?.success()? == "two\n");

    lab.storage(N1, StorageMode::Hang)?;
    in_volume(lab, N1, "(exec >&- 2>&-; echo late >$V/file) &")?.success()?;
    ensure!(!in_volume(lab, N1, "timeout -s KILL 1 cat $V/file")?.status.success());
    ensure!(read(N2)?.success()? == "two\n");
    lab.storage(N1, StorageMode::Ok)?;
    eventually("the hung write to land", || Ok(read(N2)?.success()? == "late\n"))
}

pub fn a_claim_made_again_binds_to_an_empty_volume(lab: &Lab) -> Result<()> {
    for _ in 0..2 {
        lab.kubectl().apply(&pods::CLAIM.replace("CLAIM", "again"))?;
        pods::wait_until_bound(lab, "again")?;
        fs::File::create_new(lab.volume_path("default", "again")?.join("file"))?;
        lab.kubectl().run(&["delete", "pvc", "again"])?;
    }
    Ok(())
}
