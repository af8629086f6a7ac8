//! The two extra jobs that the operator gives to a few of the agents: formatting the SBD device, and
//! observing the other nodes.
//!
//! The operator asks for them in the node's assignment, which is an annotation on the node's Lease.
//! `desired_state` passes that on here, or `None` unless it names this agent's SBDConfig and a valid
//! version of that SBDConfig has been read.

use crate::agent::Agent;
use crate::{device, observer};
use sbd_api::config::EffectiveConfig;
use sbd_api::lease::Assignment;
use std::time::Duration;
use tokio::sync::watch::Receiver;

/// The pause between attempts to format the SBD device.
const FORMAT_RETRY: Duration = Duration::from_secs(2);

/// Tries to format the SBD device for as long as the operator assigns that job to this agent.
///
/// It tries again even after a success, because the operator ends the job only when an agent reports a
/// working device. That is harmless: a device that is already formatted is left as it is.
pub async fn format_while_assigned(
    agent: &Agent,
    mut assignments: Receiver<Option<Assignment>>,
    configs: Receiver<Option<EffectiveConfig>>,
) {
    let id = agent.options.device_uuid;
    let is_assigned = |own: &Option<Assignment>| own.as_ref().is_some_and(|own| own.format == Some(id));
    while assignments.wait_for(is_assigned).await.is_ok() {
        // Neither default is ever used, since an agent with this job has a valid SBDConfig and a device.
        // `sbd_timeout` is only written into the header, and is no limit on how long formatting takes.
        let sbd_timeout = configs.borrow().as_ref().map(|config| config.settings.timeout).unwrap_or_default();
        let path = agent.options.device.clone().unwrap_or_default();
        let formatting = tokio::task::spawn_blocking(move || device::format(&path, id, sbd_timeout));
        if let Ok(Err(error)) = formatting.await {
            tracing::error!(%error, "cannot format the SBD device");
        }
        tokio::time::sleep(FORMAT_RETRY).await;
    }
}

/// Runs the observer for as long as the operator assigns that job to this agent.
pub async fn observe_while_assigned(
    agent: &Agent,
    mut assignments: Receiver<Option<Assignment>>,
    configs: Receiver<Option<EffectiveConfig>>,
) {
    let is_assigned = |own: &Option<Assignment>| own.as_ref().is_some_and(|own| own.observer);
    while assignments.wait_for(is_assigned).await.is_ok() {
        tracing::info!("this agent is now an observer of the other nodes");
        tokio::select! {
            () = observer::observe(agent, configs.clone()) => {}
            _ = assignments.wait_for(|own| !is_assigned(own)) => {}
        }
        tracing::info!("this agent is no longer an observer");
        // Withdraw what the observer has said about other nodes, on the Lease and in the metrics, since
        // nothing keeps it up to date any more.
        agent.publish_findings(None);
        agent.publish_silences(None);
        agent.peers.set_unproven(Default::default());
        agent.metrics.peers.reset();
    }
}
