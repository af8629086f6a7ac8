//! The text of a remediation's `status.message`: what it waits for, or what went wrong and what to do.

use super::brake_messages::BrakeInputs;
use super::context::Context;
use super::pods::ENTRY_PREFIX;
use super::snapshot::Snapshot;
use crate::cluster::{FleetHealth, is_from_health_check};
use kube::ResourceExt;
use sbd_api::remediation::RemediationStatus;
use sbd_api::{StorageBasedRemediation as Remediation, format_duration, names, shorten};
use sbd_protocol::remediation::{
    Brake, Brakes, Exemption, Origin, READY_BEFORE_UNCORDON, RemediationFacts, Stage,
};

/// How many stranded pods a message names, and the longest name. The way out must still fit after them.
const MAX_PODS_IN_MESSAGE: usize = 3;
const MAX_POD_CHARS: usize = 80;

/// No Node has a longer name, but the annotation that names one can hold any text.
const MAX_NAME_CHARS: usize = 253;

/// The node's name, cut to a length that fits in a status.
pub fn shown_name(node: &str) -> String {
    shorten(node, MAX_NAME_CHARS)
}

pub fn unknown_node(node: &str) -> String {
    format!(
        "there is no Node named \"{}\": delete this remediation, and name the node in spec.nodeName",
        shown_name(node)
    )
}

pub fn wrong_boot(remediation: &Remediation) -> &'static str {
    if remediation.annotations().contains_key(names::ACCEPTED_BOOT) {
        return "nothing was done, because this is a copy of an earlier remediation, perhaps restored from a backup: create a new one to fence the node";
    }
    "nothing was done, because spec.bootID is not the Node's current boot id"
}

/// The remediation that a message is about, with all that the message may mention.
pub struct MessageInputs<'a> {
    pub ctx: &'a Context<'a>,
    pub snapshot: &'a Snapshot,
    pub request: &'a Remediation,
    /// The facts and the status as they will be after the write.
    pub facts: &'a RemediationFacts,
    pub status: &'a RemediationStatus,
}

