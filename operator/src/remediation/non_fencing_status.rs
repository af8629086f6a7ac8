//! Writes the status of a remediation that fences nothing: it only degrades or reports, or it is refused.

use super::messages::shown_name;
use crate::common::{ApiClient, ApiResult};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use sbd_api::conditions::{self, ConditionUpdate, FENCING_SUCCEEDED, PROCESSING, READY, SUCCEEDED};
use sbd_api::remediation::Phase;
use sbd_api::{MAX_MESSAGE_CHARS, StorageBasedRemediation as Remediation, shorten};

/// Writes the phase, with the reason and the message of `update`. The conditions follow from the phase, so
/// `update.holds` is ignored. Returns whether the status changed.
pub async fn write(
    api: &ApiClient,
    old: &Remediation,
    phase: Phase,
    update: &ConditionUpdate,
) -> ApiResult<bool> {
    let (mut new, now, generation) = (old.clone(), jiff::Timestamp::now(), old.metadata.generation);
    let status = new.status.get_or_insert_default();
    (status.observed_generation, status.node_name) = (generation, Some(shown_name(old.node_name())));
    (status.phase, status.reason) = (Some(phase), Some(update.reason.clone()));
    status.message = Some(shorten(&update.message, MAX_MESSAGE_CHARS));
    status.accepted_at.get_or_insert(MicroTime(now));
    let mut set = |kind, holds| {
        let update = ConditionUpdate { holds, ..update.clone() };
        conditions::set(&mut status.conditions, kind, update, generation, now);
    };
    let is_finished = matches!(phase, Phase::Succeeded | Phase::Failed);
    set(PROCESSING, Some(!is_finished));
    set(FENCING_SUCCEEDED, Some(false));
    set(READY, Some(phase == Phase::Succeeded));
    set(SUCCEEDED, is_finished.then_some(phase == Phase::Succeeded));
    if new == *old { Ok(false) } else { api.replace_status(&new).await.map(|_| true) }
}
