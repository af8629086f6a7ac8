//! The peers' network and keys change under running nodes, and nobody resets.

use anyhow::{Result, ensure};
use sbd_e2e::{ApiAction, Node, Nodes, Witness, condition, product};

use super::{TIMEOUT, diskless_lab};
use crate::support::*;

#[test]
fn a_firewall_is_reported_by_name_resets_nobody_and_does_not_stop_a_failover() -> Result<()> {
    let lab = diskless_lab()?;
    let (kubectl, blocked) = (lab.kubectl(), node_without_leader(&lab)?);
    lab.cut(blocked, Witness::Peers)?;
    kubectl.wait_until(CONFIG, |config| {
        let peers = condition(config, "PeersReady");
        peers["status"] == "False"
            && ["UDP", "8082", blocked.name()].iter().all(|word| message_contains(peers, word))
    })?;
    let preflight = sbdctl(kubectl, "preflight")?.stdout;
    ensure!(preflight.contains("UDP port 8082") && preflight.contains(blocked.name()), "{preflight}");
    kubectl.wait_for_witnesses(blocked, 0, false)?;
    lab.heal(blocked, Witness::Peers)?;
    kubectl.wait_for_peers(false)?;

    lab.cut(Nodes::All, Witness::Peers)?;
    Node::ALL.into_iter().try_for_each(|node| kubectl.wait_for_witnesses(node, 0, false))?;
    let db = workload_on(&lab, blocked)?;
    lab.power_off(blocked)?;
    db.wait_until_moved(0, blocked, WAIT_LIMIT)?;
    lab.finish(&[])
}

#[test]
fn after_every_agent_is_replaced_the_nodes_still_live_through_their_peers() -> Result<()> {
    let lab = diskless_lab()?;
    let (kubectl, daemon_set) = (lab.kubectl(), "daemonset/sbd-agent-default");
    let old_pods = pods(&lab, "sbd-agent")?;
    reconfigure(&lab, serde_json::json!({"logLevel": "debug"}))?;
    sbd_e2e::wait_for("the agents to be replaced", WAIT_LIMIT, || {
        let is_old = |pod: &serde_json::Value| {
            old_pods.iter().any(|old| old["metadata"]["uid"] == pod["metadata"]["uid"])
        };
        Ok((!pods(&lab, "sbd-agent")?.iter().any(is_old)).then_some(()))
    })?;
    kubectl.run(&["rollout", "status", daemon_set, "-n", product::NAMESPACE, "--timeout=150s"])?;
    kubectl.wait_for_peers(false)?;
    lab.api(ApiAction::Stop)?;
    nobody_resets_for(&lab, 3 * TIMEOUT)?;
    lab.finish(&[])
}
