//! Checks that each wrong power fencing setting gives a clear status, and never releases the node.

use std::time::Duration;

use anyhow::Context;

use super::*;

#[test]
fn each_fault_gives_a_clear_status_and_no_release() -> Result<()> {
    let (lab, image) = lab_with_bmcs()?;
    configure_power_only(&lab, ipmi(&image))?;
    wait_until_protected(&lab)?;
    reconfigure(&lab, json!({"automaticRemediation": {"enabled": false}}))?;
    let (kubectl, victim, leader) = (lab.kubectl(), node_without_leader(&lab)?, node_of(&leader(&lab)?)?);
    let bystander =
        Node::ALL.into_iter().find(|node| ![leader, victim].contains(node)).context("no third node")?;
    let (_db, uid) = (workload_on(&lab, victim)?, pod_uid(&lab)?);
    let at_port = |port: u16| json!({victim.name(): {"parameters": {"ipport": port.to_string()}}});
    let change = |change: Value| {
        let mut fencing = ipmi(&image);
        (fencing["attempts"], fencing["nodes"]) = (1.into(), at_port(bmc::ipmi_port(victim)));
        change.as_object().into_iter().flatten().for_each(|(key, value)| fencing[key] = value.clone());
        configure_power_only(&lab, fencing)?;
        kubectl.wait_until(CONFIG, |config| {
            config["status"]["observedGeneration"] == config["metadata"]["generation"]
        })
    };
    let expect_failure = |reason: &str, words: &str| -> Result<Value> {
        kubectl.request_remediation(victim, json!({}))?;
        let status = kubectl.wait_for_reason(victim, reason)?;
        ensure!(message_contains(&status, words) && status["evidence"].is_null(), "{status}");
        nothing_is_released_for(&lab, victim, &uid, Duration::ZERO)?;
        kubectl.run(&["delete", "sbr", victim.name(), "-n", NAMESPACE]).map(|_| status)
    };

    // Cut the victim off from the API, so that its kubelet's renewals cannot hide a wrong release by vetoing
    // it.
    lab.cut(victim, Witness::Api)?;
    change(json!({"agent": "fence_nothing", "attempts": 2}))?;
    ensure!(expect_failure("PowerFailed", "has no agent fence_nothing")?["power"]["attempts"] == 2);
    change(json!({"secretName": "absent"}))?;
    expect_failure("PowerFailed", "the Secret absent is missing")?;
    change(json!({"nodes": at_port(9), "timeout": "2s"}))?;
    expect_failure("PowerFailed", "did not finish within 2s")?;
    change(json!({}))?;
    set_password(&lab, "wr0ng")?;
    expect_failure("PowerFailed", "could not turn the power off")?;
    set_password(&lab, &format!("{}\naction=reboot", bmc::PASSWORD))?;
    expect_failure("PowerFailed", "password holds a newline")?;
    set_password(&lab, bmc::PASSWORD)?;

    // Give the victim another machine's BMC. The fence agent then exits with 0 while the victim's power stays
    // on.
    kubectl.run(&["cordon", bystander.name()])?;
    lab.heal(victim, Witness::Api)?;
    let renewal =
        || kubectl.read(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{victim}"));
    let last = renewal()?;
    sbd_e2e::wait_for("its kubelet to renew", WAIT_LIMIT, || Ok((renewal()? != last).then_some(())))?;
    let miswired = json!({"nodes": at_port(bmc::ipmi_port(bystander)), "checkInterval": "5s"});
    change(json!({"nodes": miswired["nodes"]}))?;
    expect_failure("PowerFailed", "its kubelet kept running")?;
    change(miswired)?;
    kubectl.wait_until(CONFIG, |config| {
        config["status"]["unprotected"].to_string().contains("another machine")
    })?;
    expect_failure("NotArmed", "another machine")?;
    lab.shell(victim, "true")?.success()?;
    lab.finish(&[])
}
