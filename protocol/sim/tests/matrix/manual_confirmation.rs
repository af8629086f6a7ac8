//! Tests of an admin's confirmation that a machine is off, and of the kubelet's veto of a false one.

use crate::support::*;

/// Returns a cluster in which node 0 has a remediation but is unarmed, so no proof of its death is possible.
fn with_unprovable_node() -> Cluster {
    let cluster = armed_cluster(Setup::default());
    cluster.inject(0, Fault::StopAgent { replaced_after: secs(9_999) });
    cluster.run_for(1);
    cluster.inject(0, Fault::RequestRemediation);
    cluster.run_for(1);
    cluster
}

#[test]
fn a_confirmation_releases_a_node_that_cannot_be_proven_once_its_kubelet_stops_renewing() {
    let cluster = with_unprovable_node();
    let renewals = cluster.objects(0).kubelet_renewals;
    cluster.expect_within(11, |cluster| cluster.objects(0).kubelet_renewals > renewals);
    cluster.inject(0, POWER_OFF_FOREVER);
    cluster.inject(0, Fault::ConfirmPoweredOff(true));
    assert!(cluster.expect_within(14, |cluster| cluster.node(0).is_tainted) > secs(12));
}

#[test]
fn a_kubelet_that_renews_vetoes_a_confirmation_until_it_is_given_again() {
    let cluster = with_unprovable_node();
    cluster.inject(0, Fault::ConfirmPoweredOff(true));
    cluster.expect_within(11, |cluster| cluster.progress(0)[0].is_vetoed);
    cluster.inject(0, POWER_OFF_FOREVER);
    cluster.inject(0, Fault::CrashOperators { down_for: secs(1) });
    cluster.run_for(200);
    assert_eq!(cluster.count_all(is_release_step), 0);

    cluster.inject(0, Fault::ConfirmPoweredOff(false));
    cluster.run_for(1);
    cluster.inject(0, Fault::ConfirmPoweredOff(true));
    cluster.expect_within(2, |cluster| cluster.node(0).is_tainted);
}

#[test]
fn a_veto_stops_a_release_that_has_begun() {
    let cluster = with_unprovable_node();
    cluster.inject(0, Fault::Api(Health::Hung));
    cluster.inject(0, Fault::ConfirmPoweredOff(true));
    // The confirmation is false, so the checkers report the order, and then the Node being marked as fenced.
    assert_eq!(cluster.run(secs(15)).unwrap_err().rule, Rule::A2);
    assert_eq!(cluster.run(secs(15)).unwrap_err().rule, Rule::S1);
    assert!(cluster.node(0).fenced.is_some());
    cluster.inject(0, Fault::CrashOperators { down_for: secs(1) });
    cluster.run_for(2);
    cluster.inject(0, Fault::Api(Health::Up));
    cluster.expect_within(11, |cluster| cluster.progress(0)[0].is_vetoed);
    cluster.inject(0, Fault::Api(Health::Hung));
    cluster.run_for(40);
    assert_eq!((cluster.count_all(is_release_step), cluster.node(0).fenced), (0, None));
}

#[test]
fn a_kubelet_with_a_long_lease_has_time_to_veto() {
    for phase in 0..30 {
        let cluster = armed_cluster(Setup { kubelet_lease: secs(120), ..Setup::default() });
        cluster.inject(0, Fault::Maintenance(true));
        cluster.inject(0, Fault::RequestRemediation);
        cluster.run_for(1 + phase);
        cluster.inject(0, Fault::ConfirmPoweredOff(true));
        cluster.expect_within(32, |cluster| cluster.progress(0)[0].is_vetoed);
        assert_eq!(cluster.count_all(is_release_step), 0);
    }
}
