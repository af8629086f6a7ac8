//! The `lab` command.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand, ValueEnum};
use sbd_e2e::{Cluster, Fault, HiddenCommand, Node, demo, paths, product};
use serde_json::json;

/// Three real Kubernetes nodes on this machine, whose power, network, storage and watchdog can fail
#[derive(Parser)]
#[command(name = "lab")]
struct Arguments {
    /// The directory that holds the lab; each one is a separate lab
    #[arg(long, global = true, env = "LAB_DIR", default_value_os_t = paths::target().join("lab"))]
    dir: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start the cluster, install the product, and wait until its SBDConfig is Ready
    Up {
        /// Leave the product out
        #[arg(long)]
        bare: bool,
    },
    /// Remove every trace of the lab
    Down,
    /// Put the image that `make image` last built, and config/default, into the running lab
    Reload,
    /// In a lab of its own, cut a node's power and show its pod moving
    Demo,
    #[command(flatten)]
    Fault(Fault),
    /// Run a command on a node, as root
    Exec {
        node: Node,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Print a line for each reset: UNIX-TIME NODE watchdog|sysrq
    Resets,
    /// Print where something is on this machine
    Path { what: PathKind },
    #[command(subcommand, hide = true)]
    Internal(HiddenCommand),
}

#[derive(Clone, ValueEnum)]
enum PathKind {
    /// The device of the SBDConfig `default`
    Device,
    /// The directory that is /ledger on every node
    #[value(name = "ledger")]
    ActivityLog,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("lab: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { dir, command }: Arguments) -> Result<()> {
    let cluster = Cluster::at(&dir)?;
    match command {
        Command::Up { bare } => up(&cluster, bare)?,
        Command::Down => cluster.down()?,
        Command::Reload => product::reload(&cluster)?,
        Command::Demo => demo::run()?,
        Command::Fault(fault) => cluster.inject(fault)?,
        Command::Exec { node, command } => Err(cluster.command(node, &command)?.exec())?,
        Command::Resets => cluster.resets()?.iter().for_each(|reset| println!("{reset}")),
        Command::Path { what: PathKind::Device } => println!("{}", cluster.device_path()?.display()),
        Command::Path { what: PathKind::ActivityLog } => {
            println!("{}", cluster.activity_log_path().display())
        }
        Command::Internal(hidden) => hidden.run(&dir)?,
    }
    Ok(())
}

fn up(cluster: &Cluster, bare: bool) -> Result<()> {
    let env = cluster.dir().join("env");
    eprintln!("Starting the control plane and three nodes");
    cluster.up()?;
    if !bare {
        eprintln!("Installing the product");
        product::install(cluster)
            .and_then(|()| product::configure(cluster, json!({})))
            .and_then(|()| product::wait_until_ready(cluster))
            .with_context(|| format!("the lab stays up for a look (. {})", env.display()))?;
    }
    eprintln!("The lab is up. To use it:  . {}", env.display());
    Ok(())
}
