//! What happened in a run: for tests to assert on, for people to read, and to count.

use crate::fault::Fault;
use sbd_protocol::node::{Call, Reply};
use sbd_protocol::remediation::{Stage, Step};
use sbd_protocol::{BootId, Time};
use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Power,
    Watchdog,
    Sysrq,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Fault(Fault),
    Booted(BootId),
    Ended(Cause),
    /// Any call but a ping that worked.
    Called(Call, Reply),
    Killed,
    /// An overloaded API refused a Lease round.
    TurnedAway,
    Stalled {
        until: Time,
    },
    Proved(BootId),
    Pill,
    LateWrite,
    /// The operator wrote this.
    Wrote(Step),
    OperatorCrashed,
    /// Only in a traced run.
    Detail(String),
}

impl Event {
    fn counts_as(&self) -> Option<&'static str> {
        Some(match self {
            Self::Ended(Cause::Power) => "power cuts",
            Self::Ended(Cause::Watchdog) => "watchdog resets",
            Self::Ended(Cause::Sysrq) => "sysrq resets",
            Self::Called(_, Reply::Failed) => "failed calls",
            Self::Called(Call::Arm(_), _) => "arms",
            Self::Called(Call::Reopen(_), _) => "resumes",
            Self::Called(Call::Disarm, _) => "disarms",
            Self::Called(Call::Close, _) => "orders obeyed",
            Self::Killed => "agents killed",
            Self::TurnedAway => "rounds turned away",
            Self::Stalled { .. } => "stalls",
            Self::Proved(_) => "proofs",
            Self::Pill => "pills",
            Self::LateWrite => "late writes",
            Self::Wrote(Step::Open(_)) => "unhealthy triggers",
            Self::Wrote(Step::Order(Some(_), _)) => "orders",
            Self::Wrote(Step::ForceDelete) => "force deletions",
            Self::Wrote(Step::Taint) => "releases",
            Self::Wrote(Step::Untaint) => "recoveries",
            Self::Wrote(Step::Record(_, record)) if matches!(record.stage, Stage::Held(_)) => "holds",
            Self::OperatorCrashed => "operator crashes",
            _ => return None,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub time: Time,
    pub node: usize,
    pub event: Event,
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match &self.event {
            Event::Detail(text) => format!("  {text}"),
            Event::Called(Call::Arm(_), reply) => format!("Called(Arm, {reply:?})"),
            Event::Called(Call::Reopen(_), reply) => format!("Called(Reopen, {reply:?})"),
            Event::Called(Call::WriteTerms(terms), reply) => {
                format!("Called(WriteTerms with bound {:?}, {reply:?})", terms.bound())
            }
            event => format!("{event:?}"),
        };
        let text = text.replace("00000000-0000-0000-0000-00000000", "#");
        write!(out, "{:10.4} node {}  {text}", self.time.0 as f64 / 1e9, self.node)
    }
}

/// How often each thing was exercised.
#[derive(Clone, Debug, Default)]
pub struct Tally(BTreeMap<&'static str, u64>);

/// A range of seeds that never did one of these has shown too little.
const REQUIRED: [&str; 27] = [
    "agents killed",
    "arms",
    "cached reads",
    "deadlines of L1 met",
    "disarms",
    "failed calls",
    "force deletions",
    "holds",
    "late writes",
    "operator crashes",
    "orders",
    "orders obeyed",
    "outages near the limit of A1",
    "pills",
    "power cuts",
    "proofs",
    "proofs refused by a fresh read",
    "recoveries",
    "refused writes",
    "releases",
    "resumes",
    "rounds turned away",
    "slow writes",
    "stalls",
    "sysrq resets",
    "unhealthy triggers",
    "watchdog resets",
];

impl Tally {
    pub fn count(&mut self, what: &'static str) {
        *self.0.entry(what).or_default() += 1;
    }

    pub(crate) fn count_event(&mut self, event: &Event) {
        if let Some(what) = event.counts_as() {
            self.count(what);
        }
    }

    pub(crate) fn add(&mut self, other: &Self, ran_until: Time) {
        *self.0.entry("virtual seconds").or_default() += ran_until.0 / 1_000_000_000;
        for (what, count) in &other.0 {
            *self.0.entry(what).or_default() += count;
        }
    }

    pub fn never_exercised(&self) -> Vec<&'static str> {
        REQUIRED.into_iter().filter(|what| !self.0.contains_key(what)).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(out, "{count:>10} {what}"))
    }
}
