//! The agent: one loop around a [`Node`], and a thread for each round.

use super::observer;
use crate::check::{self, Rule};
use crate::executor::Signal;
use crate::journal::{Cause, Event};
use crate::platform::api;
use crate::platform::machine::{self, with_watchdog};
use crate::platform::storage::{self, Write};
use crate::world::{Process, World};
use crate::{millis, secs};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::node::{Action, ArmingStatus, Call, DesiredState, Node, Reply, RoundFailed, Witness};
use sbd_protocol::{BootId, LeasePromise, Promise, Time, record};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

/// How long the kubelet waits for a stopping agent before it kills it, on top of two Lease rounds.
const GRACE: Duration = Duration::from_secs(30);

enum Input {
    Watched(DesiredState, Option<BootId>),
    Round(Witness, Result<Option<Mail>, RoundFailed>),
    Overload,
    Stop,
}

pub struct Agent {
    pub process: Process,
    pub started_at: Time,
    pub standing: Cell<ArmingStatus>,
    /// Set once it has been asked to stop: how long after its exit the next one starts.
    pub replaced_after: Cell<Option<Duration>>,
    node: usize,
    inbox: RefCell<Vec<Input>>,
    has_input: Signal,
    lease_version: Cell<u64>,
}

pub fn start_after(world: &Rc<World>, node: usize, delay: Duration) {
    let boot = world.machines[node].borrow().boot;
    world.after(delay, move |world| {
        let machine = world.machines[node].borrow();
        let may_start = machine.boot == boot && machine.agent.is_none() && !machine.is_frozen;
        drop(machine);
        if let Some(boot) = boot.filter(|_| may_start) {
            start(world, node, boot);
        }
    });
}

fn start(world: &Rc<World>, node: usize, boot: BootId) {
    let process = machine::start_process(world, node);
    let agent = Rc::new(Agent {
        process: process.clone(),
        started_at: world.now(),
        standing: Cell::new(ArmingStatus::Idle),
        replaced_after: Cell::default(),
        node,
        inbox: RefCell::default(),
        has_input: Signal::default(),
        lease_version: Cell::default(),
    });
    let mut machine = world.machines[node].borrow_mut();
    let rules =
        Node::new(machine.name.clone(), boot, record::decode(&machine.lock_file).ok(), process.local_now());
    machine.agent = Some(agent.clone());
    world.detail(node, || "the agent starts".into());
    process.spawn(agent.clone().run(rules));
    api::watch(&process, node, move |objects| {
        agent.tell(Input::Watched(objects.goal.clone(), objects.order()))
    });
    if node < world.setup.observers {
        observer::start(&process, node, machine.name.clone());
    }
}

impl Agent {
    pub fn stop(self: &Rc<Self>, replaced_after: Duration) {
        if self.replaced_after.replace(Some(replaced_after)).is_some() {
            return;
        }
        self.tell(Input::Stop);
        let (agent, asked_at) = (self.clone(), self.process.now());
        self.process.after(GRACE + self.process.setup.timeout.max(secs(30)), move |world| {
            if world.executor.is_alive(agent.process.pid) {
                check::a2::grace_ran_out(world, agent.node, asked_at);
                agent.exit(replaced_after);
            }
        });
    }

    pub fn kill(&self, restart_after: Duration) {
        if self.process.executor.is_alive(self.process.pid) {
            check::a2::killed(&self.process, self.node, self.standing.get(), restart_after);
            self.process.record(self.node, Event::Killed);
            self.exit(restart_after);
        }
    }

    pub fn stall(&self, until: Time) {
        self.note_stall(until);
        self.process.executor.stall(self.process.pid, until);
    }

    fn note_stall(&self, until: Time) {
        self.process.record(self.node, Event::Stalled { until });
        let history = &mut self.process.machines[self.node].borrow_mut().history;
        history.impair(until);
        history.stalls.push(self.process.now()..until);
    }

