//! Installs a fake `losetup` on a node. A kubelet runs `losetup` to hold open each Block volume that a pod
//! uses. The real program would need this machine's loop devices, and the lab's supervisor already holds each
//! volume open.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;

use super::mounts::tmpfs;

/// The kubelet runs `losetup -f FILE` and `losetup -d /dev/NAME`, and then looks for the result in sysfs.
/// This script only makes those entries, on a tmpfs.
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
