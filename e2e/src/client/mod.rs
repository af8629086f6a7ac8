//! The client of a running lab, which the `lab` command and the scenarios use. The client itself does not run
//! as root: it uses sudo for the steps that need it. Faults go to the supervisor, which is the lab's PID 1.

mod faults;
mod lifecycle;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use crate::host_side::supervisor_socket::{self, Reply, Request};
use crate::paths::LabDir;
use crate::process::{CommandExt, as_root};
use crate::{ActivityLog, Fault, Kubectl, Node, Output, Reset, paths, product, wait_for};

/// A handle on the lab in one directory. Dropping it leaves the lab running, unlike a [`Lab`](crate::Lab).
pub struct Cluster {
    pub(crate) dir: LabDir,
    kubectl: Kubectl,
}

impl Cluster {
    pub fn at(dir: &Path) -> Result<Self> {
        let dir = LabDir::new(dir)?;
        Ok(Self { kubectl: Kubectl::new(dir.kubeconfig()), dir })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Returns a kubectl that acts as the cluster's administrator.
    pub fn kubectl(&self) -> &Kubectl {
        &self.kubectl
    }

    /// Injects a fault, and returns once it is in effect.
    pub fn inject(&self, fault: Fault) -> Result<()> {
        self.call_supervisor(&Request::Inject(fault)).map(drop)
    }

    /// Returns every reset of a node so far, oldest first.
    pub fn resets(&self) -> Result<Vec<Reset>> {
        self.call_supervisor(&Request::Status)
    }

    /// Returns the node's first reset, and waits for it if it has not happened yet.
    pub fn wait_for_reset(&self, node: Node, timeout: Duration) -> Result<Reset> {
        wait_for(&format!("{node} to reset"), timeout, || {
            Ok(self.resets()?.into_iter().find(|reset| reset.node == node))
        })
    }

    pub fn ensure_no_resets(&self) -> Result<()> {
        let resets = self.resets()?;
        ensure!(resets.is_empty(), "there were resets: {resets:?}");
        Ok(())
    }

    /// Returns the directory on this machine that every node has as `/ledger`.
    pub fn activity_log_path(&self) -> PathBuf {
        self.dir.activity_log()
    }

    pub fn activity_log(&self) -> Result<ActivityLog> {
        ActivityLog::read(&self.dir.activity_log())
    }

    /// Returns the directory on this machine that backs a claim of the class `shared`. Storage faults do not
    /// affect access through this path.
    pub fn volume_path(&self, namespace: &str, claim: &str) -> Result<PathBuf> {
        let link = self.dir.claim(namespace, claim);
        link.read_link().with_context(|| format!("the claim {claim} in {namespace} has no volume"))
    }

    /// Returns the path on this machine of the SBD device of the SBDConfig `default`.
    pub fn device_path(&self) -> Result<PathBuf> {
        Ok(self.volume_path(product::NAMESPACE, "default-sbd-device")?.join("sbd-device"))
    }

    /// Returns a command that runs on a node, as root.
    pub fn command(&self, node: Node, words: &[impl AsRef<OsStr>]) -> Result<Command> {
        self.ping_supervisor()?;
        let mut command = as_root(&self.dir.program())?;
        command.args(self.dir.hidden_command("exec")).args([node.name(), "--"]).args(words);
        Ok(command)
    }

    /// Returns a command that runs in the namespaces of the lab's control plane, and ends with the lab.
    pub(crate) fn exec_on_lab_network(&self, words: &[impl AsRef<OsStr>]) -> Result<Command> {
        let mut command = as_root(&self.dir.program())?;
        command.args(self.dir.hidden_command("exec-on-lab-network")).arg("--").args(words);
        Ok(command)
    }

    /// Imports an image archive on every node. `name` is the archive's file name in the lab.
    pub(crate) fn import(&self, archive: &Path, name: &str) -> Result<()> {
        // Copy and then rename, so that a node that is booting never imports half an archive.
        let partial = self.dir.images().join("partial");
        std::fs::copy(archive, &partial).with_context(|| format!("cannot read {}", archive.display()))?;
        std::fs::rename(partial, self.dir.images().join(name))?;
        Node::ALL
            .into_iter()
            .try_for_each(|node| self.shell(node, "lab internal import")?.success().map(drop))
    }

    /// Imports the image `fence-agents` or `pacemaker` on every node, and returns its full name.
    pub fn import_peer_image(&self, name: &str) -> Result<String> {
        let file = format!("{name}.tar");
        self.import(&paths::peer_tool(&file)?, &file).map(|()| format!("lab.invalid/{name}:1"))
    }

    /// Runs a shell script on a node. A script that fails is not an error: use [`Output::success`] for that.
    pub fn shell(&self, node: Node, script: &str) -> Result<Output> {
        self.command(node, &["sh", "-ec", script])?.capture(None)
    }

    /// Fails unless the lab is up and its supervisor answers.
    fn ping_supervisor(&self) -> Result<()> {
        self.call_supervisor(&Request::Status).map(drop)
    }

    /// Sends one request to the supervisor, which replies with the resets so far.
    fn call_supervisor(&self, request: &Request) -> Result<Vec<Reset>> {
        let stream = supervisor_socket::connect(&self.dir)
            .with_context(|| format!("no lab is up in {}: run `make lab-up`", self.dir().display()))?;
        supervisor_socket::send(&stream, request)?;
        supervisor_socket::receive::<Reply>(&stream)?.map_err(|message| anyhow!(message))
    }
}