    fn exit(&self, next_after: Duration) {
        self.process.executor.kill(self.process.pid);
        self.process.machines[self.node].borrow_mut().agent = None;
        with_watchdog(&self.process, self.node, |watchdog, now| watchdog.close(now));
        self.process.detail(self.node, || "the agent is gone".into());
        start_after(&self.process, self.node, next_after.max(millis(1)));
    }

    fn tell(&self, input: Input) {
        self.inbox.borrow_mut().push(input);
        self.process.executor.notify(&self.has_input);
    }

    async fn run(self: Rc<Self>, mut rules: Node) {
        while self.turn(&mut rules).await {}
        self.process.violate(
            Rule::Progress,
            self.node,
            "the agent asks to sleep until a time that has passed",
        );
    }

    /// One action. False if the rules make the agent spin.
    async fn turn(self: &Rc<Self>, rules: &mut Node) -> bool {
        let (process, now) = (&self.process, self.process.local_now());
        for input in self.inbox.borrow_mut().drain(..) {
            match input {
                Input::Watched(goal, order) => {
                    rules.set_desired_state(goal);
                    order.into_iter().for_each(|boot| rules.read_order(boot));
                }
                Input::Round(witness, result) => rules.round_ended(witness, result, now),
                Input::Overload => rules.note_overload(now),
                Input::Stop => rules.stop(),
            }
        }
        let action = rules.poll(now);
        self.standing.set(rules.status(now));
        match action {
            Action::Call(call) => {
                let is_routine = matches!(call, Call::Ping { set: false, .. });
                self.run_risks(is_routine).await;
                let reply = self.perform(&call);
                process.executor.sleep(Duration::from_micros(20)).await;
                self.run_risks(is_routine).await;
                rules.finish(&call, reply, process.local_now());
            }
            Action::DeviceRound(promise) => process.spawn(self.clone().device_round(promise)),
            Action::LeaseRound(promise) => {
                process.spawn(self.clone().lease_round(promise, rules.lease_round_limit()))
            }
            Action::Sleep(until) if until <= now => return false,
            Action::Sleep(until) => process.executor.wait(&self.has_input, process.clock.when(until)).await,
            Action::Exit => {
                self.exit(self.replaced_after.get().unwrap_or_default());
                process.executor.sleep_until(Time::NEVER).await;
            }
        }
        true
    }

    /// Between two steps the thread may stall, and the process may be killed. The worst time for
    /// either to end is just before the watchdog fires.
    async fn run_risks(&self, is_routine: bool) {
        let process = &self.process;
        let hazards = process.hazards.get();
        let strikes = |risk: u16| process.chance(if is_routine { risk.div_ceil(20) } else { risk });
        if strikes(hazards.stall) {
            let left = process.machines[self.node].borrow().watchdog.fires_at.since(process.now());
            let stall = match process.below(3) {
                0 => process.up_to(secs(1)),
                1 => process.up_to(process.setup.timeout * 3),
                _ => left.saturating_sub(millis(1)).min(process.setup.timeout),
            };
            self.note_stall(process.now() + stall);
            process.executor.sleep(stall).await;
        }
        if strikes(hazards.kill) {
            self.kill(process.up_to([millis(300), secs(3), secs(40)][process.below(3)]));
            process.executor.sleep_until(Time::NEVER).await;
        }
    }

    fn perform(&self, call: &Call) -> Reply {
        let (world, node) = (&self.process.world, self.node);
        let is_ping = matches!(call, Call::Ping { .. });
        let risk = world.hazards.get().failed_call;
        let reply = if world.chance(if is_ping { risk.div_ceil(20) } else { risk }) {
            world.machines[node].borrow_mut().history.impair(world.now());
            let may_take_effect = matches!(call, Call::WriteTerms(_) | Call::EraseTerms | Call::Close);
            if (may_take_effect || is_ping) && world.chance(500) {
                self.perform_well(call);
            } else if matches!(call, Call::Reopen(_)) && world.chance(500) {
                self.perform_well(call);
                self.perform_well(&Call::Close);
            }
            Reply::Failed
        } else {
            self.perform_well(call)
        };
        if is_ping && reply == Reply::Done {
            world.detail(node, || format!("{call:?}"));
        } else {
            world.record(node, Event::Called(call.clone(), reply));
        }
        if (call, reply) == (&Call::Reset, Reply::Done) {
            machine::reset(world, node, Cause::Sysrq);
        }
        reply
    }

