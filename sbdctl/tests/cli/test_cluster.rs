//! A test cluster: a real API server and the real operator, with simulated nodes and agents.

use crate::support::{Output, sbdctl};
use anyhow::Result;
use sbd_api::lease::{Annotation, Order};
use sbd_e2e::product::{API_VERSION, NAMESPACE};
use sbd_e2e::{ControlPlane, Kubectl, paths, wait_for};
use sbd_protocol::{BootId, DeviceId, LeasePromise, Promise, Seat, State, Time};
use serde_json::{Value, json};
use std::fs::File;
use std::process::{Child, Command};
use std::time::Duration;

pub const TIMEOUT: Duration = Duration::from_secs(60);
pub const BOOT: BootId = BootId::from_u128(1);

pub struct TestCluster {
    operator: Child,
    pub plane: ControlPlane,
}

impl TestCluster {
    pub fn start(nodes: &[&str]) -> Result<Self> {
        let plane = ControlPlane::without_node_monitor()?;
        let kubectl = plane.kubectl();
        let manifests = paths::repository().join("config/default");
        kubectl.run(&["apply", "--server-side", "-k", &manifests.to_string_lossy()])?;
        kubectl.run(&["wait", "--for=condition=Established", "crd", "--all"])?;
        let spec = json!({
            "sharedStoragePVC": "none",
            "automaticRemediation": {"enabled": false},
            "brakes": {"maxUnhealthy": "100%"},
        });
        let config = json!({"apiVersion": API_VERSION, "kind": "SBDConfig", "metadata": {"name": "default", "namespace": NAMESPACE}, "spec": spec});
        let node = |name| {
            let status =
                json!({"nodeInfo": {"bootID": BOOT}, "conditions": [{"type": "Ready", "status": "True"}]});
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status})
        };
        let items: Vec<_> = nodes.iter().map(node).chain([config]).collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
        kubectl.output(&["create", "--validate=false", "-f", "-"], Some(&list))?.success()?;
        let log = File::create(plane.dir().join("operator.log"))?;
        let operator = Command::new(paths::binary("sbd-operator")?)
            .args(["--agent-image=none", "--listen=127.0.0.1:0"])
            .env("KUBECONFIG", plane.service_account_kubeconfig(NAMESPACE, "sbd-operator")?)
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let cluster = Self { operator, plane };
        nodes.iter().try_for_each(|node| cluster.arm(node))?;
        Ok(cluster)
    }

    pub fn admin(&self) -> &Kubectl {
        self.plane.kubectl()
    }

    pub fn sbdctl(&self, arguments: &[&str]) -> Output {
        sbdctl(&[arguments, &["--kubeconfig", &self.plane.kubeconfig().to_string_lossy()]].concat(), "")
    }

    /// The operator runs outside the cluster, so its Deployment's pods only claim to be Ready.
    pub fn mark_operator_pods_ready(&self) -> Result<()> {
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}).to_string();
        wait_for("the Deployment to have a Ready pod", TIMEOUT, || {
            let pods = self.admin().run(&["get", "pods", "-n", NAMESPACE, "--output=name"])?;
            for pod in pods.lines().filter(|pod| pod.starts_with("pod/sbd-operator-")) {
                self.admin().run(&["patch", pod, "-n", NAMESPACE, "--subresource=status", "-p", &ready])?;
            }
            Ok(self.admin().object("deployment/sbd-operator")?["status"]["readyReplicas"].as_u64().map(drop))
        })
    }

    pub fn kill_operator(&mut self) {
        self.operator.kill().ok();
        self.operator.wait().ok();
    }

    /// Writes an `Armed` promise on the node's Lease, as its agent would.
    fn arm(&self, node: &str) -> Result<()> {
        let (seat, bound) = (Seat { device: DeviceId::nil(), slot: 0 }, Duration::from_secs(32));
        let promise =
            Promise { node: node.into(), boot: BOOT, seat, stamp: Time(1), state: State::Armed, bound };
        let annotation =
            format!("{}={}", LeasePromise::KEY, LeasePromise { promise, device_stamp: None }.encode());
        wait_for("the operator to make a Lease", TIMEOUT, || {
            self.admin().run(&["annotate", "lease", node, "-n", NAMESPACE, &annotation]).map(Some)
        })
        .map(drop)
    }

    pub fn is_ordered(&self, node: &str) -> Result<bool> {
        let lease = self.admin().get(&["lease", node, "-n", NAMESPACE])?;
        Ok(lease["metadata"]["annotations"].get(Order::KEY).is_some())
    }

    pub fn reboot(&self, node: &str) -> Result<()> {
        let patch: Value = json!({"status": {"nodeInfo": {"bootID": BootId::from_u128(2)}}});
        self.admin().run(&["patch", "node", node, "--subresource=status", "-p", &patch.to_string()]).map(drop)
    }
}

impl Drop for TestCluster {
    fn drop(&mut self) {
        self.kill_operator();
    }
}
