//! Reads and waits for the product's resources: SBDConfigs, remediations, Leases and Nodes.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sbd_protocol::WitnessSet;
use serde_json::{Value, json};

use crate::product::{API_VERSION, NAMESPACE};
use crate::{Kubectl, Node, wait_for};

/// Long enough for Kubernetes to notice a silent node, and then for any one step of a remediation.
pub(crate) const WAIT_LIMIT: Duration = Duration::from_secs(150);

/// Returns the object's status condition of the type `kind`, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Parses a timestamp from the API into seconds since the Unix epoch, like [`unix_time`](crate::unix_time).
pub fn parse_unix_time(time: &Value) -> Result<f64> {
    let time: jiff::Timestamp = time.as_str().context("the time is not set")?.parse()?;
    Ok(time.as_duration().as_secs_f64())
}

impl Kubectl {
    /// Creates a remediation in the product's namespace.
    pub fn request_remediation(&self, name: impl Display, spec: Value) -> Result<()> {
        let metadata = json!({"name": name.to_string(), "namespace": NAMESPACE});
        let kind = "StorageBasedRemediation";
        self.apply(
            &json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}).to_string(),
        )
    }

    /// Applies a merge patch to `kind/name`. A namespaced object must be in the product's namespace.
    pub fn merge(&self, object: &str, patch: Value) -> Result<()> {
        self.run(&["patch", object, "-n", NAMESPACE, "--type=merge", "-p", &patch.to_string()]).map(drop)
    }

    /// Reads `kind/name`. A namespaced object must be in the product's namespace.
    pub fn object(&self, object: &str) -> Result<Value> {
        // The kinds that tests poll are read through the proxy, which is cheap. Any other kind runs kubectl.
        let (group, plural, name) = match object.split_once('/') {
            Some(("node", name)) => return self.read(&format!("/api/v1/nodes/{name}")),
            Some(("lease", name)) => ("coordination.k8s.io/v1", "leases", name),
            Some(("sbdconfig", name)) => (API_VERSION, "sbdconfigs", name),
            Some(("sbr", name)) => (API_VERSION, "storagebasedremediations", name),
            _ => return self.get(&[object, "-n", NAMESPACE]),
        };
        self.read(&format!("/apis/{group}/namespaces/{NAMESPACE}/{plural}/{name}"))
    }

    /// Lists the remediations in all namespaces.
    pub fn remediations(&self) -> Result<Vec<Value>> {
        Ok(self.read(&format!("/apis/{API_VERSION}/storagebasedremediations"))?["items"]
            .as_array()
            .cloned()
            .unwrap_or_default())
    }

    /// Returns the newest remediation for a node.
    pub fn remediation(&self, node: impl Display) -> Result<Value> {
        let of_node = self
            .remediations()?
            .into_iter()
            .filter(|remediation| remediation["status"]["nodeName"] == node.to_string());
        let newest =
            of_node.max_by_key(|remediation| remediation["metadata"]["creationTimestamp"].to_string());
        newest.with_context(|| format!("{node} has no remediation"))
    }

    /// Waits until the status of a node's newest remediation satisfies `predicate`, and returns that status.
    pub fn wait_for_remediation(
        &self,
        node: impl Display,
        predicate: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        wait_for(&format!("the remediation of {node}"), WAIT_LIMIT, || {
            let status = self.remediation(&node)?["status"].take();
            ensure!(predicate(&status), "its reason is {}: {}", status["reason"], status["message"]);
            Ok(Some(status))
        })
    }

    /// Waits until a node's newest remediation has this `status.reason`, and returns its status.
    pub fn wait_for_reason(&self, node: impl Display, reason: &str) -> Result<Value> {
        self.wait_for_remediation(node, |status| status["reason"] == reason)
            .context(format!("the remediation never had the reason {reason}"))
    }

    /// Waits until an [`object`](Self::object) satisfies `predicate`, and returns the object.
    pub fn wait_until(&self, object: &str, predicate: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(object, WAIT_LIMIT, || {
            let found = self.object(object)?;
            ensure!(
                predicate(&found),
                "its labels are {}, and its status is {}",
                found["metadata"]["labels"],
                found["status"]
            );
            Ok(Some(found))
        })
    }

    /// Waits until the condition `kind` of an SBDConfig's current generation has `reason`, and returns the
    /// condition's message.
    pub fn wait_for_config(&self, name: &str, kind: &str, reason: &str) -> Result<String> {
        let predicate = |config: &Value| {
            config["status"]["observedGeneration"] == config["metadata"]["generation"]
                && condition(config, kind)["reason"] == reason
        };
        let config = self
            .wait_until(&format!("sbdconfig/{name}"), predicate)
            .context(format!("the condition {kind} never had the reason {reason}"))?;
        Ok(condition(&config, kind)["message"].as_str().unwrap_or_default().into())
    }

    /// Returns the witnesses that a node's promise names.
    pub fn witnesses(&self, node: Node) -> Result<WitnessSet> {
        let lease = serde_json::from_value(self.object(&format!("lease/{node}"))?)?;
        Ok(sbd_api::peers::read_promise(&lease).context("the Lease has no promise")?.witnesses)
    }

    /// Waits until a node's promise names this many peers, and does or does not drop the SBD device.
    pub fn wait_for_witnesses(&self, node: Node, peers: usize, drops_device: bool) -> Result<()> {
        wait_for(&format!("{node} to name {peers} peers"), WAIT_LIMIT, || {
            let set = self.witnesses(node)?;
            ensure!((set.peers.len(), set.drops_device) == (peers, drops_device), "it names {set:?}");
            Ok(Some(()))
        })
    }

    /// Waits until each of the lab's nodes names the current boots of all three as its peers.
    pub fn wait_for_peers(&self, drops_device: bool) -> Result<()> {
        wait_for("every node to name all the peers", WAIT_LIMIT, || {
            let boot_of =
                |node| Ok(self.object(&format!("node/{node}"))?["status"]["nodeInfo"]["bootID"].take());
            let boots = Node::ALL.map(boot_of).into_iter().collect::<Result<Vec<Value>>>()?;
            for node in Node::ALL {
                let set = self.witnesses(node)?;
                let named: Vec<Value> = set.peers.iter().map(|peer| peer.boot.to_string().into()).collect();
                ensure!(named == boots && set.drops_device == drops_device, "{node} names {set:?}");
            }
            Ok(Some(()))
        })
    }

    /// Returns the operator's pod that holds the leader Lease.
    pub fn leader(&self) -> Result<Value> {
        let lease = self.object("lease/sbd-operator-leader")?;
        let holder = lease["spec"]["holderIdentity"].as_str().and_then(|identity| identity.split_once('_'));
        let (pod, _suffix) = holder.context("no operator holds the leader Lease")?;
        self.object(&format!("pod/{pod}"))
    }

    /// Whether a Node has the out-of-service taint, which frees its volumes.
    pub fn is_out_of_service(&self, node: impl Display) -> Result<bool> {
        let node = self.object(&format!("node/{node}"))?;
        let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
        Ok(taints.any(|taint| taint["key"] == "node.kubernetes.io/out-of-service"))
    }
}
