//! The faults that can be injected into a lab, and the resets that it records. The command line, the library
//! and the supervisor share these types. Their doc comments are also the text of `lab --help`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use clap::{Subcommand, ValueEnum};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Subcommand, Serialize, Deserialize)]
pub enum Fault {
    /// Turn a node's power off or on. A node that is turned off does not boot again by itself
    Power { state: Power, node: Node },
    /// Pause all of a node's processes. Its watchdog keeps running
    Freeze { node: Node },
    /// Resume a frozen node
    Thaw { node: Node },
    /// Cut a node off from the API server or from its peers, or make its storage I/O hang. This lasts across reboots
    Cut {
        /// n1, n2, n3 or all
        nodes: Nodes,
        witness: Witness,
    },
    /// Restore a node's access to the API server, the storage or its peers
    Heal {
        /// n1, n2, n3 or all
        nodes: Nodes,
        witness: Witness,
    },
    /// Set how long a node stays down after a reset (the default is 45 seconds)
    BootDelay { node: Node, seconds: u32 },
    /// Set how the shared storage behaves for a node. This lasts across reboots
    Storage {
        /// n1, n2, n3 or all
        nodes: Nodes,
        #[command(subcommand)]
        mode: StorageMode,
    },
    /// Stop, start or pause the API server. etcd keeps its data
    Api { action: ApiAction },
    /// Stop or start a node's kubelet. Its pods keep running, and a reboot starts the kubelet again
    Kubelet { node: Node, action: KubeletAction },
    /// Set how a node's watchdog behaves. This lasts across reboots
    Watchdog { node: Node, mode: WatchdogMode },
}

/// One of the lab's three nodes.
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

/// The nodes that a fault applies to.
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

/// What a node can be cut off from: the witnesses that it sends heartbeats to.
#[derive(Clone, Copy, Debug, ValueEnum, Serialize, Deserialize)]
pub enum Witness {
    Api,
    Storage,
    /// All UDP between the node and the other nodes
    Peers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Subcommand, Serialize, Deserialize)]
pub enum StorageMode {
    /// I/O works normally
    Ok,
    /// I/O waits, and completes when the mode changes
    Hang,
    /// I/O fails with EIO
    Fail,
    /// Each I/O request is delayed by this many milliseconds
    Lag { millis: u32 },
    /// The volume only looks shared: the node has its own copy of each file's contents and locks
    Private,
    /// The node's writes reach the shared storage, but it never sees the writes of other nodes
    Cached,
}

impl StorageMode {
    /// Whether the node reads from private copies of the files in this mode.
    pub(crate) fn uses_private_copies(self) -> bool {
        matches!(self, Self::Private | Self::Cached)
    }
}

#[derive(Clone, Copy, Debug, ValueEnum, Serialize, Deserialize)]
pub enum ApiAction {
    /// Kill the API server, so that connections are refused
    Stop,
    /// Start or resume the API server, and wait until it is ready
    Start,
    /// Pause the API server, so that connections are accepted and never answered
    Hang,
}

#[derive(Clone, Copy, Debug, ValueEnum, Serialize, Deserialize)]
pub enum KubeletAction {
    Stop,
    Start,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum WatchdogMode {
    /// The watchdog works normally
    Ok,
    /// The watchdog looks normal, but neither the watchdog nor sysrq resets the node
    Broken,
    /// /dev/watchdog does not exist. A watchdog that is already armed keeps running
    Missing,
    /// Opening the watchdog fails with EBUSY, as it does when systemd holds it
    Busy,
    /// The watchdog cannot be disarmed: a magic close succeeds, and the timer keeps running
    Nowayout,
}

/// A record that a node was reset by its watchdog or by sysrq. Cutting its power does not count as a reset.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reset {
    /// The Unix time just after the node's processes were stopped.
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
