//! The agent's command line. The operator's DaemonSet uses all of it except [`StandaloneOptions`].

use clap::builder::ArgPredicate;
use sbd_api::GoDuration;
use sbd_protocol::{DeviceId, Seat};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

/// Feeds this node's watchdog while its heartbeats succeed, and detects when other nodes are dead.
///
/// The agent resets the machine that it runs on when it is ordered to, or when it can reach neither
/// the SBD device nor the API.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "sbd-agent", version)]
#[command(group = clap::ArgGroup::new("mode").required(true).args(["config", "watchdog_device"]))]
#[command(group = clap::ArgGroup::new("storage").args(["device", "no_device"]))]
pub struct Options {
    /// This node's name in Kubernetes
    #[arg(long, env = "NODE_NAME", value_parser = parse_node_name)]
    pub node_name: String,

    /// The namespace of the node's Lease [default: the kubeconfig's]
    #[arg(long, env = "POD_NAMESPACE", default_value = "", hide_default_value = true)]
    pub namespace: String,

    /// The name of the SBDConfig that this agent belongs to
    #[arg(long, default_value = "", hide_default_value = true)]
    #[arg(requires_all = ["storage", "dev_dir", "state_dir"])]
    pub config: String,

    /// The SBD device: a file on the shared volume, or a block device
    #[arg(long, requires_all = ["config", "device_uuid"])]
    pub device: Option<PathBuf>,

    /// The UUID that the SBD device's header must have
    #[arg(long, requires = "device", default_value_t = Seat::NO_DEVICE, hide_default_value = true)]
    pub device_uuid: DeviceId,

    /// Run without an SBD device, because the SBDConfig has no shared storage
    #[arg(long)]
    pub no_device: bool,

    /// Where the node's /dev is mounted
    #[arg(long, default_value = "/dev", hide_default_value = true)]
    pub dev_dir: PathBuf,

    /// The directory in which the node's /etc and /usr are mounted, to find out why a watchdog is missing or busy
    #[arg(long, env = "SBD_HOST_DIR", default_value = "/")]
    pub host_dir: PathBuf,

    /// A directory on the node's tmpfs, for the lock file
    #[arg(long, default_value_os_t = default_state_dir())]
    pub state_dir: PathBuf,

    /// A directory on the node's disk, which keeps the API servers' addresses and the cause of a reset across a reboot
    #[arg(long, env = "SBD_CACHE_DIR")]
    pub cache_dir: Option<PathBuf>,

    /// The file that holds the node's boot id
    #[arg(long, default_value = "/proc/sys/kernel/random/boot_id")]
    pub boot_id_path: PathBuf,

    /// The node's sysrq-trigger. Without it, only the watchdog resets the node
    #[arg(long)]
    pub sysrq_path: Option<PathBuf>,

    /// The UID of the agent's pod. A new pod starts a new count of crashes
    #[arg(long, env = "POD_UID", default_value = "")]
    pub pod_uid: String,

    /// Where to serve /healthz, /readyz and /metrics [default: :8082, or :8081 in standalone mode]
    #[arg(long, env = "HEALTH_PROBE_BIND_ADDRESS", value_parser = parse_address, hide_default_value = true)]
    #[arg(default_value = ":8082", default_value_if("watchdog_device", ArgPredicate::IsPresent, ":8081"))]
    pub listen: SocketAddr,

    /// An IP address that replaces the one in --listen
    #[arg(long, env = "SBD_LISTEN_IP")]
    pub listen_ip: Option<IpAddr>,

    /// The node's IP address. Peers reach the agent there, on the UDP port with the number in --listen
    #[arg(long, env = "SBD_NODE_IP")]
    pub node_ip: Option<IpAddr>,

    /// The file with the keys that authenticate the datagrams to and from peers
    #[arg(long, env = "SBD_PEER_KEYS")]
    pub peer_keys: Option<PathBuf>,

    /// Names this pod's template. A readiness probe with another ?revision= is for the other pod of a rolling update
    #[arg(long, env = "SBD_REVISION", default_value = "", hide_default_value = true)]
    pub revision: String,

    /// Where the node's /run is mounted. Without it, the agent does not notice a shutdown until it is stopped
    #[arg(long, env = "SBD_HOST_RUN_DIR")]
    pub host_run_dir: Option<PathBuf>,

