//! Turns a seed into a random cluster and a random schedule of faults, and runs it.

mod peers;
mod scenarios;
mod server_life;
mod stale_storage;

use crate::cluster::Cluster;
use crate::fault::{Fault, FaultRates};
use crate::journal::EventCounts;
use crate::setup::{NodeSet, PeerConfig, Setup, WatchdogKind};
use crate::violation::Violation;
use crate::world::World;
use crate::{millis, secs};
use fastrand::Rng;
use peers::{MIXED_WITH_PEERS, PEER_FAILURES};
use sbd_protocol::remediation::{Brakes, Budget};
use scenarios::{MIXED, NODE_FAILURES, SERVER_LIFE, STORAGE_OUTAGES, SURVIVABLE, Scenario, WITH_SLOW_WRITES};
use scenarios::{WARM_UP, inject_after};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

/// The node that is passed with a fault of the whole cluster, which ignores it.
const ANY_NODE: usize = 0;

/// Runs each seed. Fails at the first violation, or if some required event happened in none of the runs.
pub fn run_seeds(seeds: Range<u64>) -> Result<EventCounts, String> {
    let mut totals = EventCounts::default();
    for seed in seeds {
        let is_traced = false;
        let (cluster, result) = run_seed(seed, is_traced);
        result.map_err(|violation| format!("seed {seed}: {violation}"))?;
        totals.add_run(&cluster.event_counts(), cluster.now());
    }
    let missing = totals.never_exercised();
    if !missing.is_empty() {
        return Err(format!("these seeds tested too little: they had no {}", missing.join(", no ")));
    }
    Ok(totals)
}

/// Runs one seed to its end or its first violation, and returns the cluster for inspection.
pub fn run_seed(seed: u64, is_traced: bool) -> (Cluster, Result<(), Violation>) {
    let mut setup_random = Rng::with_seed(seed);
    let mut setup = Setup { is_traced, ..random_setup(&mut setup_random) };
    setup.is_mass_release = seed.is_multiple_of(4);
    if seed % 3 == 2 {
        add_peers(&mut setup, &mut setup_random);
    }
    let cluster = Cluster::new(setup, setup_random.u64(..));
    let world = &cluster.world;
    let fault_period = world.setup.timeout * 3 + secs(20);
    // About one seed in twelve tests stale storage, and one in twelve tests slow writes to the API.
    match world.random.below(12) {
        0 if world.setup.nodes > 2 && !world.setup.is_diskless => stale_storage::schedule(world),
        1 => schedule_slow_writes(world, fault_period),
        // Two thirds of the clusters with peers get scenarios that are aimed at those.
        4.. if world.setup.peers.is_some() => {
            schedule_scenarios(world, fault_period, world.random.pick(&[PEER_FAILURES, MIXED_WITH_PEERS]));
            if world.random.chance(300) {
                schedule_random_faults(world, fault_period);
            }
        }
        _ => {
            let (scenarios, has_random_faults) = world.random.pick(&[
                (SURVIVABLE, false),
                (NODE_FAILURES, false),
                (NODE_FAILURES, true),
                (MIXED, false),
                (MIXED, true),
                (SERVER_LIFE, false),
                (SERVER_LIFE, true),
            ]);
            schedule_scenarios(world, fault_period, scenarios);
            if has_random_faults {
                schedule_random_faults(world, fault_period);
            }
        }
    }
    // The run goes on after the last fault begins, so that its resets and releases are checked too.
    let result = cluster.run(WARM_UP + fault_period + world.setup.timeout + secs(45));
    (cluster, result)
}

/// Makes API writes about as slow as a node is guaranteed to survive, and schedules scenarios beside that.
fn schedule_slow_writes(world: &Rc<World>, fault_period: Duration) {
    // A node must fit two writes into its timeout. If a remediation also writes to its Lease, the conflict
    // costs the node a third write.
    let (writes, scenarios) = world.random.pick(&[(2, STORAGE_OUTAGES), (3, WITH_SLOW_WRITES)]);
    let delay = (world.setup.timeout - secs(4)) / writes - world.random.up_to(millis(300));
    let start = WARM_UP + world.random.up_to(secs(5));
    inject_after(world, start, ANY_NODE, Fault::SlowWrites { delay, duration: fault_period });
    schedule_scenarios(world, fault_period, scenarios);
}

