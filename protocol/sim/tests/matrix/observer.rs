//! Tests that pass events straight to the observer, and look at the actions that it returns.

use crate::support::{Setup, millis, secs};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::observer::RemediationView;
use sbd_protocol::observer::{
    Action, Config, Event, Finding, LeaseView, NoProofReason, Observer, WriteError,
};
use sbd_protocol::{BootId, DeviceId, LeasePromise, Promise, Seat, State, Time};
use std::collections::VecDeque;

const BOOT: BootId = BootId::from_u128(1);
const DEVICE: DeviceId = DeviceId::from_u128(2);
const STALE: Finding = Finding::Unprovable(NoProofReason::SlotStale);

fn at(ms: u64) -> Time {
    Time::default() + millis(ms)
}

fn promise(state: State, ms: u64) -> Promise {
    let seat = Seat { device: DEVICE, slot: 0 };
    Promise { node: "n1".into(), boot: BOOT, seat, stamp: at(ms), state, bound: secs(32) }
}

/// A Lease that was written at `ms`, and quotes a write to the slot a second earlier.
fn lease(state: State, ms: u64) -> LeaseView {
    let promise = LeasePromise { promise: promise(state, ms), device_stamp: Some(at(ms - 1000)) };
    LeaseView { promise: Some(promise), ..LeaseView::default() }
}

/// An observer on n2 that watches n1. Its reads are answered at once, from these fields.
struct Fixture {
    observer: Observer,
    lease: LeaseView,
    slot: Promise,
    is_device_replaced: bool,
    is_excluded: bool,
    write_result: Result<(), WriteError>,
    /// Every action so far.
    actions: Vec<Action>,
}

impl Fixture {
    /// Starts at second 60, after the watches have listed n1's Lease and `others`.
    fn new(lease: LeaseView, others: Vec<Event>) -> Self {
        let config = Config {
            settings: Setup::default().settings(secs(30)),
            scan_interval: millis(500),
            is_automatic: true,
        };
        let mut fixture = Self {
            observer: Observer::new("n2".into(), BootId::max(), DEVICE, config),
            slot: lease.promise.clone().unwrap().promise,
            lease: lease.clone(),
            is_device_replaced: false,
            is_excluded: false,
            write_result: Ok(()),
            actions: Vec::new(),
        };
        let listed =
            [Event::LeaseChanged("n1".into(), Some(lease)), Event::LeasesListed, Event::RemediationsListed];
        others.into_iter().chain(listed).for_each(|event| fixture.handle(event, 60_000));
        fixture
    }

    fn handle(&mut self, event: Event, ms: u64) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for action in self.observer.handle(event, at(ms)) {
                events.extend(self.answer(action.clone()));
                self.actions.push(action);
            }
        }
    }

    fn answer(&mut self, action: Action) -> Option<Event> {
        Some(match action {
            Action::ReadLease(request) => Event::LeaseRead(request, Some(self.lease.clone())),
            Action::ReadDevice { .. } => Event::DeviceRead {
                slots: Some(vec![(Ok(self.slot.clone()), None)]),
                is_replaced: std::mem::take(&mut self.is_device_replaced),
            },
            Action::WriteMail { writes, .. } => Event::MailWritten { written: writes, is_complete: true },
            Action::ReadNode(node) => {
                Event::NodeRead { node, boot: Some(BOOT), fenced_boot: None, is_excluded: self.is_excluded }
            }
            Action::OpenRemediation(node, _) | Action::RecordEvidence(node, _) => {
                Event::EvidenceWritten { node, result: self.write_result }
            }
            Action::PublishFindings(_) | Action::LogProof(_) | Action::SetHeardMetric(..) => return None,
            Action::AskPeers { .. } | Action::UpdateListener => return None,
        })
    }

    /// Lets time pass, with no change to either witness.
    fn run(&mut self, seconds: std::ops::Range<u64>) {
        (seconds.start * 1000..seconds.end * 1000)
            .step_by(500)
            .for_each(|ms| self.handle(Event::Timeout, ms));
    }

    fn count(&self, is_match: impl Fn(&Action) -> bool) -> usize {
        self.actions.iter().filter(|action| is_match(action)).count()
    }

    fn has_written(&self, mail: Mail) -> bool {
        self.count(
            |action| matches!(action, Action::WriteMail { writes, .. } if writes[0].mail == Some(mail)),
        ) > 0
    }

    fn proofs(&self) -> usize {
        self.count(|action| matches!(action, Action::LogProof(_)))
    }
}

