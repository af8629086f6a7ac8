//! How soon a dead node with peers is released.

use super::*;

/// Cuts the node's power at each of many moments between its heartbeats, and returns the longest time until its
/// pods were force-deleted. `at_death` runs at the same instant.
fn slowest_release(node: usize, cluster: impl Fn() -> Cluster, at_death: impl Fn(&Cluster)) -> Duration {
    let release_time = |delay_ms| {
        let cluster = cluster();
        cluster.run(millis(delay_ms)).unwrap();
        cluster.inject(node, POWER_OFF_FOREVER);
        at_death(&cluster);
        let time = cluster.expect_within(20, |cluster| cluster.objects(node).pods.is_empty());
        assert_eq!(cluster.count_all(is_reset), 0);
        time
    };
    (0..10_000).step_by(230).map(release_time).max().unwrap()
}

fn hang_storage(cluster: &Cluster) {
    cluster.inject_everywhere(Fault::Storage(Health::Hung));
}

#[test]
fn a_dead_node_with_peers_is_released_within_three_seconds_more_than_t() {
    for storage in EVERY_STORAGE {
        // The first node is a peer and an observer, and the last is neither.
        for node in [0, 3] {
            let time = slowest_release(node, || cluster_with_peers(4, &[0, 1, 2], storage), |_| {});
            assert!(time < millis(13_000), "{storage:?}, node {node}: {time:?}");
        }
    }
}

#[test]
fn a_hyperconverged_node_is_released_as_soon_if_the_storage_hangs_at_its_death() {
    let time =
        slowest_release(1, || cluster_with_peers(3, &[0, 1, 2], Storage::Hyperconverged), hang_storage);
    assert!(time < millis(13_000), "{time:?}");
}

#[test]
fn a_node_with_peers_that_dies_during_a_storage_outage_is_released_as_soon() {
    let in_outage = || {
        let cluster = cluster_with_peers(3, &[0, 1, 2], Storage::External);
        hang_storage(&cluster);
        cluster.run_for(20);
        cluster
    };
    let time = slowest_release(1, in_outage, |_| {});
    assert!(time < millis(13_000), "{time:?}");
}

#[test]
fn a_node_that_still_relied_on_the_device_is_released_only_once_the_storage_answers() {
    let cluster = cluster_with_peers(3, &[0, 1, 2], Storage::External);
    cluster.inject(1, POWER_OFF_FOREVER);
    hang_storage(&cluster);
    expect_no_reset_or_proof_for(&cluster, 120);
    cluster.inject_everywhere(Fault::Storage(Health::Up));
    cluster.expect_within(25, |cluster| cluster.node(1).is_tainted);
}

#[test]
fn peers_that_are_switched_on_during_a_storage_outage_make_deaths_provable() {
    let cluster = cluster_with_peers(3, &[], Storage::External);
    hang_storage(&cluster);
    cluster.run_for(20);
    cluster.inject(0, Fault::ConfigurePeers(offer(&[0, 1, 2], Storage::External)));
    wait_for_witnesses(&cluster, &[0, 1, 2], true);
    assert!(cluster.objects(0).lease.value.as_ref().unwrap().findings.is_some());
    cluster.inject(1, POWER_OFF_FOREVER);
    cluster.expect_within(14, |cluster| cluster.node(1).is_tainted);
}

#[test]
fn a_peer_that_is_proven_dead_counts_as_silent_for_the_next_death() {
    let cluster = cluster_with_peers(3, &[0, 1, 2], Storage::None);
    // Without the API, the node goes on naming the dead peer.
    cluster.inject(2, Fault::Api(Health::Hung));
    for node in [1, 2] {
        cluster.inject(node, POWER_OFF_FOREVER);
        cluster.expect_within(14, |cluster| cluster.count(node, is_proof) > 0);
    }
}

#[test]
fn a_majority_of_the_peers_that_dies_at_once_is_not_proven_until_one_of_them_is_back() {
    let cluster = cluster_with_peers(3, &[0, 1, 2], Storage::None);
    cluster.inject(1, POWER_OFF_FOREVER);
    cluster.inject(2, Fault::PowerOff { off_for: secs(120) });
    expect_no_reset_or_proof_for(&cluster, 120);
    cluster.expect_within(20, |cluster| cluster.node(1).is_tainted);
}
