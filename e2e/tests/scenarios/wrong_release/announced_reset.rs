//! Checks the release that does not wait for the kubelet's Lease, because the node has announced its reset.

use anyhow::{Result, ensure};
use sbd_api::lease::{Annotation, ResetNotice};
use sbd_e2e::{Lab, Node, Watch, WatchdogMode, parse_unix_time, product, wait_for};
use sbd_protocol::record;
use sbd_protocol::remediation::MIN_KUBELET_WAIT;
use serde_json::{Value, json};

use crate::support::*;

fn is_announced(lease: &Value) -> bool {
    let report = lease["metadata"]["annotations"][ResetNotice::KEY].as_str().unwrap_or_default();
    record::decode::<ResetNotice>(report).is_ok_and(|notice| notice.is_resetting)
}

fn last_renewal(lab: &Lab, node: Node) -> Result<f64> {
    let lease = lab.kubectl().get(&["lease", node.name(), "-n", "kube-node-lease"])?;
    parse_unix_time(&lease["spec"]["renewTime"])
}

/// Asks for the node's reset just after its kubelet has renewed its Lease, so that the next renewal is far off.
fn fence_after_a_renewal(lab: &Lab, node: Node) -> Result<()> {
    let before = last_renewal(lab, node)?;
    wait_for("a renewal", WAIT_LIMIT, || Ok((last_renewal(lab, node)? > before).then_some(())))?;
    lab.kubectl().request_remediation(node, json!({}))
}

#[test]
fn a_node_that_resets_as_it_announced_is_released_before_its_kubelet_is_missed() -> Result<()> {
    let lab = Lab::start()?;
    let victim = node_without_leader(&lab)?;
    let db = workload_on(&lab, victim)?;
    fence_after_a_renewal(&lab, victim)?;
    let status = lab.kubectl().wait_for_reason(victim, "Released")?;
    let waited = parse_unix_time(&status["releasedAt"])? - last_renewal(&lab, victim)?;
    ensure!(
        waited < MIN_KUBELET_WAIT.as_secs_f64(),
        "it was released {waited} s after the last renewal: {status}"
    );
    db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    lab.finish(&[victim])
}

#[test]
fn a_node_that_fails_to_reset_withdraws_its_announcement_and_keeps_its_pods() -> Result<()> {
    let lab = Lab::start()?;
    let (kubectl, victim) = (lab.kubectl(), node_without_leader(&lab)?);
    let (_db, uid) = (workload_on(&lab, victim)?, pod_uid(&lab)?);
    let leases = Watch::start(kubectl, &["leases", "-n", product::NAMESPACE])?;
    leases.wait_for_first(victim.name(), "the watch to begin", |_| true)?;
    lab.watchdog(victim, WatchdogMode::Broken)?;
    fence_after_a_renewal(&lab, victim)?;
    kubectl.wait_for_remediation(victim, |status| status["proofDisputedAt"].is_string())?;
    ensure!(pod_uid(&lab)? == uid && !kubectl.is_out_of_service(victim)?);
    let notices: Vec<_> =
        leases.versions_of(victim.name()).iter().map(|(_, lease)| is_announced(lease)).collect();
    ensure!(notices.contains(&true) && notices.last() == Some(&false), "{notices:?}");
    lab.finish(&[])
}
