//! A running lab, as the command line and the scenarios see it. None of this needs to be root.

mod faults;
mod lifecycle;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use crate::cluster::supervisor_socket::{self, Reply, Request};
use crate::paths::LabDir;
use crate::process::{CommandExt, as_root};
use crate::{ActivityLog, Fault, Kubectl, Node, Output, Reset, paths, product, wait_for};

/// A handle on the lab in one directory. It does not own the lab: [`Lab`](crate::Lab) does.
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

    /// kubectl, as the cluster's administrator.
    pub fn kubectl(&self) -> &Kubectl {
        &self.kubectl
    }

    /// Returns once the fault is in effect.
    pub fn inject(&self, fault: Fault) -> Result<()> {
        self.call_supervisor(&Request::Inject(fault)).map(drop)
    }

    /// Oldest first.
    pub fn resets(&self) -> Result<Vec<Reset>> {
        self.call_supervisor(&Request::Status)
    }

    /// The node's first reset, whether it is past or to come.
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

    /// The directory that is /ledger on every node.
    pub fn activity_log_path(&self) -> PathBuf {
        self.dir.activity_log()
    }

    pub fn activity_log(&self) -> Result<ActivityLog> {
        ActivityLog::read(&self.dir.activity_log())
    }

    /// The directory behind a claim of the class `shared`. No fault touches it.
    pub fn volume_path(&self, namespace: &str, claim: &str) -> Result<PathBuf> {
        let link = self.dir.claim(namespace, claim);
        link.read_link().with_context(|| format!("the claim {claim} in {namespace} has no volume"))
    }

    /// The device of the SBDConfig `default`.
    pub fn device_path(&self) -> Result<PathBuf> {
        Ok(self.volume_path(product::NAMESPACE, "default-sbd-device")?.join("sbd-device"))
    }

    /// A command that runs on a node, as root.
    pub fn command(&self, node: Node, words: &[impl AsRef<OsStr>]) -> Result<Command> {
        self.resets()?;
        let mut command = as_root(&self.dir.program())?;
        command.args(self.dir.hidden_command("exec")).args([node.name(), "--"]).args(words);
        Ok(command)
    }

    /// A command that runs on the lab's network, beside the control plane, and ends with the lab.
    pub(crate) fn exec_on_lab_network(&self, words: &[impl AsRef<OsStr>]) -> Result<Command> {
        let mut command = as_root(&self.dir.program())?;
        command.args(self.dir.hidden_command("exec-on-lab-network")).arg("--").args(words);
        Ok(command)
    }

    /// Gives every node the image in an archive.
    pub(crate) fn import(&self, archive: &Path, name: &str) -> Result<()> {
        let partial = self.dir.images().join("partial");
        std::fs::copy(archive, &partial).with_context(|| format!("cannot read {}", archive.display()))?;
        std::fs::rename(partial, self.dir.images().join(name))?;
        Node::ALL
            .into_iter()
            .try_for_each(|node| self.shell(node, "lab internal import")?.success().map(drop))
    }

    /// Gives every node the image `fence-agents` or `pacemaker`, and returns its full name.
    pub fn import_peer(&self, name: &str) -> Result<String> {
        let file = format!("{name}.tar");
        self.import(&paths::peer(&file)?, &file).map(|()| format!("lab.invalid/{name}:1"))
    }

    /// Runs a shell script on a node. Its failure is not an error: see [`Output::success`].
    pub fn shell(&self, node: Node, script: &str) -> Result<Output> {
        self.command(node, &["sh", "-ec", script])?.capture(None)
    }

    fn call_supervisor(&self, request: &Request) -> Result<Vec<Reset>> {
        let stream = supervisor_socket::connect(&self.dir)
            .with_context(|| format!("no lab is up in {}: run `make lab-up`", self.dir().display()))?;
        supervisor_socket::send(&stream, request)?;
        supervisor_socket::receive::<Reply>(&stream)?.map_err(|message| anyhow!(message))
    }
}
