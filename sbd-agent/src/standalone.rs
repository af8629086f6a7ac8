//! Standalone mode, in which the agent runs with no operator and no SBD device.
//!
//! The settings come from flags or environment variables, and maintenance from the Node's
//! annotations. The agent itself keeps the Node's "armed" label up to date.

use crate::agent::Agent;
use crate::options::StandaloneOptions;
use crate::small_node::SmallNode;
use crate::watchdog_loop::{DisabledBy, Input};
use anyhow::Context;
use futures::FutureExt;
use jiff::Timestamp;
use kube::ResourceExt;
use sbd_api::config::SBDConfigSpec;
use sbd_api::names;
use sbd_protocol::node::DesiredState;
use sbd_protocol::{Seat, Settings};
use sbd_service::{Change, Watch, clock};
use serde_json::json;
use std::cell::Cell;
use std::time::Duration;

/// The pause between two passes of [`reconcile`].
const RECONCILE_INTERVAL: Duration = Duration::from_millis(200);
/// How long to wait before a failed change of the label is tried again.
const LABEL_RETRY: Duration = Duration::from_secs(5);
/// The lower limit for `--feed-interval` and `--api-check-interval`.
const MIN_INTERVAL: Duration = Duration::from_millis(100);

/// Turns the options into the protocol's settings. Returns `None` unless the agent is standalone.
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
    // Ping often enough to keep the feed interval, and at least three times in each watchdog timeout.
    let pings = settings.long.as_millis().div_ceil(options.feed_interval.max(MIN_INTERVAL).as_millis());
    settings.pings_per_timeout = u8::try_from(pings).unwrap_or(u8::MAX).max(3);
    // `lease_alone` is the time between heartbeats when the Lease is the only witness, and the option can
    // only shorten it. It is rounded down, because the lock file stores whole milliseconds.
    let interval = options.api_check_interval.max(MIN_INTERVAL).min(settings.pace.lease_alone);
    settings.pace.lease_alone = Duration::from_millis(interval.as_millis().try_into()?);
    Ok(Some(settings))
}

/// What the agent knows about its own Node.
#[derive(Clone, Copy, Default)]
struct NodeState {
    maintenance_until: Option<Timestamp>,
    /// Whether the Node has the "armed" label. `None` if the Node does not exist.
    has_label: Option<bool>,
}

/// Watches this agent's Node and acts on it, until the process exits.
pub async fn run(agent: &Agent, settings: Settings, stop_signal: impl Future<Output = ()>) {
    let (options, state, is_stopping) = (&agent.options, Cell::new(None), Cell::new(false));
    let on_change = |change: Change<SmallNode>| match change {
        Change::Set(_, Some(node)) => state.set(Some(NodeState {
            maintenance_until: names::maintenance_until(node.annotations()),
            has_label: Some(node.labels().contains_key(&options.standalone.armed_label)),
        })),
        // The watch has finished its list without finding the Node.
        Change::Listed if state.get().is_none() => {
            tracing::warn!(node = options.node_name, "there is no Node with this name: check NODE_NAME");
            state.set(Some(NodeState::default()));
        }
        // If the Node is deleted or cannot be decoded, what was last known of it stays.
        Change::Set(_, None) | Change::Undecodable(_) | Change::Listed => {}
    };
    let watch = Watch::relaxed().named(&options.node_name).follow(agent.api.all(), on_change);
    let note_stop = stop_signal.map(|()| is_stopping.set(true));
    tokio::join!(watch, note_stop, reconcile(agent, settings, &state, &is_stopping));
}

/// Keeps the Node's label up to date, and tells the watchdog loop whether to arm.
///
/// The label is added after arming and removed before disarming, so that it does not claim a watchdog that
/// is stopped. `state` is `None` until the watch has read the Node, or has found that there is none.
async fn reconcile(agent: &Agent, settings: Settings, state: &Cell<Option<NodeState>>, stop: &Cell<bool>) {
    // Whether the node was in maintenance, by the last desired state that was sent to the watchdog loop.
    let mut last_sent = None;
    // The last change of the label that failed: whether it was to add the label, and when it was tried.
    let mut failure = None;
    loop {
        let (node, is_stopping) = (state.get(), stop.get());
        let maintenance = node.map(|node| node.maintenance_until.is_some_and(|end| Timestamp::now() < end));
        let wants_label = agent.is_armed.get() && maintenance == Some(false) && !is_stopping;
        let is_label_wrong = node.is_some_and(|node| node.has_label == Some(!wants_label));
        let may_try =
            failure.is_none_or(|(tried, time)| tried != wants_label || clock::now() > time + LABEL_RETRY);
        if is_label_wrong && may_try {
            if set_armed_label(agent, wants_label).await {
                state.set(state.get().map(|node| NodeState { has_label: Some(wants_label), ..node }));
            } else {
                failure = Some((wants_label, clock::now()));
            }
        }
        if is_stopping {
            agent.send(Input::Stop);
        } else if let Some(in_maintenance) = maintenance
            && last_sent != maintenance
        {
            last_sent = maintenance;
            // There is no device, so nothing is ever written to this slot.
            let seat = Seat { device: Seat::NO_DEVICE, slot: 0 };
            let desired = DesiredState::Join { seat, settings: settings.clone(), arm: !in_maintenance };
            agent.send(Input::DesiredState(desired, in_maintenance.then_some(DisabledBy::Maintenance)));
        }
        tokio::time::sleep(RECONCILE_INTERVAL).await;
    }
}

/// Adds or removes the Node's label, and returns whether that succeeded.
async fn set_armed_label(agent: &Agent, is_armed: bool) -> bool {
    let (name, key) = (&agent.options.node_name, &agent.options.standalone.armed_label);
    // In a merge patch, `null` removes the label.
    let patch = json!({ "metadata": { "labels": { key: is_armed.then_some("true") } } });
    let result = agent.api.merge(agent.api.all::<SmallNode>(), name, patch).await;
    result.inspect_err(|error| tracing::warn!(%error, key, "cannot change the Node's label")).is_ok()
}
