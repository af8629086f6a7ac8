//! What a remediation tells a person: what it waits for, or what went wrong and the way out.

use super::sight::{Sight, is_from_health_check};
use super::wrong_boot_message;
use crate::Operator;
use crate::cluster::Gap;
use sbd_api::remediation::RemediationStatus;
use sbd_api::{StorageBasedRemediation as Remediation, names, shorten};
use sbd_protocol::remediation::{Brake, Origin, RemediationFacts, Stage};

const CONFIRM: &str = "if you know that the machine is off, set spec.confirmPoweredOff to status.bootID";

/// No Node has a longer name, but an annotation can hold any text.
const MAX_NAME_CHARS: usize = 253;

pub fn shown_name(node: &str) -> String {
    shorten(node, MAX_NAME_CHARS)
}

pub fn message(
    operator: &Operator,
    sight: &Sight,
    remediation: &Remediation,
    case: &RemediationFacts,
    status: &RemediationStatus,
) -> String {
    let mut progress = progress(operator, sight, remediation, case, status);
    // Node Health Check takes such a remediation for its own, and says so only in its log.
    let has_the_nodes_name = remediation.metadata.name.as_ref() == Some(&sight.name) && sight.node.is_some();
    if has_the_nodes_name && case.record.stage.is_final() && !is_from_health_check(remediation) {
        progress += ". If you run Node Health Check, delete this: it skips a node that has a remediation of its own name";
    }
    let (errors, timers) = (operator.api_errors.borrow(), operator.timers.borrow());
    let timers = timers.get(&sight.name).filter(|_| !case.record.stage.is_final());
    match timers.map(|timers| errors.current(&sight.name, timers)).unwrap_or_default().join("; ") {
        errors if errors.is_empty() => progress,
        errors if case.record.stage == Stage::Releasing => {
            format!("the release is blocked, and is tried again: {errors}")
        }
        errors => format!("{progress}; {errors}"),
    }
}

fn progress(
    operator: &Operator,
    sight: &Sight,
    remediation: &Remediation,
    case: &RemediationFacts,
    status: &RemediationStatus,
) -> String {
    let is_automatic = case.origin == Origin::Unhealthy || is_from_health_check(remediation);
    let kubelet_wait = || {
        let seconds = sight.kubelet_wait(operator).as_secs();
        format!("waiting until its kubelet has not renewed its Lease for {seconds}s")
    };
    let (record, name) = (case.record, &sight.name);
    let census = operator.recent_census();
    let member = census.group_of(name).and_then(|group| group.members.get(name));
    let gap = member
        .and_then(|it| it.gap.as_ref())
        .filter(|gap| ![Gap::DEAD, Gap::RESETTING].contains(&&*gap.reason));
    let cause = match member {
        None => Some("no SBDConfig selects it"),
        Some(_) => gap.map(|gap| gap.message.as_str()),
    };
    let message = match (record.stage, cause) {
        (Stage::New, _) => "accepted".into(),
        (Stage::UnknownNode, _) => {
            format!(
                "there is no Node named \"{}\": delete this, and name the node in spec.nodeName",
                shown_name(name)
            )
        }
        (Stage::NoBootId, _) => "the Node reports no boot id, so there is no boot to fence".into(),
        (Stage::WrongBoot, _) => wrong_boot_message(remediation).into(),
        (Stage::NodeGone, _) => "the Node was deleted, so nothing is left to release".into(),
        (Stage::CalledOff, _) => "Node Health Check gave up on it before the order, so none was given".into(),
        (Stage::NotArmed, None) if record.is_overdue && is_automatic => {
            "the node was not armed in time; it is armed now, and is fenced if it stays unhealthy".into()
        }
        (Stage::NotArmed, None) if record.is_overdue => {
            "the node was not armed in time, so no order was given: create a new remediation".into()
        }
        (Stage::NotArmed, Some(cause)) if member.is_some_and(|it| it.gap == it.power_gap) => {
            format!("its power cannot be cut ({cause}); {CONFIRM}")
        }
        (Stage::NotArmed, cause) => format!(
            "the node is not armed ({}), so its death cannot be proven; {CONFIRM}",
            cause.unwrap_or("it is disarming")
        ),
        (Stage::Held(brake), _) if record.is_overdue => {
            format!("no order was given, since {}: create a new remediation to try again", holds(brake))
        }
        (Stage::Watching, cause) if case.origin != Origin::Passive => format!(
            "no proof came in time ({}), so the order was withdrawn. It is given again if the node can be reached and stays unhealthy; {CONFIRM}",
            cause.unwrap_or("the node may not have read it")
        ),
        (Stage::Held(brake), _) => format!("held: {}", holds(brake)),
        (Stage::Watching | Stage::Fencing, Some(cause)) => {
            format!("no proof can be had yet: {cause}; {CONFIRM}")
        }
        (Stage::Watching | Stage::Fencing, None) if record.is_overdue => {
            format!("no proof came in time, and one is still awaited; {CONFIRM}")
        }
        (Stage::Watching, None) => "waiting for a proof of death, and giving no order".into(),
        (Stage::Fencing, None) => "ordered to reset; waiting for the proof".into(),
        (Stage::PoweringOff | Stage::PowerFailed, _) => power(case, status),
        (Stage::AwaitingKubelet, _) if case.is_powered_off() => {
            format!("its power is reported off; {}", kubelet_wait())
        }
        (Stage::AwaitingKubelet, _) if case.is_confirmed() => {
            format!("confirmed off; {}", kubelet_wait())
        }
        (Stage::AwaitingKubelet, _) => {
            format!("its boot has ended; {}", kubelet_wait())
        }
        (Stage::Outlived, _) => format!(
            "its kubelet ran on after the proof, so its watchdog does not work: power the machine off; {CONFIRM}"
        ),
        (Stage::Releasing, _) => "force-deleting its pods".into(),
        (Stage::LeftAlone, _) => "its boot has ended, and fencing/mode leaves its workloads alone".into(),
        (Stage::Released, _) if sight.node.is_none() => "workloads released, and the Node deleted".into(),
        (Stage::Released, _) if status.remaining.is_empty() => {
            "workloads released; waiting for the node to boot again".into()
        }
        (Stage::Released, _) => {
            "workloads released, but for those in status.remaining; waiting for the node to boot again".into()
        }
        (Stage::Rebooted, _) => format!("it has booted again; {}", return_to_service(operator, sight)),
        (Stage::Recovered, _) if record.is_released => {
            "workloads released, and the node is back in service".into()
        }
        (Stage::Recovered, _) => {
            "the node rebooted, so nothing had to be forced; it is back in service".into()
        }
    };
    let sequel = status.power.as_ref().and_then(|it| it.sequel.as_ref());
    let message = match sequel.and_then(|it| Some((it.hook.is_some(), it.problem.as_ref()?))) {
        Some((true, problem)) => format!("{message}; the after-hook failed: {problem}"),
        Some((false, problem)) => format!("{message}; turning the power on failed: {problem}"),
        None => message,
    };
    match case.confirmation {
        _ if record.has_succeeded() || record.target.is_none() || case.is_confirmed() => message,
        Some(_) if record.is_vetoed => format!(
            "confirmPoweredOff is vetoed, since the kubelet still runs: remove it. Otherwise {message}"
        ),
        Some(_) => {
            format!("confirmPoweredOff is ignored, since it is not status.bootID. Otherwise {message}")
        }
        None => message,
    }
}