/// A node writes its slot each second and its Lease every `lease_ms`, for a minute. The observer sees each
/// write to the slot `lag_ms` late. Returns whether it greeted the node, and how many scans reported stale storage.
fn watch_live_node(state: State, lease_ms: u64, lag_ms: u64) -> (bool, usize) {
    let mut fixture = Fixture::new(lease(state, 50_000), Vec::new());
    fixture.actions.clear();
    for ms in (80_000..140_000).step_by(500) {
        fixture.slot = promise(state, (ms - lag_ms) / 1000 * 1000);
        if ms % lease_ms == 0 {
            fixture.lease = lease(state, ms);
            fixture.handle(Event::LeaseChanged("n1".into(), Some(fixture.lease.clone())), ms);
        }
        fixture.handle(Event::Timeout, ms);
    }
    let is_stale = |action: &Action| matches!(action, Action::PublishFindings(Some(found)) if found.get(&0) == Some(&STALE));
    (fixture.has_written(Mail::Greeting(BOOT)), fixture.count(is_stale))
}

#[test]
fn a_node_is_greeted_only_where_reads_are_not_cached() {
    assert_eq!(watch_live_node(State::Unarmed, 1000, 0), (true, 0));
    assert_eq!(watch_live_node(State::Unarmed, 1000, 3000), (false, 120));
    assert_eq!(watch_live_node(State::Unarmed, 20_000, 3000), (false, 120));
}

#[test]
fn cached_reads_stay_reported_between_lease_rounds() {
    assert_eq!(watch_live_node(State::Armed, 20_000, 0), (false, 0));
    assert_eq!(watch_live_node(State::Armed, 20_000, 3000), (false, 120));
}

#[test]
fn a_lease_of_unknown_age_earns_no_greeting() {
    let mut fixture = Fixture::new(lease(State::Unarmed, 50_000), Vec::new());
    fixture.run(60..70);
    assert!(!fixture.has_written(Mail::Greeting(BOOT)));
    fixture.slot = promise(State::Unarmed, 70_000);
    fixture.handle(Event::LeaseChanged("n1".into(), Some(lease(State::Unarmed, 70_000))), 70_000);
    assert!(fixture.has_written(Mail::Greeting(BOOT)));
}

#[test]
fn a_new_observer_distrusts_a_slot_that_another_reports_as_stale() {
    let proofs = |finding, order| {
        let other = LeaseView { findings: Some([(0, finding)].into()), order, ..LeaseView::default() };
        let mut fixture =
            Fixture::new(lease(State::Armed, 50_000), vec![Event::LeaseChanged("n3".into(), Some(other))]);
        fixture.run(60..120);
        fixture.proofs()
    };
    assert_eq!(proofs(STALE, None), 0);
    assert_eq!(proofs(Finding::Unprovable(NoProofReason::SlotForeign), None), 1);
    assert_eq!(
        proofs(STALE, Some(BootId::max())),
        1,
        "the report of an observer that is being fenced is ignored"
    );
}

#[test]
fn a_pill_is_written_only_if_a_direct_read_confirms_the_order() {
    for is_still_ordered in [false, true] {
        let mut fixture = Fixture::new(lease(State::Armed, 50_000), Vec::new());
        let watched = LeaseView { order: Some(BOOT), ..fixture.lease.clone() };
        fixture.lease.order = is_still_ordered.then_some(BOOT);
        fixture.handle(Event::LeaseChanged("n1".into(), Some(watched)), 61_000);
        assert_eq!(fixture.has_written(Mail::Order(BOOT)), is_still_ordered);
    }
}

/// The answers to the reads of Leases among these actions. Each confirms an order.
fn confirmations(actions: &[Action]) -> Vec<Event> {
    let ordered = LeaseView { order: Some(BOOT), ..lease(State::Armed, 50_000) };
    let confirm = |action: &Action| match action {
        Action::ReadLease(request) => Some(Event::LeaseRead(request.clone(), Some(ordered.clone()))),
        _ => None,
    };
    actions.iter().filter_map(confirm).collect()
}

/// Returns an observer that has just read the mailboxes of `count` nodes with orders, and the answers that it awaits.
fn with_orders(count: usize) -> (Observer, Vec<Event>) {
    let mut observer = Fixture::new(lease(State::Armed, 50_000), Vec::new()).observer;
    for number in 0..count {
        let ordered = LeaseView { order: Some(BOOT), ..lease(State::Armed, 50_000) };
        observer.handle(Event::LeaseChanged(format!("ordered-{number}"), Some(ordered)), at(60_000));
    }
    let answers = confirmations(&scan(&mut observer, 61_000));
    (observer, answers)
}

