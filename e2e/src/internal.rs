//! The stages that a lab starts by running its own program again.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use clap::Subcommand;

use crate::cluster::{keeper, supervisor};
use crate::paths::LabDir;
use crate::{Node, node};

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
            Self::Import => node::images::import(),
            Self::Runc { arguments } => node::runc::run(&arguments),
        }
    }
}
