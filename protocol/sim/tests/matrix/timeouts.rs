//! R6, and the other timers that decide whether a live node is ordered to reset.

use crate::support::*;

/// Node 0 has lost the API, and no observer reaches its mailbox. Its automatic order has timed out.
fn with_an_undelivered_order() -> Cluster {
    let cluster = armed(Setup::default());
    (1..3).for_each(|node| cluster.inflict(node, Fault::Storage(Health::Refusing)));
    cluster.inflict(0, Fault::Api(Health::Hung));
    cluster.within(120, |cluster| cluster.objects(0).order().is_some());
    cluster.within(100, |cluster| cluster.records(0)[0].is_overdue);
    cluster.pass(1);
    cluster
}

#[test]
fn an_automatic_order_that_timed_out_does_not_reset_the_node_when_it_heals() {
    let cluster = with_an_undelivered_order();
    cluster.nodes().for_each(|node| cluster.set_both_witnesses(node, Health::Up));
    cluster.pass(200);
    assert!(cluster.is_in_service(0) && cluster.stages(0).is_empty());
    assert_eq!(cluster.total(is_reset), 0);
}

#[test]
fn a_withdrawn_order_is_given_again_if_the_node_can_be_reached_and_stays_unhealthy() {
    let cluster = with_an_undelivered_order();
    cluster.pass(300);
    cluster.everywhere(Fault::Storage(Health::Up));
    assert!(cluster.within(100, |cluster| cluster.node(0).is_tainted) > secs(60));
}

#[test]
fn a_request_that_failed_unarmed_is_tried_again_only_if_a_health_check_made_it() {
    for (request, resets) in [(Fault::HealthCheckRequest, 1), (Fault::Request, 0)] {
        let cluster = armed(Setup::default());
        cluster.inflict(0, Fault::Maintenance(true));
        cluster.inflict(0, request);
        cluster.within(70, |cluster| cluster.records(0)[0].is_overdue);
        cluster.inflict(0, Fault::Maintenance(false));
        cluster.pass(100);
        assert_eq!(cluster.total(is_reset), resets, "{request:?}");
    }
}

#[test]
fn two_conditions_with_the_same_duration_do_not_share_a_timer() {
    let cluster = armed(Setup { unhealthy_after: secs(40), ..Setup::default() });
    cluster.inflict(0, Fault::Condition(Some("A")));
    cluster.pass(24);
    cluster.inflict(0, Fault::Condition(Some("B")));
    assert!(cluster.within(42, |cluster| cluster.total(is_order) > 0) >= secs(40));
}
