//! Checks that a kubelet can still stop a wrong release when it renews its Lease every 30 s, and not the
//! usual 10 s.

use anyhow::{Result, ensure};
use sbd_e2e::{KubeletAction, WatchdogMode, wait_for};
use serde_json::json;

use crate::support::*;

#[test]
fn a_kubelet_with_a_long_lease_still_vetoes_a_confirmation_and_outlives_a_false_proof() -> Result<()> {
    let lab = short_timeout_lab(json!({}))?;
    let (kubectl, victim) = (lab.kubectl(), node_without_leader(&lab)?);
    let (_db, uid) = (workload_on(&lab, victim)?, pod_uid(&lab)?);
    lab.kubelet(victim, KubeletAction::Stop)?;
    lab.shell(victim, r#"sed -i 's/^{/{"nodeLeaseDurationSeconds":120,/' /etc/kubelet.json"#)?.success()?;
    kubectl.run(&["delete", "lease", victim.name(), "-n", "kube-node-lease"])?;
    lab.kubelet(victim, KubeletAction::Start)?;
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{victim}");
    wait_for("the longer Lease", WAIT_LIMIT, || {
        Ok((kubectl.read(&lease)?["spec"]["leaseDurationSeconds"] == 120).then_some(()))
    })?;

    let boot = kubectl.object(&format!("node/{victim}"))?["status"]["nodeInfo"]["bootID"].take();
    kubectl.request_remediation(victim, json!({"passive": true, "confirmPoweredOff": boot}))?;
    let status = kubectl.wait_for_remediation(victim, |status| {
        status["vetoedAt"].is_string() || status["releasedAt"].is_string()
    })?;
    ensure!(status["releasedAt"].is_null(), "{status}");

    lab.watchdog(victim, WatchdogMode::Broken)?;
    with_agent(&lab, victim, "kill -STOP $agent")?;
    kubectl.wait_for_reason(victim, "Outlived")?;
    ensure!(pod_uid(&lab)? == uid && !kubectl.is_out_of_service(victim)?);
    lab.finish(&[])
}
