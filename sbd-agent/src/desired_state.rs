//! Watches the SBDConfig and this node's Lease, to learn what the operator wants of this agent.
//!
//! The SBDConfig has the settings. The Lease has any order, and the node's assignment: an annotation in
//! which the operator names the node's SBDConfig, its slot on the SBD device, and its extra jobs. The
//! desired state and the order go to the watchdog loop, and the jobs go to [`assigned_tasks`].

use crate::agent::Agent;
use crate::watchdog_loop::{DisabledBy, Input};
use crate::{assigned_tasks, lease_heartbeat};
use k8s_openapi::api::coordination::v1::Lease;
use sbd_api::SBDConfig;
use sbd_api::config::{EffectiveConfig, PeerStatus, SBDConfigSpec, SBDConfigStatus};
use sbd_api::lease::{Annotation, Assignment, Drained};
use sbd_protocol::Seat;
use sbd_protocol::node::{DesiredState, PeerOffer};
use sbd_service::{Change, Watch};
use std::cell::RefCell;
use std::time::Duration;
use tokio::sync::watch;

/// The last good values from the two watches. An unreadable or invalid update changes nothing.
#[derive(Clone, Default, PartialEq)]
struct Snapshot {
    config: Config,
    /// This is `None` until an assignment has been read.
    assignment: Option<Assignment>,
    /// The operator says that this boot is cordoned and runs no workloads.
    is_drained: bool,
}

/// What is known of this agent's SBDConfig.
#[derive(Clone, Default, PartialEq)]
enum Config {
    /// No valid SBDConfig has been read yet.
    #[default]
    Unknown,
    Deleted,
    /// The spec as it was written, and the values that follow from it once the defaults are filled in.
    Valid(Box<SBDConfigSpec>, Box<EffectiveConfig>),
}

impl Snapshot {
    fn effective_config(&self) -> Option<&EffectiveConfig> {
        let Config::Valid(_, effective) = &self.config else { return None };
        Some(effective)
    }

    /// Returns the assignment, if it names this agent's SBDConfig and that SBDConfig exists.
    fn own_assignment(&self, agent: &Agent) -> Option<&Assignment> {
        let (assignment, config_name) = (self.assignment.as_ref()?, &agent.options.config);
        let is_own = assignment.config.as_ref() == Some(config_name);
        (is_own && self.effective_config().is_some()).then_some(assignment)
    }

    /// The bound to promise during a shutdown, or `None` if the node is to disarm then.
    fn shutdown_bound(&self) -> Option<Duration> {
        let default = SBDConfigSpec::default();
        let spec = if let Config::Valid(spec, _) = &self.config { spec } else { &default };
        spec.shutdown_timeout().ok().flatten().filter(|_| !self.is_drained)
    }

    /// Returns the desired state, and the setting that disables arming if there is one.
    fn desired_state(&self, agent: &Agent) -> (DesiredState, Option<DisabledBy>) {
        match (&self.config, self.own_assignment(agent)) {
            (Config::Valid(spec, effective), Some(assignment)) => {
                let disabled_by = if spec.is_detect_only() {
                    Some(DisabledBy::DetectOnly)
                } else if !spec.has_watchdog() {
                    Some(DisabledBy::PowerOnly)
                } else if spec.maintenance || assignment.maintenance {
                    Some(DisabledBy::Maintenance)
                } else {
                    agent.crash_loop.is_crash_looping().then_some(DisabledBy::CrashLoop)
                };
                // The seat is where the node writes its heartbeats on the storage.
                let seat = Seat { device: agent.options.device_uuid, slot: assignment.slot };
                let settings = effective.settings.clone();
                (DesiredState::Join { seat, settings, arm: disabled_by.is_none() }, disabled_by)
            }
            (Config::Unknown, _) => (DesiredState::Unknown, None),
            // No assignment has been read yet, so the node stays as it is.
            (Config::Valid(..), None) if self.assignment.is_none() => (DesiredState::Unknown, None),
            // The operator has assigned the node to another SBDConfig or to none, or this one is deleted.
            (Config::Valid(..), None) | (Config::Deleted, _) => (DesiredState::Leave, None),
        }
    }
}

