//! How a [`Progress`] is read from a status. `status.reason` is the stage's name.

use sbd_api::StorageBasedRemediation as Remediation;
use sbd_api::remediation::RemediationStatus;
use sbd_protocol::remediation::{Brake, Progress, Stage, Target};
use std::collections::BTreeMap;
use std::sync::LazyLock;

pub const BRAKES: [Brake; 9] = {
    use Brake::*;
    [Excluded, SwitchedOff, Cap, Backoff, ControlPlane, Quorum, LastSurvivor, Budget, Cooldown]
};

/// The reason of a request that was refused before it got a [`Stage`]. It counts as a final refusal.
pub const TOO_MANY: &str = "TooManyRemediations";

static STAGES: LazyLock<BTreeMap<&str, Stage>> = LazyLock::new(|| {
    use Stage::*;
    let refusals = [UnknownNode, NoBootId, WrongBoot, NodeGone, NotArmed, CalledOff];
    let course = [New, Watching, Fencing, PoweringOff, PowerFailed, AwaitingKubelet, Outlived, Releasing];
    let successes = [Released, LeftAlone, Rebooted, Recovered];
    refusals
        .into_iter()
        .chain(course)
        .chain(successes)
        .chain(BRAKES.map(Held))
        .map(|stage| (name(stage), stage))
        .chain([(TOO_MANY, WrongBoot)])
        .collect()
});

pub fn name(stage: Stage) -> &'static str {
    match stage {
        Stage::New => "New",
        Stage::UnknownNode => "UnknownNode",
        Stage::NoBootId => "NoBootId",
        Stage::WrongBoot => "WrongBoot",
        Stage::NodeGone => "NodeGone",
        Stage::NotArmed => "NotArmed",
        Stage::CalledOff => "CalledOff",
        Stage::Watching => "Watching",
        Stage::Fencing => "Fencing",
        Stage::PoweringOff => "PoweringOff",
        Stage::PowerFailed => "PowerFailed",
        Stage::AwaitingKubelet => "AwaitingKubelet",
        Stage::Outlived => "Outlived",
        Stage::Releasing => "Releasing",
        Stage::Released => "Released",
        Stage::LeftAlone => "LeftAlone",
        Stage::Rebooted => "Rebooted",
        Stage::Recovered => "Recovered",
        Stage::Held(Brake::Excluded) => "HeldByExcluded",
        Stage::Held(Brake::SwitchedOff) => "HeldBySwitchedOff",
        Stage::Held(Brake::Cap) => "HeldByCap",
        Stage::Held(Brake::Backoff) => "HeldByBackoff",
        Stage::Held(Brake::ControlPlane) => "HeldByControlPlane",
        Stage::Held(Brake::Quorum) => "HeldByQuorum",
        Stage::Held(Brake::LastSurvivor) => "HeldByLastSurvivor",
        Stage::Held(Brake::Budget) => "HeldByBudget",
        Stage::Held(Brake::Cooldown) => "HeldByCooldown",
    }
}

/// The value of the metric label `brake`.
pub fn brake_name(brake: Brake) -> &'static str {
    match brake {
        Brake::Excluded => "Excluded",
        Brake::SwitchedOff => "SwitchedOff",
        Brake::Cap => "Cap",
        Brake::Backoff => "Backoff",
        Brake::ControlPlane => "ControlPlane",
        Brake::Quorum => "Quorum",
        Brake::LastSurvivor => "LastSurvivor",
        Brake::Budget => "Budget",
        Brake::Cooldown => "Cooldown",
    }
}

/// A reason from a later release counts as new, and is worked out again from the rest.
pub fn stage(status: &RemediationStatus) -> Stage {
    status.reason.as_ref().and_then(|reason| STAGES.get(reason.as_str())).copied().unwrap_or_default()
}

pub fn record(remediation: &Remediation) -> Progress {
    let Some(status) = &remediation.status else { return Progress::default() };
    // An id that cannot be read matches no Node, so the remediation ends instead of starting afresh.
    let id = |text: &String| text.parse().unwrap_or_default();
    Progress {
        target: status
            .node_uid
            .as_ref()
            .zip(status.boot_id.as_ref())
            .map(|(node, boot)| Target { node: id(node), boot: id(boot) }),
        stage: stage(status),
        is_admitted: status.ordered_at.is_some(),
        is_overdue: status.timed_out_at.is_some(),
        is_outlived: status.outlived_at.is_some(),
        is_vetoed: status.vetoed_at.is_some(),
        is_escalated: status.escalated_at.is_some(),
        is_belied: status.belied_at.is_some(),
        is_released: status.released_at.is_some(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reasons_keep_their_names() {
        let names: Vec<_> = STAGES.keys().cloned().collect();
        assert_eq!(
            names.join(" "),
            "AwaitingKubelet CalledOff Fencing HeldByBackoff HeldByBudget HeldByCap HeldByControlPlane HeldByCooldown \
             HeldByExcluded HeldByLastSurvivor HeldByQuorum HeldBySwitchedOff LeftAlone New NoBootId NodeGone NotArmed \
             Outlived PowerFailed PoweringOff Rebooted Recovered Released Releasing TooManyRemediations UnknownNode Watching WrongBoot"
        );
    }
}
