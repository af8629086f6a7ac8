//! Creates, freezes and removes the cgroups of a lab, on cgroup v1 or v2.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::paths::LabDir;
use crate::wait_for;

pub const MOUNT_POINT: &str = "/sys/fs/cgroup";
const V1_CONTROLLERS: [&str; 8] =
    ["cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids"];
const V2_CONTROLLERS: [&str; 5] = ["cpu", "cpuset", "memory", "io", "pids"];

/// One cgroup. It has a directory in each hierarchy of cgroup v1, or in the single hierarchy of v2.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroup {
    pub hierarchies: Vec<Hierarchy>,
}

/// The directory of a cgroup in one hierarchy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hierarchy {
    /// The controllers as /proc/self/cgroup lists them: separated by commas, and empty for v2.
    pub controllers: String,
    path: PathBuf,
}

impl Hierarchy {
    pub fn is_v2(&self) -> bool {
        self.controllers.is_empty()
    }

    fn has(&self, controller: &str) -> bool {
        self.controllers.split(',').any(|name| name == controller)
    }
}

impl Cgroup {
    /// Returns the cgroup under which labs are created. On v1 it is the caller's cgroup, so that the caller's
    /// limits apply to the lab. On v2 it is the root, because a cgroup that has processes cannot delegate
    /// controllers.
    pub fn parent_of_labs() -> Result<Self> {
        if statfs(MOUNT_POINT).context("the lab needs cgroups mounted at /sys/fs/cgroup")?.filesystem_type()
            == CGROUP2_SUPER_MAGIC
        {
            let root = Hierarchy { controllers: String::new(), path: MOUNT_POINT.into() };
            return Ok(Self { hierarchies: vec![root] });
        }
        let mut hierarchies = Vec::new();
        for line in fs::read_to_string("/proc/self/cgroup")?.lines() {
            if let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..]
                && let Some(name) = controllers.split(',').find(|name| V1_CONTROLLERS.contains(name))
            {
                let root = Path::new(MOUNT_POINT).join(name);
                // In a container, the mount's root may already be the caller's cgroup.
                let nested = root.join(path.trim_start_matches('/'));
                let path = if nested.is_dir() { nested } else { root };
                hierarchies.push(Hierarchy { controllers: controllers.into(), path });
            }
        }
        for name in V1_CONTROLLERS {
            let mounted = hierarchies.iter().any(|hierarchy| hierarchy.has(name) && hierarchy.path.is_dir());
            ensure!(mounted, "the cgroup v1 controller {name} is not mounted under {MOUNT_POINT}");
        }
        Ok(Self { hierarchies })
    }

    /// Records in the lab's directory that this is the lab's cgroup.
    pub fn save_as_lab(&self, dir: &LabDir) -> Result<()> {
        Ok(fs::write(dir.cgroup(), serde_json::to_string(self)?)?)
    }

    /// Returns the cgroup that [`Self::save_as_lab`] recorded.
    pub fn of_lab(dir: &LabDir) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(dir.cgroup())?)?)
    }

    /// Returns the child cgroup `name`, without creating it.
    pub fn child(&self, name: &str) -> Self {
        let mut child = self.clone();
        child.hierarchies.iter_mut().for_each(|hierarchy| hierarchy.path.push(name));
        child
    }

    pub fn create(&self) -> Result<()> {
        for hierarchy @ Hierarchy { path, .. } in &self.hierarchies {
            fs::create_dir(path).with_context(|| format!("cannot make the cgroup {}", path.display()))?;
            // A new v1 cpuset is empty and accepts no process, so copy the parent's CPUs and memory nodes.
            if hierarchy.has("cpuset") {
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    write(path, file, &fs::read_to_string(path.join("..").join(file))?)?;
                }
            }
        }
        Ok(())
    }

    /// Lets the child cgroups use the controllers. On v2, this cgroup must have no processes of its own.
    pub fn delegate(&self) -> Result<()> {
        for Hierarchy { path, .. } in self.hierarchies.iter().filter(|hierarchy| hierarchy.is_v2()) {
            let available = fs::read_to_string(path.join("cgroup.controllers"))?;
            for name in available.split_whitespace().filter(|name| V2_CONTROLLERS.contains(name)) {
                write(path, "cgroup.subtree_control", &format!("+{name}"))?;
            }
        }
        Ok(())
    }

    /// Gives this cgroup eight times the default CPU weight, so that a build on the same machine cannot
    /// starve an agent until its watchdog fires.
    pub fn raise_cpu_weight(&self) {
        for Hierarchy { path, .. } in &self.hierarchies {
            // The first file is v1's, and the second v2's. A hierarchy without the CPU controller has
            // neither.
            write(path, "cpu.shares", "8192").or_else(|_| write(path, "cpu.weight", "800")).ok();
        }
    }

    /// Moves the calling process into this cgroup.
    pub fn join(&self) -> Result<()> {
        self.hierarchies.iter().try_for_each(|hierarchy| write(&hierarchy.path, "cgroup.procs", "0"))
    }

    fn freezer(&self) -> Result<&Hierarchy> {
        self.hierarchies
            .iter()
            .find(|hierarchy| hierarchy.is_v2() || hierarchy.has("freezer"))
            .context("the cgroup freezer controller is not mounted")
    }

    pub fn freeze(&self) -> Result<()> {
        let freezer = self.freezer()?;
        set_frozen(freezer, &freezer.path, true)
    }

    /// Thaws this cgroup and all its descendants.
    pub fn thaw(&self) -> Result<()> {
        let freezer = self.freezer()?;
        for path in subtree(&freezer.path) {
            // A descendant may have been removed since it was listed.
            set_frozen(freezer, &path, false)
                .or_else(|error| if path.exists() { Err(error) } else { Ok(()) })?;
        }
        Ok(())
    }

    /// Returns the processes in this cgroup and its descendants that the caller's PID namespace can see.
    pub fn processes(&self) -> Result<Vec<Pid>> {
        let mut all = Vec::new();
        for path in subtree(&self.freezer()?.path) {
            // A cgroup that has just been removed lists nothing. A process of another PID namespace is listed
            // as 0.
            let listed = fs::read_to_string(path.join("cgroup.procs")).unwrap_or_default();
            all.extend(
                listed.lines().filter_map(|line| line.parse().ok()).filter(|pid| *pid > 0).map(Pid::from_raw),
            );
        }
        Ok(all)
    }

    /// Removes this cgroup and its descendants, waiting for processes that are still exiting.
    pub fn remove(&self) -> Result<()> {
        wait_for("the cgroups to empty", Duration::from_secs(60), || {
            for path in self.hierarchies.iter().flat_map(|hierarchy| subtree(&hierarchy.path)) {
                match fs::remove_dir(&path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    result => result.with_context(|| path.display().to_string())?,
                }
            }
            Ok(Some(()))
        })
    }
}

fn set_frozen(freezer: &Hierarchy, path: &Path, frozen: bool) -> Result<()> {
    if freezer.is_v2() {
        write(path, "cgroup.freeze", if frozen { "1" } else { "0" })
    } else {
        write(path, "freezer.state", if frozen { "FROZEN" } else { "THAWED" })
    }
}

fn write(group: &Path, file: &str, value: &str) -> Result<()> {
    let path = group.join(file);
    fs::write(&path, value).with_context(|| format!("cannot write {value:?} to {}", path.display()))
}

/// Lists a cgroup's directory and all directories below it, with children before their parents.
fn subtree(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else {
        return Vec::new();
    };
    let children = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|entry| subtree(&entry.path())).chain([path.to_owned()]).collect()
}
