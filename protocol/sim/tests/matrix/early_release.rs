//! Tests the two ways in which a release goes sooner: after a node has announced its reset, and with the taint
//! before the last force deletions (R3).

use crate::support::*;

/// Asks for the reset of node 0, just after its kubelet has renewed its Lease.
fn fence_after_a_renewal(setup: Setup) -> Cluster {
    let cluster = armed_cluster(setup);
    let renewals = cluster.objects(0).kubelet_renewals;
    cluster.expect_within(11, |cluster| cluster.objects(0).kubelet_renewals > renewals);
    cluster.run(millis(500)).unwrap();
    cluster.inject(0, Fault::RequestRemediation);
    cluster
}

fn time_to_release(cluster: &Cluster) -> Duration {
    cluster.expect_within(15, |cluster| cluster.has_stage(0, Stage::Released))
}

#[test]
fn a_node_that_announces_its_reset_is_released_within_three_seconds() {
    for is_diskless in [false, true] {
        let cluster = fence_after_a_renewal(Setup { is_diskless, ..Setup::default() });
        assert!(time_to_release(&cluster) < secs(3));
    }
}

#[test]
fn a_node_that_resets_only_by_its_watchdog_gets_the_whole_kubelets_wait() {
    let cluster = fence_after_a_renewal(Setup { reset_at_once: false, ..Setup::default() });
    let has_announced =
        |cluster: &Cluster| cluster.objects(0).lease.value.iter().any(|lease| lease.is_resetting);
    let waited = cluster.expect_within(15, |cluster| has_announced(cluster) || cluster.node(0).is_tainted);
    assert!(waited > secs(10));

    let cluster = fence_after_a_renewal(Setup { has_sysrq: false, ..Setup::default() });
    assert!(time_to_release(&cluster) > secs(10));
}

#[test]
fn a_node_whose_watchdog_and_sysrq_both_fail_withdraws_its_announcement_and_keeps_its_pods() {
    let cluster = fence_after_a_renewal(Setup {
        watchdog: WatchdogKind::NeverFires,
        has_sysrq: false,
        ..Setup::default()
    });
    // The proofs are false, so the checker reports violations.
    while let Err(violation) = cluster.run(secs(80)) {
        assert_eq!((violation.rule, cluster.count_all(is_release_step)), (Rule::S1, 0));
    }
    assert_eq!((cluster.stages(0), cluster.count_all(is_release_step)), (vec![Stage::Outlived], 0));
}

#[test]
fn a_node_that_boots_again_before_the_proof_is_not_released_on_its_announcement() {
    let cluster = fence_after_a_renewal(Setup {
        reboot_duration: millis(100),
        boot_id_lag: secs(25),
        ..Setup::default()
    });
    // No agent of the new boot replaces the announcement.
    cluster.expect_within(1, |cluster| cluster.count(0, is_reset) == 1);
    cluster.inject(0, Fault::Uninstall);
    cluster.expect_within(40, |cluster| cluster.has_stage(0, Stage::Rebooted));
    assert_eq!((cluster.count(0, is_proof) > 0, cluster.count(0, is_release_step)), (true, 0));
}

#[test]
fn in_a_mass_release_the_taint_comes_between_the_two_deletions_of_replaced_pods() {
    let cluster = armed_cluster(Setup { is_mass_release: true, ..Setup::default() });
    cluster.inject(0, POWER_OFF_FOREVER);
    cluster.expect_within(36, |cluster| cluster.has_stage(0, Stage::Released));
    let journal = cluster.journal();
    let steps: Vec<_> = journal.iter().map(|entry| entry.event.clone()).filter(is_release_step).collect();
    assert_eq!(steps, [Step::DeleteGracefully, Step::Taint, Step::ForceDelete].map(Event::Wrote));
    assert!(cluster.objects(0).pods.is_empty());
}
