//! A program that runs beside a test.

use std::path::Path;
use std::process::{Child, Command};

use anyhow::{Context, Result};

use crate::{append_to, paths};

/// Ends when it is dropped, or when the thread that started it ends in any way.
pub struct Process(pub Child);

impl Process {
    pub fn command(program: &Path) -> Result<Command> {
        let mut command = Command::new(paths::tool("setpriv")?);
        command.arg("--pdeathsig=KILL").arg(program);
        Ok(command)
    }

    pub fn spawn(command: &mut Command, errors: &Path) -> Result<Self> {
        let errors = append_to(errors)?;
        Ok(Self(command.stderr(errors).spawn().with_context(|| format!("cannot start {command:?}"))?))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
