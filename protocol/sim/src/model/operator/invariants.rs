//! What must hold in the operator's model, judged by what really happened and not by the operator's timers.

use super::moves::Move;
use super::state::{BY_OPERATOR, BY_PERSON, INTERVAL, OLD_BOOT, SHUTDOWN_TIMEOUT, State, UNHEALTHY_AFTER};
use crate::model::search::Failure;
use crate::secs;
use crate::violation::Rule::{A2, Progress, S2};
use sbd_protocol::State::Armed;
use sbd_protocol::remediation::{PowerControl, Stage, Step};

/// Returns what is wrong with making the write for `step` in this state.
pub fn wrong_write(state: &State, step: &Step) -> Option<Failure> {
    let (truth, objects) = (&state.truth, &state.objects);
    let ends_boot_unasked = match *step {
        // A release gives an order too, which no exemption holds back.
        Step::Order(Some(_), _) => {
            objects.order().is_none() && !state.has_happened(Move::PersonAsks) && !truth.is_proven
        }
        Step::Record(id, next) => id != BY_PERSON && next.stage == Stage::PoweringOff,
        _ => false,
    };
    let releases =
        matches!(*step, Step::MarkFenced(_) | Step::DeleteGracefully | Step::ForceDelete | Step::Taint);
    let is_drained = truth.is_cordoned_by_admin && objects.pods.is_empty();
    let is_shutting_down = truth.shutdown_ends.is_some_and(|ends| state.now < ends);
    let is_idle =
        state.watchdog != Armed && objects.pods.is_empty() && state.node().switch != PowerControl::Automatic;
    first([
        (ends_boot_unasked && is_drained, (A2, "a drained node got an automatic order or power cut")),
        (
            ends_boot_unasked && is_shutting_down,
            (A2, "an automatic order or power cut came within a shutdown's time"),
        ),
        (
            matches!(step, Step::Open(_)) && is_idle,
            (Progress, "an unarmed node without workloads got a remediation"),
        ),
        (releases && !truth.is_proven, (S2, "a release went ahead without a proof")),
        (releases && truth.is_kubelet_running, (S2, "a release went ahead while a kubelet ran")),
        (releases && truth.is_proof_disputed, (S2, "a release went ahead on a disputed proof")),
    ])
}

pub fn violation(state: &State) -> Option<Failure> {
    state.wrong_write.or_else(|| false_alarm(state)).or_else(|| work_left_undone(state))
}

fn false_alarm(state: &State) -> Option<Failure> {
    let is_reported =
        state.statuses().any(|status| status.is_outlived && status.stage != Stage::AwaitingKubelet);
    (is_reported && !state.has_happened(Move::ProveFalsely) && state.now < state.truth.may_doubt_proof_from)
        .then_some((Progress, "a true proof was reported as false while the new boot was in time"))
}

/// Returns what the operator should have done before it began to wait. Each deadline counts from the last event.
fn work_left_undone(state: &State) -> Option<Failure> {
    if !state.is_waiting() || state.shows_new_boot() {
        return None;
    }
    let (truth, objects, node, quiet_for) = (&state.truth, &state.objects, state.node(), state.quiet_for());
    let (is_armed, has_workloads) = (state.watchdog == Armed, !objects.pods.is_empty());
    let is_old_boot = truth.boot == Some(OLD_BOOT);
    let lacks_order = is_armed && !truth.was_ordered && !truth.is_proven;
    let is_hung = is_old_boot && truth.is_agent_running && !node.is_ready && has_workloads;
    let is_stranded = !is_armed && !truth.is_kubelet_running && !node.is_ready && has_workloads;
    let is_useless = !is_armed && !has_workloads && node.switch == PowerControl::None;
    let is_proof_outlived = truth.is_proven && is_old_boot && truth.is_kubelet_running;
    // It takes two renewals to dispute a proof. Then a heartbeat shows at once that it was false.
    let report_within = 2 * INTERVAL + if truth.is_agent_running { INTERVAL } else { secs(300) };
    let message = first([
        (lacks_order && state.has_happened(Move::PersonAsks), "a person's request gave no order"),
        (
            lacks_order && is_hung && quiet_for > SHUTDOWN_TIMEOUT + INTERVAL,
            "an unhealthy node got no order in time",
        ),
        (
            is_stranded && quiet_for >= UNHEALTHY_AFTER && objects.remediations.is_empty(),
            "stranded workloads got no remediation in time",
        ),
        (
            is_useless && objects.remediation(BY_OPERATOR).is_some(),
            "a remediation was kept with nothing to release",
        ),
        (
            is_proof_outlived && quiet_for >= report_within && !state.has_stage(Stage::Outlived),
            "a false proof was not reported in time",
        ),
    ])?;
    Some((Progress, message))
}

/// Returns the first value whose condition holds.
fn first<T>(cases: impl IntoIterator<Item = (bool, T)>) -> Option<T> {
    cases.into_iter().find_map(|(applies, value)| applies.then_some(value))
}
