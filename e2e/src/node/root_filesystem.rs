//! Builds a node's root filesystem: a new tmpfs for each boot, with this machine's programs mounted
//! read-only. Only /var/lib and /var/log, which are the node's disk, last across reboots.

use std::env::set_current_dir;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::sys::stat::{Mode, SFlag, makedev, mknod, umask};
use nix::unistd::pivot_root;

use super::guards::MEMORY_DEVICES_MAJOR;
use super::mounts::{self, bind_directory, bind_read_only, tmpfs};
use super::{DISKS, SHARED_STORAGE, fake_losetup, guards};
use crate::cgroup::{self, Cgroup};
use crate::paths::{self, LabDir};
use crate::process::CommandExt;
use crate::{Node, SYSRQ_PATH};

/// The paths of this machine that a node sees read-only, if they exist.
const HOST_PATHS: [&str; 9] =
    ["usr", "bin", "sbin", "lib", "lib64", "nix", "etc/alternatives", "etc/ld.so.cache", "etc/os-release"];
const PROGRAMS: [&str; 9] =
    ["busybox", "containerd", "containerd-shim-runc-v2", "ctr", "ip", "kubelet", "kube-proxy", "nft", "runc"];
const CNI_PLUGINS: [&str; 3] = ["bridge", "host-local", "loopback"];

/// Builds the node's root filesystem, makes it the root of this process, and applies the guards to /proc.
pub fn enter(dir: &LabDir, node: Node) -> Result<()> {
    let cgroup = Cgroup::of_lab(dir)?;
    let root = dir.node(node, "root");
    mounts::change("/", MsFlags::MS_REC | MsFlags::MS_PRIVATE)?;
    tmpfs(&root)?;
    mount_host_programs(dir, &root)?;
    attach_disks(dir, node, &root)?;
    make_devices(dir, node, &root)?;
    mounts::new("proc", root.join("proc"), MsFlags::empty(), "")?;
    mounts::new("sysfs", root.join("sys"), MsFlags::MS_RDONLY, "")?;

    set_current_dir(&root)?;
    pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    set_current_dir("/")?;

    mount_cgroups(&cgroup)?;
    guards::protect_proc()?;
    guards::cover(
        "/proc/sys/kernel/random/boot_id",
        fs::read_to_string("/proc/sys/kernel/random/uuid")?.trim(),
    )?;
    mounts::new("tmpfs", "/tmp", MsFlags::empty(), "mode=1777")?;
    link_applets()?;
    fake_losetup::install()?;
    mounts::change("/", MsFlags::MS_REC | MsFlags::MS_SHARED)
}

fn mount_host_programs(dir: &LabDir, root: &Path) -> Result<()> {
    for name in HOST_PATHS {
        let source = Path::new("/").join(name);
        if source.exists() {
            bind_read_only(&source, &root.join(name))?;
        }
    }
    for (directory, names) in [("lab/bin", &PROGRAMS[..]), ("lab/cni", &CNI_PLUGINS)] {
        for name in names {
            bind_read_only(&paths::tool(name)?, &root.join(directory).join(name))?;
        }
    }
    bind_read_only(&dir.program(), &root.join("lab/bin/lab"))?;
    bind_read_only(&dir.images(), &root.join("lab/images"))
}

fn attach_disks(dir: &LabDir, node: Node, root: &Path) -> Result<()> {
    for (source, target) in [(dir.node(node, "disk"), "var/lib"), (dir.logs().join(node.name()), "var/log")] {
        fs::create_dir_all(&source)?;
        bind_directory(source, root.join(target))?;
    }
    bind_read_only(&dir.node(node, "kubernetes"), &root.join("etc/kubernetes"))?;
    bind_directory(dir.activity_log(), root.join("ledger"))?;
    tmpfs(root.join("run"))?;
    symlink("../run", root.join("var/run"))?;
    bind_directory(dir.block_devices(), root.join(DISKS.trim_start_matches('/')))?;
    bind_directory(dir.node(node, "storage"), root.join(SHARED_STORAGE.trim_start_matches('/')))
}

/// Creates the node's /dev. It has none of this machine's hardware, because a privileged pod gets every
/// device that containerd can see.
fn make_devices(dir: &LabDir, node: Node, root: &Path) -> Result<()> {
    let dev = root.join("dev");
    tmpfs(&dev)?;
    umask(Mode::empty());
    // kmsg gets the device number of /dev/null.
    for (name, minor) in [("null", 3), ("zero", 5), ("full", 7), ("random", 8), ("urandom", 9), ("kmsg", 3)] {
        mknod(
            &dev.join(name),
            SFlag::S_IFCHR,
            Mode::from_bits_truncate(0o666),
            makedev(MEMORY_DEVICES_MAJOR, minor),
        )?;
    }
    umask(Mode::from_bits_truncate(0o022));
    mounts::new("devpts", dev.join("pts"), MsFlags::empty(), "newinstance,ptmxmode=666")?;
    tmpfs(dev.join("shm"))?;
    // /dev/watchdog is a relative link, so that a pod that mounts /dev also sees it disappear and return.
    for (name, target) in [
        ("watchdog", ".reset-devices/watchdog"),
        ("ptmx", "pts/ptmx"),
        ("fd", "/proc/self/fd"),
        ("stdin", "fd/0"),
        ("stdout", "fd/1"),
        ("stderr", "fd/2"),
    ] {
        symlink(target, dev.join(name))?;
    }
    let sysrq = root.join(SYSRQ_PATH.trim_start_matches('/'));
    bind_directory(dir.node(node, "reset-devices"), dev.join(".reset-devices"))?;
    bind_directory(dir.node(node, "reset-devices"), sysrq.parent().unwrap_or(root))
}

/// Mounts the cgroup filesystems again, so that their root is the node's own cgroup.
fn mount_cgroups(cgroup: &Cgroup) -> Result<()> {
    let top = Path::new(cgroup::MOUNT_POINT);
    if cgroup.hierarchies.iter().any(|hierarchy| hierarchy.is_v2()) {
        mounts::new("cgroup2", top, MsFlags::empty(), "")?;
        ensure!(top.join("cgroup.freeze").exists(), "the node sees the machine's root cgroup");
        return Ok(());
    }
    tmpfs(top)?;
    for hierarchy in &cgroup.hierarchies {
        let path = top.join(&hierarchy.controllers);
        mounts::new("cgroup", &path, MsFlags::empty(), &hierarchy.controllers)?;
        ensure!(!path.join("release_agent").exists(), "the node sees the machine's root cgroup");
    }
    Ok(())
}

/// Links the busybox applets into the last directory on the node's PATH, so that `lab exec` finds the same
/// basic tools on every machine.
fn link_applets() -> Result<()> {
    fs::create_dir("/lab/busybox")?;
    for applet in Command::new("/lab/bin/busybox").arg("--list").run()?.lines() {
        if !guards::APPLETS_LEFT_OUT.contains(&applet) {
            symlink("../bin/busybox", format!("/lab/busybox/{applet}"))?;
        }
    }
    Ok(())
}
