//! O4: a slot that seems to stand still proves nothing unless the storage is known to be fresh.

use crate::support::*;

/// Node 0 loses the API and lives on. The storage works for a moment, and is then stale again.
fn after_a_fresh_moment(setup: Setup, faulty: &[usize], fault: Fault) -> Cluster {
    let cluster = armed(Setup { unhealthy_after: secs(9_999), ..setup });
    let inflict = |fault| faulty.iter().for_each(|&node| cluster.inflict(node, fault));
    inflict(fault);
    cluster.pass(25);
    cluster.inflict(0, Fault::Api(Health::Hung));
    cluster.pass(2);
    inflict(Fault::ShareStorage);
    cluster.pass(2);
    inflict(fault);
    cluster.pass(200);
    assert_eq!((cluster.total(is_proof), cluster.total(is_reset)), (0, 0));
    inflict(Fault::ShareStorage);
    cluster.inflict(0, Fault::Api(Health::Up));
    cluster
}

#[test]
fn storage_that_was_found_stale_gives_no_proof_until_it_has_kept_up_for_three_lease_rounds() {
    let two_nodes = Setup { nodes: 2, observers: 2, ..Setup::default() };
    for (setup, faulty, fault) in [
        (Setup::default(), &[0, 1, 2][..], Fault::CacheReads),
        (Setup::default(), &[1], Fault::CacheReads),
        (Setup::default(), &[0], Fault::UnshareStorage),
        (two_nodes, &[1], Fault::CacheReads),
    ] {
        let cluster = after_a_fresh_moment(setup, faulty, fault);
        cluster.pass(65);
        cluster.inflict(0, DIE);
        cluster.within(35, |cluster| cluster.node(0).is_tainted);
    }
}

#[test]
fn one_lease_round_on_good_storage_does_not_bring_trust_back() {
    let cluster = after_a_fresh_moment(Setup::default(), &[0], Fault::UnshareStorage);
    cluster.pass(25);
    cluster.inflict(0, Fault::Api(Health::Hung));
    cluster.inflict(0, Fault::UnshareStorage);
    cluster.pass(200);
    assert_eq!(cluster.total(is_proof), 0);
}

#[test]
fn reads_that_freeze_after_a_node_has_lost_the_api_give_no_proof() {
    for (timeout, delay) in [10, 30].into_iter().flat_map(|t| (0..40).map(move |delay| (t, delay))) {
        let cluster =
            armed(Setup { timeout: secs(timeout), unhealthy_after: secs(9_999), ..Setup::default() });
        cluster.inflict(0, Fault::Api(Health::Hung));
        cluster.pass(delay);
        cluster.inflict(1, Fault::CacheReads);
        cluster.pass(200);
        assert_eq!(cluster.total(is_proof), 0);
    }
}

/// What O4 cannot see: nothing tells this from a death.
#[test]
fn s1_fails_if_a_nodes_writes_are_silently_lost_only_after_its_last_lease_round() {
    let cluster = armed(Setup::default());
    cluster.inflict(0, Fault::Api(Health::Hung));
    cluster.inflict(0, Fault::UnshareStorage);
    assert_eq!(cluster.run(secs(60)).unwrap_err().rule, Rule::S1);
}

#[test]
fn the_last_node_alive_proves_the_others_dead_once_the_later_one_is_due() {
    for gap in [0, 5, 25] {
        let cluster = armed(Setup::default());
        cluster.inflict(0, DIE);
        cluster.pass(gap);
        cluster.inflict(1, DIE);
        cluster.within(35, |cluster| cluster.node(0).is_tainted && cluster.node(1).is_tainted);
    }
}

#[test]
fn a_third_node_that_has_lost_the_storage_delays_no_proof() {
    let cluster = armed(Setup::default());
    cluster.inflict(1, Fault::Storage(Health::Hung));
    cluster.inflict(0, DIE);
    cluster.within(35, |cluster| cluster.node(0).is_tainted);
}
