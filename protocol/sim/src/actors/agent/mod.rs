//! The simulated agent, and how it starts, stops and dies. It is a main loop around the protocol's [`Node`],
//! and a task for each heartbeat.

mod calls;
mod heartbeats;
mod main_loop;
mod peers;

use super::observer;
use crate::check::{reachable, routine_resets};
use crate::io::api;
use crate::journal::Event;
use crate::state::agent::{AgentState, Input};
use crate::world::{Process, World};
use crate::{millis, secs};
use sbd_protocol::node::{Checkpoint, Node, Shutdown};
use sbd_protocol::peer::Listener;
use sbd_protocol::{BootId, Terms, Time, record};
use std::rc::Rc;
use std::time::Duration;

/// How long the kubelet waits for a stopping agent before it kills it, in addition to the time allowed for
/// two heartbeats on the Lease.
const GRACE_PERIOD: Duration = Duration::from_secs(30);

/// An agent that finds the watchdog's device file hidden takes its node to be shutting down for this long.
/// The real one may also learn of the shutdown from logind or `/run/nologin`, and the simulated one never does.
const PRESUMED_SHUTDOWN: Duration = Duration::from_secs(20);

/// A handle on one agent process. Clones refer to the same agent.
#[derive(Clone)]
pub struct Agent {
    process: Process,
    node: usize,
    state: Rc<AgentState>,
}

/// Starts an agent after `delay`, unless by then the boot has ended, the kernel is frozen or an agent runs.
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
    let process = Process::start_on_node(world, node);
    let mut machine = world.machines[node].borrow_mut();
    let (name, now) = (machine.name.clone(), process.local_now());
    let listens = world.setup.peers.is_some() && !machine.uses_first_release;
    let listener = listens.then(|| Listener::new(name.clone(), boot, now));
    let state = Rc::new(AgentState::new(process.pid, world.now(), machine.uses_first_release, listener));
    let lock_file = machine.lock_file.as_ref().map(Checkpoint::encode).unwrap_or_default();
    // A write that failed may have changed the lock file, and this agent keeps to what it finds there.
    if let Some(terms) = machine.lock_file.as_ref().map(|stored| stored.terms.clone()) {
        machine.history.terms = Some(terms);
    }
    let mut protocol = if state.is_first_release {
        routine_resets::on_first_release_started(&mut machine.history);
        let terms: Option<Terms> = record::decode(&lock_file).ok();
        if terms.is_none() && machine.lock_file.is_some() {
            world.count("lock files that the first release refused");
            routine_resets::on_terms_refused(&mut machine, world.now());
        }
        Node::new(name, boot, terms, now)
    } else {
        let checkpoint = Checkpoint::decode(&lock_file).ok();
        state.heartbeat_stamp.set(checkpoint.as_ref().and_then(|stored| stored.heartbeat_stamp));
        Node::from_checkpoint(name, boot, checkpoint, now)
    };
    // Like the real agent, an unarmed one obeys no order until it has read its settings.
    protocol.obey_orders_while_unarmed(false);
    machine.agent = Some(state.clone());
    world
        .trace(node, || format!("the agent starts, and is of the first release: {}", state.is_first_release));
    let agent = Agent { process: process.clone(), node, state: state.clone() };
    if let Some(response) = machine.shutdown.response {
        agent.presume_shutdown(response, machine.shutdown.announced_at);
    }
    drop(machine);
    reachable::update_peers(world);
    process.spawn(agent.clone().run(protocol));
    let mut offer = None;
    api::watch(&process, node, move |objects| {
        if agent.state.listener.is_some() && offer != objects.peer_offer {
            offer.clone_from(&objects.peer_offer);
            offer.iter().for_each(|offer| agent.send(Input::PeersOffered(offer.clone())));
        }
        agent.send(Input::Watched(objects.desired_state.clone(), objects.order()))
    });
    if node < world.setup.observers {
        observer::start(&process, node, boot, state);
    }
}

impl Agent {
    /// Returns the agent that runs on the node, if there is one.
    pub fn on_node(world: &Rc<World>, node: usize) -> Option<Self> {
        let machine = world.machines[node].borrow();
        let state = machine.agent.clone()?;
        let process =
            Process { world: world.clone(), pid: state.pid, clock: machine.clock, api: machine.api.clone() };
        Some(Self { process, node, state })
    }

    /// Asks the agent to stop, and kills it if it has not exited by the end of its grace period.
    pub fn stop(self, replaced_after: Duration) {
        self.state.replaced_after.set(Some(replaced_after));
        if self.state.is_stopped.replace(true) {
            return;
        }
        self.send(Input::Stop);
        let (world, asked_at) = (self.process.world.clone(), self.process.now());
        world.after(GRACE_PERIOD + world.setup.timeout.max(secs(30)), move |world| {
            if world.executor.is_alive(self.process.pid) {
                routine_resets::on_grace_period_expired(world, self.node, asked_at);
                self.exit(replaced_after);
            }
        });
    }

    /// Asks the agent for its watchdog, unless it is on its way out already.
    pub fn hand_over(self, replaced_after: Duration) {
        if self.state.is_first_release {
            self.stop(replaced_after);
        } else if self.state.replaced_after.get().is_none() {
            self.state.replaced_after.set(Some(replaced_after));
            self.state.hand_over_asked_at.set(Some(self.process.now()));
            self.send(Input::HandOver);
        }
    }

    /// Tells the agent that a shutdown has begun or was cancelled. The first release does not listen.
    pub fn notify_of_shutdown(&self, response: Option<Shutdown>) {
        if !self.state.is_first_release {
            self.send(Input::Shutdown(response));
        }
    }

    /// Acts on a shutdown that an earlier agent knew of, until the time is up or another one is announced.
    fn presume_shutdown(&self, response: Shutdown, announced_at: Option<Time>) {
        self.notify_of_shutdown(Some(response));
        let agent = self.clone();
        self.process.spawn(async move {
            agent.process.executor.sleep(PRESUMED_SHUTDOWN).await;
            if agent.process.machines[agent.node].borrow().shutdown.announced_at <= announced_at {
                agent.notify_of_shutdown(None);
            }
        });
    }

    pub fn kill(&self, restart_after: Duration) {
        if self.process.executor.is_alive(self.process.pid) {
            routine_resets::on_agent_killed(&self.process, self.node, &self.state, restart_after);
            self.process.record(self.node, Event::AgentKilled);
            self.exit(restart_after);
        }
    }

    /// Stalls every task of the agent.
    pub fn stall(&self, until: Time) {
        self.record_stall(until);
        self.process.executor.stall(self.process.pid, until);
        self.state.stalled_until.update(|stalled_until| stalled_until.max(until));
        self.process.after(until.since(self.process.now()), |world| reachable::update_peers(world));
    }

    fn record_stall(&self, until: Time) {
        self.process.record(self.node, Event::AgentStalled { until });
        let history = &mut self.process.machines[self.node].borrow_mut().history;
        history.impair_until(until);
        history.agent_stalls.push(self.process.now()..until);
    }

    /// Ends the process, which closes the watchdog, and schedules the next agent.
    fn exit(&self, restart_after: Duration) {
        self.process.executor.kill(self.process.pid);
        self.process.machines[self.node].borrow_mut().agent = None;
        self.process.with_watchdog(self.node, |watchdog, now| watchdog.close(now));
        reachable::update_peers(&self.process);
        self.process.trace(self.node, || "the agent is gone".into());
        start_after(&self.process, self.node, restart_after.max(millis(1)));
    }

    fn send(&self, input: Input) {
        self.state.send(&self.process.executor, input);
    }
}
