use crate::support::*;

/// Node 0 is unarmed, so that no proof can be had, and has a remediation.
fn unprovable() -> Cluster {
    let cluster = armed(Setup::default());
    cluster.inflict(0, Fault::StopAgent { replaced_after: secs(9_999) });
    cluster.pass(1);
    cluster.inflict(0, Fault::Request);
    cluster.pass(1);
    cluster
}

#[test]
fn a_confirmation_releases_a_node_that_cannot_be_proven_once_its_kubelet_is_still() {
    let cluster = unprovable();
    let renewal = cluster.objects(0).renewal;
    cluster.within(11, |it| it.objects(0).renewal > renewal);
    cluster.inflict(0, DIE);
    cluster.inflict(0, Fault::Confirm(true));
    assert!(cluster.within(14, |it| it.node(0).is_tainted) > secs(12));
}

#[test]
fn a_kubelet_that_renews_vetoes_a_confirmation_until_it_is_given_again() {
    let cluster = unprovable();
    cluster.inflict(0, Fault::Confirm(true));
    cluster.within(11, |it| it.records(0)[0].is_vetoed);
    cluster.inflict(0, DIE);
    cluster.inflict(0, Fault::CrashOperators { down_for: secs(1) });
    cluster.pass(200);
    assert_eq!(cluster.total(touches_pods), 0);

    cluster.inflict(0, Fault::Confirm(false));
    cluster.pass(1);
    cluster.inflict(0, Fault::Confirm(true));
    cluster.within(2, |it| it.node(0).is_tainted);
}

#[test]
fn a_veto_stops_a_release_that_has_begun() {
    let cluster = unprovable();
    cluster.inflict(0, Fault::Api(Health::Hung));
    cluster.inflict(0, Fault::Confirm(true));
    // The confirmation is false, so the checkers object to the order and to the mark.
    assert_eq!(cluster.run(secs(15)).unwrap_err().rule, Rule::A2);
    assert_eq!(cluster.run(secs(15)).unwrap_err().rule, Rule::S1);
    assert!(cluster.node(0).fenced.is_some());
    cluster.inflict(0, Fault::CrashOperators { down_for: secs(1) });
    cluster.pass(2);
    cluster.inflict(0, Fault::Api(Health::Up));
    cluster.within(11, |it| it.records(0)[0].is_vetoed);
    cluster.inflict(0, Fault::Api(Health::Hung));
    cluster.pass(40);
    assert_eq!((cluster.total(touches_pods), cluster.node(0).fenced), (0, None));
}

#[test]
fn a_kubelet_with_a_long_lease_has_time_to_veto() {
    for phase in 0..30 {
        let cluster = armed(Setup { kubelet_lease: secs(120), ..Setup::default() });
        cluster.inflict(0, Fault::Maintenance(true));
        cluster.inflict(0, Fault::Request);
        cluster.pass(1 + phase);
        cluster.inflict(0, Fault::Confirm(true));
        cluster.within(32, |cluster| cluster.records(0)[0].is_vetoed);
        assert_eq!(cluster.total(touches_pods), 0);
    }
}
