//! The log of events in a run. Tests assert on it, and a replay of one seed prints it. A run of many seeds
//! counts the events, to show what was exercised.

use crate::fault::Fault;
use sbd_protocol::node::{Call, Reply};
use sbd_protocol::remediation::{Stage, Step};
use sbd_protocol::{BootId, Time};
use std::collections::BTreeMap;
use std::fmt;

/// What ended a boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndCause {
    Power,
    Watchdog,
    Sysrq,
    /// A shutdown ran to its end.
    Shutdown,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Fault(Fault),
    Booted(BootId),
    BootEnded(EndCause),
    /// The agent made this system call. A ping that succeeds is not recorded as one.
    Called(Call, Reply),
    AgentKilled,
    /// The agent exited, and left its terms and the running watchdog to the next one.
    HandedOver,
    /// The agent exited, and left the watchdog running for the rest of a shutdown.
    LeftToShutdown,
    /// The node sent its first `Unarmed` after `Armed`.
    PromisedUnarmed,
    /// An overloaded API server refused a heartbeat on the Lease.
    Throttled,
    AgentStalled {
        until: Time,
    },
    /// An observer proved this boot dead.
    Proved(BootId),
    /// A poison pill landed in the node's mailbox.
    Pill,
    /// A write landed on the node's slot after it had failed, or after its writer had died.
    LateWrite,
    /// The operator's write for this step landed.
    Wrote(Step),
    OperatorCrashed,
    /// A line of text that only a traced run records.
    Detail(String),
}

impl Event {
    /// Returns the name under which [`EventCounts`] counts this event, if it does.
    fn counter_name(&self) -> Option<&'static str> {
        Some(match self {
            Self::BootEnded(EndCause::Power) => "power cuts",
            Self::BootEnded(EndCause::Watchdog) => "watchdog resets",
            Self::BootEnded(EndCause::Sysrq) => "sysrq resets",
            Self::Called(_, Reply::Failed) => "failed calls",
            Self::Called(Call::Arm(_), _) => "arms",
            Self::Called(Call::Reopen(_), _) => "resumes",
            Self::Called(Call::Disarm, _) => "disarms",
            Self::Called(Call::ReadTimeout, _) => "orders obeyed",
            Self::HandedOver => "hand-overs",
            Self::LeftToShutdown => "watchdogs left to a shutdown",
            Self::BootEnded(EndCause::Shutdown) => "shutdowns",
            Self::AgentKilled => "agents killed",
            Self::Throttled => "rounds turned away",
            Self::AgentStalled { .. } => "stalls",
            Self::Proved(_) => "proofs",
            Self::Pill => "pills",
            Self::LateWrite => "late writes",
            Self::Wrote(Step::Open(_)) => "unhealthy triggers",
            Self::Wrote(Step::Order(Some(_), _)) => "orders",
            Self::Wrote(Step::ForceDelete) => "force deletions",
            Self::Wrote(Step::Taint) => "releases",
            Self::Wrote(Step::Untaint) => "recoveries",
            Self::Wrote(Step::Record(_, progress)) if matches!(progress.stage, Stage::Held(_)) => "holds",
            Self::OperatorCrashed => "operator crashes",
            Self::Wrote(Step::Wait(_) | Step::Refresh | Step::Record(..) | Step::Withdraw(_))
            | Self::Wrote(Step::Cordon | Step::Uncordon | Step::Order(None, _) | Step::MarkFenced(_))
            | Self::Wrote(Step::DeleteGracefully | Step::DeleteNode)
            | Self::Fault(_)
            | Self::Booted(_)
            | Self::PromisedUnarmed
            | Self::Called(..)
            | Self::Detail(_) => return None,
        })
    }
}

/// One line of the journal.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub time: Time,
    /// The node that the event is about. Events of the whole cluster usually give node 0.
    pub node: usize,
    pub event: Event,
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A trace is read beside the code, so it shows events as they are spelled there. Settings are left out.
        let text = match &self.event {
            Event::Detail(text) => format!("  {text}"),
            Event::Called(Call::Arm(_), reply) => format!("Called(Arm, {reply:?})"),
            Event::Called(Call::Reopen(_), reply) => format!("Called(Reopen, {reply:?})"),
            Event::Called(Call::WriteTerms(terms), reply) => {
                format!("Called(WriteTerms with bound {:?}, {reply:?})", terms.bound())
            }
            event => format!("{event:?}"),
        };
        // Simulated UUIDs are small numbers, so their leading zeros are dropped.
        let text = text.replace("00000000-0000-0000-0000-00000000", "#");
        write!(out, "{:10.4} node {}  {text}", self.time.0 as f64 / 1e9, self.node)
    }
}

/// How often each kind of event happened, by name.
#[derive(Clone, Debug, Default)]
pub struct EventCounts(BTreeMap<&'static str, u64>);

/// A range of seeds fails unless each of these happened at least once, since it would have tested too little.
const REQUIRED_EVENTS: [&str; 42] = [
    "agents killed",
    "arms",
    "bounds lengthened",
    "bounds shortened",
    "cached reads",
    "changes of witnesses",
    "datagrams repeated",
    "deadlines of L1 met",
    "deadlines of L1 met with peers",
    "deadlines of L1 met without the device",
    "disarms",
    "failed calls",
    "force deletions",
    "hand-overs",
    "holds",
    "holds for planned work",
    "late writes",
    "lock files that the first release refused",
    "operator crashes",
    "orders",
    "orders obeyed",
    "orders obeyed through peers",
    "orders passed on by peers",
    "outages near the limit of A1",
    "pills",
    "power cuts",
    "proofs",
    "direct reads that found a heartbeat the watch had missed",
    "recoveries",
    "refused writes",
    "releases",
    "remediations for stranded workloads",
    "resumes",
    "resumes by the first release",
    "rounds turned away",
    "shutdowns",
    "slow writes",
    "stalls",
    "sysrq resets",
    "unhealthy triggers",
    "watchdog resets",
    "watchdogs left to a shutdown",
];

impl EventCounts {
    pub fn count(&mut self, name: &'static str) {
        *self.0.entry(name).or_default() += 1;
    }

    pub(crate) fn count_event(&mut self, event: &Event) {
        if let Some(name) = event.counter_name() {
            self.count(name);
        }
    }

    /// Adds the counts and the length of one run to these totals.
    pub(crate) fn add_run(&mut self, run: &Self, ran_until: Time) {
        *self.0.entry("virtual seconds").or_default() += ran_until.0 / 1_000_000_000;
        for (name, count) in &run.0 {
            *self.0.entry(name).or_default() += count;
        }
    }

    /// Returns the names of the required events that never happened.
    pub fn never_exercised(&self) -> Vec<&'static str> {
        REQUIRED_EVENTS.into_iter().filter(|name| !self.0.contains_key(name)).collect()
    }
}

impl fmt::Display for EventCounts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, count)| writeln!(out, "{count:>10} {name}"))
    }
}
