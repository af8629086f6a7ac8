//! Checks the order in which a release deletes the pods of a node.

use anyhow::{Result, ensure};
use sbd_e2e::{Watch, wait_for};
use serde_json::{Value, json};

use crate::fixture::*;

/// More pods than a release deletes at once.
const OTHER_PODS: usize = 60;

/// Binds many pods to the node, and then one with a volume, whose name sorts last. Returns that name.
fn add_pods(node: &Node) -> Result<String> {
    let pod = |name: &str, volumes: Value| {
        let spec = json!({
            "nodeName": node.0, "automountServiceAccountToken": false, "volumes": volumes,
            "containers": [{"name": "main", "image": "none"}],
        });
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default"}, "spec": spec})
    };
    let (stateful, claim) = (format!("{}-with-volume", node.0), json!({"claimName": "data"}));
    let others = (0..OTHER_PODS).map(|number| pod(&format!("{}-{number}", node.0), json!([])));
    apply_all(
        kubectl(),
        others.chain([pod(&stateful, json!([{"name": "data", "persistentVolumeClaim": claim}]))]),
    )?;
    Ok(stateful)
}

/// Proves the node dead, and returns the names of the first `count` of its pods to go, in that order.
fn release(node: &Node, count: usize) -> Result<Vec<Value>> {
    let on_the_node = format!("--field-selector=spec.nodeName={}", node.0);
    let pods = Watch::start(kubectl(), &["pods", "-n", "default", &on_the_node, "--output-watch-events"])?;
    wait_for("the watch to begin", WAIT_LIMIT, || Ok((pods.versions().len() > OTHER_PODS).then_some(())))?;
    node.stop_kubelet();
    kubectl().request_remediation(&node.0, json!({"passive": true}))?;
    node.write_proof(&node.0)?;
    wait_for("the pods to go", WAIT_LIMIT, || {
        let deleted = pods.versions().into_iter().filter(|(_, event)| event["type"] == "DELETED");
        let names: Vec<_> =
            deleted.map(|(_, mut event)| event["object"]["metadata"]["name"].take()).collect();
        Ok((names.len() == count).then_some(names))
    })
}

#[test]
fn a_pod_with_a_volume_is_gone_before_most_of_the_others() -> Result<()> {
    let [node, _] = reserved_nodes("order", json!({}))?;
    let stateful = add_pods(&node)?;
    let order = release(&node, OTHER_PODS + 1)?;
    ensure!(order[..OTHER_PODS / 2].contains(&stateful.into()), "{order:?}");
    kubectl().wait_for_reason(&node.0, "Released").map(drop)
}

#[test]
fn a_pod_with_a_volume_that_cannot_be_deleted_holds_up_none_of_the_less_urgent_ones() -> Result<()> {
    let [node, _] = reserved_nodes("order-refused", json!({}))?;
    let stateful = add_pods(&node)?;
    let guard = refuse("", "pods", &stateful, "DELETE", &["delete", "pod", &stateful, "-n", "default"])?;
    ensure!(!release(&node, OTHER_PODS)?.contains(&stateful.into()));
    drop(guard);
    kubectl().wait_for_reason(&node.0, "Released").map(drop)
}
