//! Tests that a remediation finishes and cleans up when the operator crashes, or when remediations are
//! duplicated or deleted.

use crate::support::*;
use sbd_protocol::Time;

fn is_write(event: &Event) -> bool {
    matches!(event, Event::Wrote(_))
}

#[test]
fn a_release_is_late_by_seconds_at_most_when_the_leader_and_an_observer_die_with_the_victim() {
    let cluster = armed_cluster(Setup::default());
    cluster.inject(0, Fault::RequestRemediation);
    cluster.expect_within(1, |cluster| cluster.boot(0).is_none());
    cluster.inject(0, Fault::CrashLeader { down_for: secs(9_999) });
    cluster.expect_within(14, |cluster| cluster.node(0).is_tainted);
}

#[test]
fn an_operator_that_crashes_after_any_write_gives_no_second_order_and_waits_no_less() {
    let fence = |crash_after: Option<usize>| {
        let cluster = armed_cluster(Setup::default());
        cluster.inject(0, Fault::StopKubelet);
        crash_after.into_iter().for_each(|writes| cluster.inject(0, Fault::CrashOperatorsAfter { writes }));
        cluster.run_for(300);
        cluster
    };
    let writes = fence(None).count_all(is_write);
    assert!(writes >= 14, "{writes}");
    for crash_after in 1..=writes {
        let cluster = fence(Some(crash_after));
        assert_eq!(cluster.count_all(|event| *event == Event::OperatorCrashed), 2);
        assert!(cluster.is_in_service(0));
        assert_eq!(cluster.stages(0), [Stage::Recovered]);
        assert_eq!([is_order, is_reset, is_taint].map(|is_match| cluster.count_all(is_match)), [1; 3]);
        assert_eq!(cluster.objects(0).lease.value.as_ref().unwrap().strikes.count, 1);
        let when = |step: Step| cluster.event_times(0, |event| *event == Event::Wrote(step.clone()))[0];
        assert!(when(Step::Taint).since(when(Step::ForceDelete)) >= millis(500));
        assert!(
            when(Step::Uncordon).since(cluster.event_times(0, |event| matches!(event, Event::Booted(_)))[1])
                >= secs(30)
        );
    }
}

#[test]
fn a_remediation_deleted_after_any_write_leaves_only_what_a_fenced_boot_needs() {
    let (mut were_fenced, mut were_spared) = (0, 0);
    for writes in 0..15 {
        let cluster = armed_cluster(Setup { is_automatic: false, ..Setup::default() });
        let boot = cluster.boot(0);
        cluster.inject(0, Fault::RequestRemediation);
        cluster.expect_within(120, |cluster| cluster.count_all(is_write) >= writes);
        cluster.inject(0, Fault::DeleteRemediations);
        let is_fenced = cluster.node(0).fenced == boot && cluster.boot(0).is_none();
        cluster.run_for(20);
        assert_eq!(cluster.node(0).is_tainted, is_fenced, "after {writes} writes");
        assert_eq!(cluster.objects(0).order().is_some(), is_fenced, "after {writes} writes");
        cluster.run_for(120);
        assert!(cluster.is_in_service(0) && cluster.count_all(is_reset) <= 1);
        were_fenced += usize::from(is_fenced);
        were_spared += usize::from(cluster.boot(0) == boot);
    }
    assert!(were_fenced >= 4 && were_spared >= 3, "{were_fenced} {were_spared}");
}

#[test]
fn two_remediations_of_one_node_share_one_order_and_one_release() {
    let cluster = armed_cluster(Setup::default());
    cluster.inject(0, Fault::RequestRemediation);
    cluster.inject(0, Fault::RequestRemediation);
    cluster.expect_within(15, |cluster| cluster.stages(0) == [Stage::Released; 2]);
    cluster.run_for(120);
    assert!(cluster.is_in_service(0));
    assert_eq!(cluster.stages(0), [Stage::Recovered; 2]);
    assert_eq!([is_order, is_reset, is_taint].map(|is_match| cluster.count_all(is_match)), [1; 3]);
}

#[test]
fn the_order_and_the_cordon_stay_until_the_last_remediation_of_a_node_is_deleted() {
    let cluster = armed_cluster(Setup::default());
    cluster.run_for(30);
    cluster.set_both_witnesses(0, Health::Hung);
    cluster.inject(0, Fault::RequestRemediation);
    cluster.inject(0, Fault::RequestRemediation);
    for is_needed in [true, false] {
        cluster.run_for(2);
        cluster.inject(0, Fault::DeleteOldestRemediation);
        cluster.run_for(2);
        assert_eq!(
            (cluster.objects(0).order().is_some(), cluster.node(0).is_cordoned),
            (is_needed, is_needed)
        );
    }
    cluster.run_for(2);
    cluster.set_both_witnesses(0, Health::Up);
    cluster.run_for(60);
    assert!(cluster.is_in_service(0) && cluster.count_all(is_reset) == 0);
}

#[test]
fn a_cordon_that_a_person_set_is_never_lifted() {
    let cluster = armed_cluster(Setup::default());
    cluster.inject(0, Fault::Cordon(true));
    cluster.inject(0, Fault::RequestRemediation);
    cluster.run_for(300);
    assert_eq!(cluster.stages(0), [Stage::Recovered]);
    assert!(cluster.node(0).is_cordoned && !cluster.node(0).is_tainted);
}

#[test]
fn nodes_whose_names_of_253_characters_differ_only_at_the_end_are_told_apart() {
    let cluster = armed_cluster(Setup { name_prefix: "n".repeat(252), ..Setup::default() });
    assert_eq!(cluster.objects(1).promise().unwrap().promise.node.len(), 253);
    cluster.inject(1, POWER_OFF_FOREVER);
    cluster.expect_within(35, |cluster| cluster.node(1).is_tainted);
    assert!(
        [0, 2]
            .into_iter()
            .all(|node| cluster.is_in_service(node) && cluster.watchdog_fires_at(node) < Time::NEVER)
    );
}
