//! The protocol of the supervisor's Unix socket. The client sends one line of JSON, and gets one line back.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::paths::LabDir;
use crate::{Fault, Reset};

pub const SOCKET: &str = "lab.sock";

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Inject(Fault),
    /// Changes nothing, and only asks for the reply.
    Status,
}

/// Every reset of a node since the lab started if the request succeeded, or else an error message.
pub type Reply = Result<Vec<Reset>, String>;

pub fn listen(dir: &LabDir) -> io::Result<UnixListener> {
    by_short_path(dir, UnixListener::bind)
}

pub fn connect(dir: &LabDir) -> io::Result<UnixStream> {
    by_short_path(dir, UnixStream::connect)
}

/// Opens the socket through /proc/self/fd, because a socket's path is limited to 107 bytes and the lab's
/// directory may be longer.
fn by_short_path<T>(dir: &LabDir, open: fn(String) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(dir.path())?;
    open(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd()))
}

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

pub fn receive<T: DeserializeOwned>(stream: &UnixStream) -> Result<T> {
    let line = BufReader::new(stream).lines().next().context("the connection closed")??;
    Ok(serde_json::from_str(&line)?)
}
