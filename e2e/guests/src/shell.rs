//! Runs scripts in a guest's shell, over a virtio port that no injected fault affects.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail, ensure};

use crate::WAIT_LIMIT;

/// The guest's init prints this at each boot, followed by the boot id.
const BOOTED: &str = "@booted ";
/// The shell prints this after each script, followed by the exit status.
const EXITED: &str = "@exited ";

pub struct Shell(BufReader<UnixStream>);

impl Shell {
    pub fn new(port: UnixStream) -> Result<Self> {
        port.set_read_timeout(Some(WAIT_LIMIT))?;
        Ok(Self(BufReader::new(port)))
    }

    /// Waits for the next boot, and returns its boot id.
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
                bail!("the guest was reset before the end of `{script}`");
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

    /// Starts a script and does not wait for it. The script must print nothing, and may run forever.
    pub fn send(&mut self, script: &str) -> Result<()> {
        Ok(self.0.get_mut().write_all(format!("{script}\n").as_bytes())?)
    }

    fn read_line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        ensure!(
            self.0.read_until(b'\n', &mut line).context("the guest's shell did not answer")? > 0,
            "QEMU has ended"
        );
        Ok(String::from_utf8_lossy(&line).into_owned())
    }
}
