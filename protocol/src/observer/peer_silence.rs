//! What one node's peers have said of its silence, and whether that leaves no majority that could still have
//! heard it (rule W4).

use crate::peer::Answer;
use crate::time::Time;
use crate::witness_set::{Peer, WitnessSet};
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

/// The least time between two questions about one node.
const MIN_QUESTION_INTERVAL: Duration = Duration::from_millis(20);

/// A question that lacks answers is repeated after the first of these at first, and the second at last.
const RETRIES: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(2));

/// A peer is reported once its answers have been missing for this long.
const REPORT_AFTER: Duration = Duration::from_secs(3);

/// Why a node is not proven dead, although its Lease and its slot have been silent for long enough.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PeerFinding {
    /// A majority of its peers hears it, so it is alive.
    Heard,
    /// The peers on these nodes do not answer, and the others are too few for a proof.
    Unanswered(Vec<String>),
}

/// One peer acknowledged no heartbeat between these two times on the observer's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Silence {
    from: Time,
    until: Time,
}

/// The silence of the Lease and the slot, to which the peers' silence must be added.
#[derive(Clone, Copy)]
pub(super) struct OtherWitnesses {
    pub silent_since: Time,
    /// How long all witnesses must be silent together.
    pub required: Duration,
}

/// The answers about one promise on a node's Lease.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct PeerSilence {
    /// The node's peers apart from itself, which never counts as silent.
    peers: Vec<(Peer, Option<Silence>)>,
    /// How many of them must be silent.
    needed: usize,
    asked_at: Time,
}

impl PeerSilence {
    pub fn new(node: &str, set: &WitnessSet) -> Self {
        let others = set.peers.iter().filter(|peer| peer.node != node);
        let peers = others.map(|peer| (peer.clone(), None)).collect();
        Self { peers, needed: set.silent_peers_needed(), asked_at: Time::default() }
    }

    /// Notes that a question is being sent, and returns the peers to send it to. `ended_at` says since when a
    /// peer's boot has been known to have ended. That peer is silent from then on, and is not asked.
    pub fn ask(&mut self, ended_at: impl Fn(&Peer) -> Option<Time>, now: Time) -> Vec<Peer> {
        self.asked_at = now;
        let mut asked = Vec::new();
        for (peer, silence) in &mut self.peers {
            match ended_at(peer) {
                Some(from) => *silence = Some(Silence { from, until: Time::NEVER }),
                None => asked.push(peer.clone()),
            }
        }
        asked
    }

    /// Takes an answer to one of this observer's questions. `now` must be read after it arrived.
    pub fn record(&mut self, answer: &Answer, now: Time) {
        // The peer answered at some time between the question and now, and its clock may be 1% fast.
        let length = u64::try_from(u128::from(answer.silence_ms) * 990_000).unwrap_or(u64::MAX);
        let new = Silence { from: Time(now.0.saturating_sub(length)), until: answer.question.asked_at };
        for (peer, silence) in &mut self.peers {
            if peer.node == answer.peer_node && silence.is_none_or(|old| old.until < new.until) {
                *silence = Some(new);
            }
        }
    }

    /// The earliest time from which the other witnesses and enough peers were all silent, if those peers were
    /// still silent when the required time had passed.
    pub fn common_start(&self, others: OtherWitnesses) -> Option<Time> {
        let silences = || self.peers.iter().filter_map(|(_, silence)| *silence);
        let is_confirmed = |&start: &Time| {
            let covers = |silence: &Silence| silence.from <= start && silence.until > start + others.required;
            silences().filter(covers).count() >= self.needed
        };
        let starts = silences().map(|silence| silence.from.max(others.silent_since));
        // A peer that has ended stays silent for ever. A start that rests on that counts only once its time has
        // passed, or the questions would stop while the other peers could still confirm an earlier one.
        let has_passed = |&start: &Time| {
            start + others.required < self.asked_at || silences().all(|silence| silence.until != Time::NEVER)
        };
        starts.chain([others.silent_since]).filter(has_passed).filter(is_confirmed).min()
    }

    /// The time after which the next question should be sent.
    pub fn next_question(&self, others: OtherWitnesses) -> Time {
        // When enough peers will have been silent, if each one that has not answered is since `unanswered`.
        let due_if = |unanswered: Time| {
            let current = |silence: Option<Silence>| silence.filter(|silence| silence.until >= self.asked_at);
            let start_of = |silence| current(silence).map_or(unanswered, |silence| silence.from);
            let mut starts: Vec<Time> = self.peers.iter().map(|&(_, silence)| start_of(silence)).collect();
            starts.sort_unstable();
            let start = starts.into_iter().nth(self.needed.saturating_sub(1)).unwrap_or(Time::NEVER);
            start.max(others.silent_since) + others.required
        };
        let first_due = others.silent_since + others.required;
        if self.asked_at <= first_due {
            return first_due;
        }
        let retry_at = self.asked_at + (self.asked_at.since(first_due) / 4).clamp(RETRIES.0, RETRIES.1);
        let due = due_if(Time::NEVER).min(due_if(Time::default()).max(retry_at));
        due.max(self.asked_at + MIN_QUESTION_INTERVAL)
    }

    /// What the answers so far show, if they are worth reporting.
    pub fn finding(&self, others: OtherWitnesses) -> Option<PeerFinding> {
        let is_missing = |silence: &Option<Silence>| {
            silence.is_none_or(|silence| silence.until + REPORT_AFTER < self.asked_at)
        };
        let hears = |silence: &Option<Silence>| {
            silence.is_some_and(|silence| silence.until < silence.from + others.required / 3)
        };
        let (missing, answered): (Vec<_>, Vec<_>) =
            self.peers.iter().partition(|(_, silence)| is_missing(silence));
        let hearing = answered.iter().filter(|(_, silence)| hears(silence)).count();
        let is_overdue = self.asked_at > others.silent_since + others.required + REPORT_AFTER;
        if hearing > 0 && self.peers.len() - hearing < self.needed {
            Some(PeerFinding::Heard)
        } else if is_overdue && answered.len() < self.needed {
            Some(PeerFinding::Unanswered(missing.into_iter().map(|(peer, _)| peer.node.clone()).collect()))
        } else {
            None
        }
    }
}
