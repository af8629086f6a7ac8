//! A test cluster: a real API server and the real operator, with simulated nodes and agents.

use crate::support::{Output, sbdctl};
use anyhow::{Context, Result};
use jiff::Timestamp;
use sbd_api::lease::{Annotation, Assignment, Order, Report};
use sbd_api::{names, protection};
use sbd_e2e::product::{API_VERSION, NAMESPACE};
use sbd_e2e::{ControlPlane, Kubectl, paths, wait_for};
use sbd_protocol::{BootId, DeviceId, LeasePromise, LeaseRecord, Promise, Seat, State, Time, WitnessSet};
use serde_json::{Value, json};
use std::fs::File;
use std::process::{Child, Command};
use std::time::Duration;

pub const TIMEOUT: Duration = Duration::from_secs(60);
pub const BOOT: BootId = BootId::from_u128(1);

/// The time this many seconds ago, as the API writes it.
pub fn ago(seconds: i64) -> String {
    format!("{:.6}", Timestamp::now() - jiff::SignedDuration::from_secs(seconds))
}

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

    /// Stops the operator, and leaves a leader Lease that looks current for an hour.
    pub fn freeze_operator(&mut self) -> Result<()> {
        self.mark_operator_pods_ready()?;
        self.kill_operator();
        self.admin().merge("lease/sbd-operator-leader", json!({"spec": {"leaseDurationSeconds": 3600}}))
    }

    /// Makes the config diskless, with any other changes in `spec`, and waits until its status is up to date.
    pub fn go_diskless(&self, mut spec: Value) -> Result<()> {
        (spec["sharedStoragePVC"], spec["diskless"]) = (Value::Null, true.into());
        self.admin().merge("sbdconfig/default", json!({"spec": spec}))?;
        self.admin().wait_for_config("default", "SelectorOverlap", "NoOverlap").map(drop)
    }

    /// Writes a heartbeat with this report on the node's Lease, as its agent would.
    pub fn heartbeat(&self, node: &str, state: State, report: Value) -> Result<()> {
        self.heartbeat_with(node, state, WitnessSet::default(), report)
    }

    /// The same, with a promise that names these witnesses.
    pub fn heartbeat_with(
        &self,
        node: &str,
        state: State,
        witnesses: WitnessSet,
        mut report: Value,
    ) -> Result<()> {
        let boot = self.admin().wait_until(&format!("node/{node}"), |node| {
            node["metadata"]["labels"][names::CONFIG].is_string()
        })?["status"]["nodeInfo"]["bootID"]
            .take();
        let lease = serde_json::from_value(self.admin().object(&format!("lease/{node}"))?)?;
        let config = serde_json::from_value(self.admin().object("sbdconfig/default")?)?;
        let seat = Seat {
            device: protection::device_of(&config).unwrap_or_default(),
            slot: Assignment::read(&lease).context("the node has no slot")?.slot,
        };
        let (boot, bound) = (serde_json::from_value(boot)?, Duration::from_secs(32));
        let stamp = Time(Timestamp::now().as_nanosecond().try_into()?);
        let promise = Promise { node: node.into(), boot, seat, stamp, state, bound };
        report["version"] = 1.into();
        let record = LeaseRecord::new(LeasePromise { promise, device_stamp: None }, witnesses);
        let annotations = json!({LeasePromise::KEY: record.encode(), Report::KEY: report.to_string()});
        let patch = json!({"metadata": {"annotations": annotations}, "spec": {"renewTime": ago(0)}});
        self.admin().merge(&format!("lease/{node}"), patch)
    }

    /// Makes the node's last heartbeat on its Lease look this many seconds old.
    pub fn age_lease(&self, node: &str, age: i64) -> Result<()> {
        self.admin().merge(&format!("lease/{node}"), json!({"spec": {"renewTime": ago(age)}}))
    }

    /// Writes the Lease of the node's kubelet, as if it had been renewed this many seconds ago.
    pub fn renew_kubelet(&self, node: &str, age: i64) -> Result<()> {
        let metadata = json!({"name": node, "namespace": names::KUBELET_LEASES});
        let spec = json!({"leaseDurationSeconds": 40, "renewTime": ago(age)});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
        self.admin().apply(&lease.to_string())
    }

    /// Makes the node's agent and kubelet look as if they had stopped this many seconds ago.
    pub fn fall_silent(&self, node: &str, age: i64) -> Result<()> {
        self.renew_kubelet(node, age)?;
        self.age_lease(node, age)
    }

    /// Applies a merge patch to the status of `kind/name`.
    pub fn patch_status(&self, object: &str, status: Value) -> Result<()> {
        let patch = json!({"status": status}).to_string();
        let arguments =
            ["patch", object, "-n", NAMESPACE, "--subresource=status", "--type=merge", "-p", &patch];
        self.admin().run(&arguments).map(drop)
    }

    /// Creates the remediation `NODE-dead` with a proof, as an observer would.
    pub fn prove_dead(&self, node: &str) -> Result<()> {
        self.admin()
            .request_remediation(format!("{node}-dead"), json!({"nodeName": node, "passive": true}))?;
        self.admin().wait_for_reason(node, "Watching")?;
        let evidence = json!({"kind": "Silence", "bootID": BOOT, "observer": "b", "detail": "silent", "provenAt": ago(0)});
        self.patch_status(&format!("sbr/{node}-dead"), json!({"evidence": evidence}))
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
