//! `sbd-power`, the program that a power Job runs. It calls a fence agent, and verifies the power state
//! afterwards. An init container copies it into the container that has the user's fence agent.

mod fence_agent;
mod parameters;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Parser;
use fence_agent::FenceAgent;
use parameters::{Parameters, Sources};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

/// The exit status for [`FoundOff`]. The operator uses it to tell that failure from others.
const FOUND_OFF: u8 = 3;

/// `check` found the power off. Checks are made on running nodes, so the parameters must be wrong.
#[derive(Debug, thiserror::Error)]
#[error(
    "the power is reported off while the node is running: the fence agent's parameters name another machine"
)]
struct FoundOff;

/// Run a ClusterLabs fence agent, and verify the power state afterwards
#[derive(Parser)]
#[command(name = "sbd-power", version)]
enum Command {
    /// Copy this program to PATH
    Install { path: PathBuf },
    /// Turn the power off, and succeed only if it is then off
    Off(Options),
    /// Turn the power on, and succeed only if it is then on
    On(Options),
    /// Read the power state without changing it, and succeed only if the power is on
    Check(Options),
}

#[derive(clap::Args)]
struct Options {
    /// The name of the fence agent, such as fence_ipmilan
    #[arg(long)]
    agent: String,

    #[command(flatten)]
    parameter_sources: Sources,

    /// The time limit for all calls of the fence agent together
    #[arg(long, default_value = "120")]
    timeout_seconds: u64,

    /// On failure, write the cause to this file
    #[arg(long)]
    report: Option<PathBuf>,
}

fn main() -> ExitCode {
    let (result, report_path) = match Command::parse() {
        Command::Install { path } => (install(&path), None),
        Command::Off(options) => (options.run(Some("off")), options.report),
        Command::On(options) => (options.run(Some("on")), options.report),
        // A check switches nothing.
        Command::Check(options) => (options.run(None), options.report),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    if let Some(Err(error)) = report_path.map(|path| std::fs::write(path, format!("{error:#}"))) {
        eprintln!("error: cannot write the report: {error}");
    }
    if error.is::<FoundOff>() { FOUND_OFF.into() } else { ExitCode::FAILURE }
}

fn install(path: &PathBuf) -> Result<()> {
    let program = std::env::current_exe()?;
    std::fs::copy(program, path).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

impl Options {
    /// Runs [`Self::switch_and_verify`] within `--timeout-seconds`.
    fn run(&self, switch_to: Option<&str>) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (agent, seconds) = (&self.agent, self.timeout_seconds);
        let timed_out = |_| {
            anyhow!("{agent} did not finish within {seconds}s: check the BMC, or raise powerFencing.timeout")
        };
        let (limit, work) = (Duration::from_secs(seconds), self.switch_and_verify(switch_to));
        runtime.block_on(async { tokio::time::timeout(limit, work).await }).map_err(timed_out)?
    }

    /// Turns the power `off` or `on` if `switch_to` says so, and then reads the power state. It never uses
    /// `reboot`, and never trusts `off` alone: either can exit with 0 while the machine keeps running.
    async fn switch_and_verify(&self, switch_to: Option<&str>) -> Result<()> {
        let agent = FenceAgent::prepare(&self.agent, Parameters::read(&self.parameter_sources)?).await?;
        if let Some(state) = switch_to {
            agent.switch(state).await?;
        }
        let (name, is_on) = (&self.agent, agent.is_on().await?);
        match switch_to {
            Some("off") => ensure!(!is_on, "{name} reported success, but the power is still on"),
            Some(_) => ensure!(is_on, "{name} reported success, but the power is still off"),
            None if !is_on => bail!(FoundOff),
            None => {}
        }
        println!("the power is {}", if is_on { "on" } else { "off" });
        Ok(())
    }
}
