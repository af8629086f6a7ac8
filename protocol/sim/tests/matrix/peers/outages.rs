//! A node lives for as long as it reaches any witness that it relies on, and no longer.

use super::*;

#[test]
fn nodes_with_peers_outlive_any_outage_of_the_api_and_the_storage() {
    for storage in EVERY_STORAGE {
        for health in [Health::Hung, Health::Refusing] {
            let cluster = cluster_with_peers(4, &[0, 1, 2], storage);
            let set_all = |health| {
                cluster.nodes().for_each(|node| cluster.set_both_witnesses(node, health));
                cluster.inject(0, Fault::OperatorApi(health));
            };
            set_all(health);
            expect_no_reset_or_proof_for(&cluster, 3600);
            set_all(Health::Up);
            expect_no_reset_or_proof_for(&cluster, 60);
            assert!(cluster.nodes().all(|node| cluster.has_stayed_armed(node)));
        }
    }
}

#[test]
fn a_node_lives_unproven_while_any_majority_hears_it() {
    // The node is one of its own peers, or is not.
    for (node, lost_peer) in [(0, 1), (0, 2), (3, 0), (3, 1), (3, 2)] {
        let cluster = cluster_with_peers(4, &[0, 1, 2], Storage::None);
        cluster.inject(node, Fault::Api(Health::Hung));
        set_routes(&cluster, node, &[lost_peer], RouteHealth::Blocked);
        expect_no_reset_or_proof_for(&cluster, 300);
    }
}

#[test]
fn a_node_that_reaches_only_half_of_its_peers_is_reset_and_released() {
    for (peers, lost) in [(&[0, 1][..], &[1][..]), (&[0, 1, 2, 3], &[2, 3])] {
        let cluster = cluster_with_peers(5, peers, Storage::None);
        cluster.inject(4, Fault::Api(Health::Hung));
        set_routes(&cluster, 4, lost, RouteHealth::Blocked);
        expect_reset_and_release(&cluster, 4);
    }
}

#[test]
fn a_node_that_is_cut_from_its_peers_and_all_else_is_reset_and_then_released() {
    for storage in EVERY_STORAGE {
        let cluster = cluster_with_peers(3, &[0, 1, 2], storage);
        cluster.set_both_witnesses(1, Health::Hung);
        cluster.inject(1, BLOCK_PEERS);
        expect_reset_and_release(&cluster, 1);
    }
}

#[test]
fn a_node_that_its_peers_hear_but_cannot_answer_is_reset_and_then_released() {
    let cluster = cluster_with_peers(3, &[0, 1, 2], Storage::None);
    cluster.inject(1, Fault::Api(Health::Hung));
    [0, 2].into_iter().for_each(|peer| set_routes(&cluster, peer, &[1], RouteHealth::Blocked));
    cluster.expect_within(13, |cluster| cluster.boot(1).is_none());
    expect_reset_and_release(&cluster, 1);
}

#[test]
fn a_hyperconverged_node_does_not_live_on_its_device() {
    let cluster = cluster_with_peers(3, &[0, 1, 2], Storage::Hyperconverged);
    cluster.inject(1, Fault::Api(Health::Hung));
    cluster.inject(1, BLOCK_PEERS);
    expect_reset_and_release(&cluster, 1);
}

#[test]
fn a_firewall_between_the_agents_resets_nobody_and_leaves_deaths_provable() {
    for storage in EVERY_STORAGE {
        for is_there_from_the_start in [true, false] {
            let cluster = if is_there_from_the_start {
                Cluster::new(setup(3, &[0, 1, 2], storage), 1)
            } else {
                cluster_with_peers(3, &[0, 1, 2], storage)
            };
            cluster.inject_everywhere(BLOCK_PEERS);
            expect_no_reset_or_proof_for(&cluster, 60);
            assert!(cluster.nodes().all(|node| names(&cluster, node, &[], false)));
            cluster.inject(1, POWER_OFF_FOREVER);
            cluster.expect_within(15, |cluster| cluster.node(1).is_tainted);
        }
    }
}

#[test]
fn a_firewall_on_one_node_takes_only_that_node_out_of_the_peers() {
    let cluster = cluster_with_peers(4, &[0, 1, 2], Storage::External);
    cluster.inject(2, BLOCK_PEERS);
    expect_no_reset_or_proof_for(&cluster, 30);
    assert!(names(&cluster, 2, &[], false));
    assert!([0, 1, 3].into_iter().all(|node| names(&cluster, node, &[0, 1], false)));
    cluster.inject(2, Fault::Peers(RouteHealth::Up));
    wait_for_witnesses(&cluster, &[0, 1, 2], false);
}

#[test]
fn agents_that_crash_or_hand_over_while_only_peers_are_left_stay_armed() {
    let gap = millis(100);
    for storage in EVERY_STORAGE {
        let cluster = cluster_with_peers(3, &[0, 1, 2], storage);
        cluster.nodes().for_each(|node| cluster.set_both_witnesses(node, Health::Hung));
        for fault in [Fault::KillAgent { restart_after: gap }, Fault::HandOver { replaced_after: gap }] {
            cluster.inject_everywhere(fault);
            expect_no_reset_or_proof_for(&cluster, 30);
        }
        assert_eq!(cluster.count_all(|event| *event == Event::HandedOver), 3);
        assert!(cluster.nodes().all(|node| cluster.has_stayed_armed(node)));
    }
}

#[test]
fn a_node_with_peers_and_no_device_to_rely_on_does_not_disarm_without_its_lease() {
    for storage in [Storage::None, Storage::Hyperconverged] {
        let cluster = cluster_with_peers(3, &[0, 1, 2], storage);
        cluster.inject(1, Fault::Api(Health::Hung));
        cluster.inject(1, Fault::StopAgent { replaced_after: secs(1000) });
        expect_no_reset_or_proof_for(&cluster, 50);
        assert_eq!(cluster.arming_status(1), Some(ArmingStatus::Disarming));
        cluster.inject(1, Fault::Api(Health::Up));
        cluster.expect_within(5, |cluster| cluster.arming_status(1).is_none());
        expect_no_reset_or_proof_for(&cluster, 30);
    }
}
