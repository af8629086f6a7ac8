//! What an EtcdMembership tells a person: each member, why it is kept, and the first thing to fix.

use super::{Look, Problem, identity};
use sbd_api::conditions::{self, ConditionUpdate, READY};
use sbd_api::etcd::{EtcdMembershipStatus, MemberStatus};
use sbd_api::{EtcdMembership, format_duration};
use sbd_protocol::membership::{KeepReason, has_quorum_without};

pub fn render(membership: &EtcdMembership, look: Result<&Look, &Problem>) -> EtcdMembershipStatus {
    let mut status = membership.status.clone().unwrap_or_default();
    status.members = look.map(|look| members(membership, look)).unwrap_or_default();
    let healthy = status.members.iter().filter(|it| it.healthy).count();
    status.healthy = look.is_ok().then(|| format!("{healthy}/{}", status.members.len()));
    let not = |reason: &str, message: String| ConditionUpdate::new(false, reason, message);
    let ready = match (look, status.members.iter().find(|it| it.stale)) {
        (Err(problem), _) => not(problem.reason, format!("{}; nothing is removed", problem.message)),
        (Ok(look), _) if !has_quorum_without(&look.health.members, |_| false) => {
            not("NoQuorum", "no majority of etcd's members is healthy, so nothing is removed".into())
        }
        (_, Some(stale)) => not(
            &stale.reason,
            format!("{}: {}", if stale.name.is_empty() { &stale.id } else { &stale.name }, stale.message),
        ),
        (Ok(Look { source_problem: Some(problem), .. }), _) => {
            not("SourceFailed", format!("the inventory is not believed: {problem}"))
        }
        _ => ConditionUpdate::new(true, "NoStaleMember", "no member is stale"),
    };
    status.observed_generation = membership.metadata.generation;
    conditions::set(
        &mut status.conditions,
        READY,
        ready,
        membership.metadata.generation,
        jiff::Timestamp::now(),
    );
    status
}

fn members(membership: &EtcdMembership, look: &Look) -> Vec<MemberStatus> {
    let all = look.surveyed.iter().zip(&look.health.members).zip(&look.health.nodes);
    let each = all.map(|((surveyed, facts), nodes)| {
        let (id, spec) = (identity::id(&surveyed.member), &membership.spec);
        let kept = look.verdict(facts);
        let message = match kept {
            Some(KeepReason::HasNode) if facts.is_retired == Some(true) => "it has a Node, though its machine is said to be retired".into(),
            Some(KeepReason::HasNode) => "it has a Node".into(),
            Some(KeepReason::Joining) => format!("it was added, and has not started yet. If it never will, run `etcdctl member remove {id}`"),
            Some(KeepReason::Learner) => "it is a learner, so it may still be joining".into(),
            Some(KeepReason::Reachable) => "it has no Node, but it still answers".into(),
            Some(KeepReason::NoQuorum) => "the other members are not a healthy majority".into(),
            Some(KeepReason::SourceFailed) => format!("the inventory is not believed: {}", look.source_problem.as_deref().unwrap_or_default()),
            Some(KeepReason::NotRetired) if spec.inventory.is_some() => "the inventory does not say that its machine is retired".into(),
            Some(KeepReason::NotRetired) => format!("nobody has retired its machine, and fencing does not. If it is gone for good, add {id} to spec.retired"),
            Some(KeepReason::MinimumSize) => format!("fewer than {} voters would be left: add a member, or lower minimumMembers", spec.minimum_members),
            Some(KeepReason::InGrace) => format!("it is removed once it has been unreachable for {}", format_duration(look.rules.grace)),
            Some(KeepReason::Queued) => "another member is removed first".into(),
            None if spec.dry_run => "it would be removed now, but for dryRun".into(),
            None => match (&look.record_problem, &look.refusal) {
                (Some(problem), _) => format!("it is kept until its removal can be recorded: {problem}"),
                (None, Some(refusal)) => format!("etcd did not remove it: {refusal}"),
                (None, None) => "it is being removed".into(),
            },
        };
        let reason = match kept {
            Some(kept) => reason_for(kept),
            None if spec.dry_run => "DryRun",
            None if look.record_problem.is_some() => "RecordFailed",
            None => "Removing",
        };
        MemberStatus {
            reason: reason.into(),
            name: surveyed.member.name.clone(),
            node: nodes.first().cloned(),
            healthy: facts.is_healthy,
            stale: !facts.has_node && facts.unreachable_for.is_some(),
            id,
            message,
        }
    });
    each.collect()
}

/// Users depend on these strings.
fn reason_for(kept: KeepReason) -> &'static str {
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
