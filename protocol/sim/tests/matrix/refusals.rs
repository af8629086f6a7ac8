//! Admission webhooks that are slow, or that refuse some of the operator's writes.

use crate::support::*;
use sbd_protocol::remediation::WriteTarget;

fn dead_while_refusing(object: WriteTarget) -> Cluster {
    let cluster = armed(Setup::default());
    cluster.inflict(0, Fault::Refuse { object, duration: secs(300) });
    cluster.inflict(0, DIE);
    cluster.pass(290);
    cluster
}

#[test]
fn pods_whose_deletion_is_refused_are_tried_until_they_go_and_nothing_succeeds_before() {
    let cluster = dead_while_refusing(WriteTarget::Pods);
    assert_eq!(cluster.stages(0), [Stage::Releasing]);
    assert!(cluster.node(0).is_tainted && !cluster.objects(0).pods.is_empty());
    cluster.within(30, |cluster| cluster.is_at(0, Stage::Released));
    assert!(cluster.objects(0).pods.is_empty());
}

#[test]
fn a_node_that_cannot_be_updated_still_loses_its_pods() {
    let cluster = dead_while_refusing(WriteTarget::Node);
    assert_eq!(cluster.stages(0), [Stage::Releasing]);
    assert!(cluster.objects(0).pods.is_empty() && cluster.objects(0).order().is_some());
    cluster.within(30, |cluster| cluster.is_at(0, Stage::Released));
}

#[test]
fn a_lease_that_cannot_be_updated_holds_up_no_release() {
    assert_eq!(dead_while_refusing(WriteTarget::Lease).stages(0), [Stage::Released]);
}

#[test]
fn writes_that_take_almost_half_of_t_reset_nobody_and_only_slow_a_failover() {
    for is_diskless in [false, true] {
        let cluster = armed(Setup { is_diskless, ..Setup::default() });
        cluster.inflict(0, Fault::SlowWrites { delay: secs(13), duration: secs(9_999) });
        cluster.everywhere(Fault::Storage(Health::Hung));
        cluster.pass(200);
        cluster.everywhere(Fault::Storage(Health::Up));
        cluster.pass(5);
        cluster.inflict(0, DIE);
        cluster.within(250, |cluster| cluster.is_at(0, Stage::Released));
        assert_eq!(cluster.total(is_reset), 0);
    }
}

/// The node boots again and starts its pods, and a webhook refuses all that its kubelet and the operator write.
#[test]
fn a_new_boot_whose_kubelet_was_refused_too_keeps_its_running_pods() {
    let cluster = armed(Setup::default());
    for object in [WriteTarget::Pods, WriteTarget::Node] {
        cluster.inflict(0, Fault::Refuse { object, duration: secs(100) });
    }
    // Its kubelet tries again a few seconds after the operator does.
    cluster.inflict(0, Fault::RefuseKubelet { duration: secs(107) });
    cluster.inflict(0, Fault::PowerOff { off_for: secs(60) });
    cluster.within(200, |cluster| cluster.is_in_service(0));
    assert_eq!(cluster.count(0, |event| *event == Event::Wrote(Step::ForceDelete)), 0);
}

#[test]
fn a_diskless_node_stays_unarmed_while_writes_are_too_slow_to_live_on() {
    let cluster = armed(Setup { is_diskless: true, ..Setup::default() });
    cluster.everywhere(Fault::Maintenance(true));
    cluster.pass(1);
    cluster.inflict(0, Fault::SlowWrites { delay: secs(17), duration: secs(9_999) });
    cluster.pass(60);
    cluster.inflict(0, Fault::Maintenance(false));
    cluster.pass(200);
    assert_eq!((cluster.status(0), cluster.total(is_reset)), (Some(ArmingStatus::AwaitingLease), 0));
}

#[test]
fn a_refusal_during_an_earlier_boot_delays_no_later_release() {
    let cluster = armed(Setup::default());
    cluster.inflict(0, Fault::Refuse { object: WriteTarget::Node, duration: secs(50) });
    cluster.inflict(0, Fault::PowerOff { off_for: secs(40) });
    cluster.pass(60);
    cluster.inflict(0, DIE);
    cluster.within(35, |cluster| cluster.node(0).is_tainted);
}
