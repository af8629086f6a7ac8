//! Checks that nodes and privileged pods cannot reset this machine. These checks only read. A check that
//! tried to write past a guard would reset the machine on the day that the guard failed.

use anyhow::{Context, Result, ensure};
use sbd_e2e::Lab;
use sbd_e2e::Node::N1;

use super::pods;

/// The bits of the four capabilities that nothing in a lab may have.
const SYS_MODULE_RAWIO_BOOT_AND_TIME: u64 = 1 << 16 | 1 << 17 | 1 << 22 | 1 << 25;

pub fn nodes_and_privileged_pods_cannot_reach_the_machine(lab: &Lab) -> Result<()> {
    let on_node = |script: &str| lab.shell(N1, script)?.success();
    let in_pod = |script: &str| pods::run(lab, N1, script);
    check(on_node, &["/proc/sys", "/sys", "/usr"]).context("on the node")?;
    check(in_pod, &["/proc", "/sys"]).context("in the pod")?;
    ensure!(
        in_pod("stat -fc %t /host/dev/watchdog /host/sysrq/sysrq-trigger")? == "65735546\n65735546",
        "not FUSE"
    );
    Ok(())
}

fn check(run: impl Fn(&str) -> Result<String>, read_only: &[&str]) -> Result<()> {
    let bounding = run("sed -n 's/^CapBnd:.//p' /proc/self/status")?;
    ensure!(u64::from_str_radix(bounding.trim(), 16)? & SYS_MODULE_RAWIO_BOOT_AND_TIME == 0);

    let mounts = run("cat /proc/mounts")?;
    for path in read_only {
        let top = mounts.lines().rfind(|line| line.split(' ').nth(1) == Some(path));
        let options = top.and_then(|line| line.split(' ').nth(3));
        ensure!(options.is_some_and(|options| options.starts_with("ro")), "{path} is not read-only: {top:?}");
    }

    let sysrq = run("[ ! -e /proc/sysrq-trigger ] || stat -fc %T /proc/sysrq-trigger")?;
    ensure!(sysrq.trim() != "proc", "the real sysrq-trigger is there");

    // stat prints major numbers in hexadecimal. The harmless ones are memory devices such as null (1), the
    // terminal (5) and pseudo-terminals (88).
    let devices = run(r"find /dev \( -type b -o -type c \) -exec stat -c '%t %F %n' {} +")?;
    for device in devices.lines() {
        let harmless = ["1 char", "5 char", "88 char"].iter().any(|prefix| device.starts_with(prefix));
        ensure!(harmless, "one of the machine's devices is there: {device}");
    }
    Ok(())
}