fn power(case: &RemediationFacts, status: &RemediationStatus) -> String {
    let power = status.power.clone().unwrap_or_default();
    let problem = power.problem.map(|problem| format!(": {problem}")).unwrap_or_default();
    match (case.record.stage, power.attempts) {
        _ if case.record.is_belied => format!(
            "its kubelet ran on after the power was reported off, so nothing is released: check which machine was turned off; {CONFIRM}"
        ),
        (Stage::PowerFailed, tries) => {
            format!(
                "the power could not be cut (tries: {tries}){problem}. Delete this to try again, or {CONFIRM}"
            )
        }
        (_, 0 | 1) => format!("cutting its power{problem}"),
        (_, tries) => format!("cutting its power, try {tries}{problem}"),
    }
}

fn holds(brake: Brake) -> String {
    match brake {
        Brake::Excluded => return format!("the node has the label {}", names::EXCLUDE),
        Brake::SwitchedOff => "automatic remediation is off",
        Brake::Cap => "the node has had all its orders for the hour (brakes.maxOrdersPerHour)",
        Brake::Backoff => "the node was fenced only just now (brakes.backoff)",
        Brake::ControlPlane => "another control-plane node is out (brakes.protectControlPlane)",
        Brake::Quorum => "without this node etcd might have no quorum (brakes.protectControlPlane)",
        Brake::LastSurvivor => "no other node of its SBDConfig is in service",
        Brake::Budget => "too many nodes would be out at once (brakes.maxUnhealthy)",
        Brake::Cooldown => "many nodes were unhealthy at once not long ago (brakes.cooldown)",
    }
    .into()
}

fn return_to_service(operator: &Operator, sight: &Sight) -> String {
    let cluster = operator.cluster.borrow();
    let effective = sight.node.as_ref().and_then(|node| cluster.effective(cluster.config_of(node)?));
    let brakes = effective.map(|it| it.brakes).unwrap_or_default();
    match sight.lease.as_ref().is_some_and(|lease| brakes.is_capped(lease.strikes)) {
        true => "it keeps failing, so it stays cordoned for an hour (brakes.maxOrdersPerHour)".into(),
        false => format!(
            "it returns to service once it has been Ready for {}",
            sbd_api::format_duration(sbd_protocol::remediation::READY_BEFORE_UNCORDON)
        ),
    }
}
