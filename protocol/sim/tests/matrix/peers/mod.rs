//! Tests of nodes that have peers as a witness. `T` is 10 s, so the bound is 12 s.

mod changes;
mod first_release;
mod orders;
mod outages;
mod proofs;
mod releases;
mod rules_in_isolation;

use crate::support::*;
use sbd_protocol::node::Call;
use sbd_sim::{NodeSet, PeerConfig, RouteHealth};

/// What a cluster has apart from its peers and the API.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Storage {
    None,
    External,
    Hyperconverged,
}

const EVERY_STORAGE: [Storage; 3] = [Storage::None, Storage::External, Storage::Hyperconverged];

const BLOCK_PEERS: Fault = Fault::Peers(RouteHealth::Blocked);

fn offer(peers: &[usize], storage: Storage) -> PeerConfig {
    let is_hyperconverged = storage == Storage::Hyperconverged;
    PeerConfig { peers: NodeSet::of(peers.iter().copied()), is_hyperconverged }
}

/// Unhealthy nodes get no automatic order, so a node lives or dies only by its witnesses.
fn setup(nodes: usize, peers: &[usize], storage: Storage) -> Setup {
    Setup {
        nodes,
        timeout: secs(10),
        has_drift: true,
        is_diskless: storage == Storage::None,
        peers: Some(offer(peers, storage)),
        unhealthy_after: secs(100_000),
        ..Setup::default()
    }
}

/// Returns a cluster whose nodes are all armed, and name these peers.
fn cluster_with_peers(nodes: usize, peers: &[usize], storage: Storage) -> Cluster {
    let cluster = armed_cluster(setup(nodes, peers, storage));
    wait_for_witnesses(&cluster, peers, storage == Storage::Hyperconverged);
    cluster
}

/// Runs until every node's Lease names these witnesses, and then until each node knows that.
#[track_caller]
fn wait_for_witnesses(cluster: &Cluster, peers: &[usize], drops_device: bool) {
    cluster
        .expect_within(30, |cluster| cluster.nodes().all(|node| names(cluster, node, peers, drops_device)));
    cluster.run_for(4);
}

/// Returns whether the node's Lease names exactly these witnesses.
fn names(cluster: &Cluster, node: usize, peers: &[usize], drops_device: bool) -> bool {
    let named = cluster.objects(node).witnesses();
    let expected = peers.iter().map(|&peer| cluster.setup().node_name(peer));
    named.drops_device == drops_device && named.peers.iter().map(|peer| peer.node.clone()).eq(expected)
}

fn set_routes(cluster: &Cluster, from: usize, to: &[usize], health: RouteHealth) {
    cluster.inject(from, Fault::RoutesTo(NodeSet::of(to.iter().copied()), health));
}

/// Runs until the node has written its next set of witnesses to its lock file, and so is about to try it.
#[track_caller]
fn wait_for_change_to_begin(cluster: &Cluster, node: usize) {
    let writes = |cluster: &Cluster| {
        cluster.count(node, |event| matches!(event, Event::Called(Call::WriteTerms(_), _)))
    };
    let before = writes(cluster);
    cluster.expect_within(30, |cluster| writes(cluster) > before);
}

/// Runs until the node is released, and checks that it was reset before its proof.
#[track_caller]
fn expect_reset_and_release(cluster: &Cluster, node: usize) {
    cluster.expect_within(20, |cluster| cluster.node(node).is_tainted);
    assert!(cluster.event_times(node, is_reset)[0] < cluster.event_times(node, is_proof)[0]);
    assert_eq!(cluster.count_all(is_reset), 1);
}

#[track_caller]
fn expect_no_reset_or_proof_for(cluster: &Cluster, seconds: u64) {
    cluster.run_for(seconds);
    assert_eq!([cluster.count_all(is_reset), cluster.count_all(is_proof)], [0, 0]);
}
