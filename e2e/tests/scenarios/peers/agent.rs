//! The agent's UDP sockets on a real node.

use anyhow::{Result, ensure};
use sbd_e2e::{ApiAction, Lab, Node, Nodes, StorageMode, wait_for};
use serde_json::json;

use super::TIMEOUT;
use crate::support::*;

/// The inode of each UDP socket on the node that has the agents' port, 8082.
fn sockets_on_the_port(lab: &Lab, node: Node) -> Result<Vec<String>> {
    let table = lab.shell(node, "cat /proc/net/udp")?.success()?;
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let on_port = rows.filter(|row| row.get(1).is_some_and(|address| address.ends_with(":1F92")));
    Ok(on_port.filter_map(|row| Some(row.get(9)?.to_string())).collect())
}

/// Each killed worker stays in the kernel, since its `device` thread hangs. Its successor has no API, so it must
/// get the port by itself, or the nodes would have no witness left.
#[test]
fn the_port_opens_with_peer_witness_and_passes_to_the_successor_of_a_worker_that_hangs() -> Result<()> {
    let lab = Lab::with_config(json!({"sbdTimeoutSeconds": 2 * TIMEOUT.as_secs()}))?;
    for node in Node::ALL {
        ensure!(sockets_on_the_port(&lab, node)?.is_empty(), "{node} listens without peerWitness");
    }
    reconfigure(&lab, json!({"peerWitness": true}))?;
    lab.kubectl().wait_for_peers(false)?;
    lab.api(ApiAction::Stop)?;
    lab.storage(Nodes::All, StorageMode::Hang)?;
    nobody_resets_for(&lab, TIMEOUT / 2)?;
    for node in Node::ALL {
        let old = sockets_on_the_port(&lab, node)?;
        with_agent(&lab, node, "kill -KILL $agent")?;
        wait_for(&format!("the next worker on {node} to bind the port"), WAIT_LIMIT, || {
            let new = sockets_on_the_port(&lab, node)?;
            Ok((new.len() == 1 && new != old).then_some(()))
        })?;
    }
    nobody_resets_for(&lab, 3 * TIMEOUT)?;
    lab.storage(Nodes::All, StorageMode::Ok)?;
    lab.finish(&[])
}