/// The peers that the operator has chosen, or none if `peerWitness` is off.
fn peer_offer(spec: &SBDConfigSpec, status: Option<&SBDConfigStatus>) -> PeerOffer {
    let listed = status.filter(|_| spec.peer_witness).into_iter().flat_map(|status| &status.peers);
    PeerOffer::new(listed.filter_map(PeerStatus::parse), spec.hyperconverged)
}

/// Runs both watches, and the tasks that the assignment asks for, until the process exits.
pub async fn run(agent: &Agent) {
    let (api, options, config_name) = (&agent.api, &agent.options, &agent.options.config);
    let (assignment_sender, assignments) = watch::channel(None);
    let (config_sender, configs) = watch::channel(None);
    let last_published = RefCell::new(Snapshot::default());
    let current = || last_published.borrow().clone();
    let publish = |snapshot: Snapshot| {
        if snapshot != current() {
            let (desired, disabled_by) = snapshot.desired_state(agent);
            agent.send(Input::DesiredState(desired, disabled_by));
            agent.send(Input::ShutdownBound(snapshot.shutdown_bound()));
            config_sender.send_replace(snapshot.effective_config().cloned());
            assignment_sender.send_replace(snapshot.own_assignment(agent).cloned());
            last_published.replace(snapshot);
        }
    };
    let set_config = |config| publish(Snapshot { config, ..current() });
    let mut last_offer = None;
    // Whether the watch has shown the SBDConfig, even an invalid or unreadable one, and not its deletion.
    let mut config_exists = false;
    let on_config = |change: Change<SBDConfig>| match change {
        Change::Set(_, Some(SBDConfig { spec, status, .. })) => {
            config_exists = true;
            match spec.effective() {
                Ok(effective) => {
                    agent.peers.set_enabled(spec.peer_witness);
                    let offer = peer_offer(&spec, status.as_ref());
                    if last_offer.replace(offer.clone()).as_ref() != Some(&offer) {
                        agent.send(Input::PeerOffer(offer));
                    }
                    set_config(Config::Valid(spec.into(), effective.into()))
                }
                Err(error) => tracing::error!(%error, "the SBDConfig is invalid, so the change is ignored"),
            }
        }
        Change::Undecodable(_) => config_exists = true,
        // The watch has seen the deletion.
        Change::Set(_, None) => {
            config_exists = false;
            set_config(Config::Deleted);
        }
        // The watch has finished a list without the SBDConfig, which may have gone before the agent started.
        Change::Listed if !config_exists => set_config(Config::Deleted),
        Change::Listed => {}
    };
    // A Lease that is deleted, or loses its assignment, changes nothing. That may be an accident, and must
    // not disarm the node. To make it leave, the operator writes an assignment that names no SBDConfig.
    let on_lease = |change: Change<Lease>| {
        let Change::Set(_, Some(lease)) = change else { return };
        let is_drained = Drained::read(&lease).is_some_and(|drained| drained.boot == agent.boot);
        let lease = lease_heartbeat::decode_and_remember(agent, &lease);
        publish(Snapshot { assignment: lease.assignment.or(current().assignment), is_drained, ..current() });
        if let Some(boot) = lease.order {
            agent.send(Input::Order(boot));
        }
    };
    // Every node runs these watches, so they are `relaxed`: they reconnect less often, to spare the API.
    tokio::join!(
        Watch::relaxed().named(config_name).follow(api.namespaced(&options.namespace), on_config),
        Watch::relaxed().named(&options.node_name).follow(api.namespaced(&options.namespace), on_lease),
        assigned_tasks::format_while_assigned(agent, assignments.clone(), configs.clone()),
        assigned_tasks::observe_while_assigned(agent, assignments, configs)
    );
}
