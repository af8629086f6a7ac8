//! kubectl, bound to one cluster and one identity.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::Value;

use crate::kubectl_proxy::{self, Proxy};
use crate::process::{CommandExt, Output, tool};

#[derive(Clone, Debug)]
pub struct Kubectl {
    kubeconfig: PathBuf,
    proxy: Arc<Mutex<Option<Proxy>>>,
}

impl Kubectl {
    pub fn new(kubeconfig: impl Into<PathBuf>) -> Self {
        let kubeconfig = kubeconfig.into();
        Self { kubeconfig, proxy: Arc::default() }
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A bare command, for streaming.
    pub fn command(&self) -> Result<Command> {
        let mut command = tool("kubectl")?;
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", self.kubeconfig.with_extension("cache"))
            // Neither the user's preferences nor their proxy have a say here.
            .env("KUBERC", "off")
            .env("NO_PROXY", "*");
        Ok(command)
    }

    /// Runs kubectl. Its failure is not an error: see [`Output::status`].
    pub fn output(&self, args: &[&str], stdin: Option<&str>) -> Result<Output> {
        self.command()?.args(args).capture(stdin)
    }

    /// Runs kubectl, which must succeed, and returns what it printed.
    pub fn run(&self, args: &[&str]) -> Result<String> {
        self.output(args, None)?.success()
    }

    /// Applies YAML or JSON.
    pub fn apply(&self, manifest: &str) -> Result<()> {
        let output = self.output(&["apply", "-f", "-"], Some(manifest))?;
        output.success().map(drop)
    }

    /// `kubectl get ARGS`, as JSON. It gives up on an API server that hangs.
    pub fn get(&self, args: &[&str]) -> Result<Value> {
        let args = [&["get", "--output=json", "--request-timeout=10s"], args].concat();
        serde_json::from_str(&self.run(&args)?).context("kubectl printed no JSON")
    }

    /// A GET of an API path. It costs far less than a run of kubectl, so it is the one to poll.
    pub fn read(&self, path: &str) -> Result<Value> {
        let socket = match &mut *self.proxy.lock() {
            Some(proxy) => proxy.socket(),
            none => none.insert(Proxy::start(&self.command()?)?).socket(),
        };
        kubectl_proxy::get(&socket, path)
    }

    /// Whether the object that `args` name has the condition `kind` with the status True.
    pub fn has_condition(&self, args: &[&str], kind: &str) -> Result<bool> {
        let object = self.get(args)?;
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        Ok(conditions.any(|condition| condition["type"] == kind && condition["status"] == "True"))
    }
}
