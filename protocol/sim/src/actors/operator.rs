//! The simulated operator. Both replicas keep timers, and the leader carries out [`remediation::plan`].

use super::operator_writes;
use crate::executor::Notify;
use crate::fault::KUBELET_SHUTDOWN;
use crate::io::api;
use crate::journal::Event;
use crate::setup::Setup;
use crate::state::api_objects::{ApiObjects, Versioned};
use crate::violation::Rule;
use crate::world::{Process, World};
use crate::{check, millis, secs};
use sbd_protocol::Time;
use sbd_protocol::node::{DesiredState, RoundFailed};
use sbd_protocol::remediation::{
    self, AdmissionApi, ControlPlane, ExtraFacts, Facts, Fleet, KubeletLease, Policy, RemediationFacts,
    RemediationId, Stage, Step, Storm, Timers,
};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

/// How long after the leader fails the other replica takes over.
const TAKEOVER_DELAY: Duration = Duration::from_secs(3);

/// If one node needs more steps than this without a wait, the operator is taken to be in an endless loop.
const MAX_STEPS: usize = 200;

/// One running operator process. All of this is lost when it crashes.
struct Replica {
    process: Process,
    index: usize,
    started_at: Time,
    /// For each node, the objects that the watch last delivered.
    cache: Vec<RefCell<Option<Rc<ApiObjects>>>>,
    /// For each node, wakes the task that reconciles it.
    changed: Vec<Notify>,
    storm: Cell<Storm>,
    /// A lock that lets this replica admit only one remediation past the brakes at a time.
    is_admitting: Cell<bool>,
}

/// Starts replica 0 or 1, with a watch and a reconcile task for each node.
pub fn start(world: &Rc<World>, index: usize) {
    let process = Process::start(world, world.new_clock(), world.operator.borrow().api.clone());
    world.operator.borrow_mut().replicas[index] = Some(process.pid);
    let replica = Rc::new(Replica {
        process: process.clone(),
        index,
        started_at: world.now(),
        cache: world.nodes().map(|_| RefCell::default()).collect(),
        changed: world.nodes().map(|_| Notify::default()).collect(),
        storm: Cell::default(),
        is_admitting: Cell::default(),
    });
    for node in world.nodes() {
        process.spawn(replica.clone().reconcile(node));
        let replica = replica.clone();
        api::watch(&process, node, move |objects| replica.on_watch(node, objects));
    }
}

pub fn crash_leader(world: &Rc<World>, down_for: Duration) {
    let leader = world.operator.borrow().leader;
    crash(world, leader, down_for);
    schedule_takeover(world, leader);
}

pub fn crash_both(world: &Rc<World>, down_for: Duration) {
    (0..2).for_each(|index| crash(world, index, down_for));
}

/// Stalls the leader, so that the other replica takes over.
/// The old leader finishes its current step before it learns of that.
pub fn stall_leader(world: &Rc<World>, until: Time) {
    let leader = world.operator.borrow().leader;
    if let Some(pid) = world.operator.borrow().replicas[leader] {
        world.executor.stall(pid, until);
    }
    check::allow_delay_until(world, until);
    schedule_takeover(world, leader);
}

/// Kills a replica if it runs, and starts it again after `down_for`.
fn crash(world: &Rc<World>, index: usize, down_for: Duration) {
    let Some(pid) = world.operator.borrow_mut().replicas[index].take() else { return };
    world.executor.kill(pid);
    // The operator belongs to no node, so the journal shows this under node 0.
    world.record(0, Event::OperatorCrashed);
    check::allow_delay_until(world, world.now() + down_for);
    world.after(down_for, move |world| start(world, index));
}

/// Makes the other replica the leader after [`TAKEOVER_DELAY`].
fn schedule_takeover(world: &Rc<World>, old_leader: usize) {
    check::allow_delay_until(world, world.now() + TAKEOVER_DELAY);
    world.after(TAKEOVER_DELAY, move |world| {
        world.operator.borrow_mut().leader = 1 - old_leader;
        world.wake_all_watchers();
    });
}

