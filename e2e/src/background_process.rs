//! Runs a program in the background, so that it cannot outlive the test that started it.

use std::path::Path;
use std::process::{Child, Command};

use anyhow::{Context, Result};

use crate::{append_to, paths};

/// A child process that is killed when this value is dropped.
pub struct Process(pub Child);

impl Process {
    /// Returns a command for `program`, which the kernel kills when the thread that spawned it ends in any
    /// way.
    pub fn command(program: &Path) -> Result<Command> {
        let mut command = Command::new(paths::tool("setpriv")?);
        command.arg("--pdeathsig=KILL").arg(program);
        Ok(command)
    }

    /// Starts `command`, and appends its standard error to the file `error_log`.
    pub fn spawn(command: &mut Command, error_log: &Path) -> Result<Self> {
        let error_log = append_to(error_log)?;
        Ok(Self(command.stderr(error_log).spawn().with_context(|| format!("cannot start {command:?}"))?))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
