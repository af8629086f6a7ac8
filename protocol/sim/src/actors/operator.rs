//! The operator: two replicas that keep timers, of which the leader follows [`remediation::plan`].

use super::steps;
use crate::check::{self, Rule};
use crate::executor::{Pid, Signal};
use crate::journal::Event;
use crate::platform::api::{self, Objects, Versioned};
use crate::platform::link::Link;
use crate::world::{Process, World};
use crate::{millis, secs};
use sbd_protocol::Time;
use sbd_protocol::node::RoundFailed;
use sbd_protocol::remediation::{
    self, ControlPlane, ExtraFacts, Facts, Fleet, KubeletLease, Pods, Policy, RemediationFacts,
    RemediationId, Stage, Step, Storm, Timers,
};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

/// How long the other replica waits before it takes over.
const TAKEOVER: Duration = Duration::from_secs(3);

/// More writes than this for one node, without a pause, are a loop.
const MOST_STEPS: usize = 200;

#[derive(Default)]
pub struct Operators {
    pub api: Rc<Link>,
    pub writes: usize,
    /// Both replicas crash once they have made this many writes.
    pub crash_at: Option<usize>,
    /// When the last hindrance to the operator or to all observers ends.
    pub calm_since: Time,
    /// The last admission that was announced: its node, remediation and that remediation's version.
    admission: Versioned<Option<(usize, RemediationId, u64)>>,
    replicas: [Option<Pid>; 2],
    leader: usize,
}

struct Replica {
    process: Process,
    index: usize,
    started_at: Time,
    cache: Vec<RefCell<Option<Rc<Objects>>>>,
    changed: Vec<Signal>,
    storm: Cell<Storm>,
    is_admitting: Cell<bool>,
}

pub fn start(world: &Rc<World>, index: usize) {
    let process = Process::start(world, world.new_clock(), world.operators.borrow().api.clone());
    world.operators.borrow_mut().replicas[index] = Some(process.pid);
    let replica = Rc::new(Replica {
        process: process.clone(),
        index,
        started_at: world.now(),
        cache: world.nodes().map(|_| RefCell::default()).collect(),
        changed: world.nodes().map(|_| Signal::default()).collect(),
        storm: Cell::default(),
        is_admitting: Cell::default(),
    });
    for node in world.nodes() {
        process.spawn(replica.clone().reconcile(node));
        let replica = replica.clone();
        api::watch(&process, node, move |objects| replica.watched(node, objects));
    }
}

pub fn crash_leader(world: &Rc<World>, down_for: Duration) {
    let leader = world.operators.borrow().leader;
    crash(world, leader, down_for);
    depose(world, leader);
}

pub fn crash_both(world: &Rc<World>, down_for: Duration) {
    (0..2).for_each(|index| crash(world, index, down_for));
}

/// The leader is replaced, and does not know it until it has finished its step.
pub fn stall_leader(world: &Rc<World>, until: Time) {
    let (leader, replicas) = (world.operators.borrow().leader, world.operators.borrow().replicas);
    replicas[leader].into_iter().for_each(|pid| world.executor.stall(pid, until));
    check::disturb(world, until);
    depose(world, leader);
}

fn crash(world: &Rc<World>, index: usize, down_for: Duration) {
    let Some(pid) = world.operators.borrow_mut().replicas[index].take() else { return };
    world.executor.kill(pid);
    world.record(0, Event::OperatorCrashed);
    check::disturb(world, world.now() + down_for);
    world.after(down_for, move |world| start(world, index));
}

fn depose(world: &Rc<World>, leader: usize) {
    check::disturb(world, world.now() + TAKEOVER);
    world.after(TAKEOVER, move |world| {
        world.operators.borrow_mut().leader = 1 - leader;
        world.stores.iter().for_each(|store| store.wake_watchers(world));
    });
}

/// Makes sure that the admission that was announced last has landed or never can. Returns the
/// version of the announcement.
fn settle_last_admission(world: &Rc<World>) -> u64 {
    let last = world.operators.borrow().admission.clone();
    if let Some((node, id, version)) = last.value {
        world.stores[node].write(world, |objects| {
            objects.cases.iter_mut().find(|case| case.value.id == id).and_then(|case| case.edit_at(version));
        });
    }
    last.version
}

