//! Tests of admission webhooks that are slow, or that refuse some of the operator's writes.

use crate::support::*;
use sbd_protocol::remediation::WriteTarget;

/// Returns a cluster in which node 0 died 290 s ago. Writes to `object` are refused for another 10 s.
fn dead_while_refusing(object: WriteTarget) -> Cluster {
    let cluster = armed_cluster(Setup::default());
    cluster.inject(0, Fault::RefuseOperator { object, duration: secs(300) });
    cluster.inject(0, POWER_OFF_FOREVER);
    cluster.run_for(290);
    cluster
}

#[test]
fn pods_whose_deletion_is_refused_are_tried_until_they_go_and_nothing_succeeds_before() {
    let cluster = dead_while_refusing(WriteTarget::Pods);
    assert_eq!(cluster.stages(0), [Stage::Releasing]);
    assert!(cluster.node(0).is_tainted && !cluster.objects(0).pods.is_empty());
    cluster.expect_within(30, |cluster| cluster.has_stage(0, Stage::Released));
    assert!(cluster.objects(0).pods.is_empty());
}

#[test]
fn a_node_that_cannot_be_updated_still_loses_its_pods() {
    let cluster = dead_while_refusing(WriteTarget::Node);
    assert_eq!(cluster.stages(0), [Stage::Releasing]);
    assert!(cluster.objects(0).pods.is_empty() && cluster.objects(0).order().is_some());
    cluster.expect_within(30, |cluster| cluster.has_stage(0, Stage::Released));
}

#[test]
fn a_lease_that_cannot_be_updated_holds_up_no_release() {
    assert_eq!(dead_while_refusing(WriteTarget::Lease).stages(0), [Stage::Released]);
}

#[test]
fn writes_that_take_almost_half_of_t_reset_nobody_and_only_slow_a_failover() {
    for is_diskless in [false, true] {
        let cluster = armed_cluster(Setup { is_diskless, ..Setup::default() });
        cluster.inject(0, Fault::SlowWrites { delay: secs(13), duration: secs(9_999) });
        cluster.inject_everywhere(Fault::Storage(Health::Hung));
        cluster.run_for(200);
        cluster.inject_everywhere(Fault::Storage(Health::Up));
        cluster.run_for(5);
        cluster.inject(0, POWER_OFF_FOREVER);
        cluster.expect_within(250, |cluster| cluster.has_stage(0, Stage::Released));
        assert_eq!(cluster.count_all(is_reset), 0);
    }
}

/// The node boots again and starts its pods, and a webhook refuses all that its kubelet and the operator write.
#[test]
fn a_new_boot_whose_kubelet_was_refused_too_keeps_its_running_pods() {
    let cluster = armed_cluster(Setup::default());
    for object in [WriteTarget::Pods, WriteTarget::Node] {
        cluster.inject(0, Fault::RefuseOperator { object, duration: secs(100) });
    }
    // The kubelet's writes succeed again a few seconds after the operator's do.
    cluster.inject(0, Fault::RefuseKubelet { duration: secs(107) });
    cluster.inject(0, Fault::PowerOff { off_for: secs(60) });
    cluster.expect_within(200, |cluster| cluster.is_in_service(0));
    assert_eq!(cluster.count(0, |event| *event == Event::Wrote(Step::ForceDelete)), 0);
}

#[test]
fn a_diskless_node_stays_unarmed_while_writes_are_too_slow_to_live_on() {
    let cluster = armed_cluster(Setup { is_diskless: true, ..Setup::default() });
    cluster.inject_everywhere(Fault::Maintenance(true));
    cluster.run_for(1);
    cluster.inject(0, Fault::SlowWrites { delay: secs(17), duration: secs(9_999) });
    cluster.run_for(60);
    cluster.inject(0, Fault::Maintenance(false));
    cluster.run_for(200);
    assert_eq!(
        (cluster.arming_status(0), cluster.count_all(is_reset)),
        (Some(ArmingStatus::AwaitingLease), 0)
    );
}

#[test]
fn a_refusal_during_an_earlier_boot_delays_no_later_release() {
    let cluster = armed_cluster(Setup::default());
    cluster.inject(0, Fault::RefuseOperator { object: WriteTarget::Node, duration: secs(50) });
    cluster.inject(0, Fault::PowerOff { off_for: secs(40) });
    cluster.run_for(60);
    cluster.inject(0, POWER_OFF_FOREVER);
    cluster.expect_within(35, |cluster| cluster.node(0).is_tainted);
}
