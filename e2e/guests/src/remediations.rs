//! Every version of every remediation, with the time at which a watch showed it.

use std::io::BufReader;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::{Kubectl, paths, unix_time, wait_for};
use serde_json::{Deserializer, Value};

use crate::PATIENCE;
use crate::process::Process;

pub struct Remediations {
    versions: Arc<Mutex<Vec<(f64, Value)>>>,
    _watch: Process,
}

impl Remediations {
    pub fn watch(kubectl: &Kubectl, logs: &Path) -> Result<Self> {
        let mut command = Process::command(&paths::tool("kubectl")?)?;
        command
            .envs(kubectl.command()?.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .args(["get", "sbdremediation", "-n", NAMESPACE, "--watch", "--output=json"])
            .stdout(Stdio::piped());
        let mut watch = Process::spawn(&mut command, &logs.join("watch.log"))?;
        let output = BufReader::new(watch.0.stdout.take().context("kubectl has no output")?);
        let remediations = Self { versions: Arc::default(), _watch: watch };
        let versions = remediations.versions.clone();
        thread::spawn(move || {
            for version in Deserializer::from_reader(output).into_iter().map_while(Result::ok) {
                versions.lock().push((unix_time(), version));
            }
        });
        Ok(remediations)
    }

    /// The first status of the remediation `name` that passes `test`, and when it appeared.
    pub fn first(&self, name: &str, what: &str, test: impl Fn(&Value) -> bool) -> Result<(f64, Value)> {
        let statuses = || -> Vec<_> {
            let versions = self.versions.lock();
            let named = versions.iter().filter(|(_, it)| it["metadata"]["name"] == name);
            named.map(|(time, it)| (*time, it["status"].clone())).collect()
        };
        wait_for(what, PATIENCE, || Ok(statuses().into_iter().find(|(_, status)| test(status))))
            .with_context(|| format!("the status of {name} is {:#}", statuses().pop().unwrap_or_default().1))
    }
}
