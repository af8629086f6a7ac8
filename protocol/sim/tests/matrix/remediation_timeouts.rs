//! Tests of remediations that time out (R6), and of the other timers that decide whether a live node is
//! ordered to reset.

use crate::support::*;

/// Returns a cluster in which node 0 has lost the API, and no observer reaches its mailbox.
/// Its automatic order has timed out.
fn with_an_undelivered_order() -> Cluster {
    let cluster = armed_cluster(Setup::default());
    (1..3).for_each(|node| cluster.inject(node, Fault::Storage(Health::Refusing)));
    cluster.inject(0, Fault::Api(Health::Hung));
    cluster.expect_within(120, |cluster| cluster.objects(0).order().is_some());
    cluster.expect_within(100, |cluster| cluster.progress(0)[0].is_overdue);
    cluster.run_for(1);
    cluster
}

#[test]
fn an_automatic_order_that_timed_out_does_not_reset_the_node_when_it_heals() {
    let cluster = with_an_undelivered_order();
    cluster.nodes().for_each(|node| cluster.set_both_witnesses(node, Health::Up));
    cluster.run_for(200);
    assert!(cluster.is_in_service(0) && cluster.stages(0).is_empty());
    assert_eq!(cluster.count_all(is_reset), 0);
}

#[test]
fn a_withdrawn_order_is_given_again_if_the_node_can_be_reached_and_stays_unhealthy() {
    let cluster = with_an_undelivered_order();
    cluster.run_for(300);
    cluster.inject_everywhere(Fault::Storage(Health::Up));
    assert!(cluster.expect_within(100, |cluster| cluster.node(0).is_tainted) > secs(60));
}

#[test]
fn a_request_that_failed_unarmed_is_tried_again_only_if_a_health_check_made_it_and_the_node_is_unhealthy() {
    for (request, is_healthy, resets) in [
        (Fault::RequestByHealthCheck, false, 1),
        (Fault::RequestByHealthCheck, true, 0),
        (Fault::RequestRemediation, false, 0),
    ] {
        let cluster = armed_cluster(Setup { is_automatic: false, ..Setup::default() });
        cluster.inject(0, Fault::Maintenance(true));
        if !is_healthy {
            cluster.inject(0, Fault::StopKubelet);
        }
        cluster.inject(0, request);
        cluster.expect_within(70, |cluster| cluster.progress(0)[0].is_overdue);
        cluster.inject(0, Fault::Maintenance(false));
        cluster.run_for(100);
        assert_eq!(cluster.count_all(is_reset), resets, "{request:?}");
    }
}

#[test]
fn two_conditions_with_the_same_duration_do_not_share_a_timer() {
    let cluster = armed_cluster(Setup { unhealthy_after: secs(40), ..Setup::default() });
    cluster.inject(0, Fault::SetUnhealthyCondition(Some("A")));
    cluster.run_for(24);
    cluster.inject(0, Fault::SetUnhealthyCondition(Some("B")));
    assert!(cluster.expect_within(42, |cluster| cluster.count_all(is_order) > 0) >= secs(40));
}
