//! Tests of nodes that have no SBD device, so that their Lease is their only witness.

use crate::support::*;

fn diskless_cluster() -> Cluster {
    armed_cluster(Setup { is_diskless: true, timeout: secs(60), ..Setup::default() })
}

#[test]
fn a_diskless_node_cut_from_the_api_is_reset_and_then_released() {
    let cluster = diskless_cluster();
    cluster.inject(0, Fault::Api(Health::Hung));
    cluster.expect_within(66, |cluster| cluster.node(0).is_tainted);
    assert!(cluster.event_times(0, is_reset)[0] < cluster.event_times(0, is_proof)[0]);
    assert_eq!(cluster.count_all(is_reset), 1);
}

#[test]
fn diskless_nodes_outlive_a_short_api_outage_and_all_reset_in_a_long_one() {
    let cluster = diskless_cluster();
    cluster.inject_everywhere(Fault::Api(Health::Hung));
    cluster.run_for(46);
    cluster.inject_everywhere(Fault::Api(Health::Up));
    cluster.run_for(60);
    assert_eq!(cluster.count_all(is_reset), 0);
    cluster.inject_everywhere(Fault::Api(Health::Hung));
    cluster.run_for(300);
    assert_eq!(cluster.count_all(is_reset), 3);
}

#[test]
fn a_diskless_node_does_not_arm_on_an_old_lease_round() {
    let cluster = armed_cluster(Setup { is_diskless: true, ..Setup::default() });
    cluster.inject(0, Fault::Uninstall);
    cluster.run_for(100);
    cluster.inject(0, Fault::Api(Health::Overloaded));
    cluster.inject(0, Fault::Configure { timeout: secs(30), device: 0 });
    cluster.run_for(10);
    cluster.inject(0, Fault::Api(Health::Up));
    cluster.expect_within(30, |cluster| cluster.is_armed(0));
    assert_eq!(cluster.count_all(is_reset), 0);
}
