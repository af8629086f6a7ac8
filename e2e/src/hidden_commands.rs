//! The stages that a lab starts by running its own program again.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use clap::Subcommand;

use crate::cluster::{host_daemon, supervisor};
use crate::paths::LabDir;
use crate::{Node, bmc, node};

#[derive(Debug, Subcommand)]
pub enum HiddenCommand {
    HostDaemon,
    Clean,
    Supervise,
    Launch {
        node: Node,
    },
    Init {
        node: Node,
    },
    Exec {
        node: Node,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    ExecOnLabNetwork {
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    Chassis {
        node: Node,
        words: Vec<String>,
    },
    RedfishHook,
    Import,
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
