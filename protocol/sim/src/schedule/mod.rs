//! Turns a seed into a cluster and a schedule of faults, and runs it.

mod stale_storage;

use crate::check::{Violation, a1};
use crate::cluster::Cluster;
use crate::fault::{self, Fault, Hazards};
use crate::journal::Tally;
use crate::platform::link::Health;
use crate::platform::watchdog::Hardware;
use crate::setup::Setup;
use crate::world::World;
use crate::{millis, secs};
use fastrand::Rng;
use sbd_protocol::remediation::{Brakes, Budget, WriteTarget};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

/// The faults begin once every node has had time to arm.
const WARM_UP: Duration = Duration::from_secs(5);

/// One fault, or several that belong together, from now on.
type Episode = fn(&Rc<World>, usize);

/// What A1 and A2 promise to survive.
const MILD: &[Episode] =
    &[storage_out, api_out, both_out_briefly, both_out_briefly, stampede, administer, administer, kill];
const FATAL: &[Episode] = &[die, die, request, request, meddle, hinder_operator, stop_kubelet, refuse_writes];
/// What A1 promises to survive while every write to the API is slow.
const WHILE_SLOW: &[Episode] = &[storage_out, storage_out, die, request];
const WILD: &[Episode] = &[
    storage_out,
    api_out,
    api_overloaded,
    cut_off,
    cut_off,
    administer,
    kill,
    stall,
    die,
    request,
    meddle,
    hinder_operator,
];

/// Fails at the first violation, or if the seeds between them leave something unexercised.
pub fn run_seeds(seeds: Range<u64>) -> Result<Tally, String> {
    let mut tally = Tally::default();
    for seed in seeds {
        let (cluster, result) = run_seed(seed, false);
        result.map_err(|violation| format!("seed {seed}: {violation}"))?;
        tally.add(&cluster.tally(), cluster.now());
    }
    match &tally.never_exercised()[..] {
        [] => Ok(tally),
        missed => Err(format!("the run is vacuous: it had no {}", missed.join(", no "))),
    }
}

pub fn run_seed(seed: u64, is_traced: bool) -> (Cluster, Result<(), Violation>) {
    let mut random = Rng::with_seed(seed);
    let cluster = Cluster::new(Setup { is_traced, ..draw_setup(&mut random) }, random.u64(..));
    let world = &cluster.world;
    let span = world.setup.timeout * 3 + secs(20);
    match world.below(12) {
        0 if world.setup.nodes > 2 && !world.setup.is_diskless => stale_storage::schedule(world),
        1 => {
            // A remediation writes to the node's Lease, and the conflict costs the node a third write.
            let (writes, episodes) = pick(world, &[(2, &[storage_out as Episode][..]), (3, WHILE_SLOW)]);
            let delay = (world.setup.timeout - secs(4)) / writes - world.up_to(millis(300));
            later(world, WARM_UP + world.up_to(secs(5)), 0, Fault::SlowWrites { delay, duration: span });
            schedule(world, span, (episodes, false));
        }
        _ => {
            let mixes = [(MILD, false), (FATAL, false), (FATAL, true), (WILD, false), (WILD, true)];
            schedule(world, span, pick(world, &mixes));
        }
    }
    let result = cluster.run(WARM_UP + span + world.setup.timeout + secs(45));
    (cluster, result)
}

/// Starts a few of `episodes` within `span`.
fn schedule(world: &Rc<World>, span: Duration, (episodes, has_hazards): (&[Episode], bool)) {
    // Faults that meet on one node find more than faults that are spread out.
    let victim = world.below(world.setup.nodes);
    let mut start = Duration::ZERO;
    for _ in 0..2 + world.below(8) {
        let node = if world.chance(700) { victim } else { world.below(world.setup.nodes) };
        start = if world.chance(400) { (start + world.up_to(secs(2))).min(span) } else { world.up_to(span) };
        let episode = pick(world, episodes);
        world.after(WARM_UP + start, move |world| episode(world, node));
    }
    if has_hazards {
        let risk = || pick(world, &[0, 30, 100, 300]);
        let hazards = Hazards {
            stall: risk(),
            kill: risk(),
            failed_call: risk(),
            stale_watch: risk(),
            operator_crash: risk(),
        };
        later(world, world.up_to(2 * WARM_UP), 0, Fault::Hazards(hazards));
        later(world, WARM_UP + span, 0, Fault::Hazards(Hazards::default()));
    }
}

