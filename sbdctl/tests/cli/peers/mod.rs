//! Tests what the commands say about peers. The operator is stopped, and the tests write what it and the agents would.

mod preflight;
mod witnesses;

use crate::test_cluster::{BOOT, TestCluster};
use anyhow::Result;
use sbd_api::config::PeerStatus;
use sbd_api::lease::{Annotation, Assignment};
use sbd_protocol::{BootId, Peer, State, WitnessSet};
use serde_json::{Value, json};

const NODES: [&str; 3] = ["a", "b", "c"];

/// The peers on the nodes a, b and c. Each has its own boot, and that of a is [`BOOT`].
fn peers() -> Vec<Peer> {
    let peer = |(node, number): (&str, u8)| Peer {
        node: node.into(),
        boot: BootId::from_u128(BOOT.as_u128() + u128::from(number) - 1),
        address: ([127, 0, 0, number], 9123).into(),
    };
    NODES.into_iter().zip(1..).map(peer).collect()
}

/// Three nodes that are observers, peers and protected, in a config with `peerWitness` and these other fields.
fn start(mut spec: Value) -> Result<TestCluster> {
    let mut cluster = TestCluster::start(&NODES)?;
    for node in NODES {
        cluster.heartbeat(node, State::Armed, json!({}))?;
    }
    cluster.freeze_operator()?;
    spec["peerWitness"] = true.into();
    cluster.admin().merge("sbdconfig/default", json!({"spec": spec}))?;
    for (peer, slot) in peers().into_iter().zip(0..) {
        cluster.patch_status(&format!("node/{}", peer.node), json!({"nodeInfo": {"bootID": peer.boot}}))?;
        let assignment =
            Assignment { config: Some("default".into()), slot, observer: true, ..Default::default() };
        let patch = json!({"metadata": {"annotations": {Assignment::KEY: assignment.encode()}}});
        cluster.admin().merge(&format!("lease/{}", peer.node), patch)?;
    }
    let listed: Vec<_> = peers().into_iter().map(PeerStatus::from).collect();
    let status =
        json!({"peers": listed, "readyNodes": 3, "totalNodes": 3, "unprotected": [], "deviceUUID": BOOT});
    cluster.patch_status("sbdconfig/default", status)?;
    Ok(cluster)
}

fn start_diskless() -> Result<TestCluster> {
    start(json!({"sharedStoragePVC": null, "diskless": true}))
}

/// Writes a heartbeat of an armed observer, which stays recent however slowly the test runs.
fn beat(cluster: &TestCluster, node: &str, witnesses: WitnessSet, mut report: Value) -> Result<()> {
    (report["reason"], report["findings"]) = ("Armed".into(), json!({}));
    cluster.heartbeat_with(node, State::Armed, witnesses, report)?;
    cluster.age_lease(node, -3600)
}

/// The same, for a node that relies on all the peers and has this report about them.
fn beat_with_peers(cluster: &TestCluster, node: &str, peer_report: Value) -> Result<()> {
    beat(cluster, node, WitnessSet::new(peers(), false), json!({"device": "Unused", "peers": peer_report}))
}

/// The peer report of a node that every other one answers.
fn answered(node: &str) -> Value {
    json!({"keyGeneration": 1, "answered": NODES.into_iter().filter(|other| *other != node).collect::<Vec<_>>()})
}
