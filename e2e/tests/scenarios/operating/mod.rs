//! Scenarios for installing, monitoring and operating the product.

mod device_growth;
mod helm;
mod incidents;
mod monitoring;
mod outage_alert;
mod prometheus;
mod sbdctl_commands;

use anyhow::{Result, ensure};
use sbd_e2e::{Cluster, Output, wait_for};
use serde_json::Value;

use crate::support::{WAIT_LIMIT, run, sbdctl};

/// Runs `sbdctl`, which must exit with `code` and print `expected`.
fn expect(lab: &Cluster, words: &str, code: i32, expected: &str) -> Result<()> {
    let Output { status, stdout, stderr, .. } = sbdctl(lab.kubectl(), words)?;
    let said = stdout + &stderr;
    ensure!(
        status.code() == Some(code) && said.contains(expected),
        "`sbdctl {words}` ended with {status}:\n{said}"
    );
    Ok(())
}

/// Runs `sbdctl` with `-o json`, and returns the field `key` of each node.
fn json_column(lab: &Cluster, words: &str, key: &str) -> Result<Value> {
    let output = sbdctl(lab.kubectl(), &format!("{words} -o json"))?;
    ensure!(!output.stdout.is_empty(), "`sbdctl {words}` failed: {}", output.stderr);
    let result: Value = serde_json::from_str(&output.stdout)?;
    Ok(result["nodes"].as_array().into_iter().flatten().map(|node| node[key].clone()).collect())
}

fn eventually(what: &str, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    wait_for(what, WAIT_LIMIT, || check().map(Some))
}
