use crate::support::*;
use sbd_protocol::Time;
use sbd_protocol::node::{Call, Reply};
use sbd_sim::Hazards;

const OUTAGES: [Health; 2] = [Health::Hung, Health::Refusing];

const WATCHDOGS: [Hardware; 6] = [
    Hardware::Exact,
    Hardware::Rounding(60),
    Hardware::Fixed(30),
    Hardware::LateTco,
    Hardware::PromptTco,
    Hardware::Ipmi,
];

#[test]
fn storage_that_is_out_everywhere_resets_nobody_and_a_dead_node_waits_for_it() {
    for health in OUTAGES {
        let cluster = armed(Setup::default());
        cluster.everywhere(Fault::Storage(health));
        cluster.pass(120);
        cluster.inflict(0, DIE);
        cluster.pass(120);
        assert_eq!((cluster.total(is_reset), cluster.total(touches_pods)), (0, 0));
        cluster.everywhere(Fault::Storage(Health::Up));
        cluster.within(35, |it| it.node(0).is_tainted);
    }
}

#[test]
fn an_api_that_is_out_everywhere_resets_nobody_and_fences_nobody_when_it_returns() {
    for health in OUTAGES {
        let cluster = armed(Setup::default());
        cluster.everywhere(Fault::Api(health));
        cluster.inflict(0, Fault::OperatorApi(health));
        cluster.pass(120);
        cluster.inflict(0, Fault::OperatorApi(Health::Up));
        cluster.pass(10);
        assert!(!cluster.node(0).is_ready);
        cluster.everywhere(Fault::Api(Health::Up));
        cluster.pass(120);
        assert!(cluster.nodes().all(|node| cluster.is_in_service(node) && cluster.stages(node).is_empty()));
    }
}

#[test]
fn an_operator_that_loses_the_api_restarts_the_wait_for_an_unhealthy_node() {
    let cluster = armed(Setup::default());
    cluster.inflict(0, Fault::StopKubelet);
    cluster.within(60, |it| !it.node(0).is_ready);
    cluster.pass(50);
    cluster.inflict(0, Fault::OperatorApi(Health::Hung));
    cluster.pass(120);
    cluster.inflict(0, Fault::OperatorApi(Health::Up));
    assert!(cluster.within(61, |it| it.total(is_order) > 0) >= secs(60));
}

/// Whether every node survives the loss of both witnesses, whichever returns first, however the
/// outage falls between rounds and pings.
fn survives(setup: &Setup, outage: Duration, seeds: u64) -> bool {
    let returns = [Fault::Storage(Health::Up), Fault::Api(Health::Up)];
    (0..seeds).all(|seed| {
        let cluster = armed_with_seed(setup.clone(), seed);
        cluster.run(millis(seed * 337 % 7_000)).unwrap();
        cluster.nodes().for_each(|node| cluster.set_both_witnesses(node, OUTAGES[seed as usize % 2]));
        cluster.run(outage).unwrap();
        cluster.everywhere(returns[seed as usize / 2 % 2]);
        cluster.pass(8);
        cluster.total(is_reset) == 0
    })
}

#[test]
fn both_witnesses_out_for_just_under_t_less_4_s_reset_nobody_on_any_watchdog() {
    for (timeout, hardware) in [10, 30].into_iter().flat_map(|t| WATCHDOGS.map(|it| (secs(t), it))) {
        let setup = Setup { timeout, hardware, has_drift: true, ..Setup::default() };
        assert!(survives(&setup, timeout - millis(4_001), 40), "{setup:?}");
    }
}

/// Prints its figures under `--nocapture`.
#[test]
fn the_longest_outage_that_resets_nobody_is_between_t_less_4_s_and_t() {
    for timeout in [secs(30), secs(10)] {
        let setup = Setup { timeout, ..Setup::default() };
        let outages: Vec<_> = (0..80).map(|step| timeout - secs(4) + millis(50) * step).collect();
        let survived = outages.partition_point(|&outage| survives(&setup, outage, 300));
        assert!((1..outages.len()).contains(&survived));
        println!("T = {timeout:?}: the longest outage that resets nobody is {:?}", outages[survived - 1]);
    }
}

#[test]
fn upgrades_new_settings_a_new_device_and_an_uninstall_reset_nobody_with_either_witness_out() {
    let changes = [
        Fault::StopAgent { replaced_after: secs(1) },
        Fault::StopAgent { replaced_after: secs(9_999) },
        Fault::Configure { timeout: secs(10), device: 0 },
        Fault::Configure { timeout: secs(30), device: 1 },
        Fault::Uninstall,
    ];
    let outages = [Fault::Storage(Health::Up), Fault::Storage(Health::Hung), Fault::Api(Health::Hung)];
    for (change, outage) in changes.into_iter().flat_map(|change| outages.map(|outage| (change, outage))) {
        let cluster = armed(Setup { is_automatic: false, ..Setup::default() });
        cluster.everywhere(outage);
        cluster.pass(10);
        cluster.everywhere(change);
        cluster.pass(120);
        cluster.nodes().for_each(|node| cluster.set_both_witnesses(node, Health::Up));
        cluster.pass(120);
        assert_eq!(cluster.total(|it| *it == Event::Called(Call::Disarm, Reply::Done)), 3);
        assert_eq!((cluster.total(is_reset), cluster.total(is_proof)), (0, 0));
    }
}

