//! Checks that the agents refuse a disk that holds other data, and do not change a byte of it.

use std::fs;

use anyhow::{Context, Result, ensure};
use sbd_guests::{GuestCluster, Storage, Watchdog};

use crate::{DISK_512, DISK_4096};

/// Scripts that put other data on a blank disk, each with the text that the status must then contain.
const CONTENTS: [(&str, &str); 5] = [
    ("sbd -d /dev/vda create", "belongs to ClusterLabs sbd"),
    ("mke2fs -b 4096 /dev/vda", "holds an ext2, ext3 or ext4 file system"),
    ("echo data | dd of=/dev/vda bs=1M seek=3 conv=fsync", "holds other data"),
    ("mkswap /dev/vda", "holds swap space"),
    ("echo data | dd of=/dev/vda bs=4096 seek=16383 conv=fsync", "holds other data"),
];

fn wipe(cluster: &GuestCluster) -> Result<()> {
    let disk = fs::File::options().write(true).open(cluster.disk())?;
    let length = disk.metadata()?.len();
    Ok(disk.set_len(0).and_then(|()| disk.set_len(length))?)
}

fn ensure_refused(cluster: &GuestCluster, script: &str, words: &str) -> Result<()> {
    cluster.peer.run(&format!("{script}; sync"))?;
    let before = fs::read(cluster.disk())?;
    cluster.nodes().into_iter().try_for_each(|node| cluster.start_agent(node))?;
    for node in cluster.nodes() {
        cluster.product.wait_for_report(node.name, "the refusal", |report| {
            report["device"] == "Refused"
                && report["message"].as_str().is_some_and(|message| message.contains(words))
        })?;
    }
    cluster.product.wait_for_status(words, |status| status["conditions"].to_string().contains(words))?;
    cluster.nodes().into_iter().try_for_each(|node| cluster.stop_agent(node))?;
    ensure!(fs::read(cluster.disk())? == before, "the disk was written");
    Ok(())
}

fn only_a_blank_disk_is_used(storage: Storage) -> Result<()> {
    let cluster = GuestCluster::start(storage, Watchdog::I6300esb)?;
    for (script, words) in CONTENTS {
        ensure_refused(&cluster, script, words).with_context(|| format!("after `{script}`"))?;
        wipe(&cluster)?;
    }
    cluster.protect()?;
    cluster.ensure_victim_resets(0)
}

#[test]
fn only_a_blank_disk_with_512_byte_sectors_is_used() -> Result<()> {
    only_a_blank_disk_is_used(DISK_512)
}

#[test]
fn only_a_blank_disk_with_4096_byte_sectors_is_used() -> Result<()> {
    only_a_blank_disk_is_used(DISK_4096)
}
