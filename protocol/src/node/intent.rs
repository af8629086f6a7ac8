//! All that a node has been asked to do, and what an armed node does about it.

use super::action::DesiredState;
use super::armed_watchdog::ArmedWatchdog;
use super::new_terms::{self, Shutdown};
use super::witness_choice::PeerOffer;
use crate::terms::Terms;
use crate::time::Time;

/// What the cluster, the machine and the kubelet have asked of this agent.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Intent {
    pub desired: DesiredState,
    /// This is `None` until the driver has said which peers there are, if any.
    pub peer_offer: Option<PeerOffer>,
    /// This is `Some` while the machine is shutting down.
    pub shutdown: Option<Shutdown>,
    /// The agent is to exit.
    pub is_stopping: bool,
    /// Another agent waits to take over. If it has not got the watchdog by this time, the node disarms.
    pub hand_over_until: Option<Time>,
}

/// What a node that is feeding its watchdog does next.
pub(super) enum Plan {
    /// It goes on feeding, and changes to these terms if it has others.
    Feed(Terms),
    Disarm,
    HandOver,
    /// It closes the watchdog with a long timeout, and exits.
    LeaveToShutdown,
}

impl Default for Intent {
    fn default() -> Self {
        Self {
            desired: DesiredState::Unknown,
            peer_offer: None,
            shutdown: None,
            is_stopping: false,
            hand_over_until: None,
        }
    }
}

impl Intent {
    /// Whether the agent will soon be gone, so that an unarmed node should not arm.
    pub fn is_leaving(&self) -> bool {
        self.is_stopping || self.shutdown.is_some()
    }

    pub fn plan(&self, watchdog: &ArmedWatchdog, newest_clean: Option<Time>, now: Time) -> Plan {
        let Some(terms) = self.wanted_terms(watchdog) else { return Plan::Disarm };
        if !self.is_stopping {
            return Plan::Feed(terms);
        }
        // Nothing is handed over in a shutdown, since the other agent is being stopped too.
        match (self.shutdown, self.hand_over_until) {
            (Some(_), _) if self.is_shutdown_bound_in_force(watchdog) => Plan::LeaveToShutdown,
            (Some(_), _) => Plan::Feed(terms),
            (None, Some(_)) if watchdog.may_hand_over(newest_clean, now) => Plan::HandOver,
            (None, Some(until)) if now < until => Plan::Feed(terms),
            (None, _) => Plan::Disarm,
        }
    }

    /// Whether the node stays armed for a shutdown, and its terms have the bound for that.
    pub fn is_shutdown_bound_in_force(&self, watchdog: &ArmedWatchdog) -> bool {
        let wanted = self.wanted_terms(watchdog).filter(|_| self.shutdown.is_some());
        wanted.is_some_and(|wanted| watchdog.terms.bound() >= wanted.bound())
    }

    /// The terms that the node should be armed under, or `None` if it has to disarm.
    fn wanted_terms(&self, watchdog: &ArmedWatchdog) -> Option<Terms> {
        let (current, longest_seconds) = (&watchdog.terms, watchdog.longest_seconds);
        let terms = match &self.desired {
            DesiredState::Unknown => current.clone(),
            DesiredState::Join { seat, settings, arm: true } if *seat == current.seat => {
                new_terms::for_settings(current, settings, longest_seconds)?
            }
            DesiredState::Join { .. } | DesiredState::Leave => return None,
        };
        match self.shutdown {
            None => Some(terms),
            Some(Shutdown::Disarm) => None,
            Some(Shutdown::StayArmed(bound)) => new_terms::for_shutdown(terms, bound, longest_seconds),
        }
    }
}