    fn perform_well(&self, call: &Call) -> Reply {
        let (world, node) = (&self.process.world, self.node);
        match call {
            Call::WriteTerms(terms) => {
                let mut machine = world.machines[node].borrow_mut();
                machine.lock_file = record::encode(terms);
                machine.history.terms = Some(terms.clone());
            }
            Call::EraseTerms => world.machines[node].borrow_mut().lock_file.clear(),
            _ => {}
        }
        with_watchdog(world, node, |watchdog, now| {
            match call {
                Call::Arm(settings) => return Reply::Armed(watchdog.arm(settings.long, now)),
                Call::Reopen(_) => watchdog.open(now),
                Call::WriteTerms(_) | Call::EraseTerms | Call::Reset => {}
                _ if !watchdog.is_open => return Reply::Failed,
                &Call::Ping { seconds, set: true } => {
                    return watchdog.set(seconds, now).map_or(Reply::Failed, |_| Reply::Done);
                }
                Call::Ping { .. } => watchdog.ping(now),
                Call::ReadTimeout => return Reply::Seconds(watchdog.seconds),
                Call::Disarm => watchdog.magic_close(),
                Call::Close => watchdog.close(now),
            }
            Reply::Done
        })
    }

    async fn device_round(self: Rc<Self>, promise: Promise) {
        let (process, seat) = (&self.process, promise.seat);
        let round = async {
            storage::write(process, self.node, Write::Promise(promise)).await?;
            storage::read(process, self.node, |disks| disks.slot(seat).borrow().mail).await
        };
        self.tell(Input::Round(Witness::Device, round.await));
    }

    async fn lease_round(self: Rc<Self>, promise: LeasePromise, limit: Duration) {
        let (process, node) = (&self.process, self.node);
        let (text, deadline) = (record::encode(&promise), process.now() + limit);
        let round = async {
            while process.now() < deadline {
                let (text, version) = (text.clone(), self.lease_version.get());
                let reply = api::write(process, move |world| swap_promise(world, node, version, &text)).await;
                // A request without an answer is repeated over another connection.
                if reply.is_err() && process.api.is_hung() {
                    continue;
                }
                if let Some(order) = reply?.filter(|_| process.now() < deadline) {
                    self.lease_version.set(version + 1);
                    return Ok(order.map(Mail::Order));
                }
                let objects = api::get(process, node).await?;
                objects.lease.value.as_ref().ok_or(RoundFailed)?;
                self.lease_version.set(objects.lease.version);
            }
            Err(RoundFailed)
        };
        let result = round.await;
        if result.is_err() && process.api.is_overloaded() {
            process.record(node, Event::TurnedAway);
            process.machines[node].borrow_mut().history.reach.note_overload(process.now());
            self.tell(Input::Overload);
        }
        self.tell(Input::Round(Witness::Lease, result));
    }
}

/// Returns the order on the Lease, or `None` on a conflict.
fn swap_promise(world: &World, node: usize, version: u64, text: &str) -> Option<Option<BootId>> {
    let current = world.stores[node].read();
    if current.lease.version != version || current.lease.value.is_none() {
        return None;
    }
    drop(current);
    world.machines[node].borrow_mut().history.touch(world.now());
    world.detail(node, || format!("Lease: {text}"));
    world.stores[node].write(world, |objects| {
        let lease = objects.lease.edit().as_mut()?;
        lease.promise = record::decode(text).ok();
        Some(lease.order)
    })
}
