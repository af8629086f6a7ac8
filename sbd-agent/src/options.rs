//! The command line. The operator's DaemonSet sets all of it.

use sbd_protocol::DeviceId;
use std::net::SocketAddr;
use std::path::PathBuf;

/// Feeds this node's watchdog while the node is heard, and proves other nodes dead.
///
/// It resets the machine that it runs on when it is ordered to, or cut off.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "sbd-agent", version)]
pub struct Options {
    /// This node's name in Kubernetes
    #[arg(long, env = "NODE_NAME")]
    pub node_name: String,

    /// The operator's namespace
    #[arg(long, env = "POD_NAMESPACE", default_value = sbd_api::names::DEFAULT_NAMESPACE)]
    pub namespace: String,

    /// The SBDConfig that this agent serves
    #[arg(long)]
    pub config: String,

    /// The SBD device: a file on the shared volume, or a block device
    #[arg(long)]
    pub device: PathBuf,

    /// The UUID that the device's header must have
    #[arg(long)]
    pub device_uuid: DeviceId,

    /// Where the node's /dev is mounted
    #[arg(long)]
    pub dev_dir: PathBuf,

    /// A directory on the node's tmpfs, for the lock file
    #[arg(long)]
    pub state_dir: PathBuf,

    /// The node's boot id
    #[arg(long, default_value = "/proc/sys/kernel/random/boot_id")]
    pub boot_id_path: PathBuf,

    /// The node's sysrq-trigger. Without it, only the watchdog resets the node
    #[arg(long)]
    pub sysrq_path: Option<PathBuf>,

    /// Tells this pod from its successors
    #[arg(long, env = "POD_UID", default_value = "")]
    pub pod_uid: String,

    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, default_value = "[::]:8082")]
    pub listen: SocketAddr,

    /// debug, info, warn or error
    #[arg(long, env = "LOG_LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
}
