//! `sbdctl preflight` tries the peers' port before any node is armed.

use anyhow::{Result, ensure};
use sbd_e2e::product::{self, NAMESPACE};
use sbd_e2e::{Lab, Node, Witness};
use serde_json::Value;

use crate::support::*;

/// Runs a trial with these flags, and returns each node's result.
fn trial(lab: &Lab, flags: &str) -> Result<Vec<Value>> {
    let output = sbdctl(lab.kubectl(), &format!("preflight {flags} --timeout=4m -o json"))?;
    println!("{}{}", output.stdout, output.stderr);
    Ok(serde_json::from_value(serde_json::from_str::<Value>(&output.stdout)?["nodes"].take())?)
}

#[test]
fn a_trial_finds_the_peers_port_open_and_then_names_a_node_that_blocks_it() -> Result<()> {
    let lab = Lab::bare()?;
    product::install(&lab)?;
    let kubectl = lab.kubectl();
    kubectl.run(&["rollout", "status", "deployment/sbd-operator", "-n", NAMESPACE, "--timeout=150s"])?;
    let open = trial(&lab, "--diskless")?;
    ensure!(open.len() == 3 && open.iter().all(|node| node["passed"] == true && node["peerPort"] == "Open"));
    sbd_e2e::wait_for("the trial's agents to stop", WAIT_LIMIT, || {
        Ok(pods(&lab, "sbd-agent")?.is_empty().then_some(()))
    })?;

    lab.cut(Node::N3, Witness::Peers)?;
    let blocked = trial(&lab, "--storage-class=shared --peers")?;
    ensure!(
        blocked.len() == 3
            && blocked.iter().all(|node| node["passed"] == false && node["peerPort"] == "Blocked")
    );
    for (node, peers) in blocked.iter().zip(["n3", "n3", "n1, n2"]) {
        ensure!(
            node["remedy"].to_string().contains(&format!("no answer from {peers} on UDP port 8082")),
            "{node}"
        );
    }
    lab.finish(&[])
}
