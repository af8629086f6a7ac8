//! Checks which peers the operator offers, and what it says about nodes that have or lack them.

use std::time::Duration;

use anyhow::{Result, ensure};
use sbd_api::lease::{DeviceState, Finding};
use sbd_api::peers::Unproven;
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::{condition, holds_for, wait_for};
use sbd_protocol::observer::NoProofReason;
use sbd_protocol::{DeviceId, WitnessSet};
use serde_json::{Value, json};

use crate::fake_agents::{Agents, boot_of, wait_for_message};
use crate::fixture::*;

fn offered(config: &Value) -> Vec<&str> {
    config["status"]["peers"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|peer| peer["node"].as_str())
        .collect()
}

fn wait_for_offer(config: &str, nodes: &[&Node]) -> Result<Value> {
    let names: Vec<_> = nodes.iter().map(|node| &node.0).collect();
    kubectl().wait_until(&format!("sbdconfig/{config}"), |config| offered(config) == names)
}

/// Starts three nodes that rely on each other as peers.
fn three_with_peers(name: &str) -> Result<([Node; 3], Agents)> {
    let (nodes, agents) = Agents::create(name, json!({}))?;
    let agents = agents.run(|_, _| {})?;
    wait_for_offer(name, &nodes.each_ref())?;
    agents.name_peers()?;
    wait_for_message(name, "PeersReady", "PeersInUse", "3 of 3 nodes")?;
    Ok((nodes, agents))
}

#[test]
fn peers_are_offered_only_while_no_agent_of_the_first_release_runs() -> Result<()> {
    let ([a, b, c], agents) = Agents::create("mixed", json!({}))?;
    let agents = agents.run(|number, agent| drop(agent.peers.take_if(|_| number == 2)))?;
    ensure!(offered(&wait_for_message("mixed", "PeersReady", "OldAgent", "runs on mixed-2")?).is_empty());

    agents.edit_one(2, |agent| agent.peers().address = Some(agent.peer.address))?;
    let config = wait_for_offer("mixed", &[&a, &b, &c])?;
    let expected = json!({"node": c.0, "bootID": boot_of(2), "address": "127.0.0.3:8082"});
    ensure!(config["status"]["peers"][2] == expected, "{config}");
    ensure!(condition(&config, "PeersReady")["reason"] == "ConnectingToPeers", "{config}");

    agents.edit_one(0, |agent| agent.peers = None)?;
    ensure!(offered(&wait_for_message("mixed", "PeersReady", "OldAgent", "runs on mixed-0")?).is_empty());
    // An old agent on a node that has died holds nothing up.
    agents.edit_one(0, |agent| agent.is_silent = true)?;
    wait_for_offer("mixed", &[&b, &c]).map(drop)
}

