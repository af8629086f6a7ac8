//! The ways into a lab: as a node's first process, as a command on a running node, or beside the nodes.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::Pid;

use super::{GUARDED, PATH, guards};
use crate::Node;
use crate::cluster::cgroup::Cgroup;
use crate::paths::{self, LabDir};

/// On cgroup v2 processes may only be in leaves, and the node's root group also has the pods.
const SYSTEM: &str = "system";

/// Starts the node's init in new namespaces, prints its process id, and leaves it to the supervisor.
pub fn launch(dir: &LabDir, node: Node) -> Result<()> {
    let cgroup = Cgroup::of_lab(dir)?.child(node.name());
    cgroup.join()?;
    unshare(
        CloneFlags::CLONE_NEWCGROUP
            | CloneFlags::CLONE_NEWIPC
            | CloneFlags::CLONE_NEWNET
            | CloneFlags::CLONE_NEWNS
            | CloneFlags::CLONE_NEWPID
            | CloneFlags::CLONE_NEWUTS,
    )?;
    let system = cgroup.child(SYSTEM);
    system.create()?;
    system.join()?;
    cgroup.delegate()?;
    let mut init = Command::new(dir.program());
    init.args(dir.hidden_command("init")).arg(node.name()).env_clear().env("PATH", PATH);
    println!("{}", init.spawn()?.id());
    Ok(())
}

/// Becomes `command`, under the same guards and faults as the node's own processes.
pub fn exec(dir: &LabDir, node: Node, command: &[OsString]) -> Result<()> {
    let system = Cgroup::of_lab(dir)?.child(node.name()).child(SYSTEM);
    let init = system.processes()?.into_iter().find(is_guarded_init);
    let init = init.with_context(|| format!("{node} is off"))?;
    system.join()?;
    let error = guards::without_dangerous_capabilities()?
        .arg(paths::tool("nsenter")?)
        .arg(format!("--target={init}"))
        .args(["--cgroup", "--ipc", "--net", "--mount", "--pid", "--uts", "--root", "--wd", "--"])
        .args(command)
        .env_clear()
        .env("PATH", PATH)
        .exec();
    Err(error.into())
}

/// Becomes `command`, in the namespaces of the supervisor.
pub fn exec_on_lab_network(dir: &LabDir, command: &[OsString]) -> Result<()> {
    let group = Cgroup::of_lab(dir)?.child("control-plane");
    let supervisor = group.processes()?.into_iter().find(is_init).context("the lab is not up")?;
    group.join()?;
    let error = guards::without_dangerous_capabilities()?
        .arg(paths::tool("nsenter")?)
        .arg(format!("--target={supervisor}"))
        .args(["--net", "--mount", "--pid", "--"])
        .args(command)
        .env_clear()
        .env("PATH", PATH)
        .exec();
    Err(error.into())
}

fn is_init(pid: &Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
}

fn is_guarded_init(pid: &Pid) -> bool {
    is_init(pid) && Path::new(&format!("/proc/{pid}/root{GUARDED}")).exists()
}
