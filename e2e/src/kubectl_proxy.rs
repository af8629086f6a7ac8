//! Runs one long-lived `kubectl proxy` for cheap API reads, on a Unix socket that only this user can reach.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::wait_for;

const START_TIMEOUT: Duration = Duration::from_secs(60);
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// A running proxy. It exits when its standard input closes, so it ends even if this process is killed with
/// SIGKILL.
#[derive(Debug)]
pub struct Proxy {
    shell: Child,
    dir: PathBuf,
}

impl Proxy {
    /// Starts a proxy with the program and the environment of the command `kubectl`.
    pub fn start(kubectl: &Command) -> Result<Self> {
        const SCRIPT: &str = r#""$1" proxy --unix-socket="$2/socket" & read -r _; kill $!; rm -rf -- "$2""#;
        let private = std::fs::Permissions::from_mode(0o700);
        let dir = tempfile::Builder::new().prefix("sbd-proxy-").permissions(private).tempdir()?.keep();
        let shell = Command::new("sh")
            .args(["-c", SCRIPT, "proxy"])
            .args([kubectl.get_program(), dir.as_os_str()])
            .envs(kubectl.get_envs().filter_map(|(key, value)| Some((key, value?))))
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let proxy = Self { shell, dir };
        wait_for("kubectl proxy", START_TIMEOUT, || Ok(Some(UnixStream::connect(proxy.socket())?)))?;
        Ok(proxy)
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.join("socket")
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // `wait` first closes the shell's standard input, which makes the shell stop the proxy.
        self.shell.wait().ok();
    }
}

/// Sends a GET through the proxy. It uses HTTP/1.0, so that the body is everything after the headers.
pub fn get(socket: &Path, path: &str) -> Result<Value> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(READ_TIMEOUT))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response).with_context(|| format!("no answer for {path}"))?;
    let (head, body) = response.split_once("\r\n\r\n").context("the answer has no body")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "{path}: {}", body.trim());
    Ok(serde_json::from_str(body)?)
}
