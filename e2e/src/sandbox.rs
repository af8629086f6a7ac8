//! A sandbox of namespaces, in which the benchmarks run agents as plain processes, each with its own
//! [`ResetDevices`](crate::ResetDevices). Nothing in the sandbox can reach this machine's watchdog, its
//! `sysrq-trigger` or its network.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};

use crate::node::{guards, mounts};
use crate::paths;
use crate::process::{CommandExt, as_root, tool};

/// The directory for temporary files. It is in memory, and disappears with the sandbox.
const SCRATCH: &str = "/dev/shm";

/// Returns a command that runs `program` as root in a new sandbox. The program must call [`enter`] first.
/// Every process that it starts ends when it does.
pub fn command(program: &Path) -> Result<Command> {
    let setpriv = guards::without_dangerous_capabilities()?;
    let mut command = as_root(setpriv.get_program().as_ref())?;
    command
        .args(setpriv.get_args())
        .arg("--pdeathsig=KILL")
        .arg(paths::tool("unshare")?)
        .args(["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", "env"])
        .arg(format!("TMPDIR={SCRATCH}"))
        // Each FUSE mount has a buffer of 16 MiB. This setting makes malloc map it freshly, so that its
        // unused pages take no memory.
        .arg("MALLOC_MMAP_THRESHOLD_=1048576")
        .arg(program);
    Ok(command)
}

/// Finishes the sandbox from inside: applies and checks the guards, replaces /dev, and brings loopback up.
pub fn enter() -> Result<()> {
    ensure!(
        std::process::id() == 1,
        "this must run as PID 1 of a sandbox, or it would reconfigure this machine: use `make bench`"
    );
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
