//! Scenarios in which an unrelated webhook has stopped answering and fails open, so that every API write
//! succeeds 3 s late.

use std::time::Duration;

use anyhow::{Context, Result};
use sbd_e2e::{Lab, Node, Nodes, StorageMode};
use serde_json::{Value, json};

use crate::support::*;

const SBD_TIMEOUT: Duration = Duration::from_secs(20);

fn delay_every_write(lab: &Lab) -> Result<()> {
    let drop_port =
        "table ip webhook { chain input { type filter hook input priority -10; tcp dport 9443 drop; }; }";
    lab.shell(Node::N3, &format!("nft '{drop_port}'"))?.success()?;
    let host = lab.kubectl().object("node/n3")?;
    let address = host["status"]["addresses"][0]["address"].as_str().context("n3 has no address")?;
    let spared = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", "kube-node-lease"]});
    let webhook = json!({
        "name": "policy.lab.invalid", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "failurePolicy": "Ignore", "timeoutSeconds": 3, "clientConfig": {"url": format!("https://{address}:9443/")},
        "namespaceSelector": {"matchExpressions": [spared]},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["CREATE", "UPDATE"]}],
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "policy"}, "webhooks": [webhook],
    });
    lab.kubectl().apply(&configuration.to_string())
}

/// Makes the nodes depend on their Leases alone for twice the SBD timeout. Then it cuts the power of the node
/// that runs the operator's leader.
fn resets_nobody_and_fails_over(mut spec: Value, storage: StorageMode) -> Result<()> {
    spec["sbdTimeoutSeconds"] = SBD_TIMEOUT.as_secs().into();
    let lab = Lab::with_config(spec)?;
    let victim = node_of(&leader(&lab)?)?;
    let db = workload_on(&lab, victim)?;
    delay_every_write(&lab)?;
    lab.storage(Nodes::All, storage)?;
    nobody_resets_for(&lab, 2 * SBD_TIMEOUT)?;
    lab.storage(Nodes::All, StorageMode::Ok)?;
    wait_until_protected(&lab)?;
    lab.power_off(victim)?;
    db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    lab.finish(&[])
}

#[test]
fn slow_writes_in_a_storage_outage_reset_nobody_and_only_slow_a_failover() -> Result<()> {
    resets_nobody_and_fails_over(json!({}), StorageMode::Hang)
}

#[test]
fn slow_writes_reset_no_diskless_node_and_only_slow_a_failover() -> Result<()> {
    resets_nobody_and_fails_over(json!({"diskless": true}), StorageMode::Ok)
}
