//! Checks that this machine can run a lab before anything starts, so that the error names what is missing.

use std::fs::{self, File};

use anyhow::{Context, Result, ensure};

use crate::cgroup::Cgroup;
use crate::node::guards::capabilities;

/// The capabilities that the lab needs, each with its bit number.
const NEEDED_CAPABILITIES: [(u32, &str); 3] =
    [(12, "CAP_NET_ADMIN"), (21, "CAP_SYS_ADMIN"), (27, "CAP_MKNOD")];

/// Checks the capabilities, FUSE and the cgroups. On cgroup v2, it also enables the controllers for the
/// children of the root cgroup.
pub fn check() -> Result<()> {
    let effective = capabilities("CapEff")?;
    for (bit, name) in NEEDED_CAPABILITIES {
        ensure!(
            effective & (1 << bit) != 0,
            "the lab needs root with {name}: if this is a container, run it as privileged"
        );
    }
    File::open("/dev/fuse").context("the lab needs /dev/fuse: try `modprobe fuse`")?;
    let parent = Cgroup::parent_of_labs()?;
    if parent.hierarchies.iter().any(|hierarchy| hierarchy.is_v2()) {
        let available = fs::read_to_string("/sys/fs/cgroup/cgroup.controllers")?;
        for name in ["cpu", "memory", "pids"] {
            let present = available.split_whitespace().any(|controller| controller == name);
            ensure!(
                present,
                "the lab needs the cgroup v2 controller {name}, and has only: {}",
                available.trim()
            );
        }
    }
    parent.delegate().context("the lab needs a writable root cgroup that can delegate controllers")
}