    /// The least severe level to log: debug, info, warn or error
    #[arg(long, env = "LOG_LEVEL", default_value = "info", value_parser = parse_log_level)]
    pub log_level: tracing::Level,

    #[command(flatten)]
    pub standalone: StandaloneOptions,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Standalone mode, with no operator and no storage")]
pub struct StandaloneOptions {
    /// The watchdog device. For a trial, give a plain file: it is fed, but the node never counts as armed
    #[arg(long, env = "WATCHDOG_DEVICE")]
    pub watchdog_device: Option<PathBuf>,

    /// How many seconds the node may go without reaching the API before it resets
    #[arg(long, env = "SBD_TIMEOUT_SECONDS", default_value = "60", value_parser = clap::value_parser!(i32).range(5..=600))]
    pub timeout_seconds: i32,

    /// The longest time between two pings of the watchdog
    #[arg(long, env = "WATCHDOG_FEED_INTERVAL", default_value = "5s", value_parser = parse_duration)]
    pub feed_interval: Duration,

    /// The time between two renewals of the Lease, up to a sixth of the timeout
    #[arg(long, env = "KUBERNETES_API_CHECK_INTERVAL", default_value = "5s", value_parser = parse_duration)]
    pub api_check_interval: Duration,

    /// How long a renewal waits before it is also sent over a new connection, up to a sixth of the timeout
    #[arg(long, env = "KUBERNETES_API_TIMEOUT", default_value = "2s", value_parser = parse_duration)]
    pub api_timeout: Duration,

    /// The label to put on the Node while its watchdog is armed
    #[arg(long, env = "SBD_ARMED_LABEL", default_value = sbd_api::names::ARMED)]
    pub armed_label: String,

    /// Accept softdog, which does not fire if the kernel hangs
    #[arg(long, env = "SBD_ALLOW_SOFTDOG")]
    pub allow_softdog: bool,
}

impl Options {
    /// Whether the agent runs without the operator, and takes its settings from the command line.
    pub fn is_standalone(&self) -> bool {
        self.standalone.watchdog_device.is_some()
    }

    pub fn listen_address(&self) -> SocketAddr {
        SocketAddr::new(self.listen_ip.unwrap_or(self.listen.ip()), self.listen.port())
    }
}

/// Returns a directory that this user can write. Only root can open a watchdog, but any user may try the
/// agent on a plain file.
fn default_state_dir() -> PathBuf {
    match nix::unistd::geteuid() {
        user if user.is_root() => "/run/sbd-agent".into(),
        user => std::env::temp_dir().join(format!("sbd-agent-{user}")),
    }
}

fn parse_node_name(text: &str) -> Result<String, &'static str> {
    sbd_api::names::is_name(text).then(|| text.into()).ok_or("use the name from `kubectl get nodes`")
}

/// Parses a duration as Go writes it, such as `5s` or `1m30s`.
fn parse_duration(text: &str) -> Result<Duration, String> {
    GoDuration::from(text).parse().map_err(|hint| format!("it {hint}"))
}

/// Parses an IP address and a port. Also accepts `:8081` and `localhost:8081`, as Go programs do.
fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.split_once(':') {
        Some(("", port)) => format!("[::]:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.into(),
    };
    address.parse().map_err(|_| "give a port, or an address and a port, such as :8081 or 127.0.0.1:8081")
}

fn parse_log_level(text: &str) -> Result<tracing::Level, &'static str> {
    let level = if text.eq_ignore_ascii_case("warning") { "warn" } else { text };
    level.parse().map_err(|_| "give debug, info, warn or error")
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::Parser;

    fn parse(arguments: &str) -> Result<Options, clap::Error> {
        Options::try_parse_from(
            ["sbd-agent", "--node-name=n"].into_iter().chain(arguments.split_whitespace()),
        )
    }

    #[test]
    fn nothing_is_armed_or_diskless_by_default() {
        for arguments in ["", "--config=c --no-device --state-dir=s", "--config=c --dev-dir=d --state-dir=s"]
        {
            assert_eq!(parse(arguments).unwrap_err().kind(), clap::error::ErrorKind::MissingRequiredArgument);
        }
        let ports = ["--config=c --no-device --dev-dir=d --state-dir=s", "--watchdog-device=file"]
            .map(|arguments| parse(arguments).unwrap().listen.port());
        assert_eq!(ports, [8082, 8081]);
    }
}
