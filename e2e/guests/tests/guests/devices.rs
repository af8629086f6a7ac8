//! A disk that holds anything else is refused, and not a byte of it changes.

use std::fs;

use anyhow::{Context, Result, ensure};
use sbd_guests::{Site, Storage, Watchdog};

use crate::{DISK_512, DISK_4096};

/// How each is put on a blank disk, and what the status must call it.
const CONTENTS: [(&str, &str); 5] = [
    ("sbd -d /dev/vda create", "belongs to ClusterLabs sbd"),
    ("mke2fs -b 4096 /dev/vda", "holds an ext2, ext3 or ext4 file system"),
    ("echo data | dd of=/dev/vda bs=1M seek=3 conv=fsync", "holds other data"),
    ("mkswap /dev/vda", "holds swap space"),
    ("echo data | dd of=/dev/vda bs=4096 seek=16383 conv=fsync", "holds other data"),
];

fn wipe(site: &Site) -> Result<()> {
    let disk = fs::File::options().write(true).open(site.disk())?;
    let length = disk.metadata()?.len();
    Ok(disk.set_len(0).and_then(|()| disk.set_len(length))?)
}

fn is_refused(site: &Site, script: &str, words: &str) -> Result<()> {
    site.peer.run(&format!("{script}; sync"))?;
    let before = fs::read(site.disk())?;
    site.nodes().into_iter().try_for_each(|node| site.start_agent(node))?;
    for node in site.nodes() {
        site.product.wait_for_report(node.name, "the refusal", |it| {
            it["device"] == "Refused" && it["message"].as_str().is_some_and(|it| it.contains(words))
        })?;
    }
    site.product.wait_for_status(words, |it| it["conditions"].to_string().contains(words))?;
    site.nodes().into_iter().try_for_each(|node| site.stop_agent(node))?;
    ensure!(fs::read(site.disk())? == before, "the disk was written");
    Ok(())
}

fn only_a_blank_disk_is_used(storage: Storage) -> Result<()> {
    let site = Site::start(storage, Watchdog::I6300esb)?;
    for (script, words) in CONTENTS {
        is_refused(&site, script, words).with_context(|| format!("after `{script}`"))?;
        wipe(&site)?;
    }
    site.protect()?;
    site.ensure_resets(0)
}

#[test]
fn only_a_blank_disk_with_512_byte_sectors_is_used() -> Result<()> {
    only_a_blank_disk_is_used(DISK_512)
}

#[test]
fn only_a_blank_disk_with_4096_byte_sectors_is_used() -> Result<()> {
    only_a_blank_disk_is_used(DISK_4096)
}
