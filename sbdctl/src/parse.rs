//! Parsers for the values of command-line arguments.

use anyhow::{Result, anyhow, ensure};
use sbd_api::{GoDuration, names};
use std::time::Duration;

pub fn duration(text: &str) -> Result<Duration> {
    GoDuration::from(text).parse().map_err(|hint| anyhow!("it {hint}"))
}

/// Accepts the name of a Kubernetes object.
pub fn name(text: &str) -> Result<String> {
    ensure!(names::is_name(text), "a name has up to 253 lower-case letters, digits, dots and hyphens");
    Ok(text.into())
}

/// Accepts a node's name, with or without the `node/` that `kubectl get nodes -o name` prints.
pub fn node(text: &str) -> Result<String> {
    name(text.strip_prefix("node/").unwrap_or(text))
}
