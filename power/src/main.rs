//! What a power Job runs. An init container copies it into the user's image, beside the fence agent.

mod agent;
mod parameters;

use agent::Agent;
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Parser;
use parameters::{Parameters, Sources};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

/// The exit status for [`FoundOff`], which the operator tells from other failures.
const FOUND_OFF: u8 = 3;

#[derive(Debug, thiserror::Error)]
#[error("the power is reported off while the node runs: its parameters name another machine")]
struct FoundOff;

/// Runs a ClusterLabs fence agent, and checks what it did
#[derive(Parser)]
#[command(name = "sbd-power", version)]
enum Command {
    /// Copy this program to a file
    Install { path: PathBuf },
    /// Turn the power off, and succeed only if it is then off
    Off(Errand),
    /// Turn the power on, and succeed only if it is then on
    On(Errand),
    /// Change nothing, and succeed if the power is on
    Check(Errand),
}

#[derive(clap::Args)]
struct Errand {
    /// The fence agent's name
    #[arg(long)]
    agent: String,

    #[command(flatten)]
    sources: Sources,

    /// How long it all may take
    #[arg(long, default_value = "120")]
    timeout_seconds: u64,

    /// A file for the cause of a failure
    #[arg(long)]
    report: Option<PathBuf>,
}

fn main() -> ExitCode {
    let (result, report) = match Command::parse() {
        Command::Install { path } => (install(&path), None),
        Command::Off(errand) => (errand.run(Some("off")), errand.report),
        Command::On(errand) => (errand.run(Some("on")), errand.report),
        Command::Check(errand) => (errand.run(None), errand.report),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    if let Some(Err(error)) = report.map(|path| std::fs::write(path, format!("{error:#}"))) {
        eprintln!("error: cannot write the report: {error}");
    }
    if error.is::<FoundOff>() { FOUND_OFF.into() } else { ExitCode::FAILURE }
}

fn install(path: &PathBuf) -> Result<()> {
    std::fs::copy(std::env::current_exe()?, path)
        .map(drop)
        .with_context(|| format!("cannot write {}", path.display()))
}

impl Errand {
    fn run(&self, action: Option<&str>) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (agent, seconds) = (&self.agent, self.timeout_seconds);
        let late = |_| {
            anyhow!("{agent} did not finish within {seconds}s: check the BMC, or raise powerFencing.timeout")
        };
        runtime
            .block_on(async { tokio::time::timeout(Duration::from_secs(seconds), self.act(action)).await })
            .map_err(late)?
    }

    /// Never `reboot`, and never the word of `off` alone: either can exit 0 while the machine runs on.
    async fn act(&self, action: Option<&str>) -> Result<()> {
        let agent = Agent::prepare(&self.agent, Parameters::read(&self.sources)?).await?;
        if let Some(action) = action {
            agent.switch(action).await?;
        }
        let (name, is_on) = (&self.agent, agent.is_on().await?);
        match action {
            Some("off") => ensure!(!is_on, "{name} reported success, but the power is still on"),
            Some(_) => ensure!(is_on, "{name} reported success, but the power is still off"),
            None if !is_on => bail!(FoundOff),
            None => {}
        }
        println!("the power is {}", if is_on { "on" } else { "off" });
        Ok(())
    }
}
