//! The `sbdctl` command line. Each command has a module with a `run` function, which returns `Ok(false)` if
//! the command worked but its check failed.

mod agent_objects;
mod clear;
mod cli;
mod cluster;
mod confirm;
mod device;
mod drill;
mod etcd;
mod explain;
mod fence;
mod fleet;
mod incidents;
mod leader;
mod maintenance;
mod migrate;
mod node_health_check;
mod output;
pub mod pacemaker;
mod parse;
mod peer_port;
mod preflight;
mod remediations;
mod signals;
mod silence;
mod status;
mod teardown;
mod timeline;
mod unproven;
mod watch;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use cli::{Arguments, Command, DeviceCommand};
use cluster::Cluster;
use output::Output;
use std::process::ExitCode;

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(arguments))) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            output::stderr(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(Arguments { connection, output, command }: Arguments) -> Result<bool> {
    // This future connects only when it is awaited, so the last three commands need no cluster.
    let (output, connect) = (&Output::new(output), Cluster::connect(&connection));
    match command {
        Command::Status(options) => status::run(&connect.await?, output, options).await,
        Command::Preflight(options) => preflight::run(&connect.await?, output, options).await,
        Command::Drill => drill::run(&connect.await?, output).await,
        Command::Fence(options) => fence::run(&connect.await?, output, options).await,
        Command::Confirm(options) => confirm::run(&connect.await?, output, options).await,
        Command::Maintenance(options) => maintenance::run(&connect.await?, output, options).await,
        Command::Explain(options) => explain::run(&connect.await?, output, options).await,
        Command::Incidents(options) => incidents::run(&connect.await?, output, options).await,
        Command::Clear(options) => clear::run(&connect.await?, output, options).await,
        Command::Etcd => etcd::run(&connect.await?, output).await,
        Command::Teardown(options) => teardown::run(&connect.await?, output, options).await,
        Command::Device(DeviceCommand::Dump { path }) => device::dump(output, &path),
        Command::Migrate(options) => migrate::run(output, &connection.namespace, &options),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "sbdctl", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(|()| true)
        }
    }
}
