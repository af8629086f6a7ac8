//! Watches the SBDConfig and this node's Lease, to learn what the operator wants of this agent.
//!
//! It passes the desired state and any order to the watchdog loop. It also formats the SBD device and
//! runs the observer, while the assignment on the Lease asks for that.

use crate::agent::Agent;
use crate::watchdog_loop::{DisabledBy, Input};
use crate::{device, lease_heartbeat, observer};
use k8s_openapi::api::coordination::v1::Lease;
use sbd_api::SBDConfig;
use sbd_api::config::{EffectiveConfig, SBDConfigSpec};
use sbd_api::lease::Assignment;
use sbd_protocol::Seat;
use sbd_protocol::node::DesiredState;
use sbd_service::{Change, Watch};
use std::time::Duration;
use tokio::sync::watch::{self, Receiver};

/// The pause between attempts to format the SBD device.
const FORMAT_RETRY: Duration = Duration::from_secs(2);

/// The last good values from the two watches. An unreadable or invalid update changes nothing.
#[derive(Clone, Default, PartialEq)]
struct Snapshot {
    config: Config,
    assignment: Option<Assignment>,
}

#[derive(Clone, Default, PartialEq)]
enum Config {
    /// No valid SBDConfig has been read yet.
    #[default]
    Unknown,
    Deleted,
    Valid(Box<SBDConfigSpec>, Box<EffectiveConfig>),
}

impl Snapshot {
    fn effective(&self) -> Option<&EffectiveConfig> {
        let Config::Valid(_, effective) = &self.config else { return None };
        Some(effective)
    }

    /// Returns the assignment, if it names this agent's SBDConfig and that SBDConfig exists.
    fn own_assignment(&self, agent: &Agent) -> Option<&Assignment> {
        let assignment = self.effective().and(self.assignment.as_ref());
        assignment.filter(|assignment| assignment.config.as_ref() == Some(&agent.options.config))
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
                let seat = Seat { device: agent.options.device_uuid, slot: assignment.slot };
                let settings = effective.settings.clone();
                (DesiredState::Join { seat, settings, arm: disabled_by.is_none() }, disabled_by)
            }
            (Config::Unknown, _) => (DesiredState::Unknown, None),
            (Config::Valid(..), None) if self.assignment.is_none() => (DesiredState::Unknown, None),
            (Config::Valid(..), None) | (Config::Deleted, _) => (DesiredState::Leave, None),
        }
    }
}

/// Runs both watches, and the tasks that the assignment asks for, until the process exits.
pub async fn run(agent: &Agent) {
    let (api, options) = (&agent.api, &agent.options);
    let (snapshot_sender, snapshots) = watch::channel(Snapshot::default());
    let (config_sender, configs) = watch::channel(None);
    let current = || snapshots.borrow().clone();
    let publish = |snapshot: Snapshot| {
        if snapshot != current() {
            let (desired, disabled_by) = snapshot.desired_state(agent);
            agent.send(Input::DesiredState(desired, disabled_by));
            config_sender.send_replace(snapshot.effective().cloned());
            snapshot_sender.send_replace(snapshot);
        }
    };
    let set_config = |config| publish(Snapshot { config, ..current() });
    let mut config_exists = false;
    let on_config = |change: Change<SBDConfig>| {
        match &change {
            Change::Set(_, config) => config_exists = config.is_some(),
            Change::Undecodable(_) => config_exists = true,
            Change::Listed => {}
        }
        if !config_exists {
            set_config(Config::Deleted);
        } else if let Change::Set(_, Some(SBDConfig { spec, .. })) = change {
            match spec.effective() {
                Ok(effective) => set_config(Config::Valid(spec.into(), effective.into())),
                Err(error) => tracing::error!(%error, "the SBDConfig is invalid, so the change is ignored"),
            }
        }
    };
    let on_lease = |change: Change<Lease>| {
        let Change::Set(_, Some(lease)) = change else { return };
        let lease = lease_heartbeat::record_lease(agent, &lease);
        if lease.assignment.is_some() {
            publish(Snapshot { assignment: lease.assignment, ..current() });
        }
        if let Some(boot) = lease.order {
            agent.send(Input::Order(boot));
        }
    };
    tokio::join!(
        Watch::relaxed().named(&options.config).follow(api.namespaced(&options.namespace), on_config),
        Watch::relaxed().named(&options.node_name).follow(api.namespaced(&options.namespace), on_lease),
        format_while_assigned(agent, snapshots.clone()),
        observe_while_assigned(agent, snapshots.clone(), configs)
    );
}

/// Tries to format the SBD device for as long as the operator assigns that job to this agent.
async fn format_while_assigned(agent: &Agent, mut snapshots: Receiver<Snapshot>) {
    let id = agent.options.device_uuid;
    let is_assigned =
        |snapshot: &Snapshot| snapshot.own_assignment(agent).is_some_and(|own| own.format == Some(id));
    while snapshots.wait_for(is_assigned).await.is_ok() {
        let timeout = snapshots.borrow().effective().map_or(Duration::ZERO, |config| config.settings.timeout);
        let path = agent.options.device.clone().unwrap_or_default();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || device::format(&path, id, timeout)).await
        {
            tracing::error!(%error, "cannot format the SBD device");
        }
        tokio::time::sleep(FORMAT_RETRY).await;
    }
}

/// Runs the observer for as long as the operator assigns that job to this agent.
async fn observe_while_assigned(
    agent: &Agent,
    mut snapshots: Receiver<Snapshot>,
    configs: Receiver<Option<EffectiveConfig>>,
) {
    let is_assigned = |snapshot: &Snapshot| snapshot.own_assignment(agent).is_some_and(|own| own.observer);
    while snapshots.wait_for(is_assigned).await.is_ok() {
        tracing::info!("this agent is now an observer of the other nodes");
        tokio::select! {
            () = observer::observe(agent, configs.clone()) => {}
            _ = snapshots.wait_for(|snapshot| !is_assigned(snapshot)) => {}
        }
        tracing::info!("this agent is no longer an observer");
        agent.publish_findings(None);
        agent.metrics.peers.reset();
    }
}