impl MessageInputs<'_> {
    /// The message of the stage, with whatever else has gone wrong.
    pub fn message(&self) -> String {
        let (node, progress, mut message) = (&self.snapshot.name, self.facts.record, self.describe_stage());
        let follow_up = self.status.power.as_ref().and_then(|power| power.sequel.as_ref());
        if let Some((job, problem)) = follow_up.and_then(|job| Some((job, job.problem.as_ref()?))) {
            let what = if job.hook.is_some() { "the after-hook" } else { "turning the power on" };
            message = format!("{message}; {what} failed: {problem}");
        }
        let is_awaited = progress.target.is_some() && !progress.has_succeeded();
        if is_awaited && self.facts.confirmation.is_some() && !self.facts.is_confirmed() {
            let why = if progress.is_vetoed { "the kubelet still runs" } else { "it is not status.bootID" };
            message = format!("spec.confirmPoweredOff is ignored, because {why}: remove it. Also: {message}");
        }
        // Node Health Check takes a remediation with a node's name for its own, and says so only in its
        // log.
        let has_node_name = self.request.metadata.name.as_ref() == Some(node) && self.snapshot.node.is_some();
        if has_node_name && progress.stage.is_final() && !is_from_health_check(self.request) {
            message += ". If you run Node Health Check, delete this: it skips a node while a remediation has that node's name";
        }
        let (refusals, timers) = (self.ctx.state.refusals.borrow(), self.ctx.timers.borrow());
        let timers = timers.get(node).filter(|_| !progress.stage.is_final());
        let errors = timers.map(|timers| refusals.current(node, timers)).unwrap_or_default();
        if progress.stage == Stage::Releasing && !errors.is_empty() {
            message = "the release is blocked, and will be retried".into();
        }
        errors.iter().fold(message, |message, error| format!("{message}; {error}"))
    }

    fn describe_stage(&self) -> String {
        let Self { ctx, snapshot, request, facts, .. } = self;
        let (node, progress, health) = (&snapshot.name, facts.record, ctx.fleet.recent());
        let (member, is_overdue) = (health.member(node), progress.is_overdue);
        let is_automatic = facts.origin == Origin::Unhealthy || is_from_health_check(request);
        // Why the node is not protected, if it is not. Being down is left out, because that does not
        // prevent a proof.
        let cause = member.map_or(Some("no SBDConfig selects it"), |member| {
            member.unprotected.as_ref().filter(|reason| !reason.is_down()).map(|reason| &*reason.message)
        });
        let is_power_problem = member.is_some_and(|member| member.unprotected == member.power_problem);
        let kubelet_wait = snapshot.kubelet_wait(ctx).as_secs();
        let up_to = if snapshot.is_resetting { "up to " } else { "" };
        let waiting = format!("waiting {up_to}{kubelet_wait}s to confirm that its kubelet has stopped");
        let confirm = self.way_out();
        let is_believed =
            facts.is_proven() && !progress.is_outlived || facts.is_confirmed() || facts.is_powered_off();
        let is_disputed = (progress.is_outlived || progress.is_belied) && !is_believed;
        match progress.stage {
            Stage::New => "the request was accepted".into(),
            Stage::UnknownNode => unknown_node(node),
            Stage::NoBootId => format!("{node} reports no boot id, so there is no boot to fence"),
            Stage::WrongBoot => wrong_boot(request).into(),
            Stage::NodeGone => format!("the Node {node} was deleted, so nothing is left to release"),
            Stage::CalledOff => format!("{node} was not reset, because Node Health Check timed out first"),
            // Without a cause the node is protected now, so it is about to disarm, or it armed after the
            // timeout.
            Stage::NotArmed => match cause {
                None if !is_overdue => format!("{node} is disarming, so it cannot be proven dead. {confirm}"),
                None if is_automatic => {
                    format!("{node} armed too late; it will be fenced if it stays unhealthy")
                }
                None => format!("{node} armed too late, so it was not reset: create a new remediation"),
                Some(why) if is_power_problem => format!("{node}'s power cannot be cut ({why}). {confirm}"),
                Some(why) => format!("{node} is not armed ({why}), so it cannot be proven dead. {confirm}"),
            },
            Stage::Held(brake) if is_overdue => {
                format!("Timed out while blocked: {}. Create a new remediation", self.describe_brake(brake))
            }
            Stage::Held(brake) if !self.status.remaining.is_empty() => {
                format!("Blocked: {}. {confirm}", self.describe_brake(brake))
            }
            Stage::Held(brake) => format!("Blocked: {}", self.describe_brake(brake)),
            Stage::Watching | Stage::Fencing if let Some(message) = self.describe_peers(&health) => message,
            Stage::Watching if facts.origin != Origin::Passive => format!(
                "{node} was not proven dead in time ({}), so the order to reset was withdrawn. It is given again if the node can be reached and stays unhealthy. {confirm}",
                cause.unwrap_or("it may not have read the order")
            ),
            Stage::Watching | Stage::Fencing if let Some(why) = cause => {
                format!("{node} cannot be proven dead yet: {why}. {confirm}")
            }
            Stage::Watching | Stage::Fencing if is_overdue => {
                format!("{node} was not proven dead in time; still waiting for the proof. {confirm}")
            }
            Stage::Watching => format!("waiting for proof that {node} is dead, without resetting it"),
            Stage::Fencing => format!("{node} was ordered to reset; waiting for proof that it is down"),
            // "Belied" means that the kubelet disproved the fence agent's report.
            Stage::PoweringOff | Stage::PowerFailed if progress.is_belied => format!(
                "{node} was reported off but its kubelet kept running, so nothing is released: check which machine was turned off. {confirm}"
            ),
            Stage::PoweringOff => format!("cutting the power of {node} {}", self.describe_attempt()),
            Stage::PowerFailed => {
                let attempt = self.describe_attempt();
                format!("the power of {node} could not be cut {attempt}. Delete this to try again. {confirm}")
            }
            Stage::AwaitingKubelet if is_disputed => format!(
                "a kubelet has renewed the Lease of {node} again, so the release has stopped; waiting for it to post a new boot id. {confirm}"
            ),
            Stage::AwaitingKubelet if facts.is_powered_off() => format!("{node} is reported off; {waiting}"),
            Stage::AwaitingKubelet if facts.is_confirmed() => format!("{node} was declared off; {waiting}"),
            Stage::AwaitingKubelet => format!("{node} is down; {waiting}"),
            Stage::Outlived => format!(
                "{node} was proven dead but its kubelet kept running, so its watchdog does not work: power the machine off. {confirm}"
            ),
            Stage::Releasing => format!("force-deleting the pods of {node}"),
            Stage::LeftAlone => format!("{node} is down; its pods stay, because fencing/mode is none"),
            Stage::Released if snapshot.node.is_none() => "workloads released, and the Node deleted".into(),
            Stage::Released => format!("workloads released{}; waiting for {node} to boot", self.remaining()),
            Stage::Rebooted if snapshot.lease.iter().any(|lease| self.brakes().is_capped(lease.strikes)) => {
                format!(
                    "{node} rebooted but keeps failing, so it stays cordoned for an hour (brakes.maxOrdersPerHour)"
                )
            }
            Stage::Rebooted => self.describe_return(),
            Stage::Recovered if let Some(why) = snapshot.why_not_armed(ctx) => {
                format!("{node} is back in service, but was not armed when it returned ({why})")
            }
            Stage::Recovered if progress.is_released => {
                "workloads released, and the node is back in service".into()
            }
            Stage::Recovered => format!("{node} rebooted, and is back in service; no release was needed"),
        }
    }

    /// Says how the node's peers hold up its proof, if they do. A node that they hear is alive, so it must not be
    /// declared off.
    fn describe_peers(&self, health: &FleetHealth) -> Option<String> {
        let (node, progress, cluster) = (&self.snapshot.name, self.facts.record, self.ctx.cache.borrow());
        let unproven = health.group_of(node)?.unproven(&cluster, node, progress.target?.boot)?;
        let why = unproven.describe(node);
        Some(if !unproven.is_heard() {
            format!("{why}: bring those nodes back, or open the agents' UDP port to them. {}", self.way_out())
        } else if progress.stage == Stage::Fencing {
            format!("{why}, and they pass on the order to reset. If it does not obey, turn its power off")
        } else {
            format!(
                "{why}, so it keeps its pods: restore its connection, or run `sbdctl fence {node}` to reset it"
            )
        })
    }

    /// Says what a node that has rebooted waits for before it is uncordoned.
    fn describe_return(&self) -> String {
        let (node, arming_wait) = (&self.snapshot.name, self.snapshot.arming_wait(self.ctx));
        let wait = format_duration(arming_wait.max(READY_BEFORE_UNCORDON));
        match self.snapshot.why_not_armed(self.ctx).filter(|_| arming_wait > READY_BEFORE_UNCORDON) {
            Some(why) => format!(
                "{node} has rebooted but is not armed ({why}). It stays cordoned until it arms, for at most {wait} (uncordonUnarmedAfterSeconds)"
            ),
            None => format!("{node} has rebooted, and returns to service once it has been Ready for {wait}"),
        }
    }

    /// The end of each message about a node that cannot be proven dead: which pods wait, and what to do.
    fn way_out(&self) -> String {
        let entries = self.status.remaining.iter().filter_map(|entry| entry.strip_prefix(ENTRY_PREFIX));
        let pods: Vec<_> = entries.map(|pod| shorten(pod, MAX_POD_CHARS)).collect();
        let stuck = match pods.split_at_checked(MAX_PODS_IN_MESSAGE) {
            _ if pods.is_empty() => String::new(),
            Some((first, [_, ..])) => {
                format!("Its workloads cannot move: {} and more (status.remaining). ", first.join(", "))
            }
            _ => format!("Its workloads cannot move: {}. ", pods.join(", ")),
        };
        let node = &self.snapshot.name;
        format!(
            "{stuck}If you know that the machine is off, run `sbdctl confirm {node}`, or set spec.confirmPoweredOff to status.bootID"
        )
    }

    fn describe_exemption(&self, exemption: Exemption) -> String {
        let node = &self.snapshot.name;
        match exemption {
            Exemption::Drained => format!(
                "{node} is cordoned and runs no workloads, so it is not fenced automatically. `sbdctl fence {node}` still resets it"
            ),
            Exemption::ShuttingDown => {
                let timeout =
                    self.snapshot.node.as_ref().map(|node| self.ctx.cache.borrow().shutdown_timeout(node));
                let timeout = format_duration(timeout.unwrap_or_default());
                format!("{node} may be shutting down, and gets {timeout} for that (shutdownTimeoutSeconds)")
            }
            Exemption::Returning => format!(
                "{node} was just uncordoned or its agent is back, so it gets {} to become healthy",
                format_duration(READY_BEFORE_UNCORDON)
            ),
        }
    }

    /// The number of the last attempt to cut the power, and its problem if it has one.
    fn describe_attempt(&self) -> String {
        let power = self.status.power.clone().unwrap_or_default();
        let problem = power.problem.map(|problem| format!(": {problem}")).unwrap_or_default();
        format!("(attempt {}){problem}", power.attempts.max(1))
    }

    /// Says why a brake blocks the order.
    fn describe_brake(&self, brake: Brake) -> String {
        let Self { ctx, snapshot, facts, .. } = self;
        if let Some(exemption) = snapshot.exemption(ctx, facts) {
            return self.describe_exemption(exemption);
        }
        let (health, orders) =
            (&*ctx.fleet.recent(), snapshot.lease.as_ref().map_or(0, |lease| lease.strikes.count));
        let (cluster, node) = (&*ctx.cache.borrow(), &*snapshot.name);
        BrakeInputs { cluster, health, node, brakes: self.brakes(), orders }.describe(brake)
    }

    /// A clause about what `status.remaining` lists, which is empty if it lists nothing.
    fn remaining(&self) -> String {
        let entries = &self.status.remaining;
        match entries.iter().filter_map(|entry| entry.strip_prefix(ENTRY_PREFIX)).collect::<Vec<_>>()[..] {
            [] if entries.is_empty() => String::new(),
            [] => ", but the volumes in status.remaining are still attached".into(),
            [only] => format!(", but 1 pod is still on the node: {only}"),
            [first, ..] => format!(", but the pods in status.remaining are still on the node: {first}"),
        }
    }

    /// The brakes of the node's config, or the default ones if it has no valid config.
    fn brakes(&self) -> Brakes {
        let brakes_of = |node| Some(self.ctx.cache.borrow().effective_of(node)?.brakes);
        self.snapshot.node.as_ref().and_then(brakes_of).unwrap_or_default()
    }
}
