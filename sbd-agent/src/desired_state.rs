//! Follows the SBDConfig and this node's Lease, and starts and stops what they ask for.

use crate::watchdog_loop::{DisabledBy, Input};
use crate::{Agent, device, lease_heartbeat, observer};
use k8s_openapi::api::coordination::v1::Lease;

use sbd_api::SBDConfig;
use sbd_api::config::{EffectiveConfig, SBDConfigSpec};
use sbd_api::lease::Assignment;
use sbd_protocol::Seat;
use sbd_protocol::node::DesiredState;
use sbd_service::{Change, Watch};
use std::time::Duration;
use tokio::sync::watch::{self, Receiver};

const FORMAT_RETRY: Duration = Duration::from_secs(2);

/// What cannot be read, or is invalid, leaves the last good value in place.
#[derive(Clone, Default, PartialEq)]
pub struct Duties {
    config: Config,
    assignment: Option<Assignment>,
}

#[derive(Clone, Default, PartialEq)]
enum Config {
    #[default]
    Unknown,
    Deleted,
    Valid(Box<(SBDConfigSpec, EffectiveConfig)>),
}

impl Duties {
    pub fn effective(&self) -> Option<&EffectiveConfig> {
        let Config::Valid(config) = &self.config else { return None };
        Some(&config.1)
    }

    /// Our assignment, if it is to this agent's config and that exists.
    fn assignment(&self, agent: &Agent) -> Option<&Assignment> {
        let is_ours = |it: &&Assignment| it.config.as_ref() == Some(&agent.options.config);
        self.effective().and(self.assignment.as_ref()).filter(is_ours)
    }

    fn goal(&self, agent: &Agent) -> (DesiredState, Option<DisabledBy>) {
        match (&self.config, self.assignment(agent)) {
            (Config::Valid(config), Some(assignment)) => {
                let (spec, effective) = &**config;
                let rest = match () {
                    () if spec.is_detect_only() => Some(DisabledBy::DetectOnly),
                    () if !spec.has_watchdog() => Some(DisabledBy::PowerOnly),
                    () if spec.maintenance || assignment.maintenance => Some(DisabledBy::Maintenance),
                    () => agent.crashes.is_too_many().then_some(DisabledBy::CrashLoop),
                };
                let seat = Seat { device: agent.options.device_uuid, slot: assignment.slot };
                (DesiredState::Join { seat, settings: effective.settings.clone(), arm: rest.is_none() }, rest)
            }
            (Config::Unknown, _) => (DesiredState::Unknown, None),
            (Config::Valid(_), None) if self.assignment.is_none() => (DesiredState::Unknown, None),
            _ => (DesiredState::Leave, None),
        }
    }
}

/// Never ends.
pub async fn follow(agent: &Agent) {
    let options = &agent.options;
    let (sender, duties) = watch::channel(Duties::default());
    let update = |change: &dyn Fn(&mut Duties)| {
        sender.send_if_modified(|duties| {
            let before = duties.clone();
            change(duties);
            let has_changed = *duties != before;
            if has_changed {
                let (goal, rest) = duties.goal(agent);
                agent.send(Input::DesiredState(goal, rest));
            }
            has_changed
        });
    };
    let mut exists = false;
    let configs =
        Watch::relaxed().named(&options.config).follow(agent.api.namespaced(&options.namespace), |change| {
            match &change {
                Change::Set(_, config) => exists = config.is_some(),
                Change::Undecodable(_) => exists = true,
                Change::Listed => {}
            }
            let config = match change {
                Change::Set(_, Some(config)) => validate(config),
                _ => (!exists).then_some(Config::Deleted),
            };
            if let Some(config) = config {
                update(&|duties| duties.config = config.clone());
            }
        });
    let leases = Watch::relaxed().named(&options.node_name).follow::<Lease>(
        agent.api.namespaced(&options.namespace),
        |change| {
            let Change::Set(_, Some(lease)) = change else { return };
            let lease = lease_heartbeat::saw(agent, &lease);
            if lease.assignment.is_some() {
                update(&|duties| duties.assignment.clone_from(&lease.assignment));
            }
            if let Some(boot) = lease.order {
                agent.send(Input::Order(boot));
            }
        },
    );
    tokio::join!(
        configs,
        leases,
        format_when_named(agent, duties.clone()),
        observe_when_named(agent, duties)
    );
}

fn validate(config: SBDConfig) -> Option<Config> {
    let log = |error: &_| tracing::error!(%error, "the SBDConfig is invalid, so nothing changes");
    let effective = config.spec.effective().inspect_err(log).ok()?;
    Some(Config::Valid(Box::new((config.spec, effective))))
}

async fn format_when_named(agent: &Agent, mut duties: Receiver<Duties>) {
    let id = agent.options.device_uuid;
    let is_named = |duties: &Duties| duties.assignment(agent).is_some_and(|it| it.format == Some(id));
    while let Ok(timeout) =
        duties.wait_for(is_named).await.map(|it| it.effective().map(|it| it.settings.timeout))
    {
        let path = agent.options.device.clone().unwrap_or_default();
        let format =
            tokio::task::spawn_blocking(move || device::format(&path, id, timeout.unwrap_or_default()));
        if let Ok(Err(problem)) = format.await {
            tracing::error!(%problem, "cannot format the device");
        }
        tokio::time::sleep(FORMAT_RETRY).await;
    }
}

async fn observe_when_named(agent: &Agent, mut duties: Receiver<Duties>) {
    let is_named = |duties: &Duties| duties.assignment(agent).is_some_and(|it| it.observer);
    while duties.wait_for(is_named).await.is_ok() {
        tracing::info!("observing the other nodes");
        tokio::select! {
            () = observer::observe(agent, duties.clone()) => {}
            _ = duties.wait_for(|duties| !is_named(duties)) => {}
        }
        tracing::info!("no longer observing");
        observer::publish(agent, None);
        agent.metrics.peers.reset();
    }
}