impl Replica {
    fn watched(&self, node: usize, objects: Rc<Objects>) {
        let process = &self.process;
        let old = self.cache[node].replace(Some(objects.clone()));
        let cached = || self.cache.iter().filter_map(|it| it.borrow().clone());
        let unhealthy =
            cached().filter(|it| it.node.value.as_ref().is_some_and(|it| !it.symptoms.is_empty()));
        let mut storm = self.storm.get();
        storm.observe(
            unhealthy.count(),
            process.setup.brakes.budget.of(process.setup.nodes),
            process.local_now(),
        );
        self.storm.set(storm);
        let is_out = |objects: &Objects| objects.facts(Time(0)).is_out();
        let moves_fleet = old
            .is_none_or(|old| old.node.version != objects.node.version || is_out(&old) != is_out(&objects));
        for other in process.nodes().filter(|&other| other == node || moves_fleet) {
            process.executor.notify(&self.changed[other]);
        }
    }

    fn leads(&self) -> bool {
        self.process.operators.borrow().leader == self.index
    }

    /// `listed` is a fresh list of every node's remediations, if there is one.
    fn policy(&self, node: usize, listed: Option<&[Rc<Objects>]>) -> Policy {
        let (process, setup) = (&self.process, &self.process.setup);
        let is_out = |&other: &usize| {
            let Some(cached) = self.cache[other].borrow().clone() else { return true };
            let mut facts = cached.facts(Time(0));
            if let Some(listed) = listed {
                facts.cases = listed[other].facts(Time(0)).cases;
            }
            facts.is_out()
        };
        let count = |nodes: std::ops::Range<usize>| {
            let others = nodes.filter(|&other| other != node);
            (others.clone().count(), others.filter(is_out).count())
        };
        let masters = setup.nodes - setup.control_plane..setup.nodes;
        let control_plane = masters.contains(&node).then(|| count(masters));
        let (others, others_out) = count(process.nodes());
        let api_since = process.api.up_since().max(self.started_at);
        Policy {
            is_automatic: setup.is_automatic,
            brakes: setup.brakes,
            fleet: Fleet {
                others,
                others_out,
                storm: self.storm.get(),
                control_plane: control_plane
                    .map(|(others, others_out)| ControlPlane::by_count(others, others_out)),
            },
            api_since: if api_since == Time::NEVER { api_since } else { process.clock.read(api_since) },
        }
    }

    fn extra_facts(&self, node: usize, objects: &Objects) -> ExtraFacts {
        let mut extra = ExtraFacts::default();
        extra.kubelet_wait = KubeletLease::wait_for(self.process.setup.kubelet_lease);
        extra.symptom_conditions = vec![objects.condition.into()];
        extra.health_check_requests.clone_from(&objects.health_check_requests);
        extra.is_observed =
            !objects.cases.is_empty() && check::observer_calm_since(&self.process, node) != Time::NEVER;
        extra
    }

    async fn reconcile(self: Rc<Self>, node: usize) {
        let (process, mut timers) = (&self.process, Timers::default());
        loop {
            let mut wake = Time::NEVER;
            let cached = self.cache[node].borrow().clone();
            if let Some(cached) = cached {
                let facts = cached.facts(process.local_now());
                timers.observe_with(&facts, self.extra_facts(node, &cached), process.local_now());
                if self.leads() {
                    wake = match remediation::plan(&facts, &timers, &self.policy(node, None)) {
                        Step::Wait(until) => until,
                        Step::Refresh => {
                            self.act(node, &mut timers).await.unwrap_or(process.local_now() + secs(1))
                        }
                        step => panic!("{step:?} was planned from a cache"),
                    };
                }
            }
            // Whether an observer reaches the node changes none of the node's own objects.
            let is_withdrawn = |case: &Versioned<RemediationFacts>| {
                case.value.record.is_overdue && case.value.record.stage == Stage::Watching
            };
            if process.stores[node].read().cases.iter().any(is_withdrawn) {
                wake = wake.min(process.local_now() + secs(1));
            }
            process.executor.wait(&self.changed[node], process.clock.when(wake)).await;
        }
    }

