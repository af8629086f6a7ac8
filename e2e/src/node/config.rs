//! Writes a node's /etc, with the configuration of containerd, the kubelet and CNI.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};
use serde_json::{Value, json};

use super::PAUSE_IMAGE;
use crate::{Node, network};

/// The script that containerd runs in place of runc. It calls [`super::runc_wrapper`].
const RUNC_GUARD: &str = "/lab/bin/runc-guard";

pub fn write(node: Node) -> Result<()> {
    fs::create_dir_all("/etc/cni/net.d")?;
    for (path, text) in [
        ("/etc/passwd", "root:x:0:0::/:/bin/sh".to_owned()),
        ("/etc/group", "root:x:0:".to_owned()),
        ("/etc/hosts", format!("127.0.0.1 localhost\n{} {node}", network::address(node))),
        ("/etc/resolv.conf", String::new()),
        ("/etc/machine-id", format!("{:032}", node.number())),
        ("/etc/cni/net.d/10-lab.conflist", cni_config(node).to_string()),
        ("/etc/containerd.toml", containerd_config()?),
        ("/etc/kubelet.json", kubelet_config().to_string()),
        (RUNC_GUARD, "#!/lab/bin/busybox sh\nexec /lab/bin/lab internal runc -- \"$@\"".to_owned()),
    ] {
        fs::write(path, text + "\n")?;
    }
    Ok(fs::set_permissions(RUNC_GUARD, Permissions::from_mode(0o755))?)
}

/// Chooses containerd's snapshotter. overlayfs cannot be stacked on overlayfs, which would happen if the
/// checkout is inside a container.
pub fn snapshotter() -> Result<&'static str> {
    Ok(if statfs("/var/lib")?.filesystem_type() == OVERLAYFS_SUPER_MAGIC { "native" } else { "overlayfs" })
}

fn cni_config(node: Node) -> Value {
    json!({"cniVersion": "0.4.0", "name": "lab", "plugins": [{
        "type": "bridge",
        "bridge": "cni0",
        "isDefaultGateway": true,
        "ipam": {"type": "host-local", "subnet": network::pod_cidr(node), "dataDir": "/run/cni-ipam"},
    }]})
}

fn containerd_config() -> Result<String> {
    Ok(format!(
        r#"version = 2
disabled_plugins = [
  "io.containerd.internal.v1.opt",
  "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper",
  "io.containerd.snapshotter.v1.zfs",
]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true # Negative scores need CAP_SYS_RESOURCE.
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "{}"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{BinaryName = "{RUNC_GUARD}"}}
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/lab/cni"
conf_dir = "/etc/cni/net.d""#,
        snapshotter()?
    ))
}

/// Returns the kubelet's configuration, which leaves every timing at Kubernetes' default.
fn kubelet_config() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "failCgroupV1": false,
        "failSwapOn": false,
        "protectKernelDefaults": true,
        "oomScoreAdj": 0,
        "evictionHard": {},
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,
        "makeIPTablesUtilChains": false,
        "resolvConf": "",
        "volumePluginDir": "/var/lib/kubelet/volplugins",
    })
}