fn draw_setup(random: &mut Rng) -> Setup {
    let mut below = |limit: u64| random.u64(..limit) as usize;
    let nodes = [2, 3, 3, 4][below(4)];
    let hardware =
        [Hardware::Rounding(4), Hardware::Fixed(8), Hardware::LateTco, Hardware::PromptTco, Hardware::Ipmi];
    let (kubelet_lease, not_ready_after) = [(120, 50), (40, 15), (40, 15), (40, 50), (40, 50)][below(5)];
    Setup {
        nodes,
        observers: nodes.min(2 + below(2)),
        timeout: secs([5, 10, 10, 16, 30][below(5)]),
        pings_per_timeout: [3, 4][below(2)],
        reset_at_once: below(2) == 0,
        hardware: hardware.get(below(12)).copied().unwrap_or(Hardware::Exact),
        has_drift: below(3) > 0,
        boot_takes: secs([2, 8, 14, 25, 60][below(5)]),
        boot_id_lag: secs([0, 0, 3, 25][below(4)]),
        kubelet_lease: secs(kubelet_lease),
        not_ready_after: secs(not_ready_after),
        unhealthy_after: secs([5, 20][below(2)]),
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

fn pick<T: Copy>(world: &World, choices: &[T]) -> T {
    choices[world.below(choices.len())]
}

fn later(world: &Rc<World>, delay: Duration, node: usize, fault: Fault) {
    world.after(delay, move |world| fault::inflict(world, node, fault));
}

fn for_a_while(world: &Rc<World>, node: usize, duration: Duration, [begin, end]: [Fault; 2]) {
    fault::inflict(world, node, begin);
    later(world, duration, node, end);
}

fn a_while(world: &World) -> Duration {
    world.up_to(world.setup.timeout * pick(world, &[1, 4]))
}

fn outage(world: &Rc<World>, node: usize, duration: Duration, link: fn(Health) -> Fault) {
    let health = pick(world, &[Health::Refusing, Health::Hung, Health::Flaky]);
    for_a_while(world, node, duration, [link(health), link(Health::Up)]);
}

fn storage_out(world: &Rc<World>, node: usize) {
    let (duration, is_everywhere) = (a_while(world), world.chance(300));
    for node in world.nodes().filter(|&other| is_everywhere || other == node) {
        outage(world, node, duration, Fault::Storage);
    }
}

fn api_out(world: &Rc<World>, node: usize) {
    let (duration, is_everywhere) = (a_while(world), world.chance(300));
    for node in world.nodes().filter(|&other| is_everywhere || other == node) {
        outage(world, node, duration, Fault::Api);
    }
    if is_everywhere {
        outage(world, node, duration, Fault::OperatorApi);
    }
}

/// The storage fails, and the rush to the API overloads it for as long as A1 then allows.
fn stampede(world: &Rc<World>, node: usize) {
    let (start, longest) = (world.up_to(secs(4)), a1::tolerated_in_a_crowd(world.setup.timeout));
    outage(world, node, start + world.setup.timeout + a_while(world), Fault::Storage);
    for start in [start, start + world.setup.timeout + a_while(world)] {
        later(world, start, node, Fault::Api(Health::Overloaded));
        later(world, start + longest.saturating_sub(millis(1)), node, Fault::Api(Health::Up));
    }
}

fn api_overloaded(world: &Rc<World>, node: usize) {
    for_a_while(world, node, a_while(world), [Fault::Api(Health::Overloaded), Fault::Api(Health::Up)]);
}

/// Both witnesses, for as long as A1 allows. One of them may stay out.
fn both_out_briefly(world: &Rc<World>, node: usize) {
    let storage_was_out = !world.machines[node].borrow().storage.is_up();
    let duration = a1::tolerated(world.setup.timeout, storage_was_out) - millis(1);
    let (more_storage, more_api) = pick(world, &[(0, 0), (1, 0), (0, 1)]);
    outage(world, node, duration + a_while(world) * more_storage, Fault::Storage);
    outage(world, node, duration + a_while(world) * more_api, Fault::Api);
    world.count("outages near the limit of A1");
}

fn cut_off(world: &Rc<World>, node: usize) {
    outage(world, node, world.setup.timeout / 2 + a_while(world), Fault::Storage);
    outage(world, node, world.setup.timeout / 2 + a_while(world), Fault::Api);
    if world.chance(500) {
        later(world, a_while(world), node, Fault::KillAgentLate { restart_after: world.up_to(secs(1)) });
    }
}

fn administer(world: &Rc<World>, node: usize) {
    let configure =
        Fault::Configure { timeout: secs(pick(world, &[10, 14, 30])), device: world.below(2) as u8 };
    match world.below(4) {
        0 => fault::inflict(
            world,
            node,
            Fault::StopAgent { replaced_after: a_while(world) / pick(world, &[1, 50]) },
        ),
        1 => for_a_while(world, node, a_while(world), [Fault::Maintenance(true), Fault::Maintenance(false)]),
        2 => for_a_while(world, node, a_while(world), [Fault::Uninstall, configure]),
        _ => fault::inflict(world, node, configure),
    }
}

fn kill(world: &Rc<World>, node: usize) {
    fault::inflict(world, node, Fault::KillAgent { restart_after: world.up_to(world.setup.timeout / 5) });
}

fn stall(world: &Rc<World>, node: usize) {
    fault::inflict(world, node, Fault::StallAgent(a_while(world) / pick(world, &[1, 10])));
}

fn die(world: &Rc<World>, node: usize) {
    let off_for = world.up_to(world.setup.timeout * 2 + secs(40));
    fault::inflict(world, node, if world.chance(750) { Fault::PowerOff { off_for } } else { Fault::Freeze });
}

fn request(world: &Rc<World>, node: usize) {
    fault::inflict(world, node, pick(world, &[Fault::Request, Fault::Request, Fault::HealthCheckRequest]));
    if world.chance(300) {
        later(world, world.up_to(pick(world, &[millis(300), secs(20)])), node, Fault::DeleteRemediations);
    }
}

/// A webhook that dies with the node.
fn refuse_writes(world: &Rc<World>, node: usize) {
    let object = pick(world, &[WriteTarget::Pods, WriteTarget::Node, WriteTarget::Lease]);
    fault::inflict(world, node, Fault::Refuse { object, duration: world.setup.timeout + a_while(world) });
    die(world, node);
}

fn stop_kubelet(world: &Rc<World>, node: usize) {
    for_a_while(world, node, world.up_to(secs(90)), [Fault::StopKubelet, Fault::StartKubelet]);
}

fn meddle(world: &Rc<World>, node: usize) {
    let is_off = world.machines[node].borrow().boot.is_none();
    let faults = [
        Fault::CorruptSlot,
        Fault::DeleteOldestRemediation,
        Fault::DeleteLease { restored_after: world.up_to(secs(5)) },
        Fault::DeleteNode,
        Fault::Cordon(world.chance(500)),
        Fault::Exclude(world.chance(500)),
        Fault::Confirm(is_off),
    ];
    fault::inflict(world, node, pick(world, &faults));
}

fn hinder_operator(world: &Rc<World>, node: usize) {
    let down_for = world.up_to(secs(20));
    match world.below(4) {
        0 => fault::inflict(world, node, Fault::CrashLeader { down_for }),
        1 => fault::inflict(world, node, Fault::CrashOperators { down_for }),
        2 => fault::inflict(world, node, Fault::StallLeader(down_for)),
        _ => outage(world, node, down_for, Fault::OperatorApi),
    }
}
