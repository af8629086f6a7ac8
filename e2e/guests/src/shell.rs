//! A guest's shell, on a virtio port that no fault touches.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail, ensure};

use crate::WAIT_LIMIT;

const BOOTED: &str = "@booted ";
const EXITED: &str = "@exited ";

pub struct Shell(BufReader<UnixStream>);

impl Shell {
    pub fn new(port: UnixStream) -> Result<Self> {
        port.set_read_timeout(Some(WAIT_LIMIT))?;
        Ok(Self(BufReader::new(port)))
    }

    /// Returns the new boot's id.
    pub fn wait_for_boot(&mut self) -> Result<String> {
        loop {
            if let Some((_, id)) = self.read_line()?.split_once(BOOTED) {
                return Ok(id.trim().to_owned());
            }
        }
    }

    /// Runs `script`, every command of which must succeed, and returns what it printed.
    pub fn run(&mut self, script: &str) -> Result<String> {
        self.send(&format!("(set -e\n{script}\n) </dev/null; echo {EXITED}$?"))?;
        let mut output = String::new();
        loop {
            let line = self.read_line().with_context(|| format!("in `{script}`, after: {output}"))?;
            if line.contains(BOOTED) {
                bail!("it was reset before the end of `{script}`");
            }
            let Some((rest, status)) = line.split_once(EXITED) else {
                output += &line;
                continue;
            };
            output += rest;
            ensure!(status.trim() == "0", "`{script}` failed with {}: {output}", status.trim());
            return Ok(output.trim().to_owned());
        }
    }

    /// For a script that prints nothing, and may never end.
    pub fn send(&mut self, script: &str) -> Result<()> {
        Ok(self.0.get_mut().write_all(format!("{script}\n").as_bytes())?)
    }

    fn read_line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        ensure!(self.0.read_until(b'\n', &mut line).context("the guest is silent")? > 0, "QEMU has ended");
        Ok(String::from_utf8_lossy(&line).into_owned())
    }
}