/// An admission is the write that lets a remediation past the brakes, and each is announced first. This makes
/// sure that the last one announced has landed or never can, by advancing the version of its remediation.
/// Returns the version of the announcement.
fn settle_last_admission(world: &Rc<World>) -> u64 {
    let last = world.operator.borrow().admission.clone();
    if let Some((node, id, version)) = last.value {
        world.edit_objects(node, |objects| {
            if let Some(announced) = objects.remediations.iter_mut().find(|other| other.value.id == id) {
                announced.edit_at(version);
            }
        });
    }
    last.version
}

/// Returns the extra facts that follow from the config and from the node's own objects.
pub fn extra_facts(setup: &Setup, objects: &ApiObjects) -> ExtraFacts {
    let mut extra = ExtraFacts::default();
    extra.kubelet_wait = KubeletLease::wait_for(setup.kubelet_lease);
    extra.symptom_conditions = vec![objects.condition.into()];
    extra.health_check_requests.clone_from(&objects.health_check_requests);
    extra.has_workloads = Some(!objects.pods.is_empty());
    extra.is_shutting_down = objects.reports_shutdown();
    extra.is_kubelet_shutting_down = objects.condition == KUBELET_SHUTDOWN;
    extra.shutdown_timeout = setup.shutdown_hold;
    extra.has_fence_agent = objects.has_fence_agent;
    extra.is_resetting = objects.lease.value.as_ref().is_some_and(|lease| lease.is_resetting);
    (extra.is_taint_urgent, extra.has_only_replaceable_pods) = (setup.is_mass_release, setup.is_mass_release);
    if matches!(objects.desired_state, DesiredState::Join { arm: true, .. }) {
        extra.arming_wait = setup.arming_wait;
    }
    extra
}

/// The API calls for [`remediation::admit`].
struct Admission<'a> {
    replica: &'a Replica,
    node: usize,
    objects: ApiObjects,
    facts: &'a Facts,
    timers: &'a Timers,
}

impl AdmissionApi for Admission<'_> {
    type Error = RoundFailed;
    type Version = u64;

    async fn settle_last(&self) -> Result<u64, RoundFailed> {
        api::call(&self.replica.process, settle_last_admission).await
    }

    async fn plan_with_fresh_list(&self) -> Result<Step, RoundFailed> {
        let list = |world: &Rc<World>| {
            let is_out = |stored: &Versioned<RemediationFacts>| stored.value.record.is_being_carried_out();
            world
                .nodes()
                .filter(|&node| world.objects(node).remediations.iter().any(is_out))
                .collect::<Vec<_>>()
        };
        let also_out = api::call(&self.replica.process, list).await?;
        Ok(remediation::plan(
            self.facts,
            self.timers,
            &self.replica.policy_with_more_out(self.node, &also_out),
        ))
    }

    fn is_leader(&self) -> bool {
        self.replica.is_leader()
    }

    async fn announce(&self, version: u64, id: RemediationId) -> Result<(), RoundFailed> {
        let admission = self.objects.remediation(id).map(|admitted| (self.node, id, admitted.version));
        let announce = move |world: &Rc<World>| {
            world.operator.borrow_mut().admission.edit_at(version).map(|last| *last = admission)
        };
        api::write(&self.replica.process, announce).await?.ok_or(RoundFailed)
    }

    async fn write(&self, step: Step) -> Result<(), RoundFailed> {
        self.replica.write(self.node, self.objects.clone(), step).await
    }
}

impl Replica {
    /// Handles a watch event: updates the cache and the storm detector, and wakes the affected reconcilers.
    fn on_watch(&self, node: usize, objects: Rc<ApiObjects>) {
        let process = &self.process;
        let old = self.cache[node].replace(Some(objects.clone()));
        let cached = || self.cache.iter().filter_map(|entry| entry.borrow().clone());
        let unhealthy =
            cached().filter(|other| other.node.value.as_ref().is_some_and(|facts| !facts.is_healthy()));
        let mut storm = self.storm.get();
        storm.observe(
            unhealthy.count(),
            process.setup.brakes.budget.of(process.setup.nodes),
            process.local_now(),
        );
        self.storm.set(storm);
        // The time of the read does not matter to `is_out`.
        let is_out = |objects: &ApiObjects| objects.cached_facts(Time(0)).is_out();
        let affects_others = old
            .is_none_or(|old| old.node.version != objects.node.version || is_out(&old) != is_out(&objects));
        for other in process.nodes().filter(|&other| other == node || affects_others) {
            process.executor.notify(&self.changed[other]);
        }
    }

