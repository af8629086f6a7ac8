//! Says what state a node is in now, and what the next step is.

use crate::fleet::Member;
use crate::remediations::{self, Progress};
use crate::status::{NodeStatus, NoteKind};
use crate::timeline::Timeline;
use crate::unproven::Unproven;
use sbd_api::incident::{IncidentStatus, WorkloadState};
use sbd_api::lease::DeviceState;
use sbd_api::protection::{self, Cause};
use sbd_api::remediation::Phase;
use sbd_api::{StorageBasedRemediation as Remediation, format_duration};
use std::time::Duration;

/// How much later than the failover time a proof may come before the user is told to look into it.
const PROOF_GRACE_SECONDS: u64 = 15;

/// A node that is in the cluster.
pub struct Present<'a> {
    pub member: &'a Member,
    pub status: &'a NodeStatus,
}

impl Present<'_> {
    /// The node's state, in words that follow "NODE is".
    pub fn standing(&self) -> String {
        let Self { member, status } = self;
        let silence = status.note(NoteKind::Silent);
        if status.note(NoteKind::OnlyPeers).is_some() {
            let problem = status.message.as_ref().map(|problem| format!(". It is not protected: {problem}"));
            format!(
                "running: it is cut off from the API, but its peers still hear it{}",
                problem.unwrap_or_default()
            )
        } else if let Some(problem) = &status.message {
            let unprotected = format!("not protected: {problem}");
            silence.map_or(unprotected.clone(), |silence| format!("{silence}. It is {unprotected}"))
        } else if protection::is_shutting_down(&member.node, &member.lease) {
            let bound = format_duration(member.promise().map(|promise| promise.bound).unwrap_or_default());
            format!("protected, and shutting down: it is proven dead {bound} after its last heartbeat")
        } else if let Some(silence) = silence {
            format!("protected, but {silence}")
        } else if let Some(problem) = &status.device_problem {
            let is_lost = status.device != Some(DeviceState::Ok);
            let effect = match (is_lost, status.witnesses.peers.is_empty()) {
                (true, true) => "its heartbeats reach only the API: ",
                (true, false) => "its heartbeats do not reach the SBD device: ",
                (false, _) => "",
            };
            format!("protected, but {effect}{problem}")
        } else {
            "protected".into()
        }
    }

    /// Whether the node may be down or cut off: it is dead, silent or not Ready.
    pub fn may_be_down(&self) -> bool {
        let is_silent = self.status.silent_seconds.is_some() || self.status.unproven.is_some();
        self.status.is(Cause::Dead) || is_silent || !self.member.node.is_ready()
    }

    /// Whether the remediation describes the node as it is now, and not something that is over.
    pub fn is_current(&self, remediation: &Remediation) -> bool {
        let status = remediation.status.clone().unwrap_or_default();
        let is_for_this_boot = remediation.boot().is_some() && remediation.boot() == self.member.boot();
        match remediations::phase(remediation) {
            Phase::Pending | Phase::Held | Phase::Fencing | Phase::Releasing => true,
            Phase::Succeeded | Phase::Failed if !remediation.is_fence() => false,
            // The node is still down, or has booted and is on its way back. If it has gone down again, that
            // is another incident.
            Phase::Succeeded => {
                let is_down_again = self.status.is(Cause::Dead) || self.status.silent_seconds.is_some();
                is_for_this_boot
                    || status.rebooted_at.is_some() && status.recovered_at.is_none() && !is_down_again
            }
            Phase::Failed => {
                let reason = status.reason.as_deref().unwrap_or_default();
                let is_over = remediations::is_rejected(&status)
                    || reason == "CalledOff"
                    || reason.starts_with("HeldBy");
                let still_matters = self.may_be_down()
                    || status.evidence.is_some()
                    || Progress::of(remediation) == Progress::OrderStands;
                is_for_this_boot && !is_over && still_matters
            }
        }
    }

    /// What will happen next, or what the user should do. `current` are the node's current remediations.
    /// `record` is that of its open incident.
    pub fn next_step(&self, current: &[&Remediation], record: Option<&IncidentStatus>) -> String {
        let rank = |remediation: &&&Remediation| {
            let is_for_this_boot = remediation.boot().is_none_or(|boot| Some(boot) == self.member.boot());
            let progress = match remediations::phase(remediation) {
                Phase::Pending => 0,
                Phase::Failed => 1,
                Phase::Held => 2,
                Phase::Fencing => 3,
                Phase::Releasing => 4,
                Phase::Succeeded => 5,
            };
            (is_for_this_boot, progress)
        };
        let wait = record.and_then(|record| record.waits.last()).filter(|wait| wait.until.is_none());
        let step = match current.iter().max_by_key(rank) {
            Some(remediation) => self.next_step_of(remediation),
            None if let Some(unproven) = &self.status.unproven => self.next_step_if_unproven(unproven),
            None if let Some(wait) = wait.filter(|wait| wait.reason == "NoRemediation") => {
                wait.message.clone()
            }
            None if self.may_be_down() => self.next_step_if_down(),
            None => self.next_step_if_running(),
        };
        let mut workloads = record.into_iter().flat_map(|record| &record.workloads);
        let has_stuck =
            self.member.node.is_our_taint.is_some() && workloads.any(|pod| pod.state == WorkloadState::Stuck);
        if has_stuck {
            format!("free the workloads that are stuck, as the record below says. After that: {step}")
        } else {
            step
        }
    }

    fn next_step_if_released(&self) -> String {
        let node = &self.member.name;
        let then = if self.status.capped {
            format!(
                "It keeps failing, so it then stays cordoned for an hour, or until you run `sbdctl clear {node}`"
            )
        } else {
            "It then returns to service with no further step".into()
        };
        format!("if {node} does not boot by itself, repair it and turn it on. {then}")
    }

    fn next_step_of(&self, remediation: &Remediation) -> String {
        let (node, Timeline { phase, message, .. }) = (&self.member.name, Timeline::of(remediation));
        let progress = Progress::of(remediation);
        if progress.can_be_withdrawn() && remediations::is_from_person(remediation) {
            return format!(
                "{node} may still be reset, unless you run `sbdctl fence {node} --withdraw`. The request says: {message}"
            );
        }
        match phase {
            // The operator's message may advise a confirmation, which would be false for a node that runs.
            Phase::Pending | Phase::Failed if let Some(unproven) = &self.status.unproven => {
                self.next_step_if_unproven(unproven)
            }
            Phase::Succeeded if remediation.boot() == self.member.boot() => self.next_step_if_released(),
            Phase::Succeeded if self.status.capped => {
                format!("find out why {node} keeps failing, and then run `sbdctl clear {node}`")
            }
            Phase::Pending
            | Phase::Held
            | Phase::Fencing
            | Phase::Releasing
            | Phase::Succeeded
            | Phase::Failed => message,
        }
    }

    fn next_step_if_unproven(&self, unproven: &Unproven) -> String {
        let node = &self.member.name;
        if unproven.heard_by_peers {
            return format!(
                "repair the path from {node} to the API. Until then it keeps its workloads. To move them, run `sbdctl fence {node}`: its peers pass the order on"
            );
        }
        format!(
            "check the agents on {}, and that {} reaches their UDP port. The proof follows once they answer. Until then {node} may still be running. If you know that the machine is off, run `sbdctl confirm {node}`",
            unproven.unanswered.join(", "),
            unproven.observer
        )
    }

    fn next_step_if_down(&self) -> String {
        let (node, status) = (&self.member.name, self.status);
        let confirm = format!("If you know that the machine is off, run `sbdctl confirm {node}`");
        match (status.silent_seconds, status.failover_seconds) {
            _ if self.member.is_fenced() => self.next_step_if_released(),
            _ if status.is(Cause::Dead) => {
                "wait: an observer has proven it dead, and the release comes next".into()
            }
            (Some(silent), Some(failover)) if silent <= failover + PROOF_GRACE_SECONDS => format!(
                "wait. If {node} is down, its workloads are released about {} after its last heartbeat. To follow that, pass --watch",
                format_duration(Duration::from_secs(failover))
            ),
            (Some(_), Some(_)) => format!(
                "check the machine, its network and the storage. {node} is not proven dead, so it may still be running. {confirm}"
            ),
            (Some(_), None) if status.protected => {
                format!(
                    "wait: its power is cut if it stays unhealthy and automatic remediation is on. {confirm}"
                )
            }
            (Some(_), None) => {
                format!("check the machine. Its workloads do not move while it is not protected. {confirm}")
            }
            (None, _) => format!("find out why its Node is not Ready, with `kubectl describe node {node}`"),
        }
    }

    fn next_step_if_running(&self) -> String {
        let (node, status) = (&self.member.name, self.status);
        if status.is(Cause::NotSelected) {
            "to protect it, give it the labels that an SBDConfig selects".into()
        } else if status.is(Cause::Maintenance) && self.member.node.is_in_maintenance() {
            format!("when the work is done, run `sbdctl maintenance {node} --end`")
        } else if status.is(Cause::Maintenance) {
            "when the work is done, set maintenance: false in its SBDConfig".into()
        } else if status.is(Cause::DetectOnly) {
            "to protect it, run `sbdctl preflight`, and then set detectOnlyMode: Disabled in its SBDConfig"
                .into()
        } else if !status.protected {
            "fix that cause, unless it passes by itself. `sbdctl preflight` then checks the node".into()
        } else if status.device_problem.is_some() && status.device == Some(DeviceState::Ok) {
            "fix that problem of the SBD device, which could delay a failover".into()
        } else if status.device_problem.is_some() && !status.witnesses.peers.is_empty() {
            format!(
                "repair its path to the storage. Until then, {node} resets if it loses both the API and its peers"
            )
        } else if status.device_problem.is_some() {
            format!("repair its path to the storage. Until then, {node} resets if it loses the API too")
        } else if status.note(NoteKind::NoPeers).or(status.note(NoteKind::PeerProblem)).is_some() {
            "fix that problem with its peers, unless it passes by itself. `sbdctl preflight` then checks the port".into()
        } else if status.capped || status.degraded {
            format!("when {node} is fit for service, run `sbdctl clear {node}`")
        } else if status.cordoned && self.member.node.is_our_cordon {
            "wait: the operator uncordons it once it is armed and has been Ready for 30s".into()
        } else if status.cordoned {
            format!("when the work on it is done, run `kubectl uncordon {node}`")
        } else {
            "nothing needs to be done".into()
        }
    }
}
