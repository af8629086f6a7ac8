use std::time::Duration;

use anyhow::Context;

use super::*;

#[test]
fn each_fault_gives_a_clear_status_and_no_release() -> Result<()> {
    let (lab, image) = wired_lab()?;
    power_only(&lab, ipmi(&image))?;
    wait_until_protected(&lab)?;
    reconfigure(&lab, json!({"automaticRemediation": {"enabled": false}}))?;
    let (kubectl, victim, leader) = (lab.kubectl(), follower(&lab)?, node_of(&leader(&lab)?)?);
    let bystander =
        Node::ALL.into_iter().find(|it| ![leader, victim].contains(it)).context("no third node")?;
    let (_db, uid) = (workload_on(&lab, victim)?, pod_uid(&lab)?);
    let at_port = |port: u16| json!({victim.name(): {"parameters": {"ipport": port.to_string()}}});
    let change = |change: Value| {
        let mut fencing = ipmi(&image);
        (fencing["attempts"], fencing["nodes"]) = (1.into(), at_port(bmc::ipmi_port(victim)));
        change.as_object().into_iter().flatten().for_each(|(key, value)| fencing[key] = value.clone());
        power_only(&lab, fencing)?;
        kubectl.wait_until(CONFIG, |it| it["status"]["observedGeneration"] == it["metadata"]["generation"])
    };
    let ends = |reason: &str, words: &str| -> Result<Value> {
        kubectl.request(victim, json!({}))?;
        let status = kubectl.wait_for_reason(victim, reason)?;
        ensure!(says(&status, words) && status["evidence"].is_null(), "{status}");
        nothing_is_released_for(&lab, victim, &uid, Duration::ZERO)?;
        kubectl.run(&["delete", "sbr", victim.name(), "-n", NAMESPACE]).map(|_| status)
    };

    // While it is cut off, no kubelet would object to a release.
    lab.cut(victim, Witness::Api)?;
    change(json!({"agent": "fence_nothing", "attempts": 2}))?;
    ensure!(ends("PowerFailed", "has no agent fence_nothing")?["power"]["attempts"] == 2);
    change(json!({"secretName": "absent"}))?;
    ends("PowerFailed", "the Secret absent is missing")?;
    change(json!({"nodes": at_port(9), "timeout": "2s"}))?;
    ends("PowerFailed", "did not finish within 2s")?;
    change(json!({}))?;
    set_password(&lab, "wr0ng")?;
    ends("PowerFailed", "could not turn the power off")?;
    set_password(&lab, &format!("{}\naction=reboot", bmc::PASSWORD))?;
    ends("PowerFailed", "password holds a newline")?;
    set_password(&lab, bmc::PASSWORD)?;

    // The agent exits with 0 while the victim's power stays on, since it has another machine's BMC.
    kubectl.run(&["cordon", bystander.name()])?;
    lab.heal(victim, Witness::Api)?;
    let renewal =
        || kubectl.read(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{victim}"));
    let last = renewal()?;
    sbd_e2e::wait_for("its kubelet to renew", PATIENCE, || Ok((renewal()? != last).then_some(())))?;
    let miswired = json!({"nodes": at_port(bmc::ipmi_port(bystander)), "checkInterval": "5s"});
    change(json!({"nodes": miswired["nodes"]}))?;
    ends("PowerFailed", "its kubelet kept running")?;
    change(miswired)?;
    kubectl.wait_until(CONFIG, |it| it["status"]["unprotected"].to_string().contains("another machine"))?;
    ends("NotArmed", "another machine")?;
    lab.shell(victim, "true")?.success()?;
    lab.finish(&[])
}
