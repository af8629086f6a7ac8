//! In place of the operator: takes the settings from the environment and maintenance from the
//! Node, and keeps the Node's label.

use crate::Agent;
use crate::options::StandaloneOptions;
use crate::watchdog_loop::{DisabledBy, Input};
use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use sbd_api::config::SBDConfigSpec;
use sbd_api::names;
use sbd_protocol::node::DesiredState;
use sbd_protocol::{Seat, Settings};
use sbd_service::{Change, Watch, clock};
use serde_json::json;
use std::cell::Cell;
use std::time::Duration;

const TICK: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(5);
const MIN_INTERVAL: Duration = Duration::from_millis(100);

/// `None` unless the agent runs by hand.
pub fn settings(options: &StandaloneOptions) -> anyhow::Result<Option<Settings>> {
    let Some(path) = &options.watchdog_device else { return Ok(None) };
    let spec = SBDConfigSpec {
        diskless: true,
        sbd_timeout_seconds: Some(options.timeout_seconds),
        allow_softdog: options.allow_softdog,
        ..SBDConfigSpec::default()
    };
    let mut settings = spec.effective()?.settings;
    let path = std::path::absolute(path).ok().and_then(|path| path.into_os_string().into_string().ok());
    settings.watchdog_path = path.context("WATCHDOG_DEVICE must be a path, such as /dev/watchdog")?;
    let pings = settings.long.as_millis().div_ceil(options.feed_interval.max(MIN_INTERVAL).as_millis());
    settings.pings_per_timeout = u8::try_from(pings).unwrap_or(u8::MAX).max(3);
    // The lock file keeps whole milliseconds.
    let interval = options.api_check_interval.max(MIN_INTERVAL).min(settings.pace.lease_alone);
    settings.pace.lease_alone = Duration::from_millis(interval.as_millis().try_into()?);
    Ok(Some(settings))
}

/// What is known of our Node.
#[derive(Clone, Copy, Default)]
struct Sight {
    maintenance_until: Option<Timestamp>,
    is_labelled: Option<bool>,
}

/// Never ends.
pub async fn follow(agent: &Agent, settings: Settings, termination: impl Future<Output = ()>) {
    let (options, sight, is_stopping) = (&agent.options, Cell::new(None::<Sight>), Cell::new(false));
    let watch =
        Watch::relaxed().named(&options.node_name).follow::<Node>(agent.api.all(), |change| match change {
            Change::Set(_, Some(node)) => sight.set(Some(Sight {
                maintenance_until: names::maintenance_until(node.annotations()),
                is_labelled: Some(node.labels().contains_key(&options.standalone.armed_label)),
            })),
            Change::Listed if sight.get().is_none() => {
                tracing::warn!(node = options.node_name, "there is no such Node: check NODE_NAME");
                sight.set(Some(Sight::default()));
            }
            _ => {}
        });
    let stop = async {
        termination.await;
        is_stopping.set(true);
    };
    tokio::join!(watch, stop, steer(agent, settings, &sight, &is_stopping));
}

/// The label comes after arming, and goes before disarming.
async fn steer(agent: &Agent, settings: Settings, sight: &Cell<Option<Sight>>, is_stopping: &Cell<bool>) {
    let (mut told, mut failed) = (None, None);
    loop {
        let (seen, stops) = (sight.get(), is_stopping.get());
        let rests = seen.map(|it| it.maintenance_until.is_some_and(|until| Timestamp::now() < until));
        let is_wanted = agent.is_armed.get() && rests == Some(false) && !stops;
        let may_try = failed.is_none_or(|(tried, time)| tried != is_wanted || clock::now() > time + RETRY);
        if seen.is_some_and(|it| it.is_labelled == Some(!is_wanted)) && may_try {
            match label(agent, is_wanted).await {
                true => sight.update(|it| it.map(|it| Sight { is_labelled: Some(is_wanted), ..it })),
                false => failed = Some((is_wanted, clock::now())),
            }
        }
        if stops {
            agent.send(Input::Stop);
        } else if let Some(rests) = rests.filter(|&rests| told.replace(rests) != Some(rests)) {
            let seat = Seat { device: Seat::NO_DEVICE, slot: 0 };
            let goal = DesiredState::Join { seat, settings: settings.clone(), arm: !rests };
            agent.send(Input::DesiredState(goal, rests.then_some(DisabledBy::Maintenance)));
        }
        tokio::time::sleep(TICK).await;
    }
}

async fn label(agent: &Agent, is_armed: bool) -> bool {
    let (name, key) = (&agent.options.node_name, &agent.options.standalone.armed_label);
    let patch = json!({ "metadata": { "labels": { key: is_armed.then_some("true") } } });
    let result = agent.api.merge(agent.api.all::<Node>(), name, patch).await;
    result.inspect_err(|error| tracing::warn!(%error, key, "cannot change the Node's label")).is_ok()
}
