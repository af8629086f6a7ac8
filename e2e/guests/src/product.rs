//! Installs the product for the guest tests, and waits for what it reports. It applies `config/default` to a
//! control plane, and runs the image's operator as a local process.

use std::path::Path;

use anyhow::{Context, Result};
use sbd_e2e::product::{self, NAMESPACE};
use sbd_e2e::{ControlPlane, Kubectl, Process, Watch, append_to, condition, wait_for};
use serde_json::{Value, json};

use crate::agent_pod::AgentPod;
use crate::image::shipped_binary;
use crate::{Storage, TIMEOUT, WAIT_LIMIT};

/// The annotation on a node's Lease in which its agent reports whether it is armed, or why not.
const REPORT_ANNOTATION: &str = "storage-based-remediation.medik8s.io/report";

pub struct Product {
    kubectl: Kubectl,
    remediations: Watch,
    _operator: Process,
}

impl Product {
    pub(crate) fn install(control_plane: &ControlPlane, storage: Storage, logs: &Path) -> Result<Self> {
        let kubectl = control_plane.kubectl().clone();
        let log = logs.join("operator.log");
        let mut command = product::prepare_local_operator(control_plane, &shipped_binary("sbd-operator")?)?;
        // The operator does not open this path. It only copies it into the DaemonSet, for the guests.
        command.arg("--sysrq-path=/proc/sysrq-trigger").stdout(append_to(&log)?);
        // The tests request each remediation themselves, and fence one node many times, so no brake may block
        // them.
        let spec = json!({
            "sbdTimeoutSeconds": TIMEOUT.as_secs(),
            "petIntervalMultiple": 10,
            "automaticRemediation": {"enabled": false},
            "brakes": {"backoff": "1ms", "maxOrdersPerHour": 100, "maxUnhealthy": "100%"},
        });
        product::configure_without_provisioner(
            control_plane,
            if storage == Storage::Nfs { "Filesystem" } else { "Block" },
            spec,
        )?;
        let _operator = Process::spawn(&mut command, &log)?;
        Ok(Self {
            remediations: Watch::start(&kubectl, &["sbdremediation", "-n", NAMESPACE])?,
            kubectl,
            _operator,
        })
    }

    /// Sets these fields of the SBDConfig's spec.
    pub fn configure(&self, spec: &Value) -> Result<()> {
        self.kubectl.merge("sbdconfig/default", json!({"spec": spec}))
    }

    /// Creates the Node and posts its boot id, as a kubelet would. Returns a token for the node's agent.
    pub(crate) fn register(&self, node: &str, boot_id: &str) -> Result<String> {
        let metadata = json!({"name": node, "labels": {"kubernetes.io/os": "linux"}});
        self.kubectl.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}).to_string())?;
        let status =
            json!({"nodeInfo": {"bootID": boot_id}, "conditions": [{"type": "Ready", "status": "True"}]});
        let patch = json!({"status": status}).to_string();
        self.kubectl.run(&["patch", "node", node, "--subresource=status", "-p", &patch])?;
        let request = format!(
            "create token sbd-agent -n {NAMESPACE} --duration=24h --bound-object-kind=Node --bound-object-name={node}"
        );
        Ok(self.kubectl.run(&request.split(' ').collect::<Vec<_>>())?.trim().to_owned())
    }

    pub(crate) fn agent_pod(&self) -> Result<AgentPod> {
        wait_for("the agents' DaemonSet", WAIT_LIMIT, || {
            let daemon_set = self.kubectl.get(&["daemonset/sbd-agent-default", "-n", NAMESPACE])?;
            Ok(Some(AgentPod(daemon_set["spec"]["template"]["spec"].clone())))
        })
    }

    /// Waits until the SBDConfig's status passes `test`, and returns the status.
    pub fn wait_for_status(&self, what: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        let mut last = Value::Null;
        let status = wait_for(what, WAIT_LIMIT, || {
            last = self.kubectl.get(&["sbdconfig/default", "-n", NAMESPACE])?["status"].take();
            Ok(test(&last).then(|| last.clone()))
        });
        status.with_context(|| format!("the SBDConfig's status is {last:#}"))
    }

    /// Waits until the report that a node's agent writes on its Lease passes `test`, and returns the report.
    pub fn wait_for_report(&self, node: &str, what: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        let mut last = Value::Null;
        let report = wait_for(what, WAIT_LIMIT, || {
            let lease = self.kubectl.get(&["lease", node, "-n", NAMESPACE])?;
            last = serde_json::from_str(
                lease["metadata"]["annotations"][REPORT_ANNOTATION].as_str().unwrap_or("null"),
            )?;
            Ok(test(&last).then(|| last.clone()))
        });
        report.with_context(|| format!("{node} reports {last:#}"))
    }

    /// Creates a remediation called `name` for the node.
    pub fn fence(&self, node: &str, name: &str) -> Result<()> {
        self.kubectl.request_remediation(name, json!({"nodeName": node}))
    }

    /// Waits for the condition `FencingSucceeded`. Returns the Unix time at which it appeared, and the
    /// evidence.
    pub fn wait_for_proof(&self, name: &str) -> Result<(f64, Value)> {
        let has_proof = |remediation: &Value| condition(remediation, "FencingSucceeded")["status"] == "True";
        let (time, mut remediation) =
            self.remediations.wait_for_first(name, "FencingSucceeded", has_proof)?;
        Ok((time, remediation["status"]["evidence"].take()))
    }

    /// Waits for a field of the remediation's status, and returns the Unix time at which it appeared.
    pub fn wait_for_field(&self, name: &str, field: &str) -> Result<f64> {
        let has_field = |remediation: &Value| !remediation["status"][field].is_null();
        let (time, _) = self.remediations.wait_for_first(name, field, has_field)?;
        Ok(time)
    }

    /// Returns the product's objects as YAML, for the logs.
    pub(crate) fn dump(&self) -> Result<String> {
        let kinds = "sbdconfig,sbdremediation,leases,nodes";
        self.kubectl.run(&["get", kinds, "-n", NAMESPACE, "--output=yaml", "--request-timeout=3s"])
    }
}