/// Starts two to nine of `scenarios`, at random times within `fault_period`.
fn schedule_scenarios(world: &Rc<World>, fault_period: Duration, scenarios: &[Scenario]) {
    let random = &world.random;
    // Most scenarios hit one node, and many start close together, since faults that overlap find more bugs.
    let victim = random.below(world.setup.nodes);
    let mut start = Duration::ZERO;
    for _ in 0..2 + random.below(8) {
        let node = if random.chance(700) { victim } else { random.below(world.setup.nodes) };
        start = if random.chance(400) {
            (start + random.up_to(secs(2))).min(fault_period)
        } else {
            random.up_to(fault_period)
        };
        let scenario = random.pick(scenarios);
        world.after(WARM_UP + start, move |world| scenario(world, node));
    }
}

/// Turns on random stalls, kills, failed calls, stale watches and crashes until `fault_period` ends.
fn schedule_random_faults(world: &Rc<World>, fault_period: Duration) {
    let rate = || world.random.pick(&[0, 30, 100, 300]);
    let rates = FaultRates {
        stall: rate(),
        kill: rate(),
        failed_call: rate(),
        stale_watch: rate(),
        operator_crash: rate(),
    };
    inject_after(world, world.random.up_to(2 * WARM_UP), ANY_NODE, Fault::SetRates(rates));
    inject_after(world, WARM_UP + fault_period, ANY_NODE, Fault::SetRates(FaultRates::default()));
}

/// Chooses each parameter from a list. A value that is listed twice is chosen twice as often.
fn random_setup(random: &mut Rng) -> Setup {
    use WatchdogKind::*;
    let mut below = |limit: u64| random.u64(..limit) as usize;
    let nodes = [2, 3, 3, 4][below(4)];
    let unusual_watchdogs = [Rounding(4), Fixed(8), LateTco, PromptTco, Ipmi];
    let (kubelet_lease, not_ready_after) = [(120, 50), (40, 15), (40, 15), (40, 50), (40, 50)][below(5)];
    Setup {
        nodes,
        observers: nodes.min(2 + below(2)),
        timeout: secs([5, 10, 10, 16, 30][below(5)]),
        pings_per_timeout: [3, 4][below(2)],
        reset_at_once: below(2) == 0,
        watchdog: unusual_watchdogs.get(below(12)).copied().unwrap_or(Exact),
        has_drift: below(3) > 0,
        reboot_duration: secs([2, 8, 14, 25, 60][below(5)]),
        boot_id_lag: secs([0, 0, 3, 25][below(4)]),
        kubelet_lease: secs(kubelet_lease),
        not_ready_after: secs(not_ready_after),
        unhealthy_after: secs([5, 20][below(2)]),
        shutdown_hold: secs(60),
        is_automatic: below(8) > 0,
        is_diskless: below(8) == 0,
        brakes: Brakes {
            budget: [Budget::Third, Budget::Count(3)][below(2)],
            cooldown: secs(20),
            backoff: secs(10),
            ..Brakes::default()
        },
        ..Setup::default()
    }
}

/// Makes the observers peers. Such a cluster is more often diskless, and some have a fifth node.
fn add_peers(setup: &mut Setup, random: &mut Rng) {
    setup.nodes = [2, 3, 3, 3, 3, 4, 4, 5][random.u64(..8) as usize];
    setup.observers = setup.nodes.min(3);
    setup.is_diskless = random.u64(..3) == 0;
    setup.timeout = secs([5, 10, 10, 10, 16][random.u64(..5) as usize]);
    let peers = NodeSet::of(0..if setup.nodes == 5 && random.bool() { 5 } else { setup.observers });
    setup.peers = Some(PeerConfig { peers, is_hyperconverged: random.u64(..3) == 0 });
}
