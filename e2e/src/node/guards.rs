//! The guards that stop a node, and the privileged pods on it, from resetting this machine or changing its
//! kernel settings.
//!
//! They prevent accidents, and do not stop a hostile pod. The guards for containers are in
//! [`super::runc_wrapper`].

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::stat::major;
use nix::sys::statfs::{PROC_SUPER_MAGIC, statfs};
use nix::sys::statvfs::{FsFlags, statvfs};

use super::mounts::{bind, make_read_only};
use crate::process::tool;

/// The capabilities that nothing in a lab may have, each with its bit number.
const DANGEROUS_CAPABILITIES: [(u32, &str); 4] =
    [(16, "sys_module"), (17, "sys_rawio"), (22, "sys_boot"), (25, "sys_time")];

/// The kernel files that a node sees only as plain files, and the contents of each. They are the kernel's
/// reset trigger, and the settings that a kubelet would write, with the values that it expects.
const COVERED: [(&str, &str); 7] = [
    ("/proc/sysrq-trigger", ""),
    ("/proc/sys/vm/overcommit_memory", "1"),
    ("/proc/sys/vm/panic_on_oom", "0"),
    ("/proc/sys/kernel/panic", "10"),
    ("/proc/sys/kernel/panic_on_oops", "1"),
    ("/proc/sys/kernel/keys/root_maxkeys", "1000000"),
    ("/proc/sys/kernel/keys/root_maxbytes", "25000000"),
];

/// A node's PATH has a symlink for each busybox applet except these: busybox itself, and those that call reboot(2).
pub const APPLETS_LEFT_OUT: [&str; 6] = ["busybox", "reboot", "poweroff", "halt", "init", "linuxrc"];

/// The major device number of null, zero, full, random and urandom. It is also that of /dev/mem and
/// /dev/port, which cannot be opened without the raw I/O capability that a node lacks.
pub(super) const MEMORY_DEVICES_MAJOR: u64 = 1;

/// Returns a `setpriv` command. The program that it runs, and all that program's descendants, can never
/// reboot the machine, set its clock, load a module or do raw I/O.
pub fn without_dangerous_capabilities() -> Result<Command> {
    let dropped = DANGEROUS_CAPABILITIES.map(|(_, name)| format!("-{name}")).join(",");
    let mut setpriv = tool("setpriv")?;
    setpriv.arg(format!("--bounding-set={dropped}")).arg(format!("--inh-caps={dropped}"));
    Ok(setpriv)
}

/// Returns one of this process's capability sets, given its name in /proc/self/status.
pub fn capabilities(set: &str) -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let mask = status.lines().find_map(|line| line.strip_prefix(set)?.strip_prefix(":\t"));
    Ok(u64::from_str_radix(mask.with_context(|| format!("the kernel shows no {set}"))?, 16)?)
}

/// Makes /proc/sys read-only, except for `net`, which belongs to the node's own network namespace. Then
/// mounts a plain file over each path in [`COVERED`].
pub(crate) fn protect_proc() -> Result<()> {
    // Binding a path onto itself makes it a mount of its own, so that `net` can stay writable.
    bind("/proc/sys", "/proc/sys")?;
    bind("/proc/sys/net", "/proc/sys/net")?;
    make_read_only("/proc/sys")?;
    COVERED
        .iter()
        .filter(|(path, _)| Path::new(path).exists())
        .try_for_each(|(path, value)| cover(path, value))
}

/// Mounts a plain file that holds `value` over `path`.
pub(super) fn cover(path: &str, value: &str) -> Result<()> {
    fs::create_dir_all("/run/lab/covers")?;
    let file = Path::new("/run/lab/covers").join(path.replace('/', "-"));
    fs::write(&file, format!("{value}\n"))?;
    bind(file, path)
}

/// Checks that every guard is in effect. A node that fails this check starts no daemon.
pub(super) fn check() -> Result<()> {
    check_capabilities()?;
    check_covers()?;
    for path in ["/proc/sys", "/sys", "/usr"] {
        ensure!(
            statvfs(path)?.flags().contains(FsFlags::ST_RDONLY),
            "a guard failed: {path} must be read-only, and is writable"
        );
    }
    for entry in fs::read_dir("/dev")? {
        let (path, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
        let kind = metadata.file_type();
        let real = kind.is_block_device()
            || (kind.is_char_device() && major(metadata.rdev()) != MEMORY_DEVICES_MAJOR);
        ensure!(!real, "a guard failed: {} is a real device of this machine", path.display());
    }
    Ok(())
}

pub(crate) fn check_capabilities() -> Result<()> {
    let within_reach = capabilities("CapBnd")? | capabilities("CapPrm")? | capabilities("CapInh")?;
    for (bit, name) in DANGEROUS_CAPABILITIES {
        ensure!(
            within_reach & (1 << bit) == 0,
            "a guard failed: this process can still use the capability {name}"
        );
    }
    Ok(())
}

/// Fails if any path in [`COVERED`] is still the real kernel's file.
pub(crate) fn check_covers() -> Result<()> {
    COVERED.iter().try_for_each(|(path, _)| check_covered_or_absent(path))
}

fn check_covered_or_absent(path: &str) -> Result<()> {
    match statfs(path) {
        Err(Errno::ENOENT) => {}
        found => ensure!(
            found?.filesystem_type() != PROC_SUPER_MAGIC,
            "a guard failed: {path} is the real kernel's file"
        ),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_the_real_kernel_is_refused_and_a_plain_or_absent_one_is_not() {
        assert!(check_covered_or_absent("/proc/version").is_err());
        check_covered_or_absent("/proc/no-such-file").unwrap();
        check_covered_or_absent(env!("CARGO_MANIFEST_PATH")).unwrap();
    }
}
