//! The commands, and the flags that they share.

use crate::output::Format;
use crate::{clear, confirm, explain, fence, maintenance, migrate, preflight, status, teardown};
use sbd_api::GoDuration;
use std::path::PathBuf;
use std::time::Duration;

/// Watches and operates sbd-operator, which fences dead Kubernetes nodes
#[derive(clap::Parser)]
#[command(name = "sbdctl", version)]
#[command(after_help = "Exit status: 0 on success, 1 on an error or a bad verdict, 2 on bad usage.")]
pub struct Arguments {
    #[command(flatten)]
    pub access: Access,

    /// Print this format in place of text
    #[arg(short, long, global = true, help_heading = "Global options")]
    pub output: Option<Format>,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Access {
    /// The kubeconfig file, in place of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use
    #[arg(long, global = true)]
    pub context: Option<String>,

    /// The operator's namespace
    #[arg(short, long, global = true, default_value = sbd_api::names::DEFAULT_NAMESPACE, value_parser = name)]
    pub namespace: String,

    /// How long to wait for one answer of the API server
    #[arg(long, global = true, default_value = "15s", value_parser = duration, value_name = "DURATION")]
    pub request_timeout: Duration,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each node: armed or why not, its watchdog, its witnesses and its failover time
    Status(status::Options),
    /// Say whether each node could be protected, and what to fix. Arms nothing
    Preflight(preflight::Options),
    /// Send a harmless test pill to every node, and time the answers
    Drill,
    /// Reset a node, and release its workloads once it is proven dead
    Fence(fence::Options),
    /// Give your word that a machine is off, when no proof can be had
    Confirm(confirm::Options),
    /// Disarm a node for a while, so that nothing resets or fences it
    Maintenance(maintenance::Options),
    /// Tell a node's latest incident as a timeline, with its evidence or what it waits for
    Explain(explain::Options),
    /// Return a degraded node to service, and lift its hourly cap and back-off
    Clear(clear::Options),
    /// Show each member of etcd, and why it is kept
    Etcd,
    /// Look at an SBD device
    #[command(subcommand)]
    Device(DeviceCommand),
    /// Convert medik8s and Node Health Check manifests, and print the result
    Migrate(migrate::Options),
    /// Delete every SBDConfig and wait until all nodes have disarmed, ahead of an uninstall
    Teardown(teardown::Options),
    /// Print a shell's completion script
    Completion { shell: clap_complete::Shell },
}

#[derive(clap::Subcommand)]
pub enum DeviceCommand {
    /// Print the header, slots and mailboxes, also of a damaged device. Writes nothing
    Dump {
        /// A block device, the file sbd-device, or a copy of either
        path: PathBuf,
    },
}

pub fn duration(text: &str) -> Result<Duration, String> {
    GoDuration::from(text).parse().map_err(|hint| format!("it {hint}"))
}

pub fn name(text: &str) -> Result<String, String> {
    match sbd_api::names::is_name(text) {
        true => Ok(text.into()),
        false => Err("a name has up to 253 lower-case letters, digits, dots and hyphens".into()),
    }
}

/// Also as `kubectl get nodes -o name` prints it.
pub fn node(text: &str) -> Result<String, String> {
    name(text.strip_prefix("node/").unwrap_or(text))
}