#[test]
fn no_peers_are_offered_until_the_operators_pods_have_one_image() -> Result<()> {
    let ([a, b], agents) = Agents::create("rollout", json!({}))?;
    let pod = |image: &str| {
        let labels = json!({"app.kubernetes.io/name": "sbd-operator"});
        let metadata = json!({"name": format!("operator-{image}"), "namespace": NAMESPACE, "labels": labels});
        let spec = json!({"nodeName": a.0, "containers": [{"name": "operator", "image": image}]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    };
    apply_all(kubectl(), [pod("old"), pod("new")])?;
    wait_for_message("rollout", "PeersReady", "OperatorRollingOut", "the same image")?;
    let _agents = agents.run(|_, _| {})?;
    let config = wait_for_message("rollout", "Ready", "Protected", "but no node gets peers");
    kubectl().run(&["delete", "pod/operator-old", "-n", NAMESPACE, "--force", "--grace-period=0"])?;
    ensure!(offered(&config?).is_empty());
    wait_for_offer("rollout", &[&a, &b]).map(drop)
}

#[test]
fn ten_nodes_get_five_peers_and_go_back_to_three_observers_without_them() -> Result<()> {
    let (_, agents) = Agents::create::<10>("ten", json!({}))?;
    let _agents = agents.run(|_, _| {})?;
    let config = kubectl().wait_until("sbdconfig/ten", |config| offered(config).len() == 5)?;
    ensure!(config["status"]["observers"] == json!(offered(&config)), "{config}");
    kubectl().merge("sbdconfig/ten", json!({"spec": {"peerWitness": false}}))?;
    let has_three = |config: &Value| config["status"]["observers"].as_array().map(Vec::len) == Some(3);
    ensure!(offered(&kubectl().wait_until("sbdconfig/ten", has_three)?).is_empty());
    Ok(())
}

#[test]
fn turning_peers_off_replaces_no_pod_and_names_the_nodes_that_still_rely_on_them() -> Result<()> {
    let (_, agents) = three_with_peers("leave")?;
    let template = || anyhow::Ok(kubectl().object("daemonset/sbd-agent-leave")?["spec"]["template"].take());
    let before = template()?;
    kubectl().merge("sbdconfig/leave", json!({"spec": {"peerWitness": false}}))?;
    agents.edit(|number, agent| agent.witnesses.peers.retain(|_| number == 1))?;
    let config = wait_for_message("leave", "PeersReady", "LeavingPeers", "a witness of leave-1")?;
    ensure!(offered(&config).is_empty() && template()? == before, "{config}");
    agents.edit_one(1, |agent| agent.witnesses = WitnessSet::default())?;
    let config =
        kubectl().wait_until("sbdconfig/leave", |config| condition(config, "PeersReady").is_null())?;
    ensure!(condition(&config, "PeerKeyReady").is_null() && config["status"]["nodesWithPeers"].is_null());
    Ok(())
}

#[test]
fn a_peer_stays_while_it_has_lost_only_the_api_or_its_agent_restarts_and_goes_when_it_is_dead() -> Result<()>
{
    let ([a, b, _], agents) = three_with_peers("stable")?;
    agents.edit_one(1, |agent| agent.peers().address = None)?;
    agents.edit_one(2, |agent| agent.is_silent = true)?;
    // This is longer than the operator waits for a heartbeat.
    holds_for("all three peers are offered", Duration::from_secs(45), || {
        let config = kubectl().object("sbdconfig/stable")?;
        ensure!(offered(&config).len() == 3, "{config}");
        Ok(())
    })?;
    let dead = (agents.slot(2)?, Finding::Dead(boot_of(2)));
    agents.edit_one(0, |agent| agent.report.findings = Some([dead].into()))?;
    wait_for_offer("stable", &[&a, &b]).map(drop)
}

#[test]
fn a_blocked_port_and_a_missing_key_are_reported_by_name_and_leave_the_config_ready() -> Result<()> {
    let ([a, _, c], agents) = three_with_peers("blocked")?;
    agents.edit(|number, agent| {
        if number == 1 {
            agent.witnesses = WitnessSet::default();
            agent.peers().unanswered = vec![a.0.clone(), c.0.clone()];
        }
    })?;
    let words = "blocked-1 gets no answer from blocked-0, blocked-2 on UDP port 8082: open it";
    let config = wait_for_message("blocked", "PeersReady", "PeersUnanswered", words)?;
    let (status, ready) = (&config["status"], condition(&config, "Ready"));
    ensure!(status["peerProblems"][0]["node"] == "blocked-1" && status["nodesWithPeers"] == 2, "{status}");
    ensure!(ready["status"] == "True" && ready["message"].to_string().contains(words), "{ready}");

    agents.edit_one(2, |agent| agent.peers().problem = Some("the agent has no key".into()))?;
    let words = "on blocked-2, the agent has no key. See status.peerProblems for blocked-1";
    wait_for_message("blocked", "PeersReady", "NoPeerKey", words).map(drop)
}

#[test]
fn a_node_is_not_protected_while_its_peers_cannot_reach_each_other() -> Result<()> {
    let ([a, _, c], agents) = three_with_peers("peers-apart")?;
    agents.edit_one(0, |agent| agent.peers().unanswered = vec![c.0.clone()])?;
    agents.edit_one(2, |agent| agent.peers().unanswered = vec![a.0.clone()])?;
    let words = "peers-apart-1: no observer reaches enough of its peers, and peers-apart-0 gets no answer from peers-apart-2";
    let config = wait_for_message("peers-apart", "Ready", "PeersUnreachable", words)?;
    ensure!(config["status"]["protected"] == "2/3", "{config}");
    Ok(())
}

#[test]
fn a_remediation_says_how_the_peers_hold_up_its_proof() -> Result<()> {
    let ([a, b, c], agents) = three_with_peers("unproven")?;
    agents.edit_one(1, |agent| agent.is_silent = true)?;
    kubectl().request_remediation("unproven", json!({"nodeName": b.0, "passive": true}))?;
    kubectl().wait_for_reason(&b.0, "Watching")?;
    let message_after = |unanswered: Vec<String>, words: &str| {
        let unproven = Unproven { boot: boot_of(1), unanswered };
        agents.edit_one(0, |agent| agent.peers().unproven = [(b.0.clone(), unproven.clone())].into())?;
        let status =
            kubectl().wait_for_remediation(&b.0, |status| status["message"].to_string().contains(words))?;
        anyhow::Ok(status["message"].to_string())
    };
    let heard = message_after(vec![], "unproven-1 is cut off from the API, but its peers still hear it")?;
    ensure!(heard.contains("sbdctl fence unproven-1") && !heard.contains("confirm"), "{heard}");
    let words = "unproven-1 cannot be proven dead because its peers unproven-0 and unproven-2 do not answer";
    let unanswered = message_after(vec![a.0, c.0], words)?;
    ensure!(unanswered.contains("sbdctl confirm unproven-1"), "{unanswered}");
    wait_for_message("unproven", "Ready", "PeersUnreachable", "unproven-1: it is silent").map(drop)
}

#[test]
fn a_storage_outage_changes_no_peer_and_leaves_the_nodes_that_dropped_the_device_protected() -> Result<()> {
    let (metadata, size) = (json!({"name": "outage", "namespace": NAMESPACE}), json!({"storage": "1Gi"}));
    let volume = json!({"accessModes": ["ReadWriteMany"], "capacity": size, "hostPath": {"path": "/none"}});
    let claim =
        json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": size}, "volumeName": "outage"});
    apply_all(
        kubectl(),
        [
            json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "outage"}, "spec": volume}),
            json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim}),
        ],
    )?;
    let ([a, b, c], agents) = Agents::create("outage", json!({"sharedStoragePVC": "outage"}))?;
    let device: DeviceId = wait_for("the device's UUID", WAIT_LIMIT, || {
        Ok(kubectl().object("sbdconfig/outage")?["status"]["deviceUUID"]
            .as_str()
            .map(str::parse)
            .transpose()?)
    })?;
    let agents = agents.run(|_, agent| agent.seat.device = device)?;
    agents.name_peers()?;
    let before = wait_for_offer("outage", &[&a, &b, &c])?;

    let unread = (agents.slot(2)?, Finding::Unprovable(NoProofReason::SlotUnread));
    agents.edit(|number, agent| {
        (agent.report.device, agent.witnesses.drops_device) = (DeviceState::Failing, number != 2);
        agent.report.findings = (number != 2).then(|| [unread].into());
    })?;
    let words = "outage-2: no observer on another node can reach both the SBD device and the API";
    let config = wait_for_message("outage", "Ready", "NoObserver", words)?;
    ensure!(config["status"]["protected"] == "2/3", "{config}");

    agents
        .edit(|_, agent| (agent.witnesses.drops_device, agent.report.findings) = (true, Some([].into())))?;
    let config =
        wait_for_message("outage", "Ready", "Protected", "every node is protected, but on outage-0")?;
    ensure!(condition(&config, "SharedStorageReady")["reason"] == "DeviceFailing", "{config}");
    ensure!(config["status"]["peers"] == before["status"]["peers"], "{config}");
    Ok(())
}
