//! Stands in for losetup, with which a kubelet pins each Block volume that a pod uses. The real one
//! would need the machine's loop devices, and the lab's supervisor pins the volume anyway.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;

use super::mounts::tmpfs;

/// The kubelet runs `fake_losetup -f FILE` and `fake_losetup -d /dev/NAME`, and looks for the outcome in sysfs.
const SCRIPT: &str = r#"#!/bin/sh
set -e
case $1 in
  -f)
    number=0
    until mkdir /sys/block/loop$number 2>/dev/null; do number=$((number + 1)); [ $number -lt 1000 ]; done
    mkdir /sys/block/loop$number/loop
    realpath "$2" >/sys/block/loop$number/loop/backing_file
    ;;
  -d) rm -r "/sys/block/${2#/dev/}" ;;
  *) echo "the lab's losetup knows only -f and -d" >&2; exit 1 ;;
esac
"#;

pub fn install() -> Result<()> {
    tmpfs("/sys/block")?;
    fs::write("/lab/bin/losetup", SCRIPT)?;
    Ok(fs::set_permissions("/lab/bin/losetup", Permissions::from_mode(0o755))?)
}
