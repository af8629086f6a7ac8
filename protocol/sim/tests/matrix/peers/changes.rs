//! Changes of a node's witnesses, and failures in the middle of one.

use super::*;

/// Returns a cluster in which node 4 is about to change its peers from nodes 0 and 1 to nodes 2 and 3.
fn cluster_in_a_change() -> Cluster {
    let cluster = cluster_with_peers(5, &[0, 1], Storage::None);
    // The node first hears from the new peers, so that it changes to them in one step.
    cluster.inject(4, Fault::FailLockFile(true));
    cluster.inject(0, Fault::ConfigurePeers(offer(&[2, 3], Storage::None)));
    cluster.run_for(10);
    cluster.inject(4, Fault::FailLockFile(false));
    wait_for_change_to_begin(&cluster, 4);
    cluster
}

/// Cuts the node from the API, after its next write has landed unacknowledged if `lands` is set.
fn interrupt_change(cluster: &Cluster, node: usize, lands: bool) {
    cluster.inject(node, Fault::Api(if lands { Health::LosesReplies } else { Health::Refusing }));
    cluster.run_for(2);
    cluster.inject(node, Fault::Api(Health::Refusing));
}

#[test]
fn a_node_whose_new_peers_land_unacknowledged_does_not_live_on_the_old_ones() {
    let cluster = cluster_in_a_change();
    interrupt_change(&cluster, 4, true);
    assert!(names(&cluster, 4, &[2, 3], false));
    expect_no_reset_or_proof_for(&cluster, 30);
    set_routes(&cluster, 4, &[2, 3], RouteHealth::Blocked);
    expect_reset_and_release(&cluster, 4);
}

#[test]
fn a_node_whose_new_peers_never_land_does_not_live_on_them() {
    let cluster = cluster_in_a_change();
    interrupt_change(&cluster, 4, false);
    assert!(names(&cluster, 4, &[0, 1], false));
    expect_no_reset_or_proof_for(&cluster, 30);
    set_routes(&cluster, 4, &[0, 1], RouteHealth::Blocked);
    expect_reset_and_release(&cluster, 4);
}

#[test]
fn the_next_agent_knows_of_peers_that_were_only_tried() {
    let cluster = cluster_in_a_change();
    // No later checkpoint is stored, so the next agent has only what was written before the try.
    cluster.inject(4, Fault::FailLockFile(true));
    interrupt_change(&cluster, 4, true);
    assert!(names(&cluster, 4, &[2, 3], false));
    cluster.inject(4, Fault::KillAgent { restart_after: millis(100) });
    expect_no_reset_or_proof_for(&cluster, 30);
    set_routes(&cluster, 4, &[2, 3], RouteHealth::Blocked);
    expect_reset_and_release(&cluster, 4);
}

#[test]
fn a_node_does_not_live_on_the_device_while_its_lease_may_have_dropped_it() {
    use Storage::{External, Hyperconverged};
    for (from, to, lands) in [(External, Hyperconverged, true), (Hyperconverged, External, false)] {
        let cluster = cluster_with_peers(3, &[0, 1, 2], from);
        cluster.inject(0, Fault::ConfigurePeers(offer(&[0, 1, 2], to)));
        wait_for_change_to_begin(&cluster, 1);
        interrupt_change(&cluster, 1, lands);
        assert!(names(&cluster, 1, &[0, 1, 2], true));
        cluster.inject(1, BLOCK_PEERS);
        expect_reset_and_release(&cluster, 1);
    }
}

#[test]
fn a_node_keeps_its_witnesses_while_its_lock_file_cannot_be_written() {
    let cluster = cluster_with_peers(4, &[0, 1, 2], Storage::None);
    cluster.inject(3, Fault::FailLockFile(true));
    cluster.inject(0, Fault::ConfigurePeers(offer(&[0, 1], Storage::None)));
    cluster.run_for(60);
    assert!(names(&cluster, 3, &[0, 1, 2], false));
    cluster.inject(3, Fault::FailLockFile(false));
    wait_for_witnesses(&cluster, &[0, 1], false);
    assert!(cluster.has_stayed_armed(3));
}

#[test]
fn an_api_outage_at_any_step_of_a_change_resets_no_node() {
    let (off, on) = (&[][..], &[0, 1, 2][..]);
    for (from, to) in [(off, on), (on, off)] {
        for (steps, lands) in [(1, false), (1, true), (2, false), (2, true)] {
            let storage =
                |peers: &[usize]| if peers.is_empty() { Storage::External } else { Storage::Hyperconverged };
            let cluster = cluster_with_peers(3, from, storage(from));
            cluster.inject(0, Fault::ConfigurePeers(offer(to, storage(to))));
            (0..steps).for_each(|_| wait_for_change_to_begin(&cluster, 1));
            interrupt_change(&cluster, 1, lands);
            expect_no_reset_or_proof_for(&cluster, 60);
            cluster.inject(1, Fault::Api(Health::Up));
            wait_for_witnesses(&cluster, to, !to.is_empty());
            assert!(cluster.has_stayed_armed(1));
        }
    }
}

#[test]
fn a_node_takes_its_device_back_only_once_its_peers_see_its_writes() {
    let cluster = cluster_with_peers(3, &[0, 1, 2], Storage::External);
    cluster.inject(1, Fault::Storage(Health::Refusing));
    cluster.expect_within(20, |cluster| names(cluster, 1, &[0, 1, 2], true));
    cluster.inject(1, Fault::LoseWrites);
    cluster.inject(1, Fault::Storage(Health::Up));
    cluster.run_for(60);
    assert!(names(&cluster, 1, &[0, 1, 2], true));
    cluster.inject(1, Fault::RepairStorage);
    cluster.expect_within(40, |cluster| names(cluster, 1, &[0, 1, 2], false));
}

#[test]
fn a_peer_that_has_rebooted_is_named_again_with_its_new_boot() {
    let cluster = cluster_with_peers(4, &[0, 1, 2], Storage::None);
    cluster.inject(1, Fault::PowerOff { off_for: secs(40) });
    cluster.expect_within(20, |cluster| names(cluster, 3, &[0, 2], false));
    cluster.expect_within(45, |cluster| names(cluster, 3, &[0, 1, 2], false));
    assert_eq!(Some(cluster.objects(3).witnesses().peers[1].boot), cluster.boot(1));
    assert_eq!(cluster.count_all(is_reset), 0);
}

#[test]
fn a_node_that_disarms_names_the_default_witnesses_until_it_is_armed_again() {
    let cluster = cluster_with_peers(3, &[0, 1, 2], Storage::Hyperconverged);
    cluster.inject(1, Fault::Maintenance(true));
    cluster.expect_within(4, |cluster| names(cluster, 1, &[], false));
    cluster.inject(1, Fault::Maintenance(false));
    wait_for_witnesses(&cluster, &[0, 1, 2], true);
    assert!(cluster.is_armed(1) && cluster.count_all(is_reset) == 0);
}