    fn is_leader(&self) -> bool {
        self.process.operator.borrow().leader == self.index
    }

    /// Returns the config and the state of the other nodes, as the brakes need them for `node`.
    /// A node is out if it is unhealthy or is being remediated, or is not in the cache yet.
    fn policy(&self, node: usize) -> Policy {
        self.policy_with_more_out(node, &[])
    }

    /// Like [`Self::policy`], but the nodes in `also_out` count as out, whatever the cache says.
    fn policy_with_more_out(&self, node: usize, also_out: &[usize]) -> Policy {
        let (process, setup) = (&self.process, &self.process.setup);
        let is_out = |other: &usize| {
            let cached = self.cache[*other].borrow();
            also_out.contains(other)
                || cached.as_ref().is_none_or(|cached| cached.cached_facts(Time(0)).is_out())
        };
        let count = |nodes: std::ops::Range<usize>| {
            let others = nodes.filter(|&other| other != node);
            (others.clone().count(), others.filter(is_out).count())
        };
        let control_plane_nodes = setup.nodes - setup.control_plane..setup.nodes;
        let control_plane = control_plane_nodes.contains(&node).then(|| count(control_plane_nodes));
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

    fn extra_facts(&self, node: usize, objects: &ApiObjects) -> ExtraFacts {
        let mut extra = extra_facts(&self.process.setup, objects);
        extra.is_observed = !objects.remediations.is_empty()
            && check::prover_undisturbed_since(&self.process, node) != Time::NEVER;
        extra.is_status_unknown =
            objects.condition == "Ready" && objects.node.value.as_ref().is_some_and(|facts| !facts.is_ready);
        extra.has_no_observer = objects.node.value.as_ref().is_some_and(|facts| facts.is_our_cordon)
            && check::observer_undisturbed_since(&self.process, node) == Time::NEVER;
        extra
    }

    /// Reconciles one node whenever its objects change or a timer is due, until the process dies.
    async fn reconcile(self: Rc<Self>, node: usize) {
        let (process, mut timers) = (&self.process, Timers::default());
        loop {
            let mut wake_at = self.reconcile_once(node, &mut timers).await;
            // A remediation whose order was withdrawn waits for an observer to reach the node. That changes
            // none of the node's own objects, so poll for it.
            let is_withdrawn = |remediation: &Versioned<RemediationFacts>| {
                remediation.value.record.is_overdue && remediation.value.record.stage == Stage::Watching
            };
            if process.objects(node).remediations.iter().any(is_withdrawn) {
                wake_at = wake_at.min(process.local_now() + secs(1));
            }
            // So does a returning node's wait for arming.
            if process
                .objects(node)
                .node
                .value
                .as_ref()
                .is_some_and(|facts| facts.is_our_cordon && facts.is_ready)
            {
                wake_at = wake_at.min(process.local_now() + secs(5));
            }
            process.executor.wait(&self.changed[node], process.clock.true_time(wake_at)).await;
        }
    }

    /// Updates the timers from the cache and, as the leader, takes any steps that are due.
    /// Returns when to reconcile again.
    async fn reconcile_once(&self, node: usize, timers: &mut Timers) -> Time {
        let process = &self.process;
        let Some(cached) = self.cache[node].borrow().clone() else { return Time::NEVER };
        let facts = cached.cached_facts(process.local_now());
        timers.observe_with(&facts, self.extra_facts(node, &cached), process.local_now());
        if !self.is_leader() {
            return Time::NEVER;
        }
        let step = remediation::plan(&facts, timers, &self.policy(node));
        if let Step::Wait(until) = step {
            return until;
        }
        assert_eq!(step, Step::Refresh, "a write was planned from the cache");
        // After a failure, try again in a second.
        self.take_steps(node, timers).await.unwrap_or(process.local_now() + secs(1))
    }

    /// Repeats a fresh read and one write until the plan is to wait. Returns the end of that wait.
    async fn take_steps(&self, node: usize, timers: &mut Timers) -> Result<Time, RoundFailed> {
        let process = &self.process;
        for _ in 0..MAX_STEPS {
            let (objects, facts) = self.read_fresh(node).await?;
            timers.observe_with(&facts, self.extra_facts(node, &objects), process.local_now());
            let step = remediation::plan(&facts, timers, &self.policy(node));
            if !self.is_leader() {
                return Ok(Time::NEVER);
            }
            if let Step::Wait(until) = step {
                return Ok(until);
            }
            if step.is_admission(&facts) {
                while self.is_admitting.replace(true) {
                    process.executor.sleep(millis(5)).await;
                }
                let admission = Admission { replica: self, node, objects, facts: &facts, timers };
                let result = remediation::admit(&admission).await;
                self.is_admitting.set(false);
                // If nothing was written, the cache is behind the list, so wait for it.
                let has_written = result?;
                if !has_written {
                    return Err(RoundFailed);
                }
            } else if step != Step::Refresh {
                let is_refused = self.is_refused(node, &step);
                if is_refused {
                    process.count("refused writes");
                    process.machines[node].borrow_mut().history.refused_objects.extend(step.object());
                } else {
                    self.write(node, objects, step.clone()).await?;
                }
                timers.note_write(&step, is_refused, process.local_now());
            }
        }
        let message = format!("the operator took {MAX_STEPS} steps without waiting");
        process.report_violation(Rule::Progress, node, message);
        Err(RoundFailed)
    }

    /// Returns whether the API server refuses the write for `step` at this time.
    fn is_refused(&self, node: usize, step: &Step) -> bool {
        let refused_until = &self.process.machines[node].borrow().operator_refused_until;
        let until = step.object().and_then(|object| refused_until.get(&object));
        until.is_some_and(|&until| self.process.now() < until)
    }

    /// Reads the node's remediations, then its pods, and then the rest in a random order, since the real
    /// operator reads those side by side.
    async fn read_fresh(&self, node: usize) -> Result<(ApiObjects, Facts), RoundFailed> {
        let begun = self.process.local_now();
        let mut objects = ApiObjects::clone(&*self.get(node).await?);
        objects.pods = self.get(node).await?.pods.clone();
        let mut reads = vec![self.get(node).await?, self.get(node).await?, self.get(node).await?];
        let mut take_any = || reads.swap_remove(self.process.random.below(reads.len()));
        let with_node = take_any();
        (objects.node, objects.condition) = (with_node.node.clone(), with_node.condition);
        objects.kubelet_renewals = take_any().kubelet_renewals;
        let with_lease = take_any();
        objects.lease = with_lease.lease.clone();
        objects.is_shutting_down = with_lease.is_shutting_down;
        objects.stuck_in_shutdown = with_lease.stuck_in_shutdown;
        let facts = objects.fresh_facts(begun);
        Ok((objects, facts))
    }

    async fn get(&self, node: usize) -> Result<Rc<ApiObjects>, RoundFailed> {
        self.maybe_stall(self.process.fault_rates.get().stall / 20).await;
        api::get(&self.process, node).await
    }

    /// With a probability of `per_mille` in 1,000, stalls the calling task for up to 40 s.
    async fn maybe_stall(&self, per_mille: u16) {
        if self.process.random.chance(per_mille) {
            let until = self.process.now() + self.process.random.up_to(secs(40));
            check::allow_delay_until(&self.process, until);
            self.process.executor.sleep_until(until).await;
        }
    }

    /// Makes the write for `step`. The replica may stall before it, and crash after it.
    /// A conflict counts as a failure only when creating a remediation.
    async fn write(&self, node: usize, planned_from: ApiObjects, step: Step) -> Result<(), RoundFailed> {
        let process = &self.process;
        let is_destructive = matches!(step, Step::DeleteGracefully | Step::ForceDelete | Step::Taint);
        self.maybe_stall(process.fault_rates.get().stall / if is_destructive { 1 } else { 10 }).await;
        let is_create = matches!(step, Step::Open(_));
        let has_landed =
            api::write(process, move |world| operator_writes::apply(world, node, &planned_from, step))
                .await?;
        let writes = process.operator.borrow().writes;
        if process.operator.borrow().crash_at_write == Some(writes) {
            process.operator.borrow_mut().crash_at_write = None;
            crash_both(process, secs(1));
        } else if process.random.chance(process.fault_rates.get().operator_crash) {
            crash(process, self.index, process.random.up_to(secs(10)));
            schedule_takeover(process, self.index);
        }
        if has_landed || !is_create { Ok(()) } else { Err(RoundFailed) }
    }
}
