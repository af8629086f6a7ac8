//! The stages that a lab starts by running its own program again.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use clap::Subcommand;

use crate::cluster::{keeper, supervisor};
use crate::paths::LabDir;
use crate::{Node, bmc, node};

#[derive(Debug, Subcommand)]
pub enum Internal {
    Keep,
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
    Beside {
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

impl Internal {
    pub fn run(self, dir: &Path) -> Result<()> {
        let dir = &LabDir::new(dir)?;
        match self {
            Self::Keep => keeper::run(dir),
            Self::Clean => keeper::clean(dir),
            Self::Supervise => supervisor::run(dir),
            Self::Launch { node } => node::enter::launch(dir, node),
            Self::Init { node } => node::init::run(dir, node),
            Self::Exec { node, command } => node::enter::exec(dir, node, &command),
            Self::Beside { command } => node::enter::beside(dir, &command),
            Self::Chassis { node, words } => bmc::chassis(dir, node, &words),
            Self::RedfishHook => bmc::redfish_hook(dir),
            Self::Import => node::images::import(),
            Self::Runc { arguments } => node::runc::run(&arguments),
        }
    }
}
