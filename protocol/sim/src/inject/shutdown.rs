//! Takes a machine through a shutdown, as logind and systemd do.

use super::{freeze, inject, with_agent};
use crate::actors::{kubelet, machine};
use crate::fault::Fault;
use crate::journal::EndCause;
use crate::state::link::Health;
use crate::state::network::RouteHealth;
use crate::state::shutdown::{ShutdownEnd, ShutdownPlan};
use crate::world::{Process, World};
use crate::{millis, secs};
use sbd_protocol::Time;
use std::rc::Rc;
use std::time::Duration;

/// logind's default `InhibitDelayMaxSec`.
const LOGIND_DELAY: Duration = Duration::from_secs(5);

/// systemd's default `RebootWatchdogSec`.
const REBOOT_WATCHDOG_SECONDS: u16 = 600;

/// A delay that no run outlasts.
const NEVER: Duration = Duration::from_secs(1_000_000);

/// One shutdown. Its tasks end with the boot.
#[derive(Clone)]
struct Systemd {
    process: Process,
    node: usize,
    plan: ShutdownPlan,
    announced_at: Time,
}

/// Announces a shutdown to the agent, and starts it.
pub fn begin(world: &Rc<World>, node: usize, plan: ShutdownPlan) {
    let mut machine = world.machines[node].borrow_mut();
    // As for a frozen kernel, guarantee S2 assumes that the kubelet has posted its boot id by now.
    if machine.kubelet.is_none() || machine.is_frozen || machine.shutdown.announced_at.is_some() {
        return;
    }
    machine.shutdown.announced_at = Some(world.now());
    drop(machine);
    with_agent(world, node, |agent| agent.notify_of_shutdown(Some(plan.response)));
    let process = Process::start_on_node(world, node);
    process.spawn(Systemd { process: process.clone(), node, plan, announced_at: world.now() }.run());
}

pub fn cancel(world: &Rc<World>, node: usize) {
    let mut machine = world.machines[node].borrow_mut();
    if !machine.shutdown.is_final && machine.shutdown.announced_at.take().is_some() {
        machine.shutdown.changed_at = world.now();
        drop(machine);
        with_agent(world, node, |agent| agent.notify_of_shutdown(None));
    }
}

impl Systemd {
    async fn run(self) {
        let (world, node, plan) = (&self.process.world, self.node, self.plan);
        let is_agent_ready = || {
            let machine = world.machines[node].borrow();
            machine
                .agent
                .as_ref()
                .is_none_or(|agent| agent.is_first_release || agent.is_ready_for_shutdown.get())
        };
        while !is_agent_ready() && world.now() < self.announced_at + LOGIND_DELAY {
            world.executor.sleep(millis(20)).await;
        }
        if let Some(delay) = plan.loses_api_after {
            self.process.executor.spawn(world.environment_pid, self.clone().stop_network(delay));
        }
        if !self.goes_on_after(plan.stops_agent_after).await {
            return;
        }
        world.machines[node].borrow_mut().shutdown.is_final = true;
        kubelet::stop(world, node);
        with_agent(world, node, |agent| agent.stop(plan.restarts_agent_after.unwrap_or(NEVER)));
        if !self.goes_on_after(plan.pods_run_for).await {
            return;
        }
        match plan.end {
            ShutdownEnd::Off(off_for) => machine::end_boot(world, node, EndCause::Shutdown, off_for),
            ShutdownEnd::Hang { is_reboot } => {
                with_agent(world, node, |agent| agent.kill(NEVER));
                freeze(world, node);
                if is_reboot {
                    self.take_watchdog();
                }
            }
        }
    }

    /// Waits, and returns whether this shutdown is still under way.
    async fn goes_on_after(&self, delay: Duration) -> bool {
        self.process.executor.sleep(delay).await;
        let machine = self.process.machines[self.node].borrow();
        machine.shutdown.announced_at == Some(self.announced_at) && !machine.is_frozen
    }

    /// Takes the network down until the boot has ended or the shutdown is cancelled.
    async fn stop_network(self, delay: Duration) {
        let set = |health| {
            inject(&self.process, self.node, Fault::Api(health));
            if self.plan.loses_storage_too {
                inject(&self.process, self.node, Fault::Storage(health));
            }
            if self.process.setup.peers.is_some() {
                let routes = if health == Health::Up { RouteHealth::Up } else { RouteHealth::Blocked };
                inject(&self.process, self.node, Fault::Peers(routes));
            }
        };
        if self.goes_on_after(delay).await {
            let boot = self.process.machines[self.node].borrow().boot;
            set(self.process.random.pick(&[Health::Hung, Health::Refusing]));
            while self.process.machines[self.node].borrow().shutdown.announced_at == Some(self.announced_at) {
                self.process.executor.sleep(secs(1)).await;
            }
            // Writes that wait in the machine for the network are lost when its boot ends.
            let mut machine = self.process.machines[self.node].borrow_mut();
            if machine.boot != boot {
                machine.late_write_deadlines.drain(..).for_each(|deadline| deadline.set(Time(0)));
            }
            drop(machine);
            set(Health::Up);
        }
    }

    /// Sets the watchdog to ten minutes, if its device file can be found.
    fn take_watchdog(&self) {
        let machine = self.process.machines[self.node].borrow();
        // The protocol assumes that nothing else feeds a running watchdog. An agent sees to that only in a
        // shutdown that it knows of, so leave the watchdog alone in any other.
        let is_assumed_safe = machine.shutdown.response.is_none() && machine.watchdog.fires_at != Time::NEVER;
        if machine.shutdown.is_watchdog_hidden || is_assumed_safe {
            return;
        }
        drop(machine);
        self.process.trace(self.node, || "systemd takes the watchdog".into());
        self.process.with_watchdog(self.node, |watchdog, now| {
            watchdog.open(now);
            watchdog.set_timeout(REBOOT_WATCHDOG_SECONDS, now);
        });
    }
}
