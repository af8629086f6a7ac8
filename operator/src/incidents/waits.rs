//! Says what keeps the pods of a node that is down from being released, and keeps the list of those waits.

use super::incident::{Incident, Situation};
use super::short;
use crate::cluster::{is_open, progress};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use sbd_api::incident::{IncidentWait, MAX_ENTRIES};
use sbd_api::lease::{DeviceState, Finding};
use sbd_api::node::NodeView;
use sbd_api::peers::Unproven;
use sbd_api::protection;
use sbd_protocol::observer::required_silence;
use sbd_protocol::remediation::Stage;
use sbd_protocol::{Promise, State};
use std::time::Duration;

/// How much later than it is due a proof may come, before it counts as missing.
const MARGIN: Duration = Duration::from_secs(5);

sbd_api::string_enum! {
    /// Why a pod is stuck. This is the label `reason` of `sbd_node_stuck_workloads`.
    pub enum StuckReason {
        ProofNotDue = "ProofNotDue",
        StorageUnreachable = "StorageUnreachable",
        NoObserver = "NoObserver",
        PeersUnreachable = "PeersUnreachable",
        NoProof = "NoProof",
        NoRemediation = "NoRemediation",
        NotArmed = "NotArmed",
        AgentAlive = "AgentAlive",
        Held = "Held",
        AwaitingReset = "AwaitingReset",
        PowerFencing = "PowerFencing",
        AwaitingRelease = "AwaitingRelease",
        LeftAlone = "LeftAlone",
        // These concern one pod, and not the whole node.
        ToleratesTaint = "ToleratesTaint",
        Finalizer = "Finalizer",
        VolumeAttached = "VolumeAttached",
    }
}

pub type Wait = (StuckReason, String);

pub fn update(incident: &mut Incident, situation: &Situation) {
    let node = situation.node_on(incident.boot).filter(|_| !incident.is_resolved());
    incident.wait =
        node.map(|node| current(incident, node, situation)).map(|(reason, text)| (reason, short(&text)));
    incident.is_running = node.is_some() && is_running(incident, situation);
    let status = &mut incident.status;
    let is_out_of_service =
        node.is_some_and(|node| !node.is_ready()) && situation.history.is_some_and(|history| history.is_down);
    if incident.is_running && is_out_of_service {
        status.out_of_service_at.get_or_insert(MicroTime(incident.noticed_after));
    }
    let wait =
        incident.wait.as_ref().filter(|_| status.released_at.is_none() && status.returned_at.is_none());
    let waits = &mut status.waits;
    if let Some(last) = waits.last_mut().filter(|last| last.until.is_none()) {
        if wait.is_some_and(|(reason, message)| reason.as_str() == last.reason && *message == last.message) {
            return;
        }
        last.until = Some(situation.now.micro());
    }
    let Some((reason, message)) = wait else { return };
    // The first waits and the last ones explain the most.
    if waits.len() >= MAX_ENTRIES {
        waits.remove(MAX_ENTRIES / 2);
    }
    let mut new = IncidentWait::default();
    (new.reason, new.message, new.since) =
        (reason.as_str().into(), message.clone(), Some(situation.now.micro()));
    waits.push(new);
}

/// Whether the incident's boot is still heard: its kubelet, or its agent on any witness.
pub fn is_running(incident: &Incident, Situation { cluster, health, history, now, .. }: &Situation) -> bool {
    let name = &incident.node;
    let promise = cluster.promise(name).filter(|promise| promise.boot == incident.boot);
    let observers = health.group_of(name).into_iter().flat_map(|group| &group.working_observers);
    let lists = observers
        .filter(|observer| *observer != name)
        .filter_map(|observer| cluster.leases.get(observer)?.silences.as_ref());
    let (mut is_heard, mut is_silent) = (false, false);
    for list in lists {
        is_silent |= list.nodes.contains_key(name);
        is_heard |= !list.nodes.contains_key(name)
            && list.omitted == 0
            && promise.is_some_and(|promise| promise.seat.has_device());
    }
    let is_on_lease = history.is_some_and(|history| history.is_agent_on_lease(*now));
    let unproven = health.group_of(name).and_then(|group| group.unproven(cluster, name, incident.boot));
    let is_heard_elsewhere =
        !is_silent && (is_heard || is_on_lease || history.is_some_and(|history| history.is_kubelet_steady));
    incident.status.proven_at.is_none() && (is_heard_elsewhere || unproven.is_some_and(Unproven::is_heard))
}

