//! Decides when a member may be removed from etcd. A removed member cannot rejoin with its data, so
//! any doubt keeps it. Fencing a machine is never a reason to remove its member.

use core::time::Duration;

pub use crate::deprecated::membership::*;

/// What is known of one member of etcd.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub id: u64,
    /// It copies the data, but does not vote.
    pub is_learner: bool,
    /// It has run at least once. A member that was added, and has never run, has no name yet.
    pub has_started: bool,
    /// A Kubernetes Node matches it by name or address.
    pub has_node: bool,
    /// It has served a read that needed a quorum.
    pub is_healthy: bool,
    /// For how long none of its ports has accepted a connection. `None` if it is not known to be unreachable.
    pub unreachable_for: Option<Duration>,
    /// Whether the machine inventory says that its machine is retired. `None` if that is not known.
    pub is_retired: Option<bool>,
}

/// The configured limits on removing a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// How long a member must have been unreachable.
    pub grace: Duration,
    /// The fewest voters that a removal may leave.
    pub minimum: usize,
}

/// Why a member is not removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeepReason {
    HasNode,
    /// It was added, and has never run.
    Joining,
    Learner,
    Reachable,
    /// The other healthy voters are not a majority.
    NoQuorum,
    /// The machine inventory could not be read.
    SourceFailed,
    NotRetired,
    /// Removing it would leave too few voters.
    MinimumSize,
    /// It has not been unreachable for long enough.
    InGrace,
    /// Another member is removed first.
    Queued,
}

/// Why `member`, which is one of `all`, is kept. At most one member has no reason, and may be removed.
pub fn reason_to_keep(member: &Member, all: &[Member], rules: Rules) -> Option<KeepReason> {
    let goes_first = |other: &Member| other.id < member.id && failed_check(other, all, rules).is_none();
    failed_check(member, all, rules).or_else(|| all.iter().any(goes_first).then_some(KeepReason::Queued))
}

/// The first check for removal that `member` fails.
fn failed_check(member: &Member, all: &[Member], rules: Rules) -> Option<KeepReason> {
    let checks = [
        (!member.has_started, KeepReason::Joining),
        (member.has_node, KeepReason::HasNode),
        (member.is_learner, KeepReason::Learner),
        (member.is_healthy || member.unreachable_for.is_none(), KeepReason::Reachable),
        (!has_quorum_without(all, |other| other.id == member.id), KeepReason::NoQuorum),
        (member.is_retired.is_none(), KeepReason::SourceFailed),
        (member.is_retired == Some(false), KeepReason::NotRetired),
        (voters(all).count() <= rules.minimum, KeepReason::MinimumSize),
        (member.unreachable_for < Some(rules.grace), KeepReason::InGrace),
    ];
    checks.into_iter().find_map(|(has_failed, reason)| has_failed.then_some(reason))
}

fn voters(all: &[Member]) -> impl Iterator<Item = &Member> {
    all.iter().filter(|member| !member.is_learner)
}

/// Whether a majority of the current voters would be healthy if those that are `lost` were down.
pub fn has_quorum_without(all: &[Member], lost: impl Fn(&Member) -> bool) -> bool {
    2 * voters(all).filter(|member| member.is_healthy && !lost(member)).count() > voters(all).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec::Vec;

    const RULES: Rules = Rules { grace: Duration::from_secs(60), minimum: 3 };

    /// The stale members come first.
    fn cluster(stale: u64, well: u64) -> Vec<Member> {
        let started =
            |id| Member { id, has_started: true, is_retired: Some(id < stale), ..Member::default() };
        let member = |id| {
            if id < stale {
                Member { unreachable_for: Some(RULES.grace), ..started(id) }
            } else {
                Member { has_node: true, is_healthy: true, ..started(id) }
            }
        };
        (0..stale + well).map(member).collect()
    }

    fn first(all: &[Member]) -> Option<KeepReason> {
        reason_to_keep(&all[0], all, RULES)
    }

    #[test]
    fn any_one_doubt_keeps_a_member() {
        assert_eq!(first(&cluster(1, 3)), None);
        let after = |doubt: fn(&mut Member)| {
            let mut all = cluster(1, 3);
            doubt(&mut all[0]);
            first(&all)
        };
        assert_eq!(after(|member| member.has_node = true), Some(KeepReason::HasNode));
        assert_eq!(after(|member| member.has_started = false), Some(KeepReason::Joining));
        assert_eq!(after(|member| member.is_learner = true), Some(KeepReason::Learner));
        assert_eq!(after(|member| member.unreachable_for = None), Some(KeepReason::Reachable));
        assert_eq!(after(|member| member.is_retired = None), Some(KeepReason::SourceFailed));
        assert_eq!(after(|member| member.is_retired = Some(false)), Some(KeepReason::NotRetired));
        assert_eq!(
            after(|member| member.unreachable_for = Some(Duration::from_secs(59))),
            Some(KeepReason::InGrace)
        );
    }

    #[test]
    fn the_rest_must_be_a_healthy_majority_of_the_minimum_size() {
        assert_eq!(first(&cluster(2, 2)), Some(KeepReason::NoQuorum));
        assert_eq!(first(&cluster(1, 2)), Some(KeepReason::MinimumSize));
    }

    #[test]
    fn a_healthy_learner_counts_for_neither() {
        for (stale, kept) in [(2, KeepReason::NoQuorum), (1, KeepReason::MinimumSize)] {
            let mut all = cluster(stale, 3);
            all.last_mut().unwrap().is_learner = true;
            assert_eq!(first(&all), Some(kept));
        }
    }

    #[test]
    fn of_two_stale_members_one_goes_first() {
        let all = cluster(2, 3);
        assert_eq!(
            [0, 1].map(|index| reason_to_keep(&all[index], &all, RULES)),
            [None, Some(KeepReason::Queued)]
        );
    }
}