    /// Reads afresh and writes, until the plan is to wait.
    async fn act(&self, node: usize, timers: &mut Timers) -> Result<Time, RoundFailed> {
        let process = &self.process;
        for _ in 0..MOST_STEPS {
            let (objects, facts) = self.look(node).await?;
            timers.observe_with(&facts, self.extra_facts(node, &objects), process.local_now());
            let step = remediation::plan(&facts, timers, &self.policy(node, None));
            match step {
                _ if !self.leads() => return Ok(Time::NEVER),
                Step::Wait(until) => return Ok(until),
                Step::Refresh => {}
                Step::Record(id, record)
                    if record.is_admitted
                        && facts.cases.iter().any(|it| it.id == id && !it.record.is_admitted) =>
                {
                    while self.is_admitting.replace(true) {
                        process.executor.sleep(millis(5)).await;
                    }
                    let result = self.admit(node, objects, &facts, timers).await;
                    self.is_admitting.set(false);
                    result?;
                }
                step => {
                    let refused_until = step.object().and_then(|object| {
                        process.machines[node].borrow().refused_until.get(&object).copied()
                    });
                    let is_refused = refused_until > Some(process.now());
                    if is_refused {
                        process.count("refused writes");
                    } else {
                        self.write(node, objects, step.clone()).await?;
                    }
                    timers.note_write(&step, is_refused, process.local_now());
                }
            }
        }
        process.violate(Rule::Progress, node, "the operator never comes to rest");
        Err(RoundFailed)
    }

    async fn admit(
        &self,
        node: usize,
        objects: Objects,
        facts: &Facts,
        timers: &Timers,
    ) -> Result<(), RoundFailed> {
        let list = |world: &Rc<World>| world.stores.iter().map(|store| store.read()).collect::<Vec<_>>();
        let version = api::call(&self.process, settle_last_admission).await?;
        let listed = api::call(&self.process, list).await?;
        match remediation::plan(facts, timers, &self.policy(node, Some(&listed))) {
            step @ Step::Record(id, record) => {
                if let Some(case) =
                    objects.cases.iter().find(|case| case.value.id == id && record.is_admitted)
                {
                    let admission = Some((node, id, case.version));
                    let announce = move |world: &Rc<World>| {
                        world.operators.borrow_mut().admission.edit_at(version).map(|last| *last = admission)
                    };
                    api::write(&self.process, announce).await?.ok_or(RoundFailed)?;
                }
                self.write(node, objects, step).await
            }
            // The cache is behind the list.
            _ => Err(RoundFailed),
        }
    }

    /// One call for each kind of object, in the order of the fields of [`Facts`].
    async fn look(&self, node: usize) -> Result<(Objects, Facts), RoundFailed> {
        let begun = self.process.local_now();
        let mut objects = Objects::clone(&*self.get(node).await?);
        objects.pods = self.get(node).await?.pods.clone();
        let with_node = self.get(node).await?;
        (objects.node, objects.condition) = (with_node.node.clone(), with_node.condition);
        objects.renewal = self.get(node).await?.renewal;
        objects.lease = self.get(node).await?.lease.clone();
        let pods =
            objects.pods.iter().map(|pod| if pod.is_condemned { Pods::Terminating } else { Pods::Bound });
        let facts =
            Facts { is_fresh: true, pods: Some(pods.min().unwrap_or(Pods::Gone)), ..objects.facts(begun) };
        Ok((objects, facts))
    }

    async fn get(&self, node: usize) -> Result<Rc<Objects>, RoundFailed> {
        self.dawdle(self.process.hazards.get().stall / 20).await;
        api::get(&self.process, node).await
    }

    async fn dawdle(&self, risk: u16) {
        if self.process.chance(risk) {
            let until = self.process.now() + self.process.up_to(secs(40));
            check::disturb(&self.process, until);
            self.process.executor.sleep_until(until).await;
        }
    }

    async fn write(&self, node: usize, read: Objects, step: Step) -> Result<(), RoundFailed> {
        let process = &self.process;
        let is_destructive = matches!(step, Step::DeleteGracefully | Step::ForceDelete | Step::Taint);
        self.dawdle(process.hazards.get().stall / if is_destructive { 1 } else { 10 }).await;
        let is_create = matches!(step, Step::Open(_));
        let has_landed = api::write(process, move |world| steps::apply(world, node, &read, step)).await?;
        let is_due = |operators: &Operators| operators.crash_at == Some(operators.writes);
        if is_due(&process.operators.borrow()) {
            process.operators.borrow_mut().crash_at = None;
            crash_both(process, secs(1));
        } else if process.chance(process.hazards.get().operator_crash) {
            crash(process, self.index, process.up_to(secs(10)));
            depose(process, self.index);
        }
        if has_landed || !is_create { Ok(()) } else { Err(RoundFailed) }
    }
}
