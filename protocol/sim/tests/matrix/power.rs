use crate::support::*;
use sbd_protocol::remediation::{AfterFencing, Power, PowerControl};

fn equipped(switch: PowerControl, aftermath: AfterFencing) -> Cluster {
    let cluster = armed(Setup::default());
    cluster.everywhere(Fault::Equip(switch, aftermath));
    cluster
}

/// Node 0 has no agent, so only its power can end it.
fn unarmed(switch: PowerControl, aftermath: AfterFencing) -> Cluster {
    let cluster = equipped(switch, aftermath);
    cluster.inflict(0, Fault::StopAgent { replaced_after: secs(9_999) });
    cluster.pass(1);
    cluster
}

fn powering_off(aftermath: AfterFencing) -> Cluster {
    let cluster = unarmed(PowerControl::Automatic, aftermath);
    cluster.inflict(0, Fault::Request);
    cluster.within(1, |it| it.is_at(0, Stage::PoweringOff));
    cluster
}

fn powered_off(aftermath: AfterFencing) -> Cluster {
    let cluster = powering_off(aftermath);
    cluster.inflict(0, DIE);
    cluster.pass(30);
    assert_eq!(cluster.total(touches_pods), 0);
    cluster.inflict(0, Fault::ReportPower(Power::Off));
    cluster.pass(2);
    cluster
}

#[test]
fn what_follows_a_power_cut_is_the_nodes_choice() {
    assert!(powered_off(AfterFencing::Release).node(0).is_tainted);
    let cluster = powered_off(AfterFencing::Nothing);
    assert_eq!((cluster.stages(0), cluster.total(touches_pods)), (vec![Stage::LeftAlone], 0));
    let cluster = powered_off(AfterFencing::DeleteNode);
    assert!(cluster.objects(0).node.value.is_none() && cluster.objects(0).pods.is_empty());
    assert_eq!(cluster.stages(0), [Stage::Released]);
}

#[test]
fn a_kubelet_that_renews_belies_a_power_cut_for_good() {
    let cluster = powering_off(AfterFencing::Release);
    cluster.inflict(0, Fault::ReportPower(Power::Off));
    cluster.within(11, |it| it.is_at(0, Stage::PowerFailed));
    cluster.inflict(0, Fault::Api(Health::Hung));
    cluster.pass(100);
    assert_eq!(cluster.total(touches_pods), 0);
}

#[test]
fn a_next_boot_that_renews_before_it_posts_its_id_belies_nothing() {
    let cluster = armed(Setup { boot_id_lag: secs(5), ..Setup::default() });
    cluster.everywhere(Fault::Equip(PowerControl::Automatic, AfterFencing::Nothing));
    cluster.inflict(0, Fault::StopAgent { replaced_after: secs(9_999) });
    cluster.pass(10);
    cluster.inflict(0, Fault::Request);
    cluster.within(1, |it| it.is_at(0, Stage::PoweringOff));
    cluster.inflict(0, Fault::PowerOff { off_for: secs(20) });
    cluster.inflict(0, Fault::ReportPower(Power::Off));
    cluster.within(30, |it| it.is_at(0, Stage::Rebooted));
    assert!(!cluster.records(0)[0].is_belied);
}

#[test]
fn a_power_cut_that_fails_releases_nothing() {
    let cluster = powering_off(AfterFencing::Release);
    cluster.inflict(0, Fault::Api(Health::Hung));
    cluster.inflict(0, Fault::ReportPower(Power::Failed));
    cluster.pass(100);
    assert_eq!((cluster.stages(0), cluster.total(touches_pods)), (vec![Stage::PowerFailed], 0));
}

#[test]
fn the_power_stays_on_when_the_watchdog_gives_a_proof() {
    for fault in [Fault::Freeze, Fault::Api(Health::Hung), DIE] {
        let cluster = equipped(PowerControl::Automatic, AfterFencing::Release);
        cluster.inflict(0, fault);
        cluster.inflict(0, Fault::Request);
        cluster.within(40, |it| it.node(0).is_tainted);
        assert!(cluster.records(0).iter().all(|it| !it.is_escalated), "{fault:?}");
    }
}

#[test]
fn a_node_that_dies_with_the_storage_down_is_escalated_soon_after_its_order() {
    let cluster = equipped(PowerControl::Automatic, AfterFencing::Release);
    cluster.everywhere(Fault::Storage(Health::Hung));
    cluster.inflict(0, DIE);
    cluster.within(120, |it| it.is_at(0, Stage::Fencing));
    cluster.within(6, |it| it.is_at(0, Stage::PoweringOff));
}

#[test]
fn a_power_cut_passes_the_brakes() {
    let cluster = unarmed(PowerControl::Automatic, AfterFencing::Release);
    cluster.inflict(1, DIE);
    cluster.pass(60);
    cluster.inflict(0, Fault::Request);
    cluster.pass(200);
    assert_eq!(cluster.stages(0), [Stage::Held(Brake::Budget)]);
}

#[test]
fn only_a_node_that_did_not_shut_down_is_powered_off_unasked() {
    for (switch, stages) in
        [(PowerControl::OnRequest, vec![]), (PowerControl::Automatic, vec![Stage::PoweringOff])]
    {
        let cluster = unarmed(switch, AfterFencing::Release);
        cluster.inflict(0, DIE);
        cluster.pass(200);
        assert_eq!(cluster.stages(0), stages);
    }
}

#[test]
fn a_remediation_that_has_failed_never_cuts_the_power_later() {
    let cluster = powering_off(AfterFencing::Release);
    cluster.inflict(0, Fault::Equip(PowerControl::None, AfterFencing::Release));
    cluster.within(120, |it| it.records(0)[0].is_overdue);
    cluster.inflict(0, Fault::Equip(PowerControl::Automatic, AfterFencing::Release));
    cluster.pass(100);
    assert_eq!(cluster.stages(0), [Stage::Fencing]);
}

#[test]
fn a_node_that_was_left_alone_is_released_only_by_a_new_request_and_not_cut_again() {
    let cluster = powered_off(AfterFencing::Nothing);
    cluster.inflict(0, Fault::Equip(PowerControl::Automatic, AfterFencing::Release));
    cluster.pass(20);
    assert_eq!(cluster.total(touches_pods), 0);
    cluster.inflict(0, Fault::Request);
    cluster.within(2, |it| it.node(0).is_tainted);
    assert!(!cluster.records(0)[1].is_escalated);
}

#[test]
fn a_node_that_recovers_from_a_job_that_only_notified_returns_to_service() {
    let cluster = unarmed(PowerControl::Automatic, AfterFencing::Nothing);
    cluster.inflict(0, Fault::StopKubelet);
    cluster.within(120, |cluster| cluster.is_at(0, Stage::PoweringOff));
    cluster.inflict(0, Fault::ReportPower(Power::Off));
    // The Job says that a running machine is off, and the checker says so.
    assert_eq!(cluster.run(secs(2)).unwrap_err().rule, Rule::S1);
    cluster.within(2, |cluster| cluster.is_at(0, Stage::LeftAlone) && cluster.node(0).is_cordoned);
    cluster.inflict(0, Fault::StartKubelet);
    cluster.within(60, |cluster| !cluster.node(0).is_cordoned);
}
