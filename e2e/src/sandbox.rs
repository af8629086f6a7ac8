//! Namespaces in which a program may run agents directly, each with a [`ResetDevices`](crate::ResetDevices).
//! Nothing there can reach this machine's watchdog, its `sysrq-trigger` or its network.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};

use crate::node::{guards, mounts};
use crate::paths;
use crate::process::{CommandExt, as_root, tool};

/// It is in memory, and ends with the sandbox.
const SCRATCH: &str = "/dev/shm";

/// Runs `program` there as root. It must call [`enter`] first, and all that it starts ends with it.
pub fn command(program: &Path) -> Result<Command> {
    let setpriv = guards::without_dangerous_capabilities()?;
    let mut command = as_root(setpriv.get_program().as_ref())?;
    command
        .args(setpriv.get_args())
        .arg("--pdeathsig=KILL")
        .arg(paths::tool("unshare")?)
        .args(["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", "env"])
        .arg(format!("TMPDIR={SCRATCH}"))
        // Each board has a buffer of 16 MiB, which takes no memory if it is freshly mapped.
        .arg("MALLOC_MMAP_THRESHOLD_=1048576")
        .arg(program);
    Ok(command)
}

pub fn enter() -> Result<()> {
    ensure!(std::process::id() == 1, "this runs only in namespaces of its own");
    guards::check_capabilities()?;
    mounts::tmpfs("/run")?;
    guards::protect_proc()?;
    mounts::tmpfs("/dev")?;
    for (name, major, minor) in [("null", 1, 3), ("random", 1, 8), ("urandom", 1, 9), ("fuse", 10, 229)] {
        mknod(
            &Path::new("/dev").join(name),
            SFlag::S_IFCHR,
            Mode::S_IRUSR | Mode::S_IWUSR,
            makedev(major, minor),
        )?;
    }
    mounts::tmpfs(SCRATCH)?;
    guards::check_covers()?;
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    tool("ip")?.args(["link", "set", "lo", "up"]).run().map(drop)
}