fn scan(observer: &mut Observer, ms: u64) -> Vec<Action> {
    observer.handle(Event::Timeout, at(ms));
    let slots = Some(vec![(Ok(promise(State::Armed, 50_000)), None)]);
    observer.handle(Event::DeviceRead { slots, is_replaced: false }, at(ms))
}

#[test]
fn a_pill_is_written_even_if_the_read_of_the_lease_takes_longer_than_a_scan() {
    let (mut observer, mut answers) = with_orders(1);
    scan(&mut observer, 62_000);
    let actions = observer.handle(answers.remove(0), at(62_100));
    assert!(matches!(actions[..], [Action::WriteMail { .. }]), "{actions:?}");
}

#[test]
fn a_pill_that_waits_for_the_slow_read_of_another_node_expires_no_later() {
    let (mut observer, mut answers) = with_orders(2);
    observer.handle(answers.remove(0), at(61_100));
    let actions = observer.handle(answers.remove(0), at(80_000));
    let expiry = actions.iter().find_map(|action| match action {
        Action::WriteMail { expires, .. } => Some(*expires),
        _ => None,
    });
    assert_eq!(expiry, Some(at(76_100)));
}

#[test]
fn the_pills_of_a_thousand_orders_are_written_a_few_at_a_time() {
    let (mut observer, answers) = with_orders(1000);
    assert_eq!(answers.len(), 16);
    let actions: Vec<_> =
        answers.into_iter().flat_map(|answer| observer.handle(answer, at(61_100))).collect();
    assert!(matches!(&actions[..], [Action::WriteMail { writes, .. }] if writes.len() == 16), "{actions:?}");
}

#[test]
fn silence_on_a_file_that_was_replaced_is_counted_from_the_start() {
    let mut fixture = Fixture::new(lease(State::Armed, 50_000), Vec::new());
    fixture.run(60..80);
    fixture.is_device_replaced = true;
    fixture.run(80..112);
    assert_eq!(fixture.proofs(), 0);
    fixture.run(112..114);
    assert_eq!(fixture.proofs(), 1);
}

#[test]
fn no_remediation_is_opened_for_a_dead_node_that_is_excluded_or_in_maintenance() {
    let is_opened = |is_excluded, is_in_maintenance| {
        let mut fixture =
            Fixture::new(LeaseView { is_in_maintenance, ..lease(State::Armed, 50_000) }, Vec::new());
        fixture.is_excluded = is_excluded;
        fixture.run(60..100);
        assert_eq!(fixture.proofs(), 1);
        fixture.count(|action| matches!(action, Action::OpenRemediation(..))) > 0
    };
    assert_eq!(
        [is_opened(false, false), is_opened(true, false), is_opened(false, true)],
        [true, false, false]
    );
}

#[test]
fn findings_are_withdrawn_while_a_read_of_the_device_hangs() {
    let mut observer = Fixture::new(lease(State::Armed, 50_000), Vec::new()).observer;
    assert!(matches!(observer.handle(Event::Timeout, at(61_000))[..], [Action::ReadDevice { slots: 1 }]));
    assert!(observer.handle(Event::Timeout, at(62_999)).is_empty());
    assert_eq!(observer.next_timeout(), at(63_000));
    assert!(matches!(observer.handle(Event::Timeout, at(63_000))[..], [Action::PublishFindings(None)]));
}

#[test]
fn a_proof_that_met_a_conflict_is_recorded_again_soon_even_if_the_watch_is_stalled() {
    let attempts = |write_result| {
        let mut fixture = Fixture { write_result, ..Fixture::new(lease(State::Armed, 50_000), Vec::new()) };
        fixture.run(60..95);
        fixture.count(|action| matches!(action, Action::OpenRemediation(..)))
    };
    assert_eq!([attempts(Ok(())), attempts(Err(WriteError::Conflict))], [1, 4], "one at each tick from 93 s");
}

#[test]
fn a_burst_of_changes_to_remediations_is_handled_in_one_pass() {
    let mut fixture = Fixture::new(lease(State::Armed, 50_000), Vec::new());
    fixture.run(60..95);
    for _ in 0..100 {
        let view =
            RemediationView { node: "n1".into(), boot: BOOT, lacks_proof: true, lacks_pill_time: false };
        fixture.handle(Event::RemediationChanged(Default::default(), Some(view)), 95_000);
    }
    assert_eq!(fixture.count(|action| matches!(action, Action::RecordEvidence(..))), 1);
}
