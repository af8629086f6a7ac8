//! The hidden `lab internal` subcommands. A lab starts each of its helper processes by running its own
//! program again with one of these.
//!
//! Callers name them in strings, so search for the kebab-case name before you rename one.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use clap::Subcommand;

use crate::host_side::{host_daemon, supervisor};
use crate::paths::LabDir;
use crate::{Node, bmc, node};

#[derive(Debug, Subcommand)]
pub enum HiddenCommand {
    /// Start the supervisor, and clean up when the lab ends
    HostDaemon,
    /// Remove the cgroups and files of a lab that has ended
    Clean,
    /// Run the control plane and the nodes, as PID 1 of the lab
    Supervise,
    /// Create a node's namespaces, and start its init in them
    Launch { node: Node },
    /// Boot a node, as its PID 1
    Init { node: Node },
    /// Run a command on a node
    Exec {
        node: Node,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Run a command in the namespaces of the control plane
    ExecOnLabNetwork {
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Read or switch a node's power, for the IPMI simulator
    Chassis { node: Node, words: Vec<String> },
    /// Switch the nodes' power, for the Redfish emulator
    RedfishHook,
    /// On a node, import the lab's images into containerd
    Import,
    /// On a node, add the lab's guards to a container, and then run runc
    Runc {
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
}

impl HiddenCommand {
    pub fn run(self, dir: &Path) -> Result<()> {
        let dir = &LabDir::new(dir)?;
        match self {
            Self::HostDaemon => host_daemon::run(dir),
            Self::Clean => host_daemon::clean(dir),
            Self::Supervise => supervisor::run(dir),
            Self::Launch { node } => node::namespaces::launch(dir, node),
            Self::Init { node } => node::init::run(dir, node),
            Self::Exec { node, command } => node::namespaces::exec(dir, node, &command),
            Self::ExecOnLabNetwork { command } => node::namespaces::exec_on_lab_network(dir, &command),
            Self::Chassis { node, words } => bmc::chassis_control(dir, node, &words),
            Self::RedfishHook => bmc::redfish_hook(dir),
            Self::Import => node::images::import(),
            Self::Runc { arguments } => node::runc_wrapper::run(&arguments),
        }
    }
}
