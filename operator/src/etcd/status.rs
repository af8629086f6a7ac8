//! Turns an [`Observation`] of etcd into the status of an EtcdMembership: each member, why it is kept,
//! and the first thing to fix.

use super::probe::Probed;
use super::problem::{Problem, Result};
use super::{client, identity};
use crate::cluster::EtcdHealth;
use crate::reasons::Reason;
use sbd_api::conditions::{self, ConditionUpdate, READY};
use sbd_api::etcd::{EtcdMembershipStatus, MemberStatus};
use sbd_api::{EtcdMembership, format_duration};
use sbd_protocol::membership::{KeepReason, Member, Rules, has_quorum_without, reason_to_keep};

/// What one reconcile has found out about an etcd cluster.
pub struct Observation {
    /// In the same order as `health.members`.
    pub probes: Vec<Probed>,
    pub health: EtcdHealth,
    /// The grace period and the minimum size, from the spec.
    pub rules: Rules,
    /// Why the inventory is not trusted.
    pub inventory_problem: Option<String>,
    /// etcd's error, if it refused a removal.
    pub refusal: Option<String>,
    /// Why a removal could not be written to the status first, and so was not made.
    pub record_problem: Option<String>,
}

impl Observation {
    fn reason_to_keep(&self, member: &Member) -> Option<KeepReason> {
        reason_to_keep(member, &self.health.members, self.rules)
    }

    /// The first member that there is no reason to keep.
    pub fn member_to_remove(&self) -> Option<&client::Member> {
        let index = self.health.members.iter().position(|member| self.reason_to_keep(member).is_none())?;
        Some(&self.probes.get(index)?.member)
    }
}

pub fn render(membership: &EtcdMembership, seen: &Result<Observation>) -> EtcdMembershipStatus {
    let mut status = membership.status.clone().unwrap_or_default();
    status.members = seen.as_ref().map(|seen| members(membership, seen)).unwrap_or_default();
    let healthy = status.members.iter().filter(|member| member.healthy).count();
    status.healthy = seen.is_ok().then(|| format!("{healthy}/{}", status.members.len()));
    let not_ready = |reason: &str, message: String| ConditionUpdate::new(false, reason, message);
    let ready = match seen {
        Err(Problem(reason, message)) => reason.condition(false, format!("{message}; nothing is removed")),
        // No member is left out, so this asks whether etcd has a quorum now.
        Ok(seen) if !has_quorum_without(&seen.health.members, |_| false) => {
            let message = "no majority of etcd's members is healthy, so nothing is removed".into();
            not_ready(reason_name(KeepReason::NoQuorum), message)
        }
        Ok(_) if let Some(stale) = status.members.iter().find(|member| member.stale) => {
            let name = if stale.name.is_empty() { &stale.id } else { &stale.name };
            not_ready(&stale.reason, format!("{name}: {}", stale.message))
        }
        Ok(Observation { inventory_problem: Some(why), .. }) => {
            not_ready(reason_name(KeepReason::SourceFailed), format!("the inventory is not trusted: {why}"))
        }
        Ok(_) => Reason::NoStaleMember.condition(true, "every member has a Node or is reachable"),
    };
    status.observed_generation = membership.metadata.generation;
    conditions::set(&mut status.conditions, READY, ready, status.observed_generation, jiff::Timestamp::now());
    status
}

/// Each member's entry in the status, with the reason for which it is kept or removed.
fn members(EtcdMembership { spec, .. }: &EtcdMembership, seen: &Observation) -> Vec<MemberStatus> {
    let all = seen.probes.iter().zip(&seen.health.members).zip(&seen.health.nodes);
    let each = all.map(|((probe, facts), nodes)| {
        let (id, kept) = (identity::id(&probe.member), seen.reason_to_keep(facts));
        let message = match kept {
            Some(KeepReason::HasNode) if facts.is_retired == Some(true) => "it is kept because it has a Node, although its machine is listed as retired".into(),
            Some(KeepReason::HasNode) => "it has a Node".into(),
            Some(KeepReason::Joining) => format!("it was added, and has not started yet. If it never will, run `etcdctl member remove {id}`"),
            Some(KeepReason::Learner) => "it is a learner, so it may still be joining".into(),
            Some(KeepReason::Reachable) => "it has no Node, but it still answers".into(),
            Some(KeepReason::NoQuorum) => "it is kept because the other members are not a healthy majority".into(),
            Some(KeepReason::SourceFailed) => format!("the inventory is not trusted: {}", seen.inventory_problem.as_deref().unwrap_or_default()),
            Some(KeepReason::NotRetired) if spec.inventory.is_some() => "the inventory does not say that its machine is retired".into(),
            Some(KeepReason::NotRetired) => format!("its machine is not listed as retired, and fencing does not retire a machine. If it is gone for good, add {id} to spec.retired"),
            Some(KeepReason::MinimumSize) => format!("fewer than {} voting members would be left: add a member, or lower minimumMembers", spec.minimum_members),
            Some(KeepReason::InGrace) => format!("it will be removed once it has been unreachable for {}", format_duration(seen.rules.grace)),
            Some(KeepReason::Queued) => "another member is being removed first".into(),
            None if spec.dry_run => "it would be removed now, but spec.dryRun is set".into(),
            None if let Some(problem) = &seen.record_problem => format!("it is kept until its removal can be recorded: {problem}"),
            None if let Some(refusal) = &seen.refusal => format!("etcd did not remove it: {refusal}"),
            None => "it is being removed".into(),
        };
        let reason = match kept {
            Some(kept) => reason_name(kept),
            None if spec.dry_run => Reason::DryRun.as_str(),
            None if seen.record_problem.is_some() => Reason::RecordFailed.as_str(),
            None => Reason::Removing.as_str(),
        };
        let (name, node) = (probe.member.name.clone(), nodes.first().cloned());
        let stale = !facts.has_node && facts.unreachable_for.is_some();
        MemberStatus { id, name, node, healthy: facts.is_healthy, stale, reason: reason.into(), message }
    });
    each.collect()
}

/// The reason as a status and a metric label spell it. Users depend on these strings.
fn reason_name(kept: KeepReason) -> &'static str {
    match kept {
        KeepReason::HasNode => "HasNode",
        KeepReason::Joining => "Joining",
        KeepReason::Learner => "Learner",
        KeepReason::Reachable => "Reachable",
        KeepReason::NoQuorum => "NoQuorum",
        KeepReason::SourceFailed => "SourceFailed",
        KeepReason::NotRetired => "NotRetired",
        KeepReason::MinimumSize => "MinimumSize",
        KeepReason::InGrace => "InGrace",
        KeepReason::Queued => "Queued",
    }
}
