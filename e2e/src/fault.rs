//! What can be done to a lab. The command line, the library and the supervisor share these types.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use clap::{Subcommand, ValueEnum};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Subcommand, Serialize, Deserialize)]
pub enum Fault {
    /// Cut or restore a node's power; off stays off
    Power { state: Power, node: Node },
    /// Pause all of a node's processes; its watchdog keeps running
    Freeze { node: Node },
    /// Resume a frozen node
    Thaw { node: Node },
    /// Drop the packets to the API server, or make storage I/O hang; this outlasts a reboot
    Cut {
        /// n1, n2, n3 or all
        nodes: Nodes,
        witness: Witness,
    },
    /// Undo a cut
    Heal {
        /// n1, n2, n3 or all
        nodes: Nodes,
        witness: Witness,
    },
    /// Set how long a node stays down after a reset (at first, 45 s)
    BootDelay { node: Node, seconds: u32 },
    /// Set how the shared storage behaves for a node; this outlasts a reboot
    Storage {
        /// n1, n2, n3 or all
        nodes: Nodes,
        #[command(subcommand)]
        mode: StorageMode,
    },
    /// Stop, start or pause the API server's process; etcd keeps its data
    Api { action: ApiAction },
    /// Stop or start a node's kubelet; its pods keep running, and a reboot starts it
    Kubelet { node: Node, action: KubeletAction },
    /// Set how a node's watchdog behaves; this outlasts a reboot
    Watchdog { node: Node, mode: WatchdogMode },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Node {
    N1 = 1,
    N2,
    N3,
}

impl Node {
    pub const ALL: [Self; 3] = [Self::N1, Self::N2, Self::N3];

    pub fn name(self) -> &'static str {
        match self {
            Self::N1 => "n1",
            Self::N2 => "n2",
            Self::N3 => "n3",
        }
    }

    pub fn number(self) -> u8 {
        self as u8
    }
}

impl fmt::Display for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Node {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let node = Self::ALL.into_iter().find(|node| node.name() == name);
        node.with_context(|| format!("there is no node {name:?}: the nodes are n1, n2 and n3"))
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Nodes {
    One(Node),
    All,
}

impl Nodes {
    pub(crate) fn to_vec(self) -> Vec<Node> {
        match self {
            Self::One(node) => vec![node],
            Self::All => Node::ALL.to_vec(),
        }
    }
}

impl From<Node> for Nodes {
    fn from(node: Node) -> Self {
        Self::One(node)
    }
}

impl FromStr for Nodes {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "all" => Ok(Self::All),
            _ => name.parse().map(Self::One),
        }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum, Serialize, Deserialize)]
pub enum Power {
    Off,
    On,
}

#[derive(Clone, Copy, Debug, ValueEnum, Serialize, Deserialize)]
pub enum Witness {
    Api,
    Storage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Subcommand, Serialize, Deserialize)]
pub enum StorageMode {
    /// It works
    Ok,
    /// Requests wait, and complete when the mode changes
    Hang,
    /// Requests fail with EIO
    Fail,
    /// Each request takes this long
    Lag { millis: u32 },
    /// The node secretly has its own copy of each file's contents and locks
    Private,
    /// Its writes land, but it never sees those of other nodes
    Cached,
}

impl StorageMode {
    pub(crate) fn has_copies(self) -> bool {
        matches!(self, Self::Private | Self::Cached)
    }
}

#[derive(Clone, Copy, Debug, ValueEnum, Serialize, Deserialize)]
pub enum ApiAction {
    /// Connections are refused
    Stop,
    /// Undo either, and wait until it is ready
    Start,
    /// Connections are accepted, and never answered
    Hang,
}

#[derive(Clone, Copy, Debug, ValueEnum, Serialize, Deserialize)]
pub enum KubeletAction {
    Stop,
    Start,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum WatchdogMode {
    /// It works
    Ok,
    /// It looks fine, but neither it nor sysrq resets the node
    Broken,
    /// There is no /dev/watchdog; one that is already armed keeps running
    Missing,
    /// Opening it fails with EBUSY, as where systemd holds it
    Busy,
    /// A magic close succeeds, and does not disarm it
    Nowayout,
}

/// A node reset itself. Cutting its power is not a reset.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reset {
    /// Unix time, taken once the node's processes had been stopped.
    pub time: f64,
    pub node: Node,
    pub cause: ResetCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResetCause {
    Watchdog,
    Sysrq,
}

impl fmt::Display for Reset {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let cause = match self.cause {
            ResetCause::Watchdog => "watchdog",
            ResetCause::Sysrq => "sysrq",
        };
        write!(formatter, "{:.3} {} {cause}", self.time, self.node)
    }
}
