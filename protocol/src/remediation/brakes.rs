//! What holds back an order. No brake ever holds back a proof or a release.

use super::{NodeFacts, Origin, RemediationFacts, Stage, View};
use crate::promise::BootId;
use crate::time::Time;
use core::time::Duration;
use serde::{Deserialize, Serialize};

/// A node's strikes are forgotten after this long without an order.
pub const STRIKE_MEMORY: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Brake {
    Excluded,
    /// Our trigger opened the remediation, and has been switched off since.
    SwitchedOff,
    Cap,
    Backoff,
    /// Another control-plane node is out.
    ControlPlane,
    Quorum,
    LastSurvivor,
    Budget,
    Cooldown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Brakes {
    pub budget: Budget,
    pub cooldown: Duration,
    pub protects_control_plane: bool,
    /// The wait after a node's first order. It doubles with each further one.
    pub backoff: Duration,
    pub max_orders: u32,
}

impl Default for Brakes {
    fn default() -> Self {
        Self {
            budget: Budget::Third,
            cooldown: Duration::from_secs(300),
            protects_control_plane: true,
            backoff: Duration::from_secs(60),
            max_orders: 3,
        }
    }
}

impl Brakes {
    pub fn is_capped(&self, strikes: Strikes) -> bool {
        strikes.count >= self.max_orders
    }
}

/// How many of a config's nodes may be out at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Budget {
    Third,
    Count(usize),
    Percent(u8),
}

impl Budget {
    /// A share is rounded down, but never to nothing.
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Third => (nodes / 3).max(1),
            Self::Count(count) => count,
            Self::Percent(0) => 0,
            Self::Percent(percent) => (nodes * usize::from(percent) / 100).max(1),
        }
    }
}

/// The other nodes of the same config. [`Facts::is_out`](super::Facts::is_out) says who is out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fleet {
    pub others: usize,
    pub others_out: usize,
    pub storm: Storm,
    /// The other control-plane nodes of the whole cluster, if this node is one.
    pub control_plane: Option<ControlPlane>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ControlPlane {
    pub is_another_out: bool,
    /// etcd would keep its quorum without this node.
    pub is_spare: bool,
}

impl ControlPlane {
    /// Takes each control-plane node for one member of etcd. Without one of its members, a cluster
    /// of fewer than three has no majority.
    pub fn by_count(others: usize, others_out: usize) -> Self {
        Self { is_another_out: others_out > 0, is_spare: others >= 2 }
    }
}

/// More nodes are unhealthy than the budget allows, which points to a cause that they share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Storm {
    #[default]
    Never,
    Active,
    Ended(Time),
}

impl Storm {
    /// One node alone is no storm, even under a budget of nothing.
    pub fn observe(&mut self, unhealthy: usize, budget: usize, now: Time) {
        if unhealthy > budget.max(1) {
            *self = Self::Active;
        } else if *self == Self::Active {
            *self = Self::Ended(now);
        }
    }

    pub fn holds_until(self, cooldown: Duration) -> Time {
        match self {
            Self::Never => Time::default(),
            Self::Active => Time::NEVER,
            Self::Ended(time) => time + cooldown,
        }
    }
}

/// The orders that a node has had lately. They are counted and not dated, since wall clocks step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Strikes {
    pub count: u32,
    /// The boot that the last one named.
    pub boot: Option<BootId>,
}

impl Strikes {
    pub(super) fn with(self, boot: BootId) -> Self {
        Self { count: self.count.saturating_add((self.boot != Some(boot)).into()), boot: Some(boot) }
    }
}

impl View<'_> {
    pub(super) fn brake(&mut self, case: &RemediationFacts, node: &NodeFacts) -> Option<Brake> {
        let (brakes, fleet, strikes) = (self.policy.brakes, self.policy.fleet, self.facts.strikes());
        let backoff = brakes.backoff.saturating_mul(2_u32.saturating_pow(strikes.count.saturating_sub(1)));
        let control_plane = fleet.control_plane.filter(|_| brakes.protects_control_plane);
        Some(match () {
            () if node.is_excluded => Brake::Excluded,
            () if case.origin == Origin::Unhealthy && !self.policy.is_automatic => Brake::SwitchedOff,
            () if brakes.is_capped(strikes) => Brake::Cap,
            () if strikes.count > 0 && !self.has_come(self.timers.struck() + backoff) => Brake::Backoff,
            () if control_plane.is_some_and(|it| it.is_another_out) => Brake::ControlPlane,
            () if control_plane.is_some_and(|it| !it.is_spare) => Brake::Quorum,
            () if fleet.others_out >= fleet.others => Brake::LastSurvivor,
            () if fleet.others_out >= brakes.budget.of(fleet.others + 1) => Brake::Budget,
            () if !self.has_come(self.storm(case).holds_until(brakes.cooldown)) => Brake::Cooldown,
            () => return None,
        })
    }

    /// A replica that started during a cooldown never saw the storm, and takes it to have just ended.
    fn storm(&self, case: &RemediationFacts) -> Storm {
        match self.policy.fleet.storm {
            Storm::Never if case.record.stage == Stage::Held(Brake::Cooldown) => {
                Storm::Ended(self.timers.stage_since(case.id))
            }
            storm => storm,
        }
    }
}
