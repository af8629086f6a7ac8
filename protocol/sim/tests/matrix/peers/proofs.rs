//! Silences of peers that must not add up to a proof, and datagrams that must not keep a node alive.

use super::*;

/// Returns a cluster in which node 3 lives only through its peers, which are the other three.
fn cluster_with_a_node_off_the_api() -> Cluster {
    let cluster = cluster_with_peers(4, &[0, 1, 2], Storage::None);
    cluster.inject(3, Fault::Api(Health::Hung));
    cluster
}

#[test]
fn a_peer_that_keeps_restarting_proves_no_node_dead_that_it_hears() {
    let cluster = cluster_with_a_node_off_the_api();
    set_routes(&cluster, 3, &[2], RouteHealth::Blocked);
    for _ in 0..400 {
        cluster.inject(1, Fault::KillAgent { restart_after: millis(1) });
        cluster.run(millis(310)).unwrap();
    }
    expect_no_reset_or_proof_for(&cluster, 20);
}

#[test]
fn peers_that_were_silent_at_different_times_prove_nothing() {
    let cluster = cluster_with_a_node_off_the_api();
    set_routes(&cluster, 3, &[1], RouteHealth::Blocked);
    cluster.run_for(40);
    // The observer on node 0 keeps the answer that peer 1 has been silent, since it gets no later one.
    set_routes(&cluster, 0, &[1], RouteHealth::Blocked);
    set_routes(&cluster, 3, &[1], RouteHealth::Up);
    set_routes(&cluster, 3, &[2], RouteHealth::Blocked);
    expect_no_reset_or_proof_for(&cluster, 60);
}

#[test]
fn a_dead_peer_counts_as_silent_only_from_its_own_proof() {
    for delay in (20..32).step_by(2) {
        let cluster = cluster_with_a_node_off_the_api();
        set_routes(&cluster, 3, &[2], RouteHealth::Blocked);
        cluster.run_for(delay);
        // An order has peer 1 proven dead within seconds, while node 3 still lives on its acknowledgements.
        cluster.inject(1, Fault::RequestRemediation);
        cluster.expect_within(30, |cluster| cluster.count(3, is_proof) > 0);
        let [peer_proven, reset] = [cluster.event_times(1, is_proof)[0], cluster.event_times(3, is_reset)[0]];
        assert!(peer_proven + secs(5) < reset);
    }
}

#[test]
fn recorded_acknowledgements_do_not_keep_a_node_alive() {
    let cluster = cluster_with_a_node_off_the_api();
    (0..3).for_each(|peer| set_routes(&cluster, peer, &[3], RouteHealth::Replayed));
    expect_no_reset_or_proof_for(&cluster, 40);
    cluster.inject(3, BLOCK_PEERS);
    cluster.expect_within(12, |cluster| cluster.boot(3).is_none());
    expect_reset_and_release(&cluster, 3);
}

#[test]
fn recorded_heartbeats_do_not_delay_a_release() {
    let cluster = cluster_with_peers(4, &[0, 1, 2], Storage::None);
    set_routes(&cluster, 3, &[0, 1, 2], RouteHealth::Replayed);
    cluster.run_for(40);
    cluster.inject(3, POWER_OFF_FOREVER);
    cluster.expect_within(14, |cluster| cluster.node(3).is_tainted);
}
