//! The mutants, and the checks that must catch each.

use Catcher::{Search, Simulator, Test};
use sbd_sim::Rule::{self, A1, A2, L1, Progress, S1, S2};

/// A file of `protocol/src`, an expression that it holds exactly once, and what replaces that. Text
/// outside «these marks» only helps to find the expression.
type Edit = (&'static str, &'static str, &'static str);

#[derive(Debug)]
pub enum Catcher {
    /// This scope of the exhaustive search finds a violation of this rule.
    Search(Rule, &'static str),
    Simulator(Rule),
    /// A test of the failure matrix whose name holds this text fails.
    Test(&'static str),
}

pub struct Mutant {
    pub name: &'static str,
    pub edits: &'static [Edit],
    pub catchers: &'static [Catcher],
}

const fn mutant(name: &'static str, edits: &'static [Edit], catchers: &'static [Catcher]) -> Mutant {
    Mutant { name, edits, catchers }
}

const FEED: &str = "node/feed.rs";
const HOLD: &str = "node/hold.rs";
const NODE: &str = "node/mod.rs";
const ROUNDS: &str = "node/rounds.rs";
const OBSERVER: &str = "observer.rs";
const BRAKES: &str = "remedy/brakes.rs";
const CASE: &str = "remedy/case.rs";
const PLAN: &str = "remedy/mod.rs";

const FEEDING: Catcher = Search(S1, "feeding and resuming");
const OBEYING: Catcher = Search(S1, "obeying");
const STOPPING: Catcher = Search(S1, "stopping");

#[rustfmt::skip]
pub const MUTANTS: &[Mutant] = &[
    mutant("the bound a tick short",
        &[(OBSERVER, "patience(newest.bound)", "patience(newest.bound.saturating_sub(Duration::from_secs(1)))")],
        &[FEEDING, Simulator(S1)]),
    mutant("no margin for clock drift",
        &[(OBSERVER, "bound + bound / 100 + Duration::from_millis(250)", "bound")],
        &[FEEDING]),
    mutant("the feed guard without its 2w",
        &[(FEED, "expiry + 2 * timeout <= deadline", "expiry <= deadline")],
        &[FEEDING, Simulator(S1)]),
    mutant("the feed guard with only one w",
        &[(FEED, "2 * timeout", "timeout")],
        &[FEEDING]),
    mutant("the Lease skipped as a witness",
        &[(OBSERVER, "slot_since.max(lease_since)", "slot_since")],
        &[FEEDING, Simulator(S1)]),
    mutant("the device skipped as a witness",
        &[(OBSERVER, "lease.state != State::Dying", "false")],
        &[FEEDING, Simulator(S1)]),
    mutant("a proof that ignores its fresh read of the Lease",
        &[(OBSERVER, "self.saw_lease(lease.value, lease.ended)", "()")],
        &[Simulator(S1)]),
    mutant("a proof that ignores its fresh read of the slot",
        &[(OBSERVER, "self.saw_slot(slot.value, slot.ended)", "()")],
        &[Simulator(S1)]),
    mutant("a slow read that undoes a newer Lease",
        &[(OBSERVER, "self.lease_since() > lease.begun", "false")],
        &[Test("a_slow_read_of_the_lease")]),
    mutant("Unarmed taken as a promise",
        &[(OBSERVER, "newest.state == State::Unarmed", "false")],
        &[STOPPING, Simulator(S1)]),
    mutant("the slot believed over a newer Lease",
        &[(OBSERVER, "slot.stamp > lease.stamp", "true")],
        &[STOPPING]),
    mutant("disarming before publishing",
        &[(NODE, "self.rounds.as_ref().is_some_and(Rounds::is_safely_unarmed)", "true")],
        &[STOPPING, Simulator(S1)]),
    mutant("disarming without the wait for late writes",
        &[(ROUNDS, "stamp > steady + LATE_WRITE", "true")],
        &[Search(S1, "disarming by the device alone")]),
    mutant("disarming on an Unarmed from before arming",
        &[(ROUNDS, "Some(round.stamp) > self.last_binding", "true")],
        &[Search(S1, "arming")]),
    mutant("Dying before the close",
        &[(HOLD, "Stage::Close(_) => «Ok(Call::Close)»", "Ok(Call::ReadTimeout)")],
        &[OBEYING, Simulator(S1)]),
    mutant("Dying with short, whatever the timeout is",
        &[(HOLD, "End::Dying(timeout)", "End::Dying(self.terms.timeouts.short())")],
        &[Search(S1, "obeying with a failed call")]),
    mutant("the terms erased late, when disarming",
        &[(HOLD, "Stage::Renounce => «Ok(Call::EraseTerms)»",
                 "Ok(if self.stage == Stage::Erase { Call::Disarm } else { Call::EraseTerms })"),
          (HOLD, "Stage::Disarm => «Ok(Call::Disarm)»", "Ok(Call::EraseTerms)")],
        &[STOPPING, Simulator(S1)]),
    mutant("the terms erased late, when obeying",
        &[(NODE, "hold.stage = «Stage::Renounce»", "Stage::Shorten")],
        &[OBEYING]),
    mutant("resuming without a clean round",
        &[(NODE, "Some(now + 2 * terms.timeouts.long()) <= deadline", "true")],
        &[FEEDING]),
    mutant("resuming on a clean round of any age",
        &[(NODE, "Some(now + 2 * terms.timeouts.long()) <= deadline", "deadline.is_some()")],
        &[Test("an_open_that_fails_again_and_again")]),
    mutant("arming again without the Lease",
        &[(NODE, "() if «!rounds.lease_says_unarmed()» =>", "false"),
          (ROUNDS, "(&self.device, «self.seat_is_named» &&", "true")],
        &[OBEYING]),
    mutant("a late watchdog taken at its word",
        &[("driver.rs", "\"iTCO_wdt\" => «(3, 2)»", "(3, 1)")],
        &[Simulator(S1)]),
    mutant("an order obeyed by the wrong boot",
        &[(NODE, "|= «boot == self.boot»", "true")],
        &[Search(A2, "arming"), Simulator(A2)]),
    mutant("stopping without disarming",
        &[(NODE, "Phase::Ended => true,\n                _ => «false»", "true")],
        &[Search(A2, "stopping"), Simulator(A2)]),
    mutant("no quicker Lease rounds when the device is late",
        &[(ROUNDS, "alone.min(last.stamp + self.lease_interval())", "last.stamp + LEASE_INTERVAL")],
        &[Simulator(A1)]),
    mutant("a back-off that does not shrink near the deadline",
        &[(ROUNDS, "if «is_at_stake» { self.newest_clean()", "false")],
        &[Test("backing_off_from_a_first_overload")]),
    mutant("an unarmed node that never backs off",
        &[(ROUNDS, "Some(tried)", "self.newest_clean()")],
        &[Test("does_not_add_to_an_overload")]),
    mutant("no short pings near the deadline",
        &[(FEED, "[timeouts.long_seconds, «timeouts.short_seconds»]", "timeouts.long_seconds")],
        &[Simulator(A1)]),
    mutant("no allowance for a late driver that fires on time",
        &[("terms.rs", "self.short() + «lateness»", "Duration::ZERO")],
        &[Simulator(A1)]),
    mutant("a Lease interval longer than the bound",
        &[(ROUNDS, "LEASE_INTERVAL.min(self.pace.lease_alone.saturating_mul(4))", "LEASE_INTERVAL")],
        &[Test("storage_that_stops_being_shared")]),
    mutant("no greeting",
        &[("mail.rs", "waits_for_greeting && observer != lease.node", "false")],
        &[Simulator(Progress)]),
    mutant("a node greets itself",
        &[("mail.rs", "observer != lease.node", "true")],
        &[Test("an_observer_never_vouches")]),
    mutant("NotReady taken as proof",
        &[(CASE, "() if «case.is_proven()» || is_confirmed", "case.is_proven() || !node.is_ready")],
        &[Simulator(A2), Test("ordered_reset_and_proven_before_the_taint")]),
    mutant("a release that ignores the kubelet's Lease",
        &[(PLAN, "self.has_come(self.timers.kubelet_still_since().max(self.policy.api_since) + KUBELET_STILL)", "true")],
        &[Simulator(S2)]),
    mutant("a force deletion of pods that were not condemned",
        &[(PLAN, "Some(Step::Condemn)", "Some(Step::ForceDelete)")],
        &[Simulator(S2)]),
    mutant("a new boot pursued for the old one",
        &[(CASE, "Some(boot) if «boot == target.boot»", "true")],
        &[Test("comes_back_in_any_phase")]),
    mutant("a release three seconds slower",
        &[(PLAN, "pods_gone_since() + «TAINT_DELAY»", "TAINT_DELAY + Duration::from_secs(3)")],
        &[Simulator(L1)]),
    mutant("the taint kept after a new boot",
        &[(PLAN, "fenced != boot", "false")],
        &[Simulator(Progress)]),
    mutant("an outlived proof believed",
        &[(CASE, "since_proof >= RENEWALS_THAT_OUTLIVE", "false")],
        &[Test("a_proof_that_the_kubelet_outlives")]),
    mutant("no veto",
        &[(CASE, "since_confirmation > 0", "false")],
        &[Test("vetoes_a_confirmation")]),
    mutant("a veto that cannot stop a release",
        &[(PLAN, "facts.is_fenced_in_error()", "false")],
        &[Test("a_veto_stops_a_release")]),
    mutant("a power cut believed while the kubelet renews",
        &[(CASE, "«since_power_off» >= if", "0")],
        &[Test("belies_a_power_cut")]),
    mutant("a power cut that does not wait for the watchdog",
        &[(CASE, "self.has_come(ordered.max(due) + ESCALATION_GRACE)", "true")],
        &[Test("the_power_stays_on")]),
    mutant("a budget one too large",
        &[(BRAKES, "brakes.budget.of(fleet.others + 1)", "brakes.budget.of(fleet.others + 1) + 1")],
        &[Test("the_budget_is_a_third")]),
    mutant("an admitted node that does not count as out",
        &[("remedy/facts.rs", "case.is_admitted_on(self)", "false")],
        &[Test("exactly_one_survives")]),
    mutant("a cooldown lost with the operator",
        &[(BRAKES, "self.storm(case)", "fleet.storm")],
        &[Test("do_not_shorten_the_cooldown")]),
    mutant("an unhealthy wait that runs through an API outage",
        &[("remedy/timers.rs", "since.max(api_since)", "since")],
        &[Test("restarts_the_wait")]),
];
