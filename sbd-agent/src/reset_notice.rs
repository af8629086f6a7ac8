//! Sends the heartbeat in which the agent announces that it is resetting its node, and withdraws the announcement if
//! the node keeps running (rule N6). While it stands, the operator does not wait for the kubelet to miss a renewal.
//!
//! This runs on the main thread, so it works even if the watchdog loop's write to `sysrq-trigger` never returns.

use crate::agent::Agent;
use crate::watchdog_loop::Input;
use sbd_api::lease::{NodeLease, ResetNotice};
use sbd_protocol::node::RESET_NOTICE;
use sbd_protocol::remediation::MIN_KUBELET_WAIT;
use sbd_service::ApiError;
use std::time::Duration;
use tokio::time::{sleep, timeout};

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// `write` writes the heartbeat, with the notice that [`Agent::reset_notice`] holds at that moment. The promise is
/// the same each time, so the withdrawal does not delay the proof.
pub async fn announce(agent: &Agent, write: impl AsyncFn() -> Result<NodeLease, ApiError>) {
    let mut has_told_loop = false;
    let mut tell_loop = |lease: NodeLease| {
        if !std::mem::replace(&mut has_told_loop, true) {
            agent.is_armed.set(false);
            agent.send(Input::LeaseHeartbeat(Ok(lease.order)));
        }
    };
    let mut notice = ResetNotice::default();
    notice.is_resetting = true;
    agent.reset_notice.set(notice);
    // A write that has failed may still have landed, so it is withdrawn at once.
    let announcement = async {
        if let Ok(lease) = write().await {
            tell_loop(lease);
            std::future::pending::<()>().await;
        }
    };
    timeout(RESET_NOTICE, announcement).await.ok();

    agent.reset_notice.take();
    let withdrawal = async {
        loop {
            match write().await {
                Ok(lease) => return tell_loop(lease),
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        }
    };
    // After the kubelet's wait, the announcement makes no difference.
    if timeout(MIN_KUBELET_WAIT, withdrawal).await.is_ok() {
        tracing::warn!("the node has not reset yet, so the announcement of its reset was withdrawn");
    } else {
        tracing::error!("the node has not reset, and the announcement of its reset could not be withdrawn");
    }
}
