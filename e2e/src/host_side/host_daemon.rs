//! The one process of a lab that stays in the host's namespaces. It starts the supervisor, kills it when the
//! lab should end, and then removes the lab's cgroups and files.

use std::fs::{self, File};
use std::hash::{Hash, Hasher};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::preflight;
use crate::cgroup::Cgroup;
use crate::node::guards;
use crate::paths::{self, LabDir};

/// The line that the daemon prints once it holds the lab's lock file. After that, an unlocked file means that
/// the lab has ended.
pub const STARTED: &str = "started";

pub fn run(dir: &LabDir) -> Result<()> {
    let lock_file = File::open(dir.lock_file())?;
    lock_file.lock()?;
    println!("{STARTED}");
    let name = cgroup_name(dir);
    preflight::check()?;
    let cgroup = Cgroup::parent_of_labs()?.child(&name);
    cgroup.save_as_lab(dir)?;
    let result = supervise(dir, &cgroup);
    // Remove the cgroup first, because someone may have deleted the directory from which `clean` reads its
    // path.
    remove_cgroup(&cgroup).and_then(|()| clean(dir)).and(result)
}

#[expect(clippy::disallowed_types, reason = "the name is computed once, and only has to be unique")]
fn cgroup_name(dir: &LabDir) -> String {
    let mut hasher = std::hash::DefaultHasher::new();
    (dir.path(), std::process::id()).hash(&mut hasher);
    format!("sbd-lab-{:08x}", hasher.finish() as u32)
}

/// Runs the supervisor in new namespaces, until it exits or the lab is no longer wanted.
fn supervise(dir: &LabDir, cgroup: &Cgroup) -> Result<()> {
    cgroup.create()?;
    cgroup.delegate()?;
    cgroup.raise_cpu_weight();
    // A socket stays in the network namespace where it was created. The supervisor inherits this one as its
    // standard input, and so can accept connections from the host's loopback.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut supervisor = guards::without_dangerous_capabilities()?
        .arg("--pdeathsig=KILL")
        .arg(paths::tool("unshare")?)
        .args(["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"])
        .arg(dir.program())
        .args(dir.hidden_command("supervise"))
        .stdin(OwnedFd::from(listener))
        .stdout(std::io::stderr())
        .spawn()?;
    while is_wanted(dir) && supervisor.try_wait()?.is_none() {
        sleep(Duration::from_millis(100));
    }
    supervisor.kill()?;
    supervisor.wait()?;
    Ok(())
}

/// Whether the lab should keep running. The keep-alive file is empty for a lab from `lab up`. For a test's
/// lab it is not empty, and is locked for as long as the test's process lives.
fn is_wanted(dir: &LabDir) -> bool {
    let Ok(keep_alive_file) = File::open(dir.keep_alive_file()) else { return false };
    let is_empty = keep_alive_file.metadata().is_ok_and(|metadata| metadata.len() == 0);
    is_empty || keep_alive_file.try_lock().is_err()
}

fn remove_cgroup(cgroup: &Cgroup) -> Result<()> {
    // On cgroup v1, a frozen process dies only once it is thawed.
    cgroup.thaw()?;
    cgroup.remove()
}

/// Removes the lab's cgroups and files, except the logs, the activity log and the lock file. Those pass to
/// the owner of the lab's directory.
pub fn clean(dir: &LabDir) -> Result<()> {
    ensure!(dir.lock_file().exists(), "{} is not a lab", dir.path().display());
    if dir.cgroup().exists() {
        remove_cgroup(&Cgroup::of_lab(dir)?)?;
    }
    for entry in fs::read_dir(dir.path())? {
        let path = entry?.path();
        if [dir.lock_file(), dir.logs(), dir.activity_log()].contains(&path) {
            give_to_owner(dir, &path)?;
        } else if path != dir.cgroup() {
            let removed = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
            removed.with_context(|| format!("cannot remove {}", path.display()))?;
        }
    }
    // This file goes last, because the client takes its presence to mean that cleaning has not finished.
    fs::remove_file(dir.cgroup()).ok();
    Ok(())
}

/// Changes the owner of `path`, and of everything under it, to the owner of the lab's directory.
pub(super) fn give_to_owner(dir: &LabDir, path: &Path) -> Result<()> {
    let owner = fs::metadata(dir.path())?;
    lchown(path, Some(owner.uid()), Some(owner.gid()))?;
    if fs::symlink_metadata(path)?.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| give_to_owner(dir, &entry?.path()))?;
    }
    Ok(())
}
