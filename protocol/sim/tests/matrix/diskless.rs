use crate::support::*;

fn diskless() -> Cluster {
    armed(Setup { is_diskless: true, timeout: secs(60), ..Setup::default() })
}

#[test]
fn a_diskless_node_cut_from_the_api_is_reset_and_then_released() {
    let cluster = diskless();
    cluster.inflict(0, Fault::Api(Health::Hung));
    cluster.within(66, |it| it.node(0).is_tainted);
    assert!(cluster.times(0, is_reset)[0] < cluster.times(0, is_proof)[0]);
    assert_eq!(cluster.total(is_reset), 1);
}

#[test]
fn diskless_nodes_outlive_a_short_api_outage_and_all_reset_in_a_long_one() {
    let cluster = diskless();
    cluster.everywhere(Fault::Api(Health::Hung));
    cluster.pass(46);
    cluster.everywhere(Fault::Api(Health::Up));
    cluster.pass(60);
    assert_eq!(cluster.total(is_reset), 0);
    cluster.everywhere(Fault::Api(Health::Hung));
    cluster.pass(300);
    assert_eq!(cluster.total(is_reset), 3);
}

#[test]
fn a_diskless_node_does_not_arm_on_an_old_lease_round() {
    let cluster = armed(Setup { is_diskless: true, ..Setup::default() });
    cluster.inflict(0, Fault::Uninstall);
    cluster.pass(100);
    cluster.inflict(0, Fault::Api(Health::Overloaded));
    cluster.inflict(0, Fault::Configure { timeout: secs(30), device: 0 });
    cluster.pass(10);
    cluster.inflict(0, Fault::Api(Health::Up));
    cluster.within(30, |cluster| cluster.is_armed(0));
    assert_eq!(cluster.total(is_reset), 0);
}
