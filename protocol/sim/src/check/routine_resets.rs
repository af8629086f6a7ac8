//! Checks guarantee A2: routine operations reset no node.
//!
//! Those are an upgrade, a hand-over, an uninstall, maintenance, new settings, a shutdown in good time, and
//! kills of the agent. Also, an order resets only the boot that it names, and a running boot gets an order
//! only after passing the brakes.

use crate::journal::Event;
use crate::state::agent::AgentState;
use crate::state::clock::Clock;
use crate::state::history::History;
use crate::state::machine::Machine;
use crate::violation::Rule;
use crate::world::World;
use crate::{millis, secs};
use sbd_protocol::Time;
use sbd_protocol::node::ArmingStatus;
use sbd_protocol::remediation::Step;
use std::time::Duration;

/// A restart within this time is quick: the supervisor's takes 100 ms, and a standby's 350 ms.
const QUICK_RESTART: Duration = Duration::from_millis(350);

/// Returns whether a reset at `now` is explained by an order, by an agent that could not feed the watchdog,
/// by a shutdown that took too long, or by a kill of the agent at a bad time. For a quick restart from a
/// checkpoint, that is during an outage of both witnesses. For any other, it is while no witness was steadily
/// reachable.
pub fn allows_reset(history: &History, now: Time) -> bool {
    let is_recent = |time: Time| now <= time + history.max_reset_delay();
    history.ordered_boots.contains(&history.boot)
        || history.impaired_until.is_some_and(is_recent)
        || history.shutdown_allowed_until.is_some_and(|time| now >= time)
        || history.restarted_at.is_some_and(|time| is_recent(time) && history.had_outage_since(time, now))
        || history
            .killed_at
            .is_some_and(|time| is_recent(time) && !history.reachability.is_stable_since(time))
}

/// Records a kill of the agent. The node must survive it if it was armed and the next agent starts in time.
pub fn on_agent_killed(world: &World, node: usize, agent: &AgentState, restart_after: Duration) {
    let mut machine = world.machines[node].borrow_mut();
    let timeout = machine.watchdog.true_timeout();
    let can_resume = agent.arming_status.get() == ArmingStatus::Armed && machine.lock_file.is_some();
    // The next agent is allowed 200 ms for the heartbeat that it needs before it takes over the watchdog.
    if can_resume && restart_after <= QUICK_RESTART && has_current_checkpoint(&machine, agent) {
        machine.history.restarted_at = Some(world.now());
    } else if can_resume && restart_after + millis(200) < timeout {
        machine.history.killed_at = Some(world.now());
    } else if machine.watchdog.fires_at != Time::NEVER {
        machine.history.impair_until(world.now() + timeout);
    }
}

/// Records an agent that exits as it was asked to, and leaves the watchdog running.
pub fn on_agent_exit(world: &World, node: usize, agent: &AgentState) {
    let (machine, now) = (&mut *world.machines[node].borrow_mut(), world.now());
    if machine.watchdog.fires_at == Time::NEVER || agent.arming_status.get() == ArmingStatus::Ending {
        return;
    }
    let has_closed_it = machine.history.closed_by == Some(agent.pid);
    if has_closed_it && machine.lock_file.is_some() && agent.hand_over_asked_at.get().is_some() {
        world.record(node, Event::HandedOver);
        if agent.is_stopped.get() {
            // The hand-over was taken back too late, so the next agent may be a long time coming.
            machine.history.impair_until(now);
        } else if has_current_checkpoint(machine, agent) {
            machine.history.handed_over_at = Some(now);
        } else {
            machine.history.killed_at = Some(now);
        }
    } else if has_closed_it && let Some(bound) = agent.shutdown_bound.get() {
        world.record(node, Event::LeftToShutdown);
        // A shutdown is in good time until (`bound` − `long`)/2 − 1 s after the last heartbeat.
        let long = machine.history.terms.as_ref().map(|terms| terms.timeouts.long()).unwrap_or_default();
        let allowed = (bound.saturating_sub(long) / 2).saturating_sub(secs(1));
        let heartbeat = machine.clock.true_time(agent.heartbeat_stamp.get().unwrap_or_default());
        machine.history.shutdown_allowed_until = Some(heartbeat + Clock::FASTEST.true_duration(allowed));
    }
}

/// Records the start of an agent that reads no checkpoint, and so needs a witness before it can resume.
pub fn on_first_release_started(history: &mut History) {
    history.has_run_first_release = true;
    history.killed_at = history.killed_at.max(history.restarted_at).max(history.handed_over_at);
}

/// Records the start of an agent of the first release that cannot read the terms, and so does not resume them.
/// The watchdog fires unless that agent arms in time.
pub fn on_terms_refused(machine: &mut Machine, now: Time) {
    machine.history.impair_until(now + machine.watchdog.true_timeout());
}

/// Returns whether the agent has stored the last checkpoint that the protocol gave it.
fn has_current_checkpoint(machine: &Machine, agent: &AgentState) -> bool {
    !agent.is_first_release && !agent.is_checkpoint_behind.get() && machine.lock_file.is_some()
}

/// Checks that an agent had a reason not to stop within its grace period. It is about to be killed.
pub fn on_grace_period_expired(world: &World, node: usize, asked_at: Time) {
    let history = &mut world.machines[node].borrow_mut().history;
    if history.reachability.can_store_promises_since(asked_at) && history.impaired_until < Some(asked_at) {
        world.report_violation(Rule::A2, node, "an agent that could reach a witness did not stop");
    }
    history.impair_until(world.now());
}

/// Records which boots have passed the brakes and which have been ordered to end, and checks that a running
/// boot passes the brakes first.
pub fn on_operator_write(world: &World, node: usize, step: &Step) {
    let mut machine = world.machines[node].borrow_mut();
    if let Step::Record(_, progress) = *step
        && progress.is_admitted
    {
        machine.history.admitted_boots.extend(progress.target.map(|target| target.boot));
    }
    if let Step::Order(Some(boot), _) = *step {
        if machine.boot == Some(boot) && !machine.history.admitted_boots.contains(&boot) {
            world.report_violation(
                Rule::A2,
                node,
                "a running boot got an order that never passed the brakes",
            );
        }
        machine.history.ordered_boots.push(boot);
    }
    if matches!(step, Step::Order(..)) && world.objects(node).order().is_some() {
        machine.history.order_withdrawn_at = world.now();
    }
}
