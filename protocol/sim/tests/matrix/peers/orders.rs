//! Orders that reach a node through its peers.

use super::*;

#[test]
fn a_node_that_only_its_peers_reach_is_released_only_after_it_has_obeyed_an_order() {
    for storage in EVERY_STORAGE {
        let cluster = armed_cluster(Setup { unhealthy_after: secs(60), ..setup(3, &[0, 1, 2], storage) });
        wait_for_witnesses(&cluster, &[0, 1, 2], storage == Storage::Hyperconverged);
        cluster.set_both_witnesses(1, Health::Hung);
        expect_no_reset_or_proof_for(&cluster, 90);
        cluster.expect_within(40, |cluster| cluster.count(1, is_order) > 0);
        cluster.expect_within(3, |cluster| cluster.boot(1).is_none());
        expect_reset_and_release(&cluster, 1);
    }
}

/// Orders node 3 to reset, and withdraws the order. Only the peer on node 0 learns of it, and `while_ordered`
/// runs before the withdrawal.
fn give_and_withdraw_order(cluster: &Cluster, while_ordered: impl FnOnce()) {
    (1..4).for_each(|node| cluster.inject(node, Fault::Api(Health::Hung)));
    cluster.inject(3, Fault::RequestRemediation);
    cluster.expect_within(5, |cluster| cluster.objects(3).order().is_some());
    cluster.run_for(3);
    while_ordered();
    cluster.inject(3, Fault::DeleteRemediations);
    cluster.expect_within(5, |cluster| cluster.objects(3).order().is_none());
}

#[test]
fn a_withdrawn_order_that_was_held_up_on_the_network_is_not_obeyed() {
    let cluster = cluster_with_peers(4, &[0, 1, 2], Storage::None);
    set_routes(&cluster, 0, &[3], RouteHealth::Slow(25_000));
    give_and_withdraw_order(&cluster, || {});
    expect_no_reset_or_proof_for(&cluster, 60);
}

#[test]
fn a_peer_that_has_lost_the_api_stops_passing_an_order_on() {
    let cluster = cluster_with_peers(4, &[0, 1, 2], Storage::None);
    set_routes(&cluster, 0, &[3], RouteHealth::Blocked);
    give_and_withdraw_order(&cluster, || {
        cluster.inject(0, Fault::Api(Health::Hung));
    });
    cluster.run_for(6);
    set_routes(&cluster, 0, &[3], RouteHealth::Up);
    expect_no_reset_or_proof_for(&cluster, 60);
}
