//! Running other programs.

use std::fs::File;
use std::path::Path;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use sbd_e2e::paths;

/// Ends when it is dropped, or when the thread that started it ends in any way.
pub struct Process(pub Child);

impl Process {
    pub fn command(program: &Path) -> Result<Command> {
        let mut command = Command::new(paths::tool("setpriv")?);
        command.arg("--pdeathsig=KILL").arg(program);
        Ok(command)
    }

    pub fn spawn(command: &mut Command, errors: &Path) -> Result<Self> {
        let errors = File::options().create(true).append(true).open(errors)?;
        Ok(Self(command.stderr(errors).spawn().with_context(|| format!("cannot start {command:?}"))?))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

pub fn run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
