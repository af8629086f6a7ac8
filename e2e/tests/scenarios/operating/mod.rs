//! Installing, watching and operating the product.

mod commands;
mod helm;
mod prometheus;
mod watching;

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use sbd_e2e::{Cluster, Output, paths, wait_for};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(120);

fn run(lab: &Cluster, mut command: Command) -> Result<Output> {
    let output = command.env("KUBECONFIG", lab.kubectl().kubeconfig()).env("NO_PROXY", "*").output()?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
    Ok(Output { command: format!("{command:?}"), status: output.status, stdout, stderr })
}

fn sbdctl(lab: &Cluster, words: &str) -> Result<Output> {
    let mut command = Command::new(paths::binary("sbdctl")?);
    command.args(words.split(' '));
    run(lab, command)
}

/// Runs `sbdctl`, which must exit with `code` and say `expected`.
fn expect(lab: &Cluster, words: &str, code: i32, expected: &str) -> Result<()> {
    let Output { status, stdout, stderr, .. } = sbdctl(lab, words)?;
    let said = stdout + &stderr;
    ensure!(
        status.code() == Some(code) && said.contains(expected),
        "`sbdctl {words}` ended with {status}:\n{said}"
    );
    Ok(())
}

/// One field of each node, from a command's JSON.
fn column(lab: &Cluster, words: &str, key: &str) -> Result<Value> {
    let output = sbdctl(lab, &format!("{words} -o json"))?;
    ensure!(!output.stdout.is_empty(), "`sbdctl {words}` failed: {}", output.stderr);
    let result: Value = serde_json::from_str(&output.stdout)?;
    Ok(result["nodes"].as_array().into_iter().flatten().map(|node| node[key].clone()).collect())
}

fn eventually(what: &str, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    wait_for(what, PATIENCE, || check().map(Some))
}
