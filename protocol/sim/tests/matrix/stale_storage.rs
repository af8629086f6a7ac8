//! Tests that a slot that does not change proves nothing, unless the storage is known to be fresh (O4).

use crate::support::*;

/// Injects `fault` into the `faulty` nodes, while node 0 loses the API and stays alive. The storage works for
/// a moment, and is then stale again. Checks that nothing is proven, and returns the repaired cluster.
fn after_intermittently_stale_storage(setup: Setup, faulty: &[usize], fault: Fault) -> Cluster {
    let cluster = armed_cluster(Setup { unhealthy_after: secs(9_999), ..setup });
    let inject = |fault| faulty.iter().for_each(|&node| cluster.inject(node, fault));
    inject(fault);
    cluster.run_for(25);
    cluster.inject(0, Fault::Api(Health::Hung));
    cluster.run_for(2);
    inject(Fault::RepairStorage);
    cluster.run_for(2);
    inject(fault);
    cluster.run_for(200);
    assert_eq!((cluster.count_all(is_proof), cluster.count_all(is_reset)), (0, 0));
    inject(Fault::RepairStorage);
    cluster.inject(0, Fault::Api(Health::Up));
    cluster
}

#[test]
fn storage_that_was_found_stale_gives_no_proof_until_it_has_kept_up_for_three_lease_rounds() {
    let two_nodes = Setup { nodes: 2, observers: 2, ..Setup::default() };
    for (setup, faulty, fault) in [
        (Setup::default(), &[0, 1, 2][..], Fault::ServeStaleReads),
        (Setup::default(), &[1], Fault::ServeStaleReads),
        (Setup::default(), &[0], Fault::LoseWrites),
        (two_nodes, &[1], Fault::ServeStaleReads),
    ] {
        let cluster = after_intermittently_stale_storage(setup, faulty, fault);
        cluster.run_for(65);
        cluster.inject(0, POWER_OFF_FOREVER);
        cluster.expect_within(35, |cluster| cluster.node(0).is_tainted);
    }
}

#[test]
fn one_lease_round_on_good_storage_does_not_bring_trust_back() {
    let cluster = after_intermittently_stale_storage(Setup::default(), &[0], Fault::LoseWrites);
    cluster.run_for(25);
    cluster.inject(0, Fault::Api(Health::Hung));
    cluster.inject(0, Fault::LoseWrites);
    cluster.run_for(200);
    assert_eq!(cluster.count_all(is_proof), 0);
}

#[test]
fn reads_that_freeze_after_a_node_has_lost_the_api_give_no_proof() {
    for (timeout, delay) in
        [10, 30].into_iter().flat_map(|timeout| (0..40).map(move |delay| (timeout, delay)))
    {
        let cluster =
            armed_cluster(Setup { timeout: secs(timeout), unhealthy_after: secs(9_999), ..Setup::default() });
        cluster.inject(0, Fault::Api(Health::Hung));
        cluster.run_for(delay);
        cluster.inject(1, Fault::ServeStaleReads);
        cluster.run_for(200);
        assert_eq!(cluster.count_all(is_proof), 0);
    }
}

/// This shows a known limit of the freshness check: no observer can tell this fault from a death.
#[test]
fn s1_fails_if_a_nodes_writes_are_silently_lost_only_after_its_last_lease_round() {
    let cluster = armed_cluster(Setup::default());
    cluster.inject(0, Fault::Api(Health::Hung));
    cluster.inject(0, Fault::LoseWrites);
    assert_eq!(cluster.run(secs(60)).unwrap_err().rule, Rule::S1);
}

#[test]
fn the_last_node_alive_proves_the_others_dead_once_the_later_one_is_due() {
    for gap in [0, 5, 25] {
        let cluster = armed_cluster(Setup::default());
        cluster.inject(0, POWER_OFF_FOREVER);
        cluster.run_for(gap);
        cluster.inject(1, POWER_OFF_FOREVER);
        cluster.expect_within(35, |cluster| cluster.node(0).is_tainted && cluster.node(1).is_tainted);
    }
}

#[test]
fn a_third_node_that_has_lost_the_storage_delays_no_proof() {
    let cluster = armed_cluster(Setup::default());
    cluster.inject(1, Fault::Storage(Health::Hung));
    cluster.inject(0, POWER_OFF_FOREVER);
    cluster.expect_within(35, |cluster| cluster.node(0).is_tainted);
}