fn current(incident: &Incident, node: &NodeView, situation: &Situation) -> Wait {
    use StuckReason::*;
    let (name, cluster) = (&node.name, situation.cluster);
    // Returns the message of an open remediation that is at one of these stages.
    let message_at = |is_wanted: fn(Stage) -> bool| {
        let mut open = situation.remediations.iter().filter(|remediation| is_open(remediation));
        let found = open.find(|remediation| is_wanted(progress(remediation).stage))?;
        Some(found.status.as_ref()?.message.clone().unwrap_or_default())
    };
    let held = message_at(|stage| matches!(stage, Stage::Held(_))).map(|message| (Held, message));
    let promise = cluster.promise(name).filter(|promise| promise.boot == incident.boot);
    let armed = promise.filter(|promise| promise.state != State::Unarmed);
    if let Some(message) = message_at(|stage| stage == Stage::LeftAlone) {
        (LeftAlone, message)
    } else if let Some(message) =
        message_at(|stage| matches!(stage, Stage::AwaitingKubelet | Stage::Releasing))
    {
        (AwaitingRelease, message)
    } else if node.is_fenced() {
        (AwaitingRelease, format!("{name} is fenced, and its pods are being deleted"))
    } else if let Some(message) = message_at(|stage| matches!(stage, Stage::PoweringOff | Stage::PowerFailed))
    {
        (PowerFencing, message)
    } else if let Some(message) = message_at(|stage| stage == Stage::Outlived) {
        (NoProof, message)
    } else if is_running(incident, situation) && armed.is_none_or(|promise| promise.state == State::Armed) {
        let ordered = message_at(|stage| stage == Stage::Fencing).map(|message| (AwaitingReset, message));
        let alive =
            || (AgentAlive, format!("{name} is out of service but still running, and has no order to reset"));
        ordered.or(held).unwrap_or_else(alive)
    } else if let Some(promise) = armed {
        for_proof(incident, promise, situation)
    } else {
        let is_selected = cluster.config_name_of(node).is_some();
        let no_report = if is_selected { "no agent ran on it" } else { "no SBDConfig selects it" };
        let why = promise.and(cluster.report(name)).map_or(no_report, |report| &report.message);
        let message = format!(
            "{name} was not armed, so its death cannot be proven ({why}). If it is off, run: sbdctl confirm {name}"
        );
        held.unwrap_or((NotArmed, message))
    }
}

/// Says why a silent node that made this promise has no proof yet.
fn for_proof(
    incident: &Incident,
    promise: &Promise,
    Situation { cluster, health, now, remediations, .. }: &Situation,
) -> Wait {
    use StuckReason::*;
    let (name, group) = (&incident.node, health.group_of(&incident.node));
    let observers = group.into_iter().flat_map(|group| &group.working_observers);
    let observers: Vec<_> = observers.filter_map(|observer| cluster.lease(observer)).collect();
    let peers = cluster.peers_of(name).cloned().unwrap_or_default();
    let findings = protection::findings_about(promise, &peers.witnesses, &observers);
    let unproven = group.and_then(|group| group.unproven(cluster, name, incident.boot));
    let others = group.into_iter().flat_map(|group| &group.members).filter(|(other, _)| *other != name);
    let mut devices = others.filter_map(|(_, member)| member.device);
    let unprovable = findings.iter().find_map(|finding| match finding {
        Some(Finding::Unprovable(problem)) => Some(problem),
        _ => None,
    });
    let is_dead = findings.contains(&Some(Finding::Dead(incident.boot)));
    let is_due = now.since(incident.began_at()) > required_silence(promise.bound) + MARGIN;
    let has_remediation = remediations.iter().any(|remediation| is_open(remediation));
    if incident.status.proven_at.is_some() || is_dead {
        if has_remediation || !is_due {
            return (AwaitingRelease, format!("{name} is proven dead, and its release is about to begin"));
        }
        let why = "automatic remediation is off, or the node is excluded or in maintenance";
        (
            NoRemediation,
            format!("{name} is proven dead, but has no remediation: {why}. Run: sbdctl fence {name}"),
        )
    } else if let Some(unproven) = unproven.filter(|unproven| !unproven.is_heard()) {
        (PeersUnreachable, format!("{}. If it is off, run: sbdctl confirm {name}", unproven.describe(name)))
    } else if findings.is_empty()
        && peers.relies_on_device(promise)
        && devices.any(|(state, _)| state != DeviceState::Ok)
    {
        (
            StorageUnreachable,
            format!(
                "no observer can read the SBD device, so none can tell whether {name} still writes to it"
            ),
        )
    } else if findings.is_empty() {
        (NoObserver, format!("no observer is working on another node than {name}"))
    } else if let Some(problem) = unprovable {
        (NoProof, format!("{name} cannot be proven dead: {problem}"))
    } else if is_due {
        (
            NoProof,
            format!(
                "the observers are timing the silence of {name} again, as they do when they change or the storage returns"
            ),
        )
    } else {
        let bound = sbd_api::format_duration(promise.bound);
        (ProofNotDue, format!("{name} is silent, and its watchdog may take {bound} to reset it"))
    }
}
