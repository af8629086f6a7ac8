//! The checkers. They judge from what truly happened, and use none of the code that they check.

pub mod a1;
pub mod a2;
pub mod l1;
mod progress;
pub mod s1;
pub mod s2;

use crate::journal::Cause;
use crate::platform::api::Objects;
use crate::secs;
use crate::world::World;
use sbd_protocol::remediation::Step;
use sbd_protocol::{BootId, Terms, Time};
use std::fmt;
use std::ops::Range;
use std::rc::Rc;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    S1,
    S2,
    A1,
    A2,
    L1,
    Progress,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub rule: Rule,
    pub time: Time,
    pub node: usize,
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{:?} at {:.4} s on node {}: {}",
            self.rule,
            self.time.0 as f64 / 1e9,
            self.node,
            self.what
        )
    }
}

/// What the checkers remember of one machine.
#[derive(Default)]
pub struct History {
    /// The boot that runs, or else the last one.
    pub boot: BootId,
    /// When the kubelet last changed its Node's status.
    pub posted_at: Time,
    pub ended_at: Time,
    pub goal_changed_at: Time,
    /// The last terms that this boot wrote.
    pub terms: Option<Terms>,
    /// The boots that were ever given an order.
    pub ordered: Vec<BootId>,
    /// The boots of which a remediation has ever passed the brakes.
    pub admitted: Vec<BootId>,
    /// A write that had failed has landed late on its slot, which an observer takes for stale storage.
    pub had_late_write: bool,
    pub forced_pods: Vec<Uuid>,
    pub renewed_at: Time,
    pub reach: a1::Reach,
    pub stalls: Vec<Range<Time>>,
    /// Until when this boot's agent was stalled, absent for too long, or let down by a system call.
    pub impaired_until: Option<Time>,
    /// When this boot's agent was last killed at a time when its successor could resume.
    pub killed_at: Option<Time>,
    /// When its promise on the Lease last changed, or a person last changed its objects.
    pub touched_at: Time,
}

impl History {
    pub fn begin_boot(&mut self, boot: BootId) {
        (self.boot, self.terms, self.impaired_until, self.killed_at) = (boot, None, None, None);
    }

    pub fn impair(&mut self, until: Time) {
        self.impaired_until = self.impaired_until.max(Some(until));
    }

    pub fn touch(&mut self, now: Time) {
        self.touched_at = now;
    }
}

/// Something holds up the operator or an observer until `until`.
pub fn disturb(world: &World, until: Time) {
    let mut operators = world.operators.borrow_mut();
    operators.calm_since = operators.calm_since.max(until);
}

/// Since when the operator has run and reached the API without a hindrance.
fn operator_calm_since(world: &World) -> Time {
    let operators = world.operators.borrow();
    operators.calm_since.max(operators.api.up_since())
}

/// Since when a node's agent has run and reached both witnesses without a hindrance.
fn agent_calm_since(world: &World, node: usize) -> Time {
    let machine = world.machines[node].borrow();
    let started_at = machine.agent.as_ref().map_or(Time::NEVER, |agent| agent.started_at);
    let impaired_until = machine.history.impaired_until.unwrap_or_default();
    started_at.max(impaired_until).max(machine.storage.up_since()).max(machine.api.up_since())
}

/// The same for the best placed observer on another node.
pub fn observer_calm_since(world: &World, node: usize) -> Time {
    let others = (0..world.setup.observers).filter(|&other| other != node);
    others.map(|other| agent_calm_since(world, other)).min().unwrap_or(Time::NEVER)
}

/// A machine is about to be reset by its watchdog or its agent. That needs a cause.
pub fn reset(world: &World, node: usize, cause: Cause) {
    let history = &world.machines[node].borrow().history;
    if a2::excuses(history, world.now()) || a1::excuses(history, world.now()) {
        return;
    }
    let rule = if history.reach.was_whole_lately(history, world.now()) { Rule::A2 } else { Rule::A1 };
    world.violate(rule, node, format!("a needless reset ({cause:?})"));
}

/// The operator's `step` is about to land.
pub fn wrote(world: &World, node: usize, read: &Objects, step: &Step) {
    a2::wrote(world, node, step);
    s1::wrote(world, node, step);
    s2::wrote(world, node, read, step);
    l1::wrote(world, node, step);
}

pub async fn monitor(world: Rc<World>) {
    loop {
        world.executor.sleep(secs(2)).await;
        for node in world.nodes() {
            l1::check(&world, node);
            progress::check(&world, node);
        }
    }
}