#[test]
fn an_agent_that_is_killed_once_resumes_with_either_witness() {
    for outage in [Fault::Storage(Health::Hung), Fault::Api(Health::Hung)] {
        let cluster = armed(Setup::default());
        cluster.inflict(0, outage);
        cluster.pass(20);
        cluster.inflict(0, Fault::KillAgent { restart_after: secs(6) });
        cluster.pass(60);
        assert!(cluster.is_armed(0) && cluster.total(is_reset) == 0);
    }
}

#[test]
fn a_node_that_boots_with_its_old_pill_and_remediation_reboots_once_in_all() {
    let cluster = armed(Setup { boot_takes: secs(5), ..Setup::default() });
    let old_boot = cluster.boot(0);
    cluster.inflict(0, Fault::Api(Health::Hung));
    cluster.inflict(0, Fault::Request);
    cluster.within(3, |it| it.boot(0).is_none());
    cluster.inflict(0, Fault::CrashOperators { down_for: secs(100) });
    cluster.inflict(0, Fault::Api(Health::Up));
    cluster.pass(90);
    assert_eq!((cluster.objects(0).order(), cluster.stages(0)), (old_boot, vec![Stage::Fencing]));
    assert!(cluster.is_armed(0));
    cluster.within(60, |it| it.is_in_service(0));
    assert_eq!(cluster.total(is_reset), 1);
}

#[test]
fn a_watchdog_that_rounds_is_fixed_or_fires_late_is_armed_on_its_real_timeout() {
    for (hardware, bound) in WATCHDOGS.into_iter().zip([32, 183, 93, 45, 45, 40]) {
        let cluster = armed(Setup { hardware, reset_at_once: false, ..Setup::default() });
        cluster.pass(300);
        assert_eq!(cluster.objects(0).promise().unwrap().promise.bound, secs(bound));
        cluster.set_both_witnesses(0, Health::Hung);
        assert!(cluster.within(bound, |it| it.boot(0).is_none()) > secs(26));
        cluster.within(bound, |it| it.node(0).is_tainted);
    }
}

#[test]
fn a_ping_that_fails_disarms_the_node_and_it_arms_again_later() {
    let cluster = armed(Setup::default());
    cluster.inflict(0, Fault::Hazards(Hazards { failed_call: 1000, ..Hazards::default() }));
    cluster.within(600, |it| it.nodes().any(|node| !it.is_armed(node)));
    cluster.inflict(0, Fault::Hazards(Hazards::default()));
    cluster.within(1, |it| it.nodes().any(|node| it.watchdog_fires_at(node) == Time::NEVER));
    assert!(cluster.within(12, |it| it.nodes().all(|node| it.is_armed(node))) >= secs(10));
    assert_eq!(cluster.total(is_reset), 0);
}

fn is_turned_away(event: &Event) -> bool {
    *event == Event::TurnedAway
}

#[test]
fn an_overload_in_a_storage_outage_resets_nobody_and_slows_the_lease_rounds() {
    let cluster = armed(Setup::default());
    cluster.everywhere(Fault::Storage(Health::Hung));
    cluster.everywhere(Fault::Api(Health::Overloaded));
    cluster.pass(18);
    // After any other failure there would be one a second: 16.
    assert!(cluster.nodes().all(|node| (3..=12).contains(&cluster.count(node, is_turned_away))));
    cluster.everywhere(Fault::Api(Health::Up));
    cluster.pass(300);
    assert!(cluster.nodes().all(|node| cluster.is_armed(node)) && cluster.total(is_reset) == 0);
}

#[test]
fn backing_off_from_a_first_overload_costs_none_of_the_outage_that_a_node_survives() {
    for seed in 0..40 {
        let cluster = armed_with_seed(Setup { nodes: 8, ..Setup::default() }, seed);
        cluster.run(millis(seed * 337 % 7_000)).unwrap();
        cluster.everywhere(Fault::Storage(Health::Hung));
        cluster.everywhere(Fault::Api(Health::Overloaded));
        cluster.run(millis(25_999)).unwrap();
        cluster.everywhere(Fault::Api(Health::Up));
        cluster.pass(30);
        assert_eq!(cluster.total(is_reset), 0, "seed {seed}");
    }
}

#[test]
fn a_node_that_has_not_armed_does_not_add_to_an_overload() {
    let cluster = Cluster::new(Setup::default(), 1);
    cluster.everywhere(Fault::Api(Health::Overloaded));
    cluster.pass(60);
    let tries: Vec<_> = cluster.nodes().map(|node| cluster.count(node, is_turned_away)).collect();
    assert!(tries.iter().all(|tries| (5..=20).contains(tries)), "{tries:?}");
    cluster.everywhere(Fault::Api(Health::Up));
    cluster.within(20, |it| it.nodes().all(|node| it.is_armed(node)));
}
